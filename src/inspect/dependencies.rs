//! Puts a learned entry's tags into words. Values are known only as hashes, and show as "…".

use std::collections::HashSet;

use crate::{
    feed::catalog::Relation,
    learn::Learner,
    policy::{
        Prehashed, Tag,
        invalidation::row_pattern::{self, RowPattern},
    },
    store::Entry,
};

const MAX_COLUMNS: usize = 8;

/// A line for each pattern, such as `public.likes where post = …: id, post`.
pub(super) fn of(learner: &Learner, entry: &Entry) -> Vec<String> {
    let Some(catalog) = learner.catalog() else { return Vec::new() };
    let tags: HashSet<Tag, Prehashed> = entry.packed.tags().collect();
    let mut lines = Vec::new();
    for table in catalog.followed().filter(|table| tags.contains(&table.id.tag())) {
        let before = lines.len();
        for pattern in patterns(learner, table).filter(|it| tags.contains(&it.tag())) {
            let mark = row_pattern::mark(pattern.tag());
            // One of the tags with the mark is the pattern's own.
            let values = match tags.iter().filter(|it| row_pattern::mark(**it) == mark).count() {
                ..=2 => String::new(),
                count => format!(" ({} values)", count - 1),
            };
            let (rows, columns) = (rows(table, pattern), columns(table, pattern));
            lines.push(format!("{} {rows}{values}: {columns}", table.name));
        }
        if lines.len() == before {
            lines.push(format!("{}, by a pattern that this sidecar hasn't met", table.name));
        }
    }
    lines
}

/// The rows of the table's pattern whose tags have this mark.
pub(super) fn marked_rows(learner: &Learner, table: &Relation, mark: u16) -> Option<String> {
    let pattern = patterns(learner, table).find(|it| row_pattern::mark(it.tag()) == mark)?;
    Some(rows(table, pattern))
}

fn patterns(learner: &Learner, table: &Relation) -> impl Iterator<Item = RowPattern> {
    let mut all: Vec<_> =
        learner.feed.announced().patterns().filter(|it| it.table == table.id).collect();
    all.push(RowPattern::whole(table.id));
    all.sort_unstable();
    all.dedup();
    all.into_iter()
}

fn rows(table: &Relation, pattern: RowPattern) -> String {
    let keys = pattern.key_columns().filter_map(|position| table.columns.get(position));
    let conditions: Vec<_> = keys.map(|column| format!("{} = …", column.name)).collect();
    if conditions.is_empty() {
        "in any row".into()
    } else {
        format!("where {}", conditions.join(" and "))
    }
}

fn columns(table: &Relation, pattern: RowPattern) -> String {
    let read = table.columns.iter().enumerate().filter(|(position, _)| pattern.reads(*position));
    let names: Vec<_> = read.map(|(_, column)| column.name.as_str()).collect();
    match names.len() {
        0 => "only whether rows exist".into(),
        count if count == table.columns.len() => "all columns".into(),
        1..=MAX_COLUMNS => names.join(", "),
        count => format!("{} and {} more", names[..MAX_COLUMNS].join(", "), count - MAX_COLUMNS),
    }
}
