//! Reads commits from the stream, and reports each once readers of the database can see it.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::{
    sync::{mpsc, oneshot},
    task::yield_now,
    time::{Instant, sleep_until},
};
use tokio_postgres::Statement;
use tokio_util::task::AbortOnDropHandle;

use super::{
    connection::Connection,
    decoder::{Commit, Decoder},
    error::{Error, in_time},
    of_this_kind,
    probe::Probe,
    server::Server,
    snapshot::{self, Snapshot},
    stream::{Frame, Stream},
    watch::{Finding, Watch},
};
use crate::{
    config::Database,
    feed::{
        impact::{Impact, WideCause},
        source::{Failure, Opened, Position, Probe as _, Source, Update},
        tables::Tables,
    },
};

const CONFIRM_EVERY: Duration = Duration::from_secs(1);
/// The server answers each confirmation, though only every few seconds within a huge transaction.
const SILENCE: Duration = Duration::from_secs(15);
/// Limit: Rows that wait for a PostgreSQL commit to become visible. The feed isn't read until it
/// is.
const MAX_HELD_ROWS: u64 = 20_000;
/// A bulk update keeps the socket full, and requests on the same thread must get their turn.
const FRAMES_PER_TURN: usize = 64;
const SHORTEST_RETRY: Duration = Duration::from_millis(1);
const LONGEST_RETRY: Duration = Duration::from_millis(50);

pub(crate) struct Reader {
    tables: Arc<Tables>,
    stream: Stream,
    decoder: Decoder,
    connection: Arc<Connection>,
    snapshot: Statement,
    looks: mpsc::Sender<oneshot::Sender<()>>,
    findings: mpsc::UnboundedReceiver<Result<Finding, Error>>,
    _watch: AbortOnDropHandle<()>,
    /// Commits pass from `received` through `held` and `updates`, in order, to `reported`.
    received: Arc<AtomicU64>,
    held: VecDeque<Commit>,
    held_rows: u64,
    updates: VecDeque<Update>,
    reported: Position,
    next_release: Instant,
    next_confirmation: Instant,
}

impl Source for Reader {
    type Probe = Probe;

    /// A temporary slot can't resume.
    async fn open(
        database: &Database,
        tables: &Arc<Tables>,
        _: Option<Position>,
    ) -> Result<Opened<Self>, Failure> {
        let database = of_this_kind(database)?;
        let connection = Arc::new(Connection::open(database).await?);
        let server = Server::read(&connection).await?;
        if let Some(obstacle) = server.obstacles().first() {
            return Err(Failure::Server(obstacle.to_string()));
        }
        let for_watch = Connection::open(database).await?;
        let watched = Server::read(&for_watch).await?;
        let (watch, first) = Watch::new(for_watch, server.version, tables).await?;

        // A follower that is handing over covers the time up to the new slot's start. This has it
        // look for DDL that came before our first look.
        let received = Arc::<AtomicU64>::default();
        let mut probe =
            Probe::new(connection.clone(), server.identity.clone(), received.clone()).await?;
        probe.fence(true).await?;

        let (stream, slot) = Stream::open(database).await?;
        if [&slot.server, &watched.identity] != [&server.identity; 2] {
            return Err(Failure::Server("the address leads to several servers".into()));
        }
        received.store(slot.start, Relaxed);
        let start = Position { server: slot.server, offset: slot.start, ..Position::default() };
        let ((looks, requests), (found, findings)) = (mpsc::channel(1), mpsc::unbounded_channel());
        let mut reader = Self {
            tables: tables.clone(),
            stream,
            decoder: Decoder::new(tables, first.schema),
            snapshot: in_time(connection.prepare(snapshot::QUERY)).await?,
            connection,
            looks,
            findings,
            _watch: AbortOnDropHandle::new(tokio::spawn(watch.run(slot.name, requests, found))),
            received,
            held: VecDeque::new(),
            held_rows: 0,
            updates: first.warnings.into_iter().map(Update::Warning).collect(),
            reported: start.clone(),
            next_release: Instant::now(),
            next_confirmation: Instant::now(),
        };
        reader.hold(Commit::empty(tables, start.offset));
        Ok(Opened { reader, probe, start })
    }

    async fn identity(database: &Database) -> Result<String, Failure> {
        let connection = Connection::open(of_this_kind(database)?).await?;
        Ok(Server::read(&connection).await?.identity)
    }

    async fn next(&mut self) -> Result<Update, Failure> {
        loop {
            if let Some(update) = self.updates.pop_front() {
                return Ok(update);
            }
            self.step().await.map_err(|error| Failure::Stream(error.to_string()))?;
        }
    }
}

