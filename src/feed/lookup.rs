//! What a statement depends on, and Seawall's own query for the values that a join leads to.

use std::{fmt, sync::Arc, time::Duration};

use smallvec::SmallVec;

use super::{catalog::Column, key_type::KeyValue};
use crate::{
    config::TableName,
    policy::invalidation::row_pattern::{MAX_KEY_COLUMNS, RowPattern},
};

/// Limit: Values that a look-up asks by, or finds. The entry depends on every row of the joined
/// table.
pub(crate) const MAX_VALUES: usize = 100;
/// Limit: Rows that a look-up reads, of which several may have one value. The entry depends on
/// every row of the joined table.
pub(super) const MAX_ROWS: usize = 500;
/// Limit: Characters in a value that a look-up finds. The entry depends on every row of the joined
/// table.
pub(super) const MAX_VALUE_CHARS: usize = 256;
/// Limit: Time for a look-up on the server. The entry depends on every row of the joined table.
pub(super) const DEADLINE: Duration = Duration::from_millis(100);

/// One value for each of a pattern's `key_columns()`, in that order.
pub type Combination = SmallVec<[KeyValue; MAX_KEY_COLUMNS]>;

/// Some rows and columns of a table.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Dependency {
    pub pattern: RowPattern,
    /// Never empty: a pattern without key columns has one combination, of no values.
    pub keys: Vec<Combination>,
}

/// `SELECT column FROM table WHERE` each of the `conditions`.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct LookUp {
    pub table: TableName,
    pub column: String,
    pub conditions: Vec<Condition>,
    /// The result holds until one of this one's tags is purged.
    pub dependency: Dependency,
}

/// The column has one of the values.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Condition {
    pub column: Column,
    pub values: Vec<String>,
}

/// The different values that a look-up found, as text and without NULL. None if there are too many.
pub type Found = Option<Arc<[String]>>;

/// The rows' values, or the code of the server's refusal, after which the connection is still good.
pub(super) type Answer = Result<Vec<String>, String>;

impl LookUp {
    /// Roughly what it takes in memory.
    pub fn bytes(&self) -> usize {
        let values = self.conditions.iter().flat_map(|condition| &condition.values);
        let keys = self.dependency.keys.len() * size_of::<Combination>();
        256 * (1 + self.conditions.len()) + keys + values.map(|it| 32 + it.len()).sum::<usize>()
    }
}

/// Leaves out the values, which may be secret.
impl fmt::Debug for LookUp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let by: Vec<_> = self.conditions.iter().map(|it| it.column.name.as_str()).collect();
        write!(f, "{}.{} by {}", self.table, self.column, by.join(", "))
    }
}

/// Takes the rows of a query that asked for one row and one character more than the limits.
pub(super) fn found(mut values: Vec<String>) -> Found {
    let is_whole = values.len() <= MAX_ROWS
        && values.iter().all(|value| value.chars().count() <= MAX_VALUE_CHARS);
    values.sort_unstable();
    values.dedup();
    (is_whole && values.len() <= MAX_VALUES).then(|| values.into())
}
