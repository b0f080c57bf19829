//! Runs a look-up on PostgreSQL.

use postgres_protocol::escape::escape_identifier;
use tokio_postgres::types::{ToSql, Type};

use super::{
    connection::Connection,
    error::{Error, in_time},
};
use crate::{
    config::database::Postgres,
    feed::{
        key_type::KeyType,
        lookup::{Answer, Condition, DEADLINE, LookUp, MAX_ROWS, MAX_VALUE_CHARS},
        source::Failure,
    },
};

/// With this search path, no user's function or operator can stand in for a built-in one, and a
/// view's query names each schema. Without `row_security`, a query fails where a policy would hide
/// rows from it.
pub(in crate::feed) async fn open(server: &Postgres) -> Result<Connection, Failure> {
    let settings = format!(
        "SET search_path = pg_catalog; SET default_transaction_read_only = on; \
         SET row_security = off; SET enable_seqscan = off; SET statement_timeout = {}",
        DEADLINE.as_millis()
    );
    let connection = Connection::open(server).await?;
    in_time(connection.batch_execute(&settings)).await?;
    Ok(connection)
}

pub(in crate::feed) async fn run(
    connection: &Connection,
    lookup: &LookUp,
) -> Result<Answer, Failure> {
    let [schema, table, column] = [&lookup.table.database, &lookup.table.table, &lookup.column]
        .map(|it| escape_identifier(it));
    let conditions: String = (1..).zip(&lookup.conditions).map(condition).collect();
    let query = format!(
        "SELECT left({column}::text, {}) FROM {schema}.{table} WHERE {column} IS NOT NULL{conditions} LIMIT {}",
        MAX_VALUE_CHARS + 1,
        MAX_ROWS + 1
    );
    let params =
        lookup.conditions.iter().map(|it| (&it.values as &(dyn ToSql + Sync), Type::TEXT_ARRAY));
    let params: Vec<_> = params.collect();
    match in_time(connection.query_typed(&query, &params)).await {
        Ok(rows) => {
            let values: Result<_, _> = rows.iter().map(|row| row.try_get(0)).collect();
            Ok(Ok(values.map_err(Error::from)?))
        }
        Err(Error { code: Some(code), .. }) if !connection.is_closed() => {
            Ok(Err(code.code().into()))
        }
        Err(error) => Err(error.into()),
    }
}

fn condition((number, Condition { column, .. }): (usize, &Condition)) -> String {
    let [name, schema, own_type] =
        [&column.name, &column.comparison.0, &column.comparison.1].map(|it| escape_identifier(it));
    // `citext` has its own `=`, in the schema of its extension.
    let operator = if column.key == Some(KeyType::Caseless) { &schema } else { "pg_catalog" };
    format!(" AND {name} OPERATOR({operator}.=) ANY (${number}::{schema}.{own_type}[])")
}
