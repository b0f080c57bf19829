//! The values that one column of an occurrence is tied to.

use serde_json::Value;

use super::{
    constant::{Constant, is_beyond_doubles},
    plan::{Term, Wide},
    shape::Shape,
};
use crate::feed::{
    catalog::{Dialect, Relation},
    key_type::{Folded, KeyType, KeyValue, NULL},
    lookup::MAX_VALUES,
};

/// Limit: Combinations of key values for one table in a statement. Fewer columns are keys, or the
/// entry depends on every row.
pub(super) const MAX_COMBINATIONS: usize = 256;

#[derive(Debug)]
pub(super) struct Key {
    pub column: usize,
    /// Sorted, and never empty.
    pub values: Vec<KeyValue>,
    /// The values for a look-up. None if one by them could miss a row that the statement finds.
    pub spellings: Option<Vec<String>>,
}

impl Key {
    pub(super) fn of_terms(
        table: &Relation,
        column: usize,
        terms: &[Term],
        shape: &Shape,
        dialect: Dialect,
    ) -> Result<Self, Wide> {
        let mut constants = Vec::new();
        for term in terms {
            let room = (MAX_COMBINATIONS + 1).saturating_sub(constants.len());
            match term {
                Term::Fixed(constant) => constants.push(constant.clone()),
                Term::Slot(slot) => constants.extend(shape.slot(*slot).iter().take(room).cloned()),
                Term::Items(slot) => match shape.slot(*slot) {
                    [Constant::Param(Value::Array(items))] => {
                        constants.extend(items.iter().take(room).map(Constant::Param));
                    }
                    _ => return Err(Wide::Value),
                },
            }
            if constants.len() > MAX_COMBINATIONS {
                return Err(Wide::TooManyValues);
            }
        }
        let key_type = table.columns[column].key.ok_or(Wide::Type)?;
        let spellings = constants.iter().filter(|constant| !constant.is_null());
        let spellings = spellings.map(|it| it.spelling(key_type, dialect)).collect::<Option<_>>();
        let mut key = Self::of_spellings(table, column, spellings.ok_or(Wide::Value)?, dialect)?;
        // Under PostgreSQL's `transform_null_equals`, `= NULL` finds the rows that have NULL.
        if constants.iter().all(Constant::is_null) && !constants.is_empty() {
            key.spellings = None;
        }
        Ok(key)
    }

    pub(super) fn of_spellings(
        table: &Relation,
        column: usize,
        mut spellings: Vec<String>,
        dialect: Dialect,
    ) -> Result<Self, Wide> {
        let key_type = table.columns[column].key.ok_or(Wide::Type)?;
        let fold = |spelling: &str| match key_type.of_cell(spelling) {
            Folded::Value(_) if key_type == KeyType::Label && may_be_index(spelling) => None,
            Folded::Value(value) => Some(value),
            Folded::Redundant | Folded::Unknown => None,
        };
        spellings.sort_unstable();
        spellings.dedup();
        // Even with no value the entry gets a tag, so that it counts as reading the table.
        let all = spellings.iter().map(String::as_str).chain(spellings.is_empty().then_some(NULL));
        let mut values: Vec<_> = all.map(fold).collect::<Option<_>>().ok_or(Wide::Value)?;
        values.sort_unstable();
        values.dedup();
        let is_rounded = (dialect, key_type) == (Dialect::MySql, KeyType::Integer)
            && spellings.iter().any(|digits| is_beyond_doubles(digits));
        let spellings = (spellings.len() <= MAX_VALUES && !is_rounded).then_some(spellings);
        Ok(Self { column, values, spellings })
    }
}

fn may_be_index(label: &str) -> bool {
    label.trim_start().starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c))
}
