//! Reads the catalog of one database on MySQL or MariaDB. Its followed tables are those in InnoDB.

use std::collections::{BTreeMap, HashMap};

use mysql_async::{Error, Row, prelude::Queryable};

use super::{
    server::{Session, in_time, text},
    spelling::Spelling,
};
use crate::{
    config::TableName,
    feed::{
        catalog::{
            Catalog, Column, Definitions, Dialect, Function, Index, Kind, Relation, Unfollowed,
        },
        key_type::KeyType,
        source::Failure,
    },
};

/// Collations with no language's rules, after the character set and without `nopad_`. Others are
/// left out, since they may take `i` for `y` or `aa` for `å`.
const PLAIN_UNICODE: [&str; 12] = [
    "bin",
    "general_ci",
    "unicode_ci",
    "unicode_520_ci",
    "0900_ai_ci",
    "0900_as_ci",
    "0900_as_cs",
    "0900_bin",
    "uca1400_ai_ci",
    "uca1400_ai_cs",
    "uca1400_as_ci",
    "uca1400_as_cs",
];
const PLAIN_ASCII: [&str; 4] = ["bin", "general_ci", "general_cs", "swedish_ci"];

pub(in crate::feed) async fn read(
    session: &mut Session,
    database: &str,
) -> Result<Catalog, Failure> {
    in_time(async {
        let mut relations = relations(session, database).await?;
        add_columns(session, database, &mut relations).await?;
        add_indexes(session, database, &mut relations).await?;
        let query = "SELECT ROUTINE_NAME FROM information_schema.ROUTINES \
            WHERE ROUTINE_TYPE = 'FUNCTION' AND ROUTINE_SCHEMA = ?";
        let names = rows(session, query, database).await?;
        let functions = names.iter().map(|row| (text(row, 0).to_lowercase(), Function::Opaque));
        let (database, functions) = (database.to_owned(), functions.collect());
        let definitions = Definitions { database, functions, ..Definitions::default() };
        Ok(Catalog::new(Dialect::MySql, relations.into_values().collect(), definitions))
    })
    .await
}

async fn rows(session: &mut Session, query: &str, database: &str) -> Result<Vec<Row>, Error> {
    session.connection.exec(query, (database,)).await
}

/// By name.
async fn relations(
    session: &mut Session,
    database: &str,
) -> Result<HashMap<String, Relation>, Error> {
    let is_logged = session.head().await?.is_some_and(|head| head.has(database));
    let query =
        "SELECT TABLE_NAME, VIEW_DEFINITION FROM information_schema.VIEWS WHERE TABLE_SCHEMA = ?";
    let views = rows(session, query, database).await?;
    let mut views: HashMap<_, _> = views.iter().map(|row| (text(row, 0), text(row, 1))).collect();
    let query = "SELECT TABLE_SCHEMA, TABLE_NAME, TABLE_TYPE, ENGINE FROM information_schema.TABLES \
        WHERE TABLE_SCHEMA = ?";
    let tables = rows(session, query, database).await?;
    let mut namesakes = HashMap::<_, usize>::new();
    tables.iter().for_each(|row| *namesakes.entry(text(row, 1).to_lowercase()).or_default() += 1);

    let relations = tables.iter().map(|row| {
        let [database, table, table_type, engine] = [0, 1, 2, 3].map(|index| text(row, index));
        let query = (table_type == "VIEW").then(|| views.remove(&table).unwrap_or_default());
        let unfollowed = match &query {
            // Whether a statement or an event can tell them apart depends on the server.
            _ if namesakes[&table.to_lowercase()] > 1 => Some(Unfollowed::SameName),
            Some(query) => query.is_empty().then_some(Unfollowed::HiddenView),
            // A sequence; or a table with system versioning, which logs a delete as an update.
            None if table_type != "BASE TABLE" => Some(Unfollowed::NotATable),
            None if engine != "InnoDB" => Some(Unfollowed::Engine),
            None => (!is_logged).then_some(Unfollowed::NotInBinlog),
        };
        let name = TableName { database, table: table.clone() };
        (
            table,
            Relation { unfollowed, ..Relation::new(name, query.map_or(Kind::Table, Kind::View)) },
        )
    });
    Ok(relations.collect())
}

