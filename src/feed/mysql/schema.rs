//! The tables' columns and foreign keys, as the server has them now.
//!
//! By default a binlog names no columns. Today's schema may be wrong for an older event, but then
//! the statement that altered the table is still to come, and it purges all of the table. In case
//! none was logged, rows are read only if their columns fit the schema's in number and type.

use std::{
    collections::{BTreeSet, HashMap},
    sync::LazyLock,
};

use mysql_async::{
    Error, Row,
    binlog::events::{OptionalMetaExtractor, TableMapEvent},
    prelude::Queryable,
};
use regex::Regex;

use super::{
    server::{self, Session, text},
    spelling::Spelling,
};
use crate::{
    config::{TableName, changes::Table},
    feed::setup_issue::SetupIssue,
};

const NO_SUCH_TABLE: [u16; 4] = [1049, 1102, 1103, 1146];

static FOREIGN_KEY: LazyLock<Regex> = LazyLock::new(|| {
    let name = "`((?:[^`]|``)+)`";
    let key = format!(r"(?m)^ *CONSTRAINT .* REFERENCES (?:{name}\.)?{name} \(`(.+)`\)(.*)$");
    Regex::new(&key).expect("the pattern is a constant")
});

/// MariaDB keeps a hidden column for each such key, after all the others.
static HASHED_KEY: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?m)^ *UNIQUE KEY .*\) USING HASH").expect("the pattern is a constant")
});

/// MariaDB's system versioning, with the column that ends a row's life if the table declares one.
static VERSIONING: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?m)^ *PERIOD FOR SYSTEM_TIME \(`.+`, `(.+)`\)|^\).* WITH SYSTEM VERSIONING")
        .expect("the pattern is a constant")
});

/// A table whose changes matter: a configured one, or one whose changes cascade into such.
#[derive(Default)]
pub(crate) struct Watched {
    pub name: TableName,
    /// Its index among the configured tables.
    pub configured: Option<usize>,
    /// Where each of the configured table's `columns` is in the binlog.
    pub positions: Vec<Option<usize>>,
    /// In the order of the binlog. Empty if the table can't be seen.
    pub columns: Vec<(String, Spelling)>,
    /// How many more the binlog may have after those.
    hidden_columns: usize,
    /// With system versioning, a delete is logged as an update of this column.
    row_end: Option<String>,
    /// The configured tables that a delete here may change.
    pub deletes_reach: Vec<usize>,
    /// A column, and a configured table that its update may change.
    pub updates_reach: Vec<(String, usize)>,
    parents: Vec<Cascade>,
}

#[derive(Clone, Debug, PartialEq)]
struct Cascade {
    parent: TableName,
    on_delete: bool,
    /// The parent's columns, if their update cascades.
    on_update: Vec<String>,
}

#[derive(Default)]
pub(crate) struct Schema {
    pub watched: Vec<Watched>,
    pub issues: Vec<SetupIssue>,
    by_name: HashMap<String, usize>,
}

impl Watched {
    /// With an issue if the table can't be seen.
    async fn read(
        session: &mut Session,
        name: &TableName,
    ) -> Result<(Self, Option<SetupIssue>), Error> {
        let mut watched = Self { name: name.clone(), ..Self::default() };
        let quoted = [&name.database, &name.table].map(|part| server::quoted(part)).join(".");
        let is_missing =
            |it: &Error| server::code(it).is_some_and(|it| NO_SUCH_TABLE.contains(&it));
        let (problem, fix) = match describe(session, &quoted, &mut watched).await {
            Ok(true) => return Ok((watched, None)),
            Ok(false) => {
                (format!("{name} is a view, and the binlog has only the tables behind it"), None)
            }
            Err(error) if is_missing(&error) => (format!("there is no table {name}"), None),
            Err(error) if server::is_denied(&error) => (
                format!("there is no table {name} that {} may read", session.account),
                Some(session.grant("SELECT", &quoted)),
            ),
            Err(error) => return Err(error),
        };
        Ok((watched, Some(SetupIssue::new(problem, fix))))
    }

    /// Whether the server still describes the table in this way.
    pub(crate) async fn is_current(&self, session: &mut Session) -> Result<bool, Error> {
        let (now, _) = Self::read(session, &self.name).await?;
        Ok((&now.columns, now.hidden_columns, &now.row_end, &now.parents)
            == (&self.columns, self.hidden_columns, &self.row_end, &self.parents))
    }

