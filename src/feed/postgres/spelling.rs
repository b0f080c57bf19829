//! How a URL may spell a value that PostgreSQL has written as text.

use tokio_postgres::types::Type;

use super::schema::Oid;
use crate::feed::spelling::{self, MAX_BYTES};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Spelling {
    AsWritten,
    /// `char(n)`, which is padded with spaces.
    Padded,
    Boolean,
    Decimal,
    Uuid,
    Binary,
    Unknown,
}

impl Spelling {
    /// Takes a type that is no domain.
    pub(super) fn of(base_type: Oid) -> Self {
        match Type::from_oid(base_type) {
            Some(Type::INT2 | Type::INT4 | Type::INT8 | Type::OID | Type::DATE) => Self::AsWritten,
            Some(Type::TEXT | Type::VARCHAR | Type::NAME) => Self::AsWritten,
            Some(Type::BPCHAR) => Self::Padded,
            Some(Type::BOOL) => Self::Boolean,
            Some(Type::NUMERIC) => Self::Decimal,
            Some(Type::UUID) => Self::Uuid,
            Some(Type::BYTEA) => Self::Binary,
            _ => Self::Unknown,
        }
    }

    /// Empty if the value can't be spelt.
    pub(super) fn spell(self, value: &[u8]) -> Vec<String> {
        let text = (value.len() <= MAX_BYTES).then(|| str::from_utf8(value).ok()).flatten();
        let Some(text) = text else { return Vec::new() };
        match self {
            Self::Padded if text.ends_with(' ') => {
                vec![text.trim_end_matches(' ').into(), text.into()]
            }
            Self::AsWritten | Self::Padded => vec![text.into()],
            Self::Boolean => vec![u8::from(text == "t").to_string(), (text == "t").to_string()],
            Self::Decimal => spelling::decimal(text),
            Self::Uuid => vec![text.into(), text.replace('-', "")],
            Self::Binary => bytes(text).map(|it| spelling::binary(&it, 0)).unwrap_or_default(),
            Self::Unknown => Vec::new(),
        }
    }
}

/// Reads `\x0aff`.
fn bytes(text: &str) -> Option<Vec<u8>> {
    let pairs = text.strip_prefix("\\x")?.as_bytes().chunks(2);
    pairs.map(|pair| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok()).collect()
}