async fn add_columns(
    session: &mut Session,
    database: &str,
    relations: &mut HashMap<String, Relation>,
) -> Result<(), Error> {
    let query = "SELECT TABLE_NAME, COLUMN_NAME, COLUMN_TYPE, COLLATION_NAME, EXTRA \
        FROM information_schema.COLUMNS WHERE TABLE_SCHEMA = ? ORDER BY ORDINAL_POSITION";
    for row in rows(session, query, database).await? {
        let [table, name, column_type, collation, extra] = [0, 1, 2, 3, 4].map(|it| text(&row, it));
        let Some(relation) = relations.get_mut(&table) else { continue };
        // `DEFAULT_GENERATED` is a plain column with a default.
        let is_generated = extra.contains(" GENERATED");
        relation.columns.push(Column {
            name: name.to_lowercase(),
            key: key_type(&column_type, &collation).filter(|_| !is_generated),
            comparison: (String::new(), collation),
            is_generated,
            is_invisible: extra.contains("INVISIBLE"),
        });
    }
    Ok(())
}

async fn add_indexes(
    session: &mut Session,
    database: &str,
    relations: &mut HashMap<String, Relation>,
) -> Result<(), Error> {
    // The two servers have different columns for an index that queries don't use.
    let query = "SELECT TABLE_NAME, INDEX_NAME, NON_UNIQUE = 0, COLUMN_NAME, s.* \
        FROM information_schema.STATISTICS s WHERE TABLE_SCHEMA = ? AND INDEX_TYPE = 'BTREE' \
        ORDER BY SEQ_IN_INDEX";
    let mut indexes = BTreeMap::<_, Vec<_>>::new();
    for row in rows(session, query, database).await? {
        let has = |column, value| {
            row.get_opt::<String, _>(column).is_some_and(|it| it.is_ok_and(|it| it == value))
        };
        if !has("IS_VISIBLE", "NO") && !has("IGNORED", "YES") {
            let is_unique = row.get_opt(2).is_some_and(|it| it == Ok(true));
            let index = indexes.entry((text(&row, 0), text(&row, 1), is_unique)).or_default();
            index.push(text(&row, 3).to_lowercase());
        }
    }
    for ((table, _, is_unique), columns) in indexes {
        let Some(relation) = relations.get_mut(&table) else { continue };
        let index = Index::of(columns.iter().map(|name| relation.position(name)), is_unique);
        relation.indexes.extend(index);
    }
    Ok(())
}

fn key_type(column_type: &str, collation: &str) -> Option<KeyType> {
    let collation = collation.replace("nopad_", "");
    let (set, rules) = collation.split_once('_').unwrap_or_default();
    let text = match set {
        "utf8mb4" if rules.ends_with("bin") => Some(KeyType::Exact),
        "utf8" | "utf8mb3" | "utf8mb4" => {
            PLAIN_UNICODE.contains(&rules).then_some(KeyType::Caseless)
        }
        "ascii" | "latin1" => PLAIN_ASCII.contains(&rules).then_some(KeyType::Ascii),
        _ => None,
    };
    match Spelling::of(column_type, &collation) {
        Spelling::Integer { .. } | Spelling::Flag { .. } => Some(KeyType::Integer),
        Spelling::Uuid => Some(KeyType::Uuid),
        Spelling::Utf8 | Spelling::Ascii => text,
        // The catalog escapes some characters in a label, and shows others as `?`.
        Spelling::Enum(_) if column_type.is_ascii() && !column_type.contains(['\\', '?']) => {
            text.map(|_| KeyType::Label)
        }
        _ => None,
    }
}
