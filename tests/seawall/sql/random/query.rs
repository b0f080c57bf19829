//! Random queries. Each has one right result, up to the order of its rows: whatever is sorted for a
//! LIMIT, grouped or made distinct is an integer, since equal texts can be spelt in several ways.

use fastrand::Rng;
use serde_json::{Value, json};

use super::schema::{self, Column, LABELS, Schema, Type, pick};
use crate::support::database::{Kind, is_mysql};

/// Encloses a value, as JSON, until the query is written out.
const MARK: char = '\u{1}';

pub struct Query {
    text: String,
    pub columns: Vec<Column>,
}

impl Query {
    pub fn with_values(&self) -> String {
        self.written(|value| match value {
            Value::String(text) => format!("'{text}'"),
            other => other.to_string(),
        })
    }

    /// A statement of a report. Its values stand in the text, or are parameters of either kind.
    pub fn reported(&self, rng: &mut Rng) -> Value {
        let (mut params, is_numbered) = (Vec::new(), rng.bool());
        let sql = match rng.bool() {
            true => self.with_values(),
            false => self.written(|value| {
                params.push(value);
                if is_numbered { format!("${}", params.len()) } else { "?".into() }
            }),
        };
        json!({ "sql": sql, "params": params })
    }

    fn written(&self, mut write: impl FnMut(Value) -> String) -> String {
        let parts = self.text.split(MARK).enumerate();
        let part = |(index, part): (usize, &str)| match index % 2 {
            0 => part.to_owned(),
            _ => write(serde_json::from_str(part).unwrap()),
        };
        parts.map(part).collect()
    }
}

pub struct Generator<'a> {
    rng: &'a mut Rng,
    schema: &'a Schema,
    /// The WITH queries that can be named.
    ctes: Vec<(String, Vec<Column>)>,
    names: usize,
    /// How many more subqueries it may have.
    budget: usize,
}

fn value(value: impl Into<Value>) -> String {
    format!("{MARK}{}{MARK}", value.into())
}

fn qualified(alias: &str, columns: &[Column]) -> Vec<Column> {
    columns.iter().map(|it| Column { name: format!("{alias}.{}", it.name), of: it.of }).collect()
}

/// A subquery's columns have the names of the tables', so that names hide each other.
fn integers(count: usize) -> Vec<Column> {
    ["a", "id", "b"][..count]
        .iter()
        .map(|name| Column { name: (*name).into(), of: Type::Integer })
        .collect()
}

impl<'a> Generator<'a> {
    pub fn query(rng: &'a mut Rng, schema: &'a Schema) -> Query {
        let budget = pick(rng, &[0, 1, 1, 1, 2]);
        let mut generator = Self { rng, schema, ctes: Vec::new(), names: 0, budget };
        if generator.one_in(6) {
            return generator.filtered_summary();
        }
        let with = if generator.may_nest(4) { generator.with() } else { String::new() };
        let query = generator.set(&[]);
        Query { text: with + &query.text, ..query }
    }

    fn is_postgres(&self) -> bool {
        self.schema.kind == Kind::Postgres
    }

    fn one_in(&mut self, chances: u8) -> bool {
        self.rng.u8(..chances) == 0
    }

    fn may_nest(&mut self, chances: u8) -> bool {
        let nests = self.budget > 0 && self.one_in(chances);
        self.budget -= usize::from(nests);
        nests
    }

    fn name(&mut self, start: &str) -> String {
        self.names += 1;
        format!("{start}{}", self.names)
    }

    /// A condition on the result of a LIMIT, a window or an aggregate, which chance seldom gives.
    fn filtered_summary(&mut self) -> Query {
        self.budget = 0;
        let (from, own) = self.source(&[]);
        let [key, other] = [(); 2].map(|()| self.column(&own, Type::Integer));
        let inner = pick(
            self.rng,
            &[
                format!("0 AS id FROM {from} ORDER BY {other} DESC, 1 LIMIT 2"),
                format!("rank() OVER (ORDER BY {other}) AS id FROM {from}"),
                format!("count(*) OVER () AS id FROM {from} GROUP BY 1"),
            ],
        );
        let filter = if self.one_in(4) {
            String::new()
        } else {
            format!(" WHERE a = {}", value(schema::integer(self.rng)))
        };
        Query {
            text: format!("SELECT a, id FROM (SELECT {key} AS a, {inner}) z{filter}"),
            columns: integers(2),
        }
    }

