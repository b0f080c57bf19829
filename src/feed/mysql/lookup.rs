//! Runs a look-up on MySQL or MariaDB.

use mysql_async::{Row, Value, prelude::Queryable};

use super::server::{Session, code, in_time, quoted, text};
use crate::{
    config::Database,
    feed::{
        key_type::KeyType,
        lookup::{Answer, Condition, DEADLINE, LookUp, MAX_ROWS, MAX_VALUE_CHARS},
        source::Failure,
    },
};

/// Overrides what the server's own settings may be. Without `autocommit`, each look-up would see
/// the snapshot of the first.
pub(in crate::feed) async fn open(server: &Database) -> Result<Session, Failure> {
    in_time(async {
        let mut session = Session::open(server).await?;
        let settings = "SET NAMES utf8mb4, autocommit = 1, lock_wait_timeout = 2, \
            sql_select_limit = 18446744073709551615; \
            SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED, READ ONLY";
        session.connection.query_drop(settings).await?;
        Ok(session)
    })
    .await
}

pub(in crate::feed) async fn run(
    session: &mut Session,
    lookup: &LookUp,
) -> Result<Answer, Failure> {
    let [database, table, column] =
        [&lookup.table.database, &lookup.table.table, &lookup.column].map(|name| quoted(name));
    let select = match session.is_mariadb() {
        true => format!("SET STATEMENT max_statement_time = {} FOR SELECT", DEADLINE.as_secs_f32()),
        false => format!("SELECT /*+ MAX_EXECUTION_TIME({}) */", DEADLINE.as_millis()),
    };
    let conditions: String = lookup.conditions.iter().map(condition).collect();
    let query = format!(
        "{select} LEFT(CAST({column} AS CHAR), {}) FROM {database}.{table} \
         WHERE {column} IS NOT NULL{conditions} LIMIT {}",
        MAX_VALUE_CHARS + 1,
        MAX_ROWS + 1
    );
    let params: Vec<_> = lookup.conditions.iter().flat_map(params).collect();
    in_time(async {
        match session.connection.exec::<Row, _, _>(query, params).await {
            Ok(rows) => Ok(Ok(rows.iter().map(|row| text(row, 0)).collect())),
            Err(error) => code(&error).map(|code| Err(code.to_string())).ok_or(error),
        }
    })
    .await
}

fn condition(condition: &Condition) -> String {
    let marks = vec!["?"; padded_length(condition)].join(", ");
    format!(" AND {} IN ({marks})", quoted(&condition.column.name))
}

fn params(condition: &Condition) -> impl Iterator<Item = Value> {
    let values = condition.values.iter().cycle().take(padded_length(condition));
    values.map(|value| match (condition.column.key, value.parse()) {
        (Some(KeyType::Integer), Ok(number)) => Value::Int(number),
        _ => value.into(),
    })
}

/// Values are repeated up to a power of two, so that few statements need to be prepared.
fn padded_length(condition: &Condition) -> usize {
    condition.values.len().next_power_of_two()
}