    /// Whether the rows that follow `map` have these columns, in this order.
    pub(crate) fn fits(&self, map: &TableMapEvent) -> bool {
        let Ok(metadata) = OptionalMetaExtractor::new(map.iter_optional_meta()) else {
            return false;
        };
        // There are names only under `binlog_row_metadata = FULL`.
        let names: Vec<_> =
            metadata.iter_column_name().flatten().map(|it| it.name().to_lowercase()).collect();
        let is_counted = map.columns_count() <= (self.columns.len() + self.hidden_columns) as u64;
        (is_counted || !names.is_empty())
            && self.columns.iter().enumerate().all(|(at, (name, spelling))| {
                let logged = map.get_column_type(at).ok().flatten();
                logged.is_some_and(|logged| spelling.is_logged_as(logged))
                    && names.get(at).is_none_or(|logged| logged == name)
            })
    }

    pub(crate) fn position(&self, column: &str) -> Option<usize> {
        let column = column.to_lowercase();
        self.columns.iter().position(|(name, _)| *name == column)
    }

    /// The configured tables that may change with this one.
    pub(crate) fn reach(&self) -> impl Iterator<Item = usize> {
        let updated = self.updates_reach.iter().map(|(_, table)| *table);
        self.configured.into_iter().chain(self.deletes_reach.iter().copied()).chain(updated)
    }
}

impl Schema {
    pub(crate) async fn read(session: &mut Session, tables: &[Table]) -> Result<Self, Error> {
        let mut schema = Self::default();
        for (index, table) in tables.iter().enumerate() {
            let own = schema.watch(session, &table.name).await?;
            let watched = &mut schema.watched[own];
            watched.configured = Some(index);
            watched.positions = table.columns.iter().map(|name| watched.position(name)).collect();
            schema.issues.extend(column_faults(&schema.watched[own], table));
            schema.watch_parents(session, own, index).await?;
        }
        schema.issues.extend(schema.watched.iter().flat_map(compression_faults));
        Ok(schema)
    }

    /// Ignores letter case, as some servers do.
    pub(crate) fn find(&self, database: &str, table: &str) -> Option<usize> {
        self.by_name.get(&format!("{database}.{table}").to_lowercase()).copied()
    }

    /// Whether a watched table is in this database, whose name must be in lower case.
    pub(crate) fn has_database(&self, database: &str) -> bool {
        self.watched.iter().any(|table| table.name.database.to_lowercase() == database)
    }

    /// Watches each table whose changes cascade into `own`, the configured table with this `index`.
    async fn watch_parents(
        &mut self,
        session: &mut Session,
        own: usize,
        index: usize,
    ) -> Result<(), Error> {
        let (mut visited, mut cascades) = (vec![own], self.watched[own].parents.clone());
        while let Some(Cascade { parent, on_delete, on_update }) = cascades.pop() {
            let found = self.watch(session, &parent).await?;
            let parent = &mut self.watched[found];
            parent.deletes_reach.extend(on_delete.then_some(index));
            let row_end = parent.row_end.clone().filter(|_| on_delete);
            parent
                .updates_reach
                .extend(on_update.into_iter().chain(row_end).map(|column| (column, index)));
            if !visited.contains(&found) {
                visited.push(found);
                cascades.extend_from_slice(&parent.parents);
            }
        }
        Ok(())
    }

    /// Returns the table's index in `watched`.
    async fn watch(&mut self, session: &mut Session, name: &TableName) -> Result<usize, Error> {
        if let Some(known) = self.find(&name.database, &name.table) {
            return Ok(known);
        }
        let (watched, issue) = Watched::read(session, name).await?;
        self.issues.extend(issue);
        self.by_name.insert(name.to_string().to_lowercase(), self.watched.len());
        self.watched.push(watched);
        Ok(self.watched.len() - 1)
    }
}

