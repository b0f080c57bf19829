//! The tables that one follower reads: those that `[changes]` maps, and those that it learns about.

use std::ops::Deref;

use parking_lot::{RwLock, RwLockReadGuard};

use super::{
    catalog::{Catalog, Relation},
    key_type::KeyType,
};
use crate::{
    config::changes::Table,
    policy::invalidation::row_pattern::{RowPattern, TableId},
};

/// Every changed row is tagged by each of its table's patterns.
///
/// Limit: Learned patterns of one table. Further entries depend on the whole table. At most once a
/// day, all learned entries are invalidated to make room.
const MAX_PATTERNS: usize = 64;

/// Everything else knows a table by its index here.
pub(crate) struct Tables {
    all: Vec<Table>,
    learned: Vec<Option<Learned>>,
}

/// What learning adds to a table, whose `columns` then begin with all those of the catalog.
pub(super) struct Learned {
    pub id: TableId,
    pub key_types: Vec<Option<KeyType>>,
    /// They are only ever added to.
    patterns: RwLock<Vec<RowPattern>>,
}

pub(super) enum Adoption {
    New,
    Known,
    NoRoom,
    NotFollowed,
}

impl Learned {
    fn new(relation: &Relation) -> Self {
        Self {
            id: relation.id,
            key_types: relation.columns.iter().map(|column| column.key).collect(),
            patterns: RwLock::new(vec![RowPattern::whole(relation.id)]),
        }
    }

    pub(super) fn patterns(&self) -> RwLockReadGuard<'_, Vec<RowPattern>> {
        self.patterns.read()
    }
}

impl Tables {
    pub(crate) fn mapped(mapped: &[Table]) -> Self {
        Self::new(mapped, None)
    }

    pub(super) fn new(mapped: &[Table], catalog: Option<&Catalog>) -> Self {
        let relations: Vec<_> = catalog.iter().flat_map(|catalog| catalog.followed()).collect();
        let mut all: Vec<_> = relations.iter().map(|it| unmapped(it)).collect();
        let mut learned: Vec<_> = relations.iter().map(|it| Some(Learned::new(it))).collect();
        for table in mapped {
            let folded = table.name.to_string().to_lowercase();
            let is_alike = |it: &&Relation| it.name.to_string().to_lowercase() == folded;
            let exact = relations.iter().position(|it| it.name == table.name);
            let Some(index) = exact.or_else(|| relations.iter().position(is_alike)) else {
                all.push(table.clone());
                learned.push(None);
                continue;
            };
            all[index].targets.clone_from(&table.targets);
            all[index].columns.extend_from_slice(&table.columns);
        }
        Self { all, learned }
    }

    pub(super) fn learned(&self, index: usize) -> Option<&Learned> {
        self.learned[index].as_ref()
    }

    pub(super) fn has(&self, pattern: RowPattern) -> bool {
        self.learned
            .iter()
            .flatten()
            .any(|it| it.id == pattern.table && it.patterns().contains(&pattern))
    }

    pub(super) fn adopt(&self, pattern: RowPattern) -> Adoption {
        let table = self.learned.iter().flatten().find(|table| table.id == pattern.table);
        let Some(mut patterns) = table.map(|table| table.patterns.write()) else {
            return Adoption::NotFollowed;
        };
        if patterns.contains(&pattern) {
            Adoption::Known
        } else if patterns.len() > MAX_PATTERNS {
            Adoption::NoRoom
        } else {
            patterns.push(pattern);
            Adoption::New
        }
    }
}

fn unmapped(relation: &Relation) -> Table {
    let columns = relation.columns.iter().map(|column| column.name.clone()).collect();
    Table { name: relation.name.clone(), targets: Vec::new(), columns }
}

impl Deref for Tables {
    type Target = [Table];

    fn deref(&self) -> &[Table] {
        &self.all
    }
}
