//! Takes the values that matter out of a row event.

use mysql_async::binlog::{
    events::{RowsEventData, TableMapEvent},
    row::BinlogRow,
    value::BinlogValue,
};

use super::schema::Watched;
use crate::feed::{
    impact::{Impact, WideCause},
    row::{Operation, Row},
};

/// One side of a changed row. It may hold only some of the table's columns.
struct Image<'r> {
    row: BinlogRow,
    /// The positions in the table of those that it holds.
    positions: &'r [usize],
}

impl Image<'_> {
    fn get(&self, position: usize) -> Option<&BinlogValue<'_>> {
        self.row.as_ref(self.positions.binary_search(&position).ok()?)
    }
}

struct ChangedRow<'r> {
    watched: &'r Watched,
    before: Option<Image<'r>>,
    after: Option<Image<'r>>,
}

impl ChangedRow<'_> {
    fn old_value(&self, position: usize) -> Option<&BinlogValue<'_>> {
        self.before.as_ref()?.get(position)
    }

    /// An update leaves out only columns that it didn't change.
    fn new_value(&self, position: usize) -> Option<&BinlogValue<'_>> {
        self.after.as_ref()?.get(position).or_else(|| self.old_value(position))
    }

    fn spell<'v>(
        &'v self,
        column: usize,
        value: fn(&'v Self, usize) -> Option<&'v BinlogValue<'v>>,
    ) -> Option<Vec<String>> {
        let position = self.watched.positions[column]?;
        let BinlogValue::Value(value) = value(self, position)? else { return None };
        Some(self.watched.columns[position].1.spell(value))
    }
}

impl Row for ChangedRow<'_> {
    fn operation(&self) -> Operation {
        match (&self.before, &self.after) {
            (None, _) => Operation::Insert,
            (_, None) => Operation::Delete,
            _ => Operation::Update,
        }
    }

    fn before(&self, column: usize) -> Vec<String> {
        self.spell(column, Self::old_value).unwrap_or_default()
    }

    fn after(&self, column: usize) -> Vec<String> {
        self.spell(column, Self::new_value).unwrap_or_default()
    }

    fn is_changed(&self, column: usize) -> bool {
        let sides = || {
            let position = self.watched.positions[column]?;
            self.old_value(position).zip(self.after.as_ref()?.get(position))
        };
        sides().is_none_or(|(old, new)| old != new)
    }
}

/// None if the event can't be read.
pub(crate) fn add_rows(
    impact: &mut Impact,
    watched: &Watched,
    event: &RowsEventData,
    map: &TableMapEvent,
) -> Option<()> {
    let [in_before, in_after] = [event.columns_before_image(), event.columns_after_image()]
        .map(|present| present.map_or(Vec::new(), |present| present.iter_ones().collect()));
    let (is_insert, is_delete) =
        (event.columns_before_image().is_none(), event.columns_after_image().is_none());
    if is_delete {
        watched.deletes_reach.iter().for_each(|table| impact.widen(*table, WideCause::Cascade));
    }
    let keys = watched.updates_reach.iter().filter(|_| !is_insert && !is_delete);
    let keys: Vec<_> = keys.map(|(column, table)| (watched.position(column), *table)).collect();
    if watched.configured.is_none() && keys.is_empty() {
        return Some(());
    }
    if !watched.fits(map) {
        return None;
    }
    for sides in event.rows(map) {
        let (before, after) = sides.ok()?;
        let row = ChangedRow {
            watched,
            before: before.map(|row| Image { row, positions: &in_before }),
            after: after.map(|row| Image { row, positions: &in_after }),
        };
        for (position, table) in &keys {
            if position.is_none_or(|position| row.old_value(position) != row.new_value(position)) {
                impact.widen(*table, WideCause::Cascade);
            }
        }
        if let Some(index) = watched.configured {
            impact.add_row(index, &row);
        }
    }
    Some(())
}
