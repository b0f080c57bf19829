//! An origin whose answers come from a real database, with the report that a reporter would add.

use std::{io::Write, sync::Arc};

use base64::{Engine, engine::general_purpose::STANDARD};
use flate2::{Compression, write::ZlibEncoder};
use serde_json::{Value, json};
use tokio::{runtime::Handle, sync::Mutex, task::block_in_place};

use super::{
    Origin, Reply, Seen,
    database::{Database, Kind, Session},
};

pub const REPORT_KEY: &str = "a-key-of-sixteen-or-more";

/// Its scripts block, so a test needs the multi-threaded runtime.
#[derive(Clone)]
pub struct Application {
    pub origin: Origin,
    session: Arc<Mutex<Session>>,
}

impl Application {
    /// As [`install`].
    pub async fn install(database: &Database, schema: &str, tables: &[&str]) -> Self {
        let session = install(database, schema, tables).await;
        Self { origin: Origin::start().await, session: Arc::new(session.into()) }
    }

    /// Past Seawall. Gives the first column of the first row.
    pub async fn sql(&self, sql: &str) -> String {
        self.session.lock().await.run(sql).await
    }

    /// Answers with the statement's first value. `{}` stands for the last segment of the path.
    pub fn serve(&self, pattern: &str, sql: &str) {
        let (application, sql) = (self.clone(), sql.to_owned());
        self.origin.on(pattern, move |seen| {
            let sql = sql.replace("{}", seen.path.rsplit('/').next().unwrap());
            let value = block_in_place(|| Handle::current().block_on(application.sql(&sql)));
            reported(seen, Reply::ok(value), &report(&[&sql]))
        });
    }
}

/// Makes these tables in the database `app`, or on PostgreSQL in `public`, and lets the user
/// `seawall` follow them.
pub async fn install(database: &Database, schema: &str, tables: &[&str]) -> Session {
    let mut session = database.session().await;
    let set_up = match database.kind {
        Kind::Mysql => format!(
            "CREATE DATABASE app CHARACTER SET utf8mb4; USE app; {schema};
                GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO seawall@'127.0.0.1';
                GRANT SELECT, SHOW VIEW ON app.* TO seawall@'127.0.0.1'"
        ),
        Kind::Postgres => {
            let identity = |table| format!("ALTER TABLE {table} REPLICA IDENTITY FULL;");
            format!(
                "{schema}; {} CREATE PUBLICATION seawall FOR TABLE {};
                    ALTER ROLE seawall REPLICATION;
                    GRANT SELECT ON ALL TABLES IN SCHEMA public TO seawall",
                String::from_iter(tables.iter().map(identity)),
                tables.join(", ")
            )
        }
    };
    session.run(&set_up).await;
    session
}

/// The line of `[changes]` that names the database.
pub fn changes(kind: Kind, url: &str) -> String {
    match kind {
        Kind::Mysql => format!("changes.mysql = \"{url}/app\""),
        Kind::Postgres => format!("changes.postgres = \"{url}\""),
    }
}

pub fn report(statements: &[&str]) -> Value {
    let statements: Vec<_> = statements.iter().map(|sql| json!({ "sql": sql })).collect();
    json!({ "v": 1, "complete": true, "statements": statements })
}

/// Adds the report if the request has the key.
pub fn reported(seen: &Seen, reply: Reply, report: &Value) -> Reply {
    if seen.header("seawall-report") != Some(REPORT_KEY) {
        return reply;
    }
    let mut report = report.clone();
    report["id"] = report.get("id").cloned().unwrap_or(seen.header("seawall-report-id").into());
    let mut encoder = ZlibEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(report.to_string().as_bytes()).unwrap();
    reply.header("seawall-reads", STANDARD.encode(encoder.finish().unwrap()))
}
