//! Looks at the catalog about each second, since DDL sends nothing through the stream.
//!
//! It has a task and a connection of its own, so that a large catalog delays no purge.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, timeout},
};
use tokio_postgres::Statement;

use super::{
    connection::Connection,
    error::{Error, in_time},
    publishing,
    schema::{Oid, Schema, for_version},
    server,
};
use crate::feed::tables::Tables;

const EVERY: Duration = Duration::from_secs(1);
/// The pause after a look is at least this many times as long as the look.
const REST: u32 = 20;

/// A slot keeps the WAL since the start of the oldest open transaction, however promptly it is read.
/// So it is given up once that is four times `max_wal_size`.
const STATE: &str = "
    SELECT pg_current_snapshot()::text, current_setting('synchronous_standby_names'), EXISTS (
        SELECT FROM pg_replication_slots WHERE slot_name::text = $1
        AND pg_current_wal_lsn() - restart_lsn > 4 * pg_size_bytes(current_setting('max_wal_size')))";

/// A change in the catalog.
pub(super) struct Finding {
    pub schema: Arc<Schema>,
    /// The indexes of the followed tables that it touched.
    pub touched: Vec<usize>,
    /// Whether a query may now mean something else.
    pub alters_meaning: bool,
    pub warnings: Vec<String>,
}

pub(super) struct Watch {
    connection: Connection,
    version: i32,
    tables: Arc<Tables>,
    state: Statement,
    fingerprint: Statement,
    /// Each of these is as of the last look. While the snapshot stays, nothing has committed.
    snapshot: String,
    hashes: (String, i64),
    members: Vec<Oid>,
    versions: Vec<Option<String>>,
}

impl Watch {
    /// Also takes the first look.
    pub(super) async fn new(
        connection: Connection,
        version: i32,
        tables: &Arc<Tables>,
    ) -> Result<(Self, Finding), Error> {
        let fingerprint = for_version(include_str!("fingerprint.sql"), version);
        let mut watch = Self {
            state: in_time(connection.prepare(STATE)).await?,
            fingerprint: in_time(connection.prepare(&fingerprint)).await?,
            connection,
            version,
            tables: tables.clone(),
            snapshot: String::new(),
            hashes: Default::default(),
            members: Vec::new(),
            versions: vec![None; tables.len()],
        };
        let hashes = watch.hashes().await?;
        let first = watch.reread(hashes).await?;
        Ok((watch, first))
    }

    /// Runs until something fails, which is its last finding. A request is answered after a look
    /// that began later.
    pub(super) async fn run(
        mut self,
        slot: String,
        mut requests: mpsc::Receiver<oneshot::Sender<()>>,
        findings: mpsc::UnboundedSender<Result<Finding, Error>>,
    ) {
        let mut pause = Duration::ZERO;
        loop {
            let request = timeout(pause, requests.recv()).await;
            let began = Instant::now();
            if let Some(finding) = self.look(&slot).await.transpose() {
                let has_failed = finding.is_err();
                if findings.send(finding).is_err() || has_failed {
                    return;
                }
            }
            pause = EVERY.max(began.elapsed() * REST).min(EVERY * 10);
            match request {
                Ok(Some(done)) => _ = done.send(()),
                Ok(None) => return,
                Err(_) => {}
            }
        }
    }

    async fn look(&mut self, slot: &str) -> Result<Option<Finding>, Error> {
        let state = in_time(self.connection.query_one(&self.state, &[&slot])).await?;
        if let Some(issue) = server::synchronous_standbys(state.try_get(1)?) {
            return Err(Error::new(issue));
        }
        if state.try_get(2)? {
            return Err(Error::new(
                "its slot kept over four times max_wal_size of WAL, as a long transaction makes it",
            ));
        }
        let snapshot: String = state.try_get(0)?;
        if std::mem::replace(&mut self.snapshot, snapshot) == self.snapshot {
            return Ok(None);
        }
        match self.hashes().await? {
            hashes if hashes == self.hashes => Ok(None),
            hashes => self.reread(hashes).await.map(Some),
        }
    }

    async fn hashes(&self) -> Result<(String, i64), Error> {
        let row = in_time(self.connection.query_one(&self.fingerprint, &[&self.members])).await?;
        Ok((row.try_get(0)?, row.try_get(1)?))
    }

    /// The hashes are from before the schema is read, so the next look finds any DDL in between.
    async fn reread(&mut self, hashes: (String, i64)) -> Result<Finding, Error> {
        let schema = Schema::read(&self.connection, self.version).await?;
        if schema.publication().is_none() {
            return Err(Error::new(
                "there is no publication `seawall`; `seawall check` prints its SQL",
            ));
        }
        let relations: Vec<_> = self.tables.iter().map(|table| schema.find(&table.name)).collect();
        let versions: Vec<_> = relations.iter().map(|it| it.map(|it| schema.version(it))).collect();
        let touched =
            (0..versions.len()).filter(|index| versions[*index] != self.versions[*index]).collect();
        let members = relations.iter().flatten().flat_map(|it| schema.family(it));
        (self.members, self.versions) = (members.map(|it| it.oid).collect(), versions);
        let alters_meaning = std::mem::replace(&mut self.hashes, hashes).0 != self.hashes.0;
        let issues = publishing::issues(&schema, self.version, &self.tables, false);
        let warnings = issues.iter().map(ToString::to_string).collect();
        Ok(Finding { schema: Arc::new(schema), touched, alters_meaning, warnings })
    }
}
