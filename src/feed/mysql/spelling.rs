//! How a URL may spell a column's value.

use mysql_async::{Value, consts::ColumnType};
use uuid::Uuid;

use crate::feed::spelling::{MAX_BYTES, binary, decimal, null, padded};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Spelling {
    Integer {
        bits: u32,
        unsigned: bool,
    },
    /// `TINYINT(1)`, which is how both servers keep a boolean.
    Flag {
        unsigned: bool,
    },
    Decimal,
    Utf8,
    /// Text in a character set that agrees with UTF-8 only on ASCII.
    Ascii,
    /// The binlog drops the zeros that pad a `BINARY` to its width.
    Binary {
        width: usize,
    },
    Uuid,
    Enum(Vec<String>),
    Date,
    /// MariaDB's. The binlog crate can't read a row that has one.
    Compressed,
    Unknown,
}

impl Spelling {
    /// Takes a column's type and collation as SHOW FULL COLUMNS gives them.
    pub(crate) fn of(column_type: &str, collation: &str) -> Self {
        let name = column_type.split(['(', ' ']).next().unwrap_or_default();
        let inside = column_type.split_once('(').and_then(|(_, rest)| rest.rsplit_once(')'));
        let (inside, _) = inside.unwrap_or_default();
        let unsigned = column_type.contains(" unsigned");
        let is_wide = ["ucs2", "utf16", "utf32"].iter().any(|set| collation.starts_with(set));
        match name {
            _ if column_type.ends_with("COMPRESSED*/") => Self::Compressed,
            "tinyint" if inside == "1" => Self::Flag { unsigned },
            "tinyint" => Self::Integer { bits: 8, unsigned },
            "smallint" => Self::Integer { bits: 16, unsigned },
            "mediumint" => Self::Integer { bits: 24, unsigned },
            "int" => Self::Integer { bits: 32, unsigned },
            "bigint" => Self::Integer { bits: 64, unsigned },
            "decimal" | "year" => Self::Decimal,
            "char" | "varchar" | "tinytext" | "text" | "mediumtext" | "longtext" if !is_wide => {
                if collation.starts_with("utf8") {
                    Self::Utf8
                } else {
                    Self::Ascii
                }
            }
            "binary" => Self::Binary { width: inside.parse().unwrap_or(0) },
            "varbinary" => Self::Binary { width: 0 },
            "uuid" => Self::Uuid,
            "enum" => Self::Enum(labels(inside)),
            "date" => Self::Date,
            _ => Self::Unknown,
        }
    }

    /// Whether the binlog may give such a column this type.
    pub(crate) fn is_logged_as(&self, logged: ColumnType) -> bool {
        use ColumnType::*;
        let bits = match logged {
            MYSQL_TYPE_TINY => Some(8),
            MYSQL_TYPE_SHORT => Some(16),
            MYSQL_TYPE_INT24 => Some(24),
            MYSQL_TYPE_LONG => Some(32),
            MYSQL_TYPE_LONGLONG => Some(64),
            _ => None,
        };
        match self {
            Self::Integer { bits: own, .. } => bits == Some(*own),
            Self::Flag { .. } => bits == Some(8),
            Self::Decimal => matches!(logged, MYSQL_TYPE_NEWDECIMAL | MYSQL_TYPE_YEAR),
            Self::Utf8 | Self::Ascii | Self::Binary { .. } | Self::Uuid => {
                matches!(logged, MYSQL_TYPE_STRING | MYSQL_TYPE_VARCHAR | MYSQL_TYPE_BLOB)
            }
            Self::Enum(_) => logged == MYSQL_TYPE_ENUM,
            Self::Date => logged == MYSQL_TYPE_NEWDATE,
            Self::Compressed | Self::Unknown => bits.is_none(),
        }
    }

    /// Empty if the value can't be spelt.
    pub(crate) fn spell(&self, value: &Value) -> Vec<String> {
        match (self, value) {
            (_, Value::NULL) => null(),
            (_, Value::Bytes(bytes)) if bytes.len() > MAX_BYTES => Vec::new(),
            (_, Value::UInt(number)) => self.spell(&Value::Int(number.cast_signed())),
            (Self::Integer { bits, unsigned }, Value::Int(raw)) => {
                vec![integer(*raw, *bits, *unsigned)]
            }
            (Self::Flag { unsigned }, Value::Int(raw)) => {
                vec![integer(*raw, 8, *unsigned), (*raw != 0).to_string()]
            }
            (Self::Decimal, Value::Bytes(digits)) => decimal(&String::from_utf8_lossy(digits)),
            (Self::Ascii, Value::Bytes(bytes)) if !bytes.is_ascii() => Vec::new(),
            (Self::Utf8 | Self::Ascii, Value::Bytes(bytes)) => {
                String::from_utf8(bytes.clone()).into_iter().collect()
            }
            (Self::Binary { width }, Value::Bytes(bytes)) => binary(bytes, *width),
            (Self::Uuid, Value::Bytes(bytes)) => Uuid::from_slice(&padded(bytes, 16))
                .map(|uuid| vec![uuid.to_string(), uuid.simple().to_string()])
                .unwrap_or_default(),
            (Self::Enum(labels), Value::Int(number)) => {
                let index = usize::try_from(number - 1).ok();
                index.and_then(|index| labels.get(index)).cloned().into_iter().collect()
            }
            (Self::Date, Value::Date(year, month, day, ..)) => {
                vec![format!("{year:04}-{month:02}-{day:02}")]
            }
            _ => Vec::new(),
        }
    }
}

/// MariaDB's binlog doesn't say which columns are unsigned, so only the low bits can be trusted.
fn integer(raw: i64, bits: u32, unsigned: bool) -> String {
    let spare = 64 - bits;
    let high = raw << spare;
    if unsigned { (high.cast_unsigned() >> spare).to_string() } else { (high >> spare).to_string() }
}

/// Reads `'a','it''s'`.
fn labels(list: &str) -> Vec<String> {
    let (mut labels, mut label, mut is_open) = (Vec::new(), String::new(), false);
    let mut rest = list.chars().peekable();
    while let Some(c) = rest.next() {
        match c {
            '\'' | '\\' if is_open && rest.next_if_eq(&c).is_some() => label.push(c),
            '\'' => {
                labels.extend(is_open.then(|| std::mem::take(&mut label)));
                is_open = !is_open;
            }
            _ => label.extend(is_open.then_some(c)),
        }
    }
    labels
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_enum_keeps_commas_and_quotes_in_its_labels() {
        let labels = ["", "a,b", "it's", "','", "(x)"].map(String::from).into();
        assert_eq!(
            Spelling::of("enum('','a,b','it''s',''',''','(x)')", ""),
            Spelling::Enum(labels)
        );
    }

    #[test]
    fn text_that_would_be_misread_is_unknown() {
        let spell = |collation, bytes: &[u8]| {
            Spelling::of("varchar(2000)", collation).spell(&Value::Bytes(bytes.into()))
        };
        assert_eq!(spell("latin1_swedish_ci", b"cafe"), ["cafe"]);
        assert!(spell("latin1_swedish_ci", "Ã©".as_bytes()).is_empty());
        assert!(spell("utf16_general_ci", b"\0a").is_empty());
        assert!(spell("utf8mb4_bin", &[b'a'; MAX_BYTES + 1]).is_empty());
    }
}
