//! Random tables, and random writes to them. Values are few, so that joins and conditions match.

use fastrand::Rng;

use crate::support::database::{Kind, is_mysql};

/// Many are equal to another in some collation, or as a number.
const TEXTS: [&str; 16] =
    ["a", "A", "á", "a ", "b", "B", "ss", "ß", "s", "1", "01", "1x", "", "null", "я", "Я"];
/// Seawall can't fold these, or not in every column.
const ODD_TEXTS: [&str; 4] = ["ａ", "ⓐ", "a\u{200b}", "𝐚"];
const UUIDS: [&str; 2] =
    ["6f9619ff-8b86-1011-b42d-00c04fc964ff", "123e4567-e89b-42d3-a456-426614174000"];
pub const LABELS: [&str; 3] = ["a", "2", "b"];
const IDS: i64 = 7;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Type {
    Integer,
    /// Numbers that narrow nothing.
    Decimal,
    Text,
    Label,
    Boolean,
    Uuid,
}

#[derive(Clone)]
pub struct Column {
    pub name: String,
    pub of: Type,
}

pub struct Table {
    pub name: String,
    pub columns: Vec<Column>,
    /// Empty for a view.
    writable: Vec<Column>,
}

pub struct Schema {
    pub kind: Kind,
    pub tables: Vec<Table>,
}

pub fn pick<T: Clone>(rng: &mut Rng, items: &[T]) -> T {
    items[rng.usize(..items.len())].clone()
}

pub fn text(rng: &mut Rng) -> &'static str {
    if rng.u8(..40) == 0 { pick(rng, &ODD_TEXTS) } else { pick(rng, &TEXTS) }
}

pub fn uuid(rng: &mut Rng) -> &'static str {
    pick(rng, &UUIDS)
}

pub fn integer(rng: &mut Rng) -> i64 {
    rng.i64(0..4)
}

fn text_type(rng: &mut Rng, kind: Kind) -> String {
    let postgres =
        ["text", "text", "varchar(9)", "char(4)", "citext", "text COLLATE loose", "word"];
    let newest = if is_mysql() { "utf8mb4_0900_ai_ci" } else { "utf8mb4_uca1400_ai_ci" };
    let collations = ["utf8mb4_general_ci", "utf8mb4_unicode_ci", "utf8mb4_bin", newest];
    match kind {
        Kind::Postgres => pick(rng, &postgres).into(),
        Kind::Mysql if rng.u8(..12) == 0 => "varchar(9) CHARACTER SET latin1".into(),
        Kind::Mysql => {
            format!("{} COLLATE {}", pick(rng, &["varchar(9)", "char(4)"]), pick(rng, &collations))
        }
    }
}

impl Table {
    pub fn is_view(&self) -> bool {
        self.writable.is_empty()
    }
}

impl Schema {
    /// With the statements that make it. Every name starts with `prefix`.
    pub fn new(rng: &mut Rng, kind: Kind, prefix: &str) -> (Self, Vec<String>) {
        let (mut schema, mut statements) = (Self { kind, tables: Vec::new() }, Vec::new());
        // Joins by text need the same type on both sides to narrow.
        let usual_text = text_type(rng, kind);
        for number in 0..4 {
            statements.extend(schema.add_table(rng, &format!("{prefix}t{number}"), &usual_text));
        }
        (schema, statements)
    }

