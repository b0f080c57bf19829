//! Which changes to a table's rows matter to a statement.

use smallvec::SmallVec;

use crate::policy::{Digest, Tag};

/// Limit: Key columns of a pattern. Further conditions narrow nothing.
pub(crate) const MAX_KEY_COLUMNS: usize = 4;
/// All tags of one pattern agree in these bits, so a tag shows which pattern it came from. Hash
/// tables use the bits at both ends.
const MARK: u64 = 0x00ff_ffff_0000_0000;

/// A hash of a table's qualified name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TableId(pub u64);

impl TableId {
    /// Takes the names as the catalog spells them. MySQL's schema is the database.
    pub fn of(schema: &str, table: &str) -> Self {
        Self(Digest::new(b'T').field(schema).field(table).narrow())
    }

    /// On every entry that reads the table. It is the scope of all the table's other tags.
    pub fn tag(self) -> Tag {
        Tag(self.0)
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

    /// On every entry that has this pattern, whatever its values.
    pub fn tag(self) -> Tag {
        Tag(Digest::new(b'P').number(self.table.0).number(self.keys).number(self.reads).narrow())
    }

    /// On the entries that have this pattern with these hashes of key values.
    pub fn tag_for(self, values: impl IntoIterator<Item = u64>) -> Tag {
        let (Tag(own), mut digest) = (self.tag(), Digest::new(b'V'));
        let all = values.into_iter().fold(digest.number(own), |digest, value| digest.number(value));
        Tag(own & MARK | all.narrow() & !MARK)
    }
}

/// Every way to take one value from each key column's list.
pub(crate) fn product<T: Copy>(
    lists: impl IntoIterator<Item = impl AsRef<[T]>>,
) -> Vec<SmallVec<[T; MAX_KEY_COLUMNS]>> {
    lists.into_iter().fold(vec![SmallVec::new()], |starts, list| {
        let longer = starts.iter().flat_map(|start| {
            list.as_ref().iter().map(|value| start.iter().chain([value]).copied().collect())
        });
        longer.collect()
    })
}

/// On the entries of one kind that have just these patterns, which must be sorted.
pub(crate) fn set_tag(kind: &str, patterns: impl Iterator<Item = RowPattern>) -> Tag {
    let mut digest = Digest::new(b'S');
    let all = patterns.fold(digest.field(kind), |digest, pattern| digest.number(pattern.tag().0));
    Tag(all.narrow() | MARK)
}

/// The same for all tags of one pattern, and rarely for two patterns of a table.
pub(crate) fn mark(tag: Tag) -> u16 {
    (tag.0 >> MARK.trailing_zeros()) as u16
}

/// Finds an entry's `set_tag`.
pub(crate) fn set_among(mut tags: impl Iterator<Item = Tag>) -> Option<Tag> {
    tags.find(|tag| tag.0 & MARK == MARK)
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
