//! What one statement with its values depends on, and the look-ups that would narrow that.

use std::{cmp::Reverse, sync::Arc};

use super::{
    graph::Cell,
    key::{Key, MAX_COMBINATIONS},
    plan::{Link, Plan, Wide},
    shape::Shape,
};
use crate::{
    feed::{
        catalog::{Catalog, Relation},
        key_type::KeyType,
        lookup::{Condition, Dependency, LookUp},
    },
    policy::invalidation::row_pattern::{self, MAX_KEY_COLUMNS, RowPattern, TableId},
};

/// Limit: Look-ups for one statement. The entry depends on every row of further joined tables.
const MAX_LOOK_UPS: usize = 8;

/// Call `resolve` after each `next_lookup`, and then `finish`. Stopping early is safe: what a
/// look-up would have narrowed stays wide.
#[derive(Debug)]
pub struct Reads {
    catalog: Arc<Catalog>,
    occurrences: Vec<Bound>,
    /// The cells that were looked up, in order.
    asked: Vec<Cell>,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Dependencies {
    /// Sorted, and each once. Empty for a statement that reads no table.
    pub list: Vec<Dependency>,
    /// For each occurrence that has no key.
    pub wide: Vec<(TableId, Wide)>,
}

/// An occurrence with its values.
#[derive(Debug)]
struct Bound {
    unkeyed: RowPattern,
    /// In the order of their columns.
    keys: Vec<Key>,
    /// Emptied once it is narrowed by a look-up, or is the source of one.
    links: Vec<Link>,
    wide: Wide,
}

impl Reads {
    pub(super) fn new(catalog: Arc<Catalog>) -> Self {
        Self { catalog, occurrences: Vec::new(), asked: Vec::new() }
    }

    pub(super) fn add(&mut self, plan: &Plan, shape: &Shape) {
        let start = self.occurrences.len();
        for planned in &plan.occurrences {
            let (mut keys, mut wide) = (Vec::new(), planned.wide);
            let table = self.catalog.relation(planned.unkeyed.table);
            if let Some(table) = table {
                for (column, terms) in &planned.constants {
                    match Key::of_terms(table, *column, terms, shape, self.catalog.dialect) {
                        Ok(key) => keys.push(key),
                        Err(cause) => wide = cause,
                    }
                }
                choose(&mut keys, table);
            }
            let is_open =
                |link: &&Link| table.is_some_and(|it| would_narrow(link.column, &keys, it));
            let links = planned.links.iter().filter(is_open).map(|link| {
                let occurrence = start + link.source.occurrence;
                Link { source: Cell { occurrence, ..link.source }, ..*link }
            });
            let links = links.collect();
            self.occurrences.push(Bound { unkeyed: planned.unkeyed, keys, links, wide });
        }
    }

    /// Values never flow to an occurrence that has been a source. If they flowed back, the
    /// source's tag would miss the very changes that make the look-up's result wrong.
    pub fn next_lookup(&mut self) -> Option<LookUp> {
        while self.asked.len() < MAX_LOOK_UPS {
            let sources = self.occurrences.iter().flat_map(|it| &it.links).map(|link| link.source);
            let sources = sources.filter(|source| !self.asked.contains(source));
            let (_, source) = sources.filter_map(|it| Some((self.rank(it)?, it))).min()?;
            self.asked.push(source);
            self.occurrences[source.occurrence].links.clear();
            let lookup = self.lookup(source)?;
            if lookup.conditions.iter().all(|condition| !condition.values.is_empty()) {
                return Some(lookup);
            }
            self.resolve(Some(&[]));
        }
        None
    }

    /// Takes what the last look-up found, or None if it failed.
    pub fn resolve(&mut self, found: Option<&[String]>) {
        let (Some(source), Some(found)) = (self.asked.last(), found) else { return };
        for bound in &mut self.occurrences {
            let link = bound.links.iter().find(|link| link.source == *source);
            let Some((link, table)) = link.zip(self.catalog.relation(bound.unkeyed.table)) else {
                continue;
            };
            let key = Key::of_spellings(table, link.column, found.to_vec(), self.catalog.dialect);
            let fits = |key: &Key| key.values.len() * combinations(&bound.keys) <= MAX_COMBINATIONS;
            if let Some(key) = key.ok().filter(fits) {
                bound.keys.insert(bound.keys.partition_point(|it| it.column < key.column), key);
                bound.links.clear();
            }
        }
    }

    /// How many occurrences and combinations of key values it has, before any look-up.
    pub fn size(&self) -> usize {
        self.occurrences.iter().map(|bound| combinations(&bound.keys)).sum()
    }