    fn with(&mut self) -> String {
        let table = &self.schema.tables[self.rng.usize(..self.schema.tables.len())].name;
        if self.one_in(4) {
            let start = value(schema::integer(self.rng));
            self.ctes.push(("up".into(), integers(1)));
            return format!(
                "WITH RECURSIVE up (a) AS (SELECT a FROM {table} WHERE id = {start} \
                 UNION SELECT x.a FROM {table} x JOIN up ON x.id = up.a) "
            );
        }
        let (name, query) =
            (if self.one_in(4) { table.clone() } else { self.name("w") }, self.set(&[]));
        self.ctes.push((name.clone(), query.columns));
        format!("WITH {name} AS ({}) ", query.text)
    }

    fn set(&mut self, outer: &[Column]) -> Query {
        if !self.may_nest(10) {
            return self.select(outer, None);
        }
        let [left, right] = [(); 2].map(|()| self.select(outer, Some(2)));
        let operator = pick(self.rng, &["UNION", "UNION ALL", "EXCEPT", "INTERSECT"]);
        Query { text: format!("({}) {operator} ({})", left.text, right.text), ..left }
    }

    /// With `width`, it has that many columns, all integers.
    fn select(&mut self, outer: &[Column], width: Option<usize>) -> Query {
        let (from, own) = self.from(outer);
        let mut conditions = Vec::from_iter(
            (0..pick(self.rng, &[0, 1, 1, 1, 2, 2])).map(|_| self.condition(&own, outer)),
        );
        if !outer.is_empty() && !self.one_in(4) {
            conditions.push(self.equality(&own, outer));
        }
        let filter = if conditions.is_empty() {
            String::new()
        } else {
            format!(" WHERE {}", conditions.join(" AND "))
        };

        let count = width.unwrap_or(self.rng.usize(1..=3));
        let mut items = Vec::from_iter((0..count).map(|_| self.column(&own, Type::Integer)));
        let (mut columns, mut start, mut end) = (integers(count), "", String::new());
        let (last, other) = (count - 1, self.column(&own, Type::Integer));
        match self.rng.u8(..16) {
            0 => start = "DISTINCT ",
            1 | 2 | 10 | 11 => {
                let order = Vec::from_iter((1..=count).map(|it| it.to_string())).join(", ");
                end = format!(" ORDER BY {other} DESC, {order} LIMIT {}", self.rng.u8(1..3));
            }
            3 | 4 => {
                if last > 0 {
                    end = format!(" GROUP BY {}", items[..last].join(", "));
                }
                items[last] = pick(self.rng, &["count(*)".into(), format!("max({other})")]);
            }
            5 | 12 => {
                let windows = [
                    format!("rank() OVER (ORDER BY {other})"),
                    format!("count(*) OVER (PARTITION BY {other})"),
                ];
                items[last] = pick(self.rng, &windows);
            }
            6 => items[last] = format!("coalesce({}, {other} + 1)", items[last]),
            7 | 8 if self.may_nest(1) => items[last] = self.scalar(&[&own, outer].concat()),
            9 if self.is_postgres() => {
                let (table, _) = other.split_once('.').unwrap_or(("", ""));
                items[last] = format!("length(row_to_json({table}.*)::text)");
            }
            _ if width.is_none() => {
                let extra = pick(self.rng, &own);
                columns.push(Column {
                    name: if extra.of == Type::Text { "s" } else { "x" }.into(),
                    of: extra.of,
                });
                items.push(extra.name);
            }
            _ => {}
        }
        let items = Vec::from_iter(
            items.iter().zip(&columns).map(|(item, it)| format!("{item} AS {}", it.name)),
        );
        Query {
            text: format!("SELECT {start}{} FROM {from}{filter}{end}", items.join(", ")),
            columns,
        }
    }

