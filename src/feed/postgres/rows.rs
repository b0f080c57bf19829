//! Takes the values that matter out of a changed row.

use pg_walstream::{ColumnData, ColumnInfo, TupleData};

use super::{
    schema::{Kind, Oid, Schema, position_by_name},
    spelling::Spelling,
};
use crate::{
    config::changes::Table,
    feed::{
        row::{Operation, Row},
        spelling,
    },
};

/// Where each of a followed table's `columns` is in the rows that the stream sends for a relation.
pub(super) struct Layout(Vec<Option<Field>>);

struct Field {
    position: usize,
    spelling: Spelling,
    /// Whether its old value is logged. An old row has NULL in the place of any other.
    is_identity: bool,
}

impl Layout {
    /// `sent` is the stream's description of the relation, as it was when the rows were written.
    pub(super) fn new(table: &Table, relation: Oid, sent: &[ColumnInfo], schema: &Schema) -> Self {
        // With `publish_via_partition_root`, the description has the root's replica identity, while
        // each row was logged by its partition's.
        let root = schema.get(relation).filter(|it| it.kind == Kind::Partitioned);
        let leaves = root.map(|root| schema.leaves(root));
        let field = |name: &String| {
            // A column that the stream leaves out mustn't be taken for one in another letter case.
            let known = schema.get(relation).and_then(|it| it.column(name));
            let position = match known {
                Some(known) => sent.iter().position(|it| *it.name == known.name)?,
                None => position_by_name(sent, name, |it| it.name.clone())?,
            };
            let column = &sent[position];
            let is_identity = leaves.as_ref().map_or(column.is_key(), |leaves| {
                leaves.iter().all(|leaf| leaf.column(&column.name).is_some_and(|it| it.is_identity))
            });
            Some(Field {
                position,
                spelling: Spelling::of(schema.base_type(column.type_id)),
                is_identity,
            })
        };
        Self(table.columns.iter().map(field).collect())
    }
}

pub(super) struct ChangedRow<'r> {
    pub layout: &'r Layout,
    pub operation: Operation,
    /// An update has none if it left a replica identity other than FULL unchanged.
    pub before: Option<&'r TupleData>,
    pub after: Option<&'r TupleData>,
}

impl ChangedRow<'_> {
    fn old_value(&self, field: &Field) -> Option<&ColumnData> {
        let value = match self.before {
            Some(before) => before.get_column(field.position)?,
            None => self.after.filter(|_| field.is_identity)?.get_column(field.position)?,
        };
        (value.is_text() || value.is_null() && field.is_identity).then_some(value)
    }

    /// The stream leaves out a large value that an update didn't change.
    fn new_value(&self, field: &Field) -> Option<&ColumnData> {
        let value = self.after?.get_column(field.position)?;
        if value.is_unchanged() { self.old_value(field) } else { Some(value) }
    }

    fn spell<'v>(
        &'v self,
        column: usize,
        value: fn(&'v Self, &Field) -> Option<&'v ColumnData>,
    ) -> Option<Vec<String>> {
        let field = self.layout.0.get(column)?.as_ref()?;
        let value = value(self, field)?;
        Some(if value.is_null() {
            spelling::null()
        } else {
            field.spelling.spell(value.as_bytes())
        })
    }
}

impl Row for ChangedRow<'_> {
    fn operation(&self) -> Operation {
        self.operation
    }

    fn before(&self, column: usize) -> Vec<String> {
        self.spell(column, Self::old_value).unwrap_or_default()
    }

    fn after(&self, column: usize) -> Vec<String> {
        self.spell(column, Self::new_value).unwrap_or_default()
    }

    fn is_changed(&self, column: usize) -> bool {
        let is_same = || {
            let field = self.layout.0.get(column)?.as_ref()?;
            let new = self.after?.get_column(field.position)?;
            Some(new.is_unchanged() || self.old_value(field)? == new)
        };
        is_same() != Some(true)
    }
}
