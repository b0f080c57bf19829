//! Recognises the constants that a column is compared with.

use sqlparser::ast::{ArrayElemTypeDef, DataType, Expr, Value};

use super::{constant::Constant, plan::Term, shape::Shape};
use crate::feed::{
    catalog::{Column, Dialect},
    key_type::KeyType,
};

/// Reads the other side of a comparison with `column`.
pub(super) struct Terms<'a> {
    pub column: &'a Column,
    pub dialect: Dialect,
    /// The shape of the view that the comparison is in. Its values are the same in every statement.
    pub view: Option<&'a Shape<'a>>,
}

impl Terms<'_> {
    /// None if one is anything but a constant.
    pub(super) fn of_list(&self, list: &[Expr]) -> Option<Vec<Term>> {
        let terms: Option<Vec<_>> = list.iter().map(|expr| self.of_scalar(expr)).collect();
        Some(terms?.into_iter().flatten().collect())
    }

    /// For `= ANY (array)`.
    pub(super) fn of_array(&self, array: &Expr) -> Option<Vec<Term>> {
        match array {
            Expr::Nested(inner) => self.of_array(inner),
            Expr::Cast {
                expr,
                data_type: DataType::Array(ArrayElemTypeDef::SquareBracket(item, None)),
                ..
            } if self.keeps_value(item) => self.of_array(expr),
            Expr::Array(array) => self.of_list(&array.elem),
            Expr::Value(value) if self.view.is_none() => {
                Some(vec![Term::Items(Shape::slot_of(&value.value)?)])
            }
            _ => None,
        }
    }

    fn of_scalar(&self, expr: &Expr) -> Option<Vec<Term>> {
        let value = match expr {
            Expr::Nested(inner) => return self.of_scalar(inner),
            Expr::Cast { expr, data_type, .. } if self.keeps_value(data_type) => {
                return self.of_scalar(expr);
            }
            Expr::Value(value) => &value.value,
            _ => return None,
        };
        Some(match (value, self.view) {
            (Value::Null, _) => vec![Term::Fixed(Constant::Null)],
            (Value::Boolean(value), _) => vec![Term::Fixed(Constant::Boolean(*value))],
            (_, None) => vec![Term::Slot(Shape::slot_of(value)?)],
            (_, Some(view)) => {
                let constants = view.slot(Shape::slot_of(value)?);
                constants.iter().map(|constant| Term::Fixed(constant.to_static())).collect()
            }
        })
    }

    /// Whether a cast to this type changes neither the value nor how it is compared with the column.
    /// One with a length cuts the value, and on MySQL a cast brings its own collation.
    pub(super) fn keeps_value(&self, data_type: &DataType) -> bool {
        let name = data_type.to_string().to_lowercase().replace('"', "");
        let (schema, own) = &self.column.comparison;
        let others: &[&str] = match self.column.key {
            Some(KeyType::Integer) => &["smallint", "int", "integer", "bigint", "int2", "int4"],
            Some(KeyType::Boolean) => &["boolean"],
            Some(KeyType::Exact) if own != "bpchar" => &["text", "varchar", "character varying"],
            _ => &[],
        };
        let is_own = name == *own || name == format!("{schema}.{own}");
        self.dialect == Dialect::Postgres && (is_own || others.contains(&name.as_str()))
    }
}
