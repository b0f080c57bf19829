//! A changed row, in the same form from every database.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operation {
    Insert,
    Update,
    Delete,
}

/// A column is a position in its table's `columns`. Values are decoded only when asked for.
pub(crate) trait Row {
    fn operation(&self) -> Operation;

    /// The ways in which a URL may spell the value before the change. None if it is unknown.
    fn before(&self, column: usize) -> Vec<String>;

    /// As `before`, for the value after the change.
    fn after(&self, column: usize) -> Vec<String>;

    /// Whether an update may have changed the column.
    fn is_changed(&self, column: usize) -> bool;
}
