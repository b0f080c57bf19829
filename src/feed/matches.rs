//! The tags that a transaction's rows have under the patterns of their table.

use std::collections::HashSet;

use smallvec::SmallVec;

use super::{
    impact::WideCause,
    key_type::Folded,
    row::{Operation, Row},
    tables::Learned,
};
use crate::policy::{
    Change, Prehashed, Strength, Tag,
    invalidation::row_pattern::{self, RowPattern},
};

/// Limit: Tags that one transaction gives the rows of a table, under `learn`. The patterns that
/// would add more are invalidated for every value (`bulk`).
const MAX_TAGS: usize = 5000;

pub(super) enum Matches {
    /// For each pattern that the table had at the first row: its tags, or None for all values.
    ByPattern { tags: Vec<Option<HashSet<Tag, Prehashed>>>, count: usize },
    /// Any row may have changed.
    Wide,
}

impl Matches {
    pub(super) fn new(table: &Learned) -> Self {
        Self::ByPattern { tags: vec![Some(HashSet::default()); table.patterns().len()], count: 0 }
    }

    /// Says why, if the row made a pattern go wide.
    pub(super) fn add(&mut self, table: &Learned, row: &impl Row) -> Option<WideCause> {
        let Self::ByPattern { tags, count } = self else { return None };
        let (operation, mut cause) = (row.operation(), None);
        let changed: SmallVec<[usize; 16]> = (0..table.key_types.len())
            .filter(|column| operation == Operation::Update && row.is_changed(*column))
            .collect();
        for (pattern, known) in table.patterns().iter().zip(tags) {
            let Some(set) = known else { continue };
            // On PostgreSQL, even an update that changes nothing moves the row, and so reorders a
            // result that has no ORDER BY. It reaches the patterns that every other update does.
            let is_reached = changed.iter().any(|column| pattern.reads(*column))
                || (0..table.key_types.len()).all(|column| pattern.reads(column));
            if operation == Operation::Update && !is_reached {
                continue;
            }
            if pattern.key_columns().next().is_none() {
                *known = None;
                continue;
            }
            let before = (operation != Operation::Insert)
                .then(|| side_tags(table, pattern, |column| row.before(column)));
            let after = (operation != Operation::Delete)
                .then(|| side_tags(table, pattern, |column| row.after(column)));
            match before.into_iter().chain(after).collect::<Option<Vec<_>>>() {
                Some(sides) if *count < MAX_TAGS => {
                    *count += sides.into_iter().flatten().filter(|tag| set.insert(*tag)).count();
                }
                Some(sides) if sides.iter().flatten().all(|tag| set.contains(tag)) => {}
                Some(_) => {
                    *count -= set.len();
                    (*known, cause) = (None, Some(WideCause::Bulk));
                }
                None => (*known, cause) = (None, Some(WideCause::Unreadable)),
            }
        }
        cause
    }

    /// A pattern that was adopted after the first row is purged for all values.
    pub(super) fn purge(&self, table: &Learned, change: Change) -> Change {
        let Self::ByPattern { tags, .. } = self else {
            return change.purge(Strength::Hard, [table.id.tag()]);
        };
        let patterns = table.patterns();
        let purged = patterns.iter().enumerate().flat_map(|(index, pattern)| {
            let exact = tags.get(index).and_then(Option::as_ref);
            exact.into_iter().flatten().copied().chain(exact.is_none().then(|| pattern.tag()))
        });
        purged.fold(change, |change, tag| change.purge_within(Strength::Hard, tag, table.id.tag()))
    }
}

/// A tag for each combination of the key columns' spellings. None if a value is unknown.
fn side_tags(
    table: &Learned,
    pattern: &RowPattern,
    spell: impl Fn(usize) -> Vec<String>,
) -> Option<Vec<Tag>> {
    let mut lists = Vec::new();
    for column in pattern.key_columns() {
        let key_type = table.key_types.get(column)?.as_ref()?;
        let spellings = Some(spell(column)).filter(|spellings| !spellings.is_empty())?;
        let mut values = Vec::new();
        for spelling in &spellings {
            match key_type.of_cell(spelling) {
                Folded::Value(value) if !values.contains(&value.0) => values.push(value.0),
                Folded::Unknown => return None,
                _ => {}
            }
        }
        lists.push(values);
    }
    Some(row_pattern::product(lists).into_iter().map(|values| pattern.tag_for(values)).collect())
}
