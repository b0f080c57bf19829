//! A value in a statement, and how a column that is equal to it would be spelt.

use std::borrow::Cow;

use serde_json::Value;

use crate::feed::{catalog::Dialect, key_type::KeyType};

/// Doubles hold every integer up to this.
const MAX_EXACT_DOUBLE: u128 = 1 << 53;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Constant<'s> {
    Null,
    Boolean(bool),
    Number(Cow<'s, str>),
    Text(Cow<'s, str>),
    Param(&'s Value),
    Unknown,
}

impl Constant<'_> {
    pub(super) fn to_static(&self) -> Constant<'static> {
        match self {
            Self::Null => Constant::Null,
            Self::Boolean(value) => Constant::Boolean(*value),
            Self::Number(digits) => Constant::Number(digits.to_string().into()),
            Self::Text(text) => Constant::Text(text.to_string().into()),
            Self::Param(_) | Self::Unknown => Constant::Unknown,
        }
    }

    pub(super) fn is_null(&self) -> bool {
        matches!(self, Self::Null | Self::Param(Value::Null))
    }

    pub(super) fn text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            Self::Param(value) => value.as_str(),
            _ => None,
        }
    }

    /// None if the database might find it equal to cells that fold in different ways, as MySQL
    /// does with `0` and any text that starts with no digit.
    pub(super) fn spelling(&self, key: KeyType, dialect: Dialect) -> Option<String> {
        match (key, self) {
            (KeyType::Integer, _) => Some(self.integer()?.to_string()),
            (KeyType::Boolean, Self::Boolean(value) | Self::Param(Value::Bool(value))) => {
                Some(value.to_string())
            }
            // A driver sends it as digits, or the server refuses to compare it.
            (_, Self::Param(Value::Number(number))) if dialect == Dialect::Postgres => {
                (!number.is_f64()).then(|| number.to_string())
            }
            // A report has a big integer as a string, but the server may have got a number.
            (_, Self::Param(Value::String(text)))
                if dialect == Dialect::MySql && is_beyond_doubles(text) =>
            {
                None
            }
            _ => self.text().map(str::to_owned),
        }
    }

    fn integer(&self) -> Option<i128> {
        match self {
            Self::Boolean(value) | Self::Param(Value::Bool(value)) => Some((*value).into()),
            Self::Param(Value::Number(number)) => number.as_i128().or_else(|| {
                let double = number.as_f64()?;
                let is_exact = double.fract() == 0.0 && double.abs() < MAX_EXACT_DOUBLE as f64;
                is_exact.then_some(double as i128)
            }),
            Self::Number(digits) => integer(digits),
            _ => integer(self.text()?),
        }
    }
}

/// Takes `7`, `+007` and `7.0`.
fn integer(text: &str) -> Option<i128> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    // MySQL reads only so many digits of a number in a string.
    let is_whole = text.len() <= 30 && fraction.bytes().all(|digit| digit == b'0');
    whole.parse().ok().filter(|_| is_whole)
}

pub(super) fn is_beyond_doubles(text: &str) -> bool {
    text.parse().is_ok_and(|number: i128| number.unsigned_abs() >= MAX_EXACT_DOUBLE)
}
