//! Seawall's own queries: for the catalog, and look-ups.

use std::{
    sync::{Arc, OnceLock, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    catalog::Catalog,
    lookup::{self, Found, LookUp},
    mysql, postgres,
    source::Failure,
};
use crate::config::Database;

/// Limit: A sidecar's connections to the database for the catalog and look-ups. A further query
/// waits.
const MAX_CONNECTIONS: usize = 2;
/// A connection is closed after one to two of these without a query.
const IDLE: Duration = Duration::from_secs(30);
/// Limit: Time for a look-up, with the wait for a connection. The entry depends on every row of the
/// joined table.
const LOOK_UP_PATIENCE: Duration = Duration::from_millis(250);

/// Connects when it is first asked, and again after a failure.
pub struct Client {
    pool: Arc<Pool>,
    closer: OnceLock<AbortOnDropHandle<()>>,
}

struct Pool {
    database: Database,
    permits: Arc<Semaphore>,
    /// With the time of their last query, the latest last.
    idle: Mutex<Vec<(Connection, Instant)>>,
}

enum Connection {
    Mysql(Box<mysql::Session>),
    Postgres(postgres::Connection),
}

impl Client {
    pub fn new(database: Database) -> Self {
        let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        let pool = Pool { database, permits, idle: Mutex::default() };
        Self { pool: Arc::new(pool), closer: OnceLock::new() }
    }

    pub async fn catalog(&self) -> Result<Catalog, Failure> {
        let _permit = self.pool.permits.acquire().await;
        let name = self.pool.database.name().unwrap_or_default();
        let mut connection = self.started().take().await?;
        let catalog = match &mut connection {
            Connection::Mysql(session) => mysql::catalog::read(session, name).await?,
            Connection::Postgres(connection) => postgres::catalog::read(connection, name).await?,
        };
        self.pool.put_back(connection);
        Ok(catalog)
    }

    /// No failure's message has a value in it.
    pub async fn look_up(&self, lookup: &LookUp) -> Result<Found, Failure> {
        let (pool, lookup) = (self.started().clone(), lookup.clone());
        let asked = timeout(LOOK_UP_PATIENCE, async {
            let permit = pool.permits.clone().acquire_owned().await;
            // It goes on past the deadline, or a server that is slow to log in would never be reached.
            tokio::spawn(async move { (pool.look_up(&lookup).await, permit).0 }).await
        });
        match asked.await {
            Ok(Ok(values)) => values.map(lookup::found),
            _ => Err(Failure::Server("a look-up did not end in time".into())),
        }
    }

    fn started(&self) -> &Arc<Pool> {
        let close = || tokio::spawn(Pool::close_idle(Arc::downgrade(&self.pool)));
        self.closer.get_or_init(|| AbortOnDropHandle::new(close()));
        &self.pool
    }
}

impl Pool {
    /// The caller must hold a permit. A connection that fails isn't put back.
    async fn take(&self) -> Result<Connection, Failure> {
        let idle = self.idle.lock().pop();
        Ok(match (idle, &self.database) {
            (Some((connection, _)), _) => connection,
            (None, Database::Mysql(_)) => {
                Connection::Mysql(mysql::lookup::open(&self.database).await?.into())
            }
            (None, Database::Postgres(server)) => {
                Connection::Postgres(postgres::lookup::open(server).await?)
            }
        })
    }

    fn put_back(&self, connection: Connection) {
        self.idle.lock().push((connection, Instant::now()));
    }

    async fn look_up(&self, lookup: &LookUp) -> Result<Vec<String>, Failure> {
        let mut connection = self.take().await?;
        let values = match &mut connection {
            Connection::Mysql(session) => mysql::lookup::run(session, lookup).await?,
            Connection::Postgres(connection) => postgres::lookup::run(connection, lookup).await?,
        };
        self.put_back(connection);
        // The server's own message may quote a value.
        values
            .map_err(|code| Failure::Server(format!("the look-up of {lookup:?} got error {code}")))
    }

    async fn close_idle(pool: Weak<Self>) {
        loop {
            sleep(IDLE).await;
            let Some(pool) = pool.upgrade() else { return };
            pool.idle.lock().retain(|(_, used)| used.elapsed() < IDLE);
        }
    }
}