    pub fn finish(self) -> Dependencies {
        let mut list: Vec<_> = self.occurrences.iter().map(Bound::dependency).collect();
        list.sort_unstable();
        list.dedup();
        let wide = self.occurrences.iter().filter(|it| it.keys.is_empty()).map(|bound| {
            let mut sources = bound.links.iter().map(|link| link.source);
            let is_keyed = |source: Cell| !self.occurrences[source.occurrence].keys.is_empty();
            let cause = match sources.clone().any(|source| self.asked.contains(&source)) {
                true => Wide::LookUp,
                false if sources.any(|it| is_keyed(it) && self.rank(it).is_none()) => Wide::NoIndex,
                false => bound.wide,
            };
            (bound.unkeyed.table, cause)
        });
        Dependencies { list, wide: wide.collect() }
    }

    /// Lower for a look-up that should find fewer values, and for a source that no other look-up
    /// could narrow first. None if there can be none.
    fn rank(&self, source: Cell) -> Option<(bool, bool, bool, usize)> {
        let bound = &self.occurrences[source.occurrence];
        let table = self.catalog.relation(bound.unkeyed.table)?;
        let is_indexed = bound.keys.iter().any(|key| leads_index(key, table));
        let is_unique = are_unique(&bound.keys, table);
        let is_spelt = bound.keys.iter().all(|key| key.spellings.is_some());
        let are_broad = bound.keys.iter().all(|key| is_broad(key, table));
        (is_indexed && is_spelt)
            .then(|| (are_broad, !bound.links.is_empty(), !is_unique, combinations(&bound.keys)))
    }

    fn lookup(&self, source: Cell) -> Option<LookUp> {
        let bound = &self.occurrences[source.occurrence];
        let table = self.catalog.relation(bound.unkeyed.table)?;
        let conditions = bound.keys.iter().map(|key| {
            Some(Condition {
                column: table.columns[key.column].clone(),
                values: key.spellings.clone()?,
            })
        });
        Some(LookUp {
            table: table.name.clone(),
            column: table.columns[source.column].name.clone(),
            conditions: conditions.collect::<Option<_>>()?,
            dependency: bound.dependency(),
        })
    }
}

impl Bound {
    fn dependency(&self) -> Dependency {
        let keyed = RowPattern::new(self.unkeyed.table, self.keys.iter().map(|key| key.column), []);
        let keys = row_pattern::product(self.keys.iter().map(|key| &key.values));
        Dependency {
            pattern: RowPattern { reads: keyed.reads | self.unkeyed.reads, ..keyed },
            keys,
        }
    }
}

fn combinations(keys: &[Key]) -> usize {
    keys.iter().map(|key| key.values.len()).product()
}

fn leads_index(key: &Key, table: &Relation) -> bool {
    table.indexes.iter().any(|index| index.columns.first() == Some(&key.column))
}

/// Whether many rows are likely to have each value.
fn is_broad(key: &Key, table: &Relation) -> bool {
    !leads_index(key, table) || table.columns[key.column].key == Some(KeyType::Boolean)
}

fn are_unique(keys: &[Key], table: &Relation) -> bool {
    let is_key = |column: &usize| keys.iter().any(|key| key.column == *column);
    table.indexes.iter().any(|index| index.is_unique && index.columns.iter().all(is_key))
}

/// Whether a look-up of this column's values is likely to leave fewer rows than the keys do.
fn would_narrow(column: usize, keys: &[Key], table: &Relation) -> bool {
    let has_room = keys.len() < MAX_KEY_COLUMNS && keys.iter().all(|key| key.column != column);
    let is_unique = table.indexes.iter().any(|index| index.is_unique && index.columns == [column]);
    has_room
        && (keys.iter().all(|key| is_broad(key, table)) || (is_unique && !are_unique(keys, table)))
}

/// Keeps each column once, and as many as fit a pattern.
fn choose(keys: &mut Vec<Key>, table: &Relation) {
    keys.sort_by_key(|key| (key.column, key.values.len()));
    keys.dedup_by_key(|key| key.column);
    keys.sort_by_key(|key| !leads_index(key, table));
    keys.truncate(MAX_KEY_COLUMNS);
    // A long list is most likely of ids, and a short one of states, which narrow less.
    keys.sort_by_key(|key| (key.values.len() > 1, Reverse(key.values.len())));
    while combinations(keys) > MAX_COMBINATIONS {
        keys.pop();
    }
    keys.sort_by_key(|key| key.column);
}
