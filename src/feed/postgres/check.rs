//! `seawall check`: what keeps the feed from working. It makes no slot and changes nothing.

use tokio_postgres::error::SqlState;

use super::{
    connection::Connection,
    error::{Error, in_time},
    publishing,
    schema::Schema,
    server::Server,
    stream::{SLOT_PREFIX, Stream},
};
use crate::{
    config::{changes::Feed, database::Postgres},
    feed::SetupIssue,
};

/// While one follower hands over to the next, each has a slot and a sender.
const NEEDED: i64 = 2;

/// For slots and for senders: the setting, its value, how many are in use, and how many by Seawall.
const CAPACITY: &str = "
    SELECT name, current_setting(name)::int8, used, own FROM (
        SELECT 'max_replication_slots', count(*), count(*) FILTER (WHERE starts_with(slot_name, $1))
        FROM pg_replication_slots
        UNION ALL
        SELECT 'max_wal_senders', count(*), count(*) FILTER (WHERE application_name = 'seawall')
        FROM pg_stat_replication
    ) capacity (name, used, own)";

const RIGHTS: &str = "
    SELECT EXISTS (SELECT FROM pg_roles WHERE rolname = 'rds_replication'), ARRAY(
        SELECT oid::regprocedure::text FROM pg_proc
        WHERE proname IN ('pg_logical_emit_message', 'pg_create_logical_replication_slot')
        AND NOT has_function_privilege(oid, 'EXECUTE'))";

pub(crate) async fn diagnose(feed: &Feed) -> Vec<SetupIssue> {
    examine(feed).await.unwrap_or_else(|error| {
        vec![SetupIssue::new(format!("can't use the database at {:?}: {error}", feed.server), None)]
    })
}

async fn examine(feed: &Feed) -> Result<Vec<SetupIssue>, Error> {
    let database = super::of_this_kind(&feed.server)?;
    let connection = Connection::open(database).await?;
    let server = Server::read(&connection).await?;
    let mut issues = server.obstacles();
    if server.is_too_old() {
        return Ok(issues);
    }
    let schema = Schema::read(&connection, server.version).await?;
    issues.extend(in_time(capacity(&connection)).await?);
    issues.extend(rights(&connection, database, &schema.role).await?);
    issues.extend(publishing::issues(&schema, server.version, &feed.tables, feed.learns));
    Ok(issues)
}

async fn capacity(connection: &Connection) -> Result<Vec<SetupIssue>, Error> {
    let mut issues = Vec::new();
    for row in connection.query(CAPACITY, &[&SLOT_PREFIX]).await? {
        let (name, limit, used, own): (&str, i64, i64, i64) =
            (row.try_get(0)?, row.try_get(1)?, row.try_get(2)?, row.try_get(3)?);
        if used >= limit || used - own + NEEDED > limit {
            let problem = format!(
                "{name} is {limit} and {used} are in use, while Seawall takes one, and another during a deploy"
            );
            let fix = format!("ALTER SYSTEM SET {name} = {}; -- and restart", used + NEEDED);
            issues.push(SetupIssue { is_optional: used < limit, ..SetupIssue::new(problem, fix) });
        }
    }
    Ok(issues)
}

async fn rights(
    connection: &Connection,
    database: &Postgres,
    role: &str,
) -> Result<Vec<SetupIssue>, Error> {
    let row = in_time(connection.query_one(RIGHTS, &[])).await?;
    let (is_rds, functions): (bool, Vec<String>) = (row.try_get(0)?, row.try_get(1)?);
    let login = Stream::try_login(database).await.err().and_then(|error| match error.code {
        // `capacity` has named that.
        Some(SqlState::TOO_MANY_CONNECTIONS) if error.to_string().contains("max_wal_senders") => {
            None
        }
        Some(SqlState::INSUFFICIENT_PRIVILEGE) => Some(SetupIssue::new(
            format!("{role} may not read the WAL"),
            match is_rds {
                true => format!("GRANT rds_replication TO {role};"),
                false => format!("ALTER ROLE {role} REPLICATION;"),
            },
        )),
        _ => Some(SetupIssue::new(
            format!("a replication connection fails, as it does through most poolers: {error}"),
            None,
        )),
    });
    let calls = functions.iter().map(|function| {
        let fix = format!("GRANT EXECUTE ON FUNCTION {function} TO {role};");
        SetupIssue::new(format!("{role} may not call {function}"), fix)
    });
    Ok(login.into_iter().chain(calls).collect())
}
