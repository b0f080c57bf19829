//! The rows' versions in a real database, which the sidecars follow.

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::support::{
    Relay,
    application::{changes, install},
    database::{Connector, Database, Kind, Session},
    eventually, millis,
};

const POOL: usize = 8;

pub struct Table {
    /// Faults take it in turn.
    pub server: tokio::sync::Mutex<Database>,
    /// The sidecars' address for the primary.
    address: Relay,
    primary: Mutex<Connector>,
    idle: Mutex<Vec<Session>>,
    pool: Semaphore,
}

impl Table {
    pub async fn start(kind: Kind, rows: usize) -> Self {
        let server = Database::start(kind, &[]).await;
        let rows: Vec<_> = (0..rows).map(|row| format!("({row}, 0)")).collect();
        let schema = format!(
            "CREATE TABLE versions (id INT PRIMARY KEY, version INT); INSERT INTO versions VALUES {}",
            rows.join(", ")
        );
        install(&server, &schema, &["versions"]).await;
        Self {
            address: Relay::start(server.addr()).await,
            primary: server.connector().into(),
            idle: Mutex::default(),
            pool: Semaphore::new(POOL),
            server: server.into(),
        }
    }

    pub fn toml(&self) -> String {
        let kind = self.primary.lock().kind;
        let table = if kind == Kind::Mysql { "app.versions" } else { "public.versions" };
        let paths = ["/rows/{id}", "/brief/{id}"];
        format!(
            "{}\nchanges.tables.{table:?}.paths = {paths:?}",
            changes(kind, &kind.url_at(self.address.addr()))
        )
    }

    /// The row's version, after raising it if `is_write`.
    pub async fn version(&self, row: usize, is_write: bool) -> anyhow::Result<u64> {
        let _permit = self.pool.acquire().await?;
        let (idle, primary) = (self.idle.lock().pop(), self.primary.lock().clone());
        let mut session = match idle {
            Some(session) => session,
            None => primary.connect().await?,
        };
        let sql = match (primary.kind, is_write) {
            (Kind::Postgres, false) => "SELECT version FROM versions WHERE id = ?",
            (Kind::Postgres, true) => {
                "UPDATE versions SET version = version + 1 WHERE id = ? RETURNING version"
            }
            (Kind::Mysql, false) => "SELECT version FROM app.versions WHERE id = ?",
            (Kind::Mysql, true) => {
                "UPDATE app.versions SET version = LAST_INSERT_ID(version + 1) WHERE id = ?"
            }
        };
        let mut version = session.attempt(&sql.replace('?', &row.to_string())).await?;
        if (primary.kind, is_write) == (Kind::Mysql, true) {
            version = session.attempt("SELECT LAST_INSERT_ID()").await?;
        }
        self.idle.lock().push(session);
        Ok(version.parse()?)
    }

    /// Commits wait for it, so that none that a client has seen is lost with the primary.
    pub async fn synchronous_standby(primary: &Database) -> Database {
        let standby = primary.standby().await;
        let is = async |state| {
            let query = format!(
                "SELECT count(*) FROM pg_stat_replication WHERE application_name = 'walreceiver' AND {state}"
            );
            eventually(state, async || primary.value(&query).await == "1").await;
        };
        is("state = 'streaming'").await;
        primary.sql("ALTER SYSTEM SET synchronous_standby_names = walreceiver").await;
        primary.sql("SELECT pg_reload_conf()").await;
        is("sync_state = 'sync'").await;
        // Sessions take the setting up between statements, so one may yet be committing without it.
        tokio::time::sleep(millis(500)).await;
        standby
    }

    /// Turns the origin and the sidecars to a server that has just started or been promoted.
    pub fn turn_to(&self, server: &Database) {
        *self.primary.lock() = server.connector();
        self.idle.lock().clear();
        self.address.retarget(server.addr());
    }
}