    fn scalar(&mut self, outer: &[Column]) -> String {
        let (from, own) = self.source(&[]);
        let (item, condition) = (self.column(&own, Type::Integer), self.equality(&own, outer));
        match self.rng.bool() {
            true => format!("(SELECT count(*) FROM {from} WHERE {condition})"),
            false => format!("(SELECT {item} FROM {from} WHERE {condition} ORDER BY 1 LIMIT 1)"),
        }
    }

    fn from(&mut self, outer: &[Column]) -> (String, Vec<Column>) {
        let (mut text, mut own) = self.source(&[]);
        for _ in 0..pick(self.rng, &[0, 0, 1, 1, 1, 2]) {
            let join = pick(
                self.rng,
                &["JOIN", "JOIN", "JOIN", "LEFT JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"],
            );
            let join = if join == "FULL JOIN" && !self.is_postgres() { "LEFT JOIN" } else { join };
            let may_be_lateral =
                (self.is_postgres() || is_mysql()) && ["JOIN", "LEFT JOIN"].contains(&join);
            let (right, theirs) = match self.may_nest(8) {
                true => {
                    let (nested, columns) = self.from(outer);
                    (format!("({nested})"), columns)
                }
                false => self.source(if may_be_lateral { &own } else { &[] }),
            };
            let mut on = self.equality(&theirs, &own);
            own.extend(theirs);
            if !self.one_in(3) {
                on = format!("{on} AND {}", self.condition(&own, outer));
            }
            text = match self.rng.u8(..16) {
                0 => format!("{text} {join} {right} USING (a)"),
                1 => format!("{text} NATURAL {join} {right}"),
                _ => format!("{text} {join} {right} ON {on}"),
            };
        }
        (text, own)
    }

    /// A subquery may be lateral, and see the `siblings`.
    fn source(&mut self, siblings: &[Column]) -> (String, Vec<Column>) {
        let alias = self.name("r");
        let (text, columns) = if self.may_nest(2) {
            let is_lateral = !siblings.is_empty() && self.rng.bool();
            let query = self.set(if is_lateral { siblings } else { &[] });
            (format!("{}({})", if is_lateral { "LATERAL " } else { "" }, query.text), query.columns)
        } else {
            let table = &self.schema.tables[self.rng.usize(..self.schema.tables.len())];
            let is_cte = self.rng.bool();
            let cte = self.ctes.iter().find(|(name, _)| is_cte || *name == table.name).cloned();
            cte.unwrap_or((table.name.clone(), table.columns.clone()))
        };
        (format!("{text} {alias}"), qualified(&alias, &columns))
    }

    /// Every source has an integer, which stands in if none has the type.
    fn column(&mut self, columns: &[Column], of: Type) -> String {
        let fitting: Vec<_> = columns.iter().filter(|it| it.of == of).collect();
        if fitting.is_empty() {
            self.column(columns, Type::Integer)
        } else {
            pick(self.rng, &fitting).name.clone()
        }
    }

    /// Sometimes without its table. The server refuses the query if that is ambiguous.
    fn maybe_bare(&mut self, column: &str) -> String {
        let (_, bare) = column.split_once('.').unwrap_or(("", column));
        if self.one_in(8) { bare } else { column }.into()
    }

    fn equality(&mut self, these: &[Column], those: &[Column]) -> String {
        let one = if self.one_in(3) {
            pick(self.rng, these)
        } else {
            Column { name: self.column(these, Type::Integer), of: Type::Integer }
        };
        let other =
            if self.one_in(10) { pick(self.rng, those).name } else { self.column(those, one.of) };
        let mut sides = [self.maybe_bare(&one.name), self.maybe_bare(&other)];
        self.rng.shuffle(&mut sides);
        sides.join(" = ")
    }

