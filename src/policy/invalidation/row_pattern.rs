//! Which changes to a table's rows matter to a statement.

use crate::policy::Digest;

pub(crate) const MAX_KEY_COLUMNS: usize = 4;

/// A hash of a table's qualified name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TableId(pub u64);

impl TableId {
    /// Takes the names as the catalog spells them. MySQL's schema is the database.
    pub fn of(schema: &str, table: &str) -> Self {
        Self(Digest::new(b'T').field(schema).field(table).narrow())
    }
}

/// A table, the columns that a statement ties to values, and the columns that it reads. Columns are
/// named by their position in the catalog.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct RowPattern {
    pub table: TableId,
    /// Up to four positions, each plus one in 16 bits, ascending from the low end.
    pub keys: u64,
    /// Bit `position % 64` for each column that is read. Columns that share a bit purge more.
    pub reads: u64,
}

impl RowPattern {
    /// Keeps the four lowest key positions. A key column counts as read.
    pub fn new(
        table: TableId,
        keys: impl IntoIterator<Item = usize>,
        reads: impl IntoIterator<Item = usize>,
    ) -> Self {
        let mut keys: Vec<_> = keys.into_iter().filter(|key| *key < u16::MAX.into()).collect();
        keys.sort_unstable();
        keys.dedup();
        keys.truncate(MAX_KEY_COLUMNS);
        let reads = reads.into_iter().chain(keys.iter().copied());
        Self {
            table,
            keys: keys.iter().rev().fold(0, |packed, key| packed << 16 | (*key as u64 + 1)),
            reads: reads.fold(0, |bits, position| bits | bit(position)),
        }
    }

    /// Every change to the table matters.
    pub fn whole(table: TableId) -> Self {
        Self { table, keys: 0, reads: u64::MAX }
    }

    /// Ascending.
    pub fn key_columns(self) -> impl Iterator<Item = usize> + Clone {
        (0..MAX_KEY_COLUMNS)
            .map_while(move |at| usize::from((self.keys >> (16 * at)) as u16).checked_sub(1))
    }

    pub fn reads(self, position: usize) -> bool {
        self.reads & bit(position) != 0
    }
}

fn bit(position: usize) -> u64 {
    1 << (position % 64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_gives_back_its_columns() {
        let pattern = RowPattern::new(TableId(1), [1599, 0, 7, 0], [2, 67]);
        assert_eq!(Vec::from_iter(pattern.key_columns()), [0, 7, 1599]);
        assert_eq!(Vec::from_iter((0..64).filter(|at| pattern.reads(*at))), [0, 2, 3, 7, 63]);
        assert_eq!(RowPattern::whole(TableId(1)).key_columns().count(), 0);
    }
}