/// Fills in its columns and parents. False for a view.
async fn describe(session: &mut Session, quoted: &str, table: &mut Watched) -> Result<bool, Error> {
    let connection = &mut session.connection;
    // This comes first because it waits for a schema change that is logged but not yet finished.
    let created: Option<Row> =
        match connection.query_first(format!("SHOW CREATE TABLE {quoted}")).await {
            Err(error) if server::describe(&error).starts_with("SHOW VIEW") => None,
            created => created?,
        };
    // A view's row has four columns.
    let Some(created) = created.filter(|row| row.len() == 2) else { return Ok(false) };
    let created = text(&created, 1);
    table.parents = cascades(&created, &table.name.database);
    table.hidden_columns = HASHED_KEY.find_iter(&created).count();
    let columns: Vec<Row> = connection.query(format!("SHOW FULL COLUMNS FROM {quoted}")).await?;
    let column = |row| (text(row, 0).to_lowercase(), Spelling::of(&text(row, 1), &text(row, 2)));
    table.columns = columns.iter().map(column).collect();
    match VERSIONING.captures(&created).map(|versioning| versioning.get(1)) {
        Some(Some(declared)) => table.row_end = Some(declared.as_str().replace("``", "`")),
        // SHOW leaves out the two columns that the server added.
        Some(None) => {
            table.columns.extend(["row_start", "row_end"].map(|it| (it.into(), Spelling::Unknown)));
            table.row_end = Some("row_end".into());
        }
        None => {}
    }
    Ok(true)
}

fn column_faults(watched: &Watched, table: &Table) -> Vec<SetupIssue> {
    let name = &table.name;
    let problem = |column: &str| match watched.position(column) {
        _ if watched.columns.is_empty() => None,
        None => Some(format!("{name} has no column `{column}`")),
        Some(at) if watched.columns[at].1 == Spelling::Unknown => {
            Some(format!("the column `{column}` of {name} has a type that can't be put in a URL"))
        }
        Some(_) => None,
    };
    let named: BTreeSet<_> = table.targets.iter().flat_map(|(_, it)| it.names()).collect();
    named.into_iter().filter_map(problem).map(|problem| SetupIssue::new(problem, None)).collect()
}

fn compression_faults(watched: &Watched) -> impl Iterator<Item = SetupIssue> {
    // For a cascading delete it is enough to know that one happened, without its rows.
    let needs_rows = watched.configured.is_some() || !watched.updates_reach.is_empty();
    let hides_rows = move |(_, spelling): &&(_, _)| needs_rows && *spelling == Spelling::Compressed;
    watched.columns.iter().filter(hides_rows).map(|(column, _)| {
        let harm = "so the table's rows can't be read, and its changes purge wide";
        let problem = format!("the column `{column}` of {} is COMPRESSED, {harm}", watched.name);
        SetupIssue::new(problem, None)
    })
}

/// information_schema would be tidier, but MariaDB hides its keys from a user who may only SELECT.
fn cascades(create_table: &str, own_database: &str) -> Vec<Cascade> {
    let keys = FOREIGN_KEY.captures_iter(create_table).map(|key| {
        let part = |index| key.get(index).map(|part| part.as_str().replace("``", "`"));
        let acts = |on: &str| {
            ["CASCADE", "SET"].iter().any(|act| key[4].contains(&format!("ON {on} {act}")))
        };
        let columns = key[3].split("`, `").map(|column| column.replace("``", "`"));
        Cascade {
            parent: TableName {
                database: part(1).unwrap_or_else(|| own_database.to_owned()),
                table: part(2).unwrap_or_default(),
            },
            on_delete: acts("DELETE"),
            on_update: columns.filter(|_| acts("UPDATE")).collect(),
        }
    });
    keys.filter(|key| key.on_delete || !key.on_update.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_keys_that_change_rows_are_cascades() {
        let found = cascades(
            "CREATE TABLE `t` (
  CONSTRAINT `a` FOREIGN KEY (`a`) REFERENCES `plain` (`id`) ON DELETE NO ACTION,
  CONSTRAINT `b` FOREIGN KEY (`b`) REFERENCES `o``dd` (`id`) ON DELETE SET NULL,
  CONSTRAINT `c` FOREIGN KEY (`c`, `d`) REFERENCES `far`.`pair` (`x`, `y`) ON UPDATE CASCADE
)",
            "shop",
        );
        let found: Vec<_> = found
            .iter()
            .map(|key| format!("{} {} {:?}", key.parent, key.on_delete, key.on_update))
            .collect();
        assert_eq!(found, ["shop.o`dd true []", r#"far.pair false ["x", "y"]"#]);
    }
}