    fn condition(&mut self, own: &[Column], outer: &[Column]) -> String {
        let visible = [own, outer].concat();
        let Column { name, of } = pick(self.rng, if outer.is_empty() { own } else { &visible });
        let column = self.maybe_bare(&name);
        if self.may_nest(3) {
            let (integer, not) =
                (self.column(&visible, Type::Integer), pick(self.rng, &["", "", "NOT "]));
            return match self.rng.u8(..5) {
                0 => format!("{integer} = {}", self.scalar(&visible)),
                1 | 2 => format!("{not}EXISTS ({})", self.select(&visible, Some(1)).text),
                3 => format!("{integer} {not}IN ({})", self.select(&visible, Some(1)).text),
                _ => format!(
                    "{integer} {not}IN (SELECT * FROM ({}) z)",
                    self.select(&[], Some(1)).text
                ),
            };
        }
        let [one, two] = [(); 2].map(|()| self.constant(of));
        match self.rng.u8(..24) {
            8.. if of == Type::Boolean && self.rng.bool() => {
                let test = pick(self.rng, &["", "", " IS TRUE", " IS FALSE", " IS NOT TRUE"]);
                format!("{}{column}{test}", pick(self.rng, &["", "NOT "]))
            }
            0 => format!("({column} = {one} OR {})", self.condition(own, outer)),
            1 => format!(
                "{column} = {one} {} {}",
                if self.is_postgres() { "OR" } else { pick(self.rng, &["||", "XOR"]) },
                self.condition(own, outer)
            ),
            2 => format!("NOT {column} = {one}"),
            3 => format!("{column} {}", pick(self.rng, &["IS NULL", "IS NOT NULL"])),
            4 => format!("{column} <> {one}"),
            5 => self.equality(own, &visible),
            6 if of == Type::Text => {
                let collation = if self.is_postgres() { "loose" } else { "utf8mb4_unicode_ci" };
                format!("{column} COLLATE {collation} = {one}")
            }
            7 if self.is_postgres() => {
                format!("{column}::{} = {one}", pick(self.rng, &["text", "citext"]))
            }
            8 if self.is_postgres() => format!("{column} = ANY (ARRAY[{one}, {two}])"),
            9..13 => format!("{column} IN ({one}, {two})"),
            13 => format!("{one} = {column}"),
            _ => format!("{column} = {one}"),
        }
    }

    fn constant(&mut self, of: Type) -> String {
        let integer = schema::integer(self.rng);
        let is_odd = self.one_in(4);
        match of {
            _ if self.one_in(40) => value(Value::Null),
            Type::Integer | Type::Decimal if is_odd => {
                let casts = [format!("{integer}.4::int"), format!("{}::bigint", value(integer))];
                let coerced =
                    [value(format!("{integer}x")), value(format!("{integer}e0")), value(true)];
                let own = if self.is_postgres() { &casts[..] } else { &coerced };
                let both = [value(format!("0{integer}")), value(integer as f64)];
                pick(self.rng, &[own, &both].concat())
            }
            Type::Integer | Type::Decimal => value(integer),
            Type::Text | Type::Label if is_odd && !self.is_postgres() => value(integer),
            Type::Text if is_odd => {
                let cast =
                    pick(self.rng, &["text", "varchar", "varchar(1)", "char", "bpchar", "citext"]);
                format!("{}::{cast}", value(schema::text(self.rng)))
            }
            Type::Text => value(schema::text(self.rng)),
            Type::Label if !self.is_postgres() => value(pick(self.rng, &["a", "B", "1", "2", "3"])),
            Type::Label => value(pick(self.rng, &LABELS)),
            Type::Boolean if is_odd => value(pick(self.rng, &["t", "0", "1", "yes"])),
            Type::Boolean => value(self.rng.bool()),
            Type::Uuid if is_odd => value(schema::uuid(self.rng).replace('-', "").to_uppercase()),
            Type::Uuid => value(schema::uuid(self.rng)),
        }
    }
}