impl Reader {
    /// The server hears from us only here, so it drops the slot of a follower that has stalled.
    async fn step(&mut self) -> Result<(), Error> {
        let (now, has_room) = (Instant::now(), self.held_rows < MAX_HELD_ROWS);
        if now >= self.next_confirmation {
            self.next_confirmation = now + CONFIRM_EVERY;
            self.stream.confirm(self.received.load(Relaxed), has_room).await?;
            let oldest = self.held.front().or(self.decoder.open.as_ref());
            self.updates.push_back(oldest.map_or(Update::CaughtUp, |it| Update::Behind(it.age())));
            return Ok(());
        }
        if !self.held.is_empty() && now >= self.next_release {
            return self.release().await;
        }
        let wake = match self.held.is_empty() {
            true => self.next_confirmation,
            false => self.next_confirmation.min(self.next_release),
        };
        tokio::select! {
            biased;
            finding = self.findings.recv() => self.note(finding),
            received = self.stream.receive(), if has_room => {
                received?;
                self.decode().await
            }
            () = sleep_until(wake) => match has_room && self.stream.last_heard.elapsed() > SILENCE {
                true => Err(Error::new("the database has fallen silent")),
                false => Ok(()),
            },
        }
    }

    async fn decode(&mut self) -> Result<(), Error> {
        let mut count = 0;
        while let Some(frame) = self.stream.next_frame()? {
            count += 1;
            if count % FRAMES_PER_TURN == 0 {
                yield_now().await;
            }
            match frame {
                Frame::Data { message, is_whole: false, .. } => self.decoder.skip(message)?,
                Frame::Data { message, sent, .. } => {
                    self.decoder.read(message, sent)?.into_iter().for_each(|it| self.hold(it));
                }
                Frame::Keepalive { position, wants_reply } => {
                    if self.decoder.open.is_none() && position > self.received.load(Relaxed) {
                        self.hold(Commit::empty(&self.tables, position));
                    }
                    // A server that is shutting down waits for this.
                    if wants_reply {
                        self.stream.confirm(self.received.load(Relaxed), false).await?;
                    }
                }
            }
        }
        Ok(())
    }

    fn hold(&mut self, commit: Commit) {
        self.received.fetch_max(commit.position, Relaxed);
        match self.held.back_mut() {
            Some(last) if !commit.has_effect() => last.position = commit.position,
            _ => {
                self.held_rows += weight(&commit);
                self.held.push_back(commit);
            }
        }
    }

    /// Reports the held commits up to the first that isn't visible. One snapshot serves them all.
    async fn release(&mut self) -> Result<(), Error> {
        let mut visible = self.held.len();
        if self.held.iter().any(Commit::has_effect) {
            let row = in_time(self.connection.query_one(&self.snapshot, &[])).await?;
            let snapshot: Snapshot = row.try_get::<_, &str>(0)?.parse()?;
            visible =
                self.held.iter().take_while(|it| it.xid == 0 || snapshot.shows(it.xid)).count();
        }
        if self.held.iter().take(visible).any(|commit| commit.wants_schema) {
            let (done, looked) = oneshot::channel();
            // If the watch has ended, its last finding says why.
            if self.looks.send(done).await.is_ok() {
                looked.await.ok();
            }
        }
        while !self.findings.is_empty() {
            let finding = self.findings.recv().await;
            self.note(finding)?;
        }
        for commit in self.held.drain(..visible) {
            self.held_rows -= weight(&commit);
            self.reported.offset = commit.position;
            let (age, position) = (commit.age(), self.reported.clone());
            self.updates.push_back(Update::Commit {
                impact: commit.impact,
                position,
                age,
                is_visible: true,
            });
        }
        let retry = self.held.front().map(|it| (it.age() / 8).clamp(SHORTEST_RETRY, LONGEST_RETRY));
        self.next_release = Instant::now() + retry.unwrap_or_default();
        Ok(())
    }

    fn note(&mut self, finding: Option<Result<Finding, Error>>) -> Result<(), Error> {
        let finding = finding.ok_or_else(|| Error::new("the catalog is no longer watched"))??;
        self.decoder.set_schema(finding.schema);
        if !finding.touched.is_empty() {
            // Commits that were decoded with the old schema may have lost rows, and become visible
            // only after this purge.
            let mut impact = Impact::new(&self.tables);
            let decoded =
                self.held.iter_mut().chain(&mut self.decoder.open).map(|it| &mut it.impact);
            for impact in decoded.chain([&mut impact]) {
                finding.touched.iter().for_each(|index| impact.widen(*index, WideCause::Schema));
            }
            let (position, age) = (self.reported.clone(), Duration::ZERO);
            self.updates.push_back(Update::Commit { impact, position, age, is_visible: true });
        }
        self.updates.extend(finding.warnings.into_iter().map(Update::Warning));
        self.updates.extend(finding.alters_meaning.then_some(Update::SchemaChanged));
        Ok(())
    }
}

/// What a held commit counts for. An impact stops growing at a few thousand rows.
fn weight(commit: &Commit) -> u64 {
    commit.impact.rows.values().sum::<u64>().clamp(1, MAX_HELD_ROWS / 4)
}