    fn add_table(&mut self, rng: &mut Rng, name: &str, usual_text: &str) -> Vec<String> {
        let is_postgres = self.kind == Kind::Postgres;
        let label =
            if is_postgres { "label".into() } else { format!("enum('{}')", LABELS.join("','")) };
        let mut optional = vec![
            ("b", Type::Integer, pick(rng, &["smallint", "bigint"]).to_owned()),
            ("s", Type::Text, usual_text.to_owned()),
            ("u", Type::Text, text_type(rng, self.kind)),
            ("e", Type::Label, label),
            ("f", Type::Boolean, "boolean".into()),
            ("k", Type::Uuid, if !is_postgres && is_mysql() { "char(36)" } else { "uuid" }.into()),
            ("n", Type::Decimal, "decimal(4, 1)".into()),
            ("g", Type::Integer, "int GENERATED ALWAYS AS (a + 1) STORED".into()),
        ];
        optional.retain(|(name, ..)| rng.u8(..10) < if "bs".contains(name) { 8 } else { 4 });
        let mut all = vec![
            ("id", Type::Integer, "int PRIMARY KEY".into()),
            ("a", Type::Integer, "int".into()),
        ];
        rng.shuffle(&mut optional);
        all.extend(optional);
        let list =
            Vec::from_iter(all.iter().map(|(name, _, sql)| format!("{name} {sql}"))).join(", ");
        let create = format!("CREATE TABLE {name} ({list})");

        let (mut statements, mut holders) = (Vec::new(), vec![name.to_owned()]);
        match rng.u8(..6) {
            0 if is_postgres => {
                statements.push(format!("{create} PARTITION BY HASH (id)"));
                for part in 0..2 {
                    let bounds = format!("FOR VALUES WITH (MODULUS 2, REMAINDER {part})");
                    statements
                        .push(format!("CREATE TABLE {name}_{part} PARTITION OF {name} {bounds}"));
                    holders.push(format!("{name}_{part}"));
                }
            }
            1 if is_postgres => {
                let child = format!(
                    "CREATE TABLE {name}_child (own int, PRIMARY KEY (id)) INHERITS ({name})"
                );
                statements.extend([create, child]);
                holders.push(format!("{name}_child"));
            }
            _ => statements.push(create),
        }
        if is_postgres {
            // Without FULL, the feed lacks old values and has to go wide.
            let full = holders.iter().filter(|_| rng.u8(..10) > 0);
            statements.extend(full.map(|it| format!("ALTER TABLE {it} REPLICA IDENTITY FULL")));
            statements.push(format!("ALTER PUBLICATION seawall ADD TABLE {name}"));
            statements.push(format!("GRANT SELECT ON {name} TO seawall"));
        }
        for (column, ..) in all.iter().skip(1).filter(|_| rng.u8(..4) > 0) {
            statements.push(format!("CREATE INDEX {name}_{column} ON {name} ({column})"));
        }
        let columns: Vec<_> =
            all.iter().map(|(name, of, _)| Column { name: (*name).into(), of: *of }).collect();
        let writable: Vec<_> = columns.iter().filter(|it| it.name != "g").cloned().collect();
        let named = holders.into_iter().filter(|holder| !holder.ends_with("_0"));
        self.tables.extend(named.map(|name| Table {
            name,
            columns: columns.clone(),
            writable: writable.clone(),
        }));
        statements
    }

    pub fn add_view(&mut self, name: String, columns: Vec<Column>) {
        self.tables.push(Table { name, columns, writable: Vec::new() });
    }

    /// It may break a constraint.
    pub fn write(&self, rng: &mut Rng) -> String {
        let tables: Vec<_> = self.tables.iter().filter(|it| !it.is_view()).collect();
        let Table { name, writable, .. } = pick(rng, &tables);
        let rows = match rng.u8(..16) {
            0 => format!("a = {}", integer(rng)),
            _ => format!("id = {}", rng.i64(0..IDS)),
        };
        match rng.u8(..10) {
            0..4 => self.insert(rng),
            4..6 => format!("DELETE FROM {name} WHERE {rows}"),
            _ => {
                let column = pick(rng, writable);
                format!("UPDATE {name} SET {} = {} WHERE {rows}", column.name, cell(rng, &column))
            }
        }
    }

    pub fn insert(&self, rng: &mut Rng) -> String {
        let tables: Vec<_> = self.tables.iter().filter(|it| !it.is_view()).collect();
        let Table { name, writable, .. } = pick(rng, &tables);
        let names = Vec::from_iter(writable.iter().map(|it| it.name.as_str())).join(", ");
        let values = Vec::from_iter(writable.iter().map(|it| cell(rng, it))).join(", ");
        format!("INSERT INTO {name} ({names}) VALUES ({values})")
    }
}

fn cell(rng: &mut Rng, column: &Column) -> String {
    match column.of {
        _ if column.name == "id" => rng.i64(0..IDS).to_string(),
        _ if rng.u8(..10) == 0 => "NULL".into(),
        Type::Integer => integer(rng).to_string(),
        Type::Decimal => format!("{}.{}", integer(rng), pick(rng, &[0, 0, 5])),
        Type::Text => format!("'{}'", text(rng)),
        Type::Label => format!("'{}'", pick(rng, &LABELS)),
        Type::Boolean => rng.bool().to_string(),
        Type::Uuid => format!("'{}'", uuid(rng)),
    }
}
