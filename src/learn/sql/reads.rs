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
        lookup::{Combination, Condition, Dependency, LookUp},
    },
    policy::invalidation::row_pattern::{MAX_KEY_COLUMNS, RowPattern, TableId},
};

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
            if let Some(table) = self.catalog.relation(planned.unkeyed.table) {
                for (column, terms) in &planned.constants {
                    match Key::of_terms(table, *column, terms, shape, self.catalog.dialect) {
                        Ok(key) => keys.push(key),
                        Err(cause) => wide = cause,
                    }
                }
                choose(&mut keys, table);
            }
            let links = planned.links.iter().filter(|_| keys.is_empty()).map(|link| {
                let occurrence = start + link.source.occurrence;
                Link { source: Cell { occurrence, ..link.source }, ..*link }
            });
            let links = links.collect();
            self.occurrences.push(Bound { unkeyed: planned.unkeyed, keys, links, wide });
        }
    }

    /// Values flow only to an occurrence that has no key, from one that has. If they flowed back,
    /// the source's tag would miss the very changes that make the look-up's result wrong.
    pub fn next_lookup(&mut self) -> Option<LookUp> {
        while self.asked.len() < MAX_LOOK_UPS {
            let unkeyed = self.occurrences.iter().filter(|it| it.keys.is_empty());
            let sources = unkeyed.flat_map(|it| &it.links).map(|link| link.source);
            let sources = sources.filter(|source| !self.asked.contains(source));
            let (_, source) = sources.filter_map(|it| Some((self.rank(it)?, it))).min()?;
            self.asked.push(source);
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
        for bound in self.occurrences.iter_mut().filter(|it| it.keys.is_empty()) {
            let link = bound.links.iter().find(|link| link.source == *source);
            let Some((link, table)) = link.zip(self.catalog.relation(bound.unkeyed.table)) else {
                continue;
            };
            let key = Key::of_spellings(table, link.column, found.to_vec(), self.catalog.dialect);
            bound.keys.extend(key.ok().filter(|key| key.values.len() <= MAX_COMBINATIONS));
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

    /// Lower for a look-up that should find fewer values. None if there can be none.
    fn rank(&self, source: Cell) -> Option<(bool, usize)> {
        let bound = &self.occurrences[source.occurrence];
        let indexes = &self.catalog.relation(bound.unkeyed.table)?.indexes;
        let is_key = |column: &usize| bound.keys.iter().any(|key| key.column == *column);
        let is_indexed = indexes.iter().any(|index| index.columns.first().is_some_and(is_key));
        let is_unique = indexes.iter().any(|it| it.is_unique && it.columns.iter().all(is_key));
        let is_spelt = bound.keys.iter().all(|key| key.spellings.is_some());
        (is_indexed && is_spelt).then(|| (!is_unique, combinations(&bound.keys)))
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
        let keys = self.keys.iter().fold(vec![Combination::new()], |starts, key| {
            let longer = starts.iter().flat_map(|start| {
                key.values.iter().map(|value| start.iter().chain([value]).copied().collect())
            });
            longer.collect()
        });
        Dependency {
            pattern: RowPattern { reads: keyed.reads | self.unkeyed.reads, ..keyed },
            keys,
        }
    }
}

fn combinations(keys: &[Key]) -> usize {
    keys.iter().map(|key| key.values.len()).product()
}

/// Keeps each column once, and as many as fit a pattern.
fn choose(keys: &mut Vec<Key>, table: &Relation) {
    keys.sort_by_key(|key| (key.column, key.values.len()));
    keys.dedup_by_key(|key| key.column);
    let leads = |key: &Key| table.indexes.iter().any(|it| it.columns.first() == Some(&key.column));
    keys.sort_by_key(|key| !leads(key));
    keys.truncate(MAX_KEY_COLUMNS);
    // A long list is most likely of ids, and a short one of states, which narrow less.
    keys.sort_by_key(|key| (key.values.len() > 1, Reverse(key.values.len())));
    while combinations(keys) > MAX_COMBINATIONS {
        keys.pop();
    }
    keys.sort_by_key(|key| key.column);
}
