//! Turns the binlog's events into commits.

use std::{
    collections::VecDeque,
    mem,
    sync::Arc,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use futures_util::StreamExt;
use mysql_async::{
    BinlogStream,
    binlog::events::{Event, EventData, QueryEvent, RowsEventData},
};

use super::{
    check,
    probe::BinlogProbe,
    raw::{self, Raw},
    rows::add_rows,
    schema::Schema,
    server::{self, Session, in_time},
    statement::{Kind, Statement},
    tracker::Tracker,
    transaction::Transaction,
};
use crate::{
    config::Database,
    feed::{
        impact::WideCause,
        setup_issue::SetupIssue,
        source::{Failure, Opened, Position, Source, Update},
        tables::Tables,
    },
};

/// The server sends a heartbeat each second.
const SILENCE: Duration = Duration::from_secs(10);
const CANNOT_READ_BINLOG: u16 = 1236;

pub(crate) struct Reader {
    database: Database,
    tables: Arc<Tables>,
    stream: BinlogStream,
    probe: BinlogProbe,
    is_mariadb: bool,
    /// After the last event read.
    position: Position,
    /// The event that describes the first file has come.
    has_started: bool,
    tracker: Tracker,
    /// What is to be reported before the next event is read.
    updates: VecDeque<Update>,
    transaction: Transaction,
    /// The last event was InnoDB's commit.
    has_committed: bool,
    /// The last event was DDL, whose lock keeps readers waiting until it is visible.
    has_defined: bool,
}

impl Source for Reader {
    type Probe = BinlogProbe;

    async fn open(
        database: &Database,
        tables: &Arc<Tables>,
        saved: Option<Position>,
    ) -> Result<Opened<Self>, Failure> {
        let opened = in_time(async {
            let mut session = Session::open(database).await?;
            let head = session.head().await?;
            let schema = Schema::read(&mut session, tables).await?;
            Ok((session, head, schema))
        });
        let (session, head, schema) = opened.await?;
        let mut issues = check::settings(&session);
        let Some(head) = head else {
            return Err(Failure::Server(
                issues.first().map(SetupIssue::to_string).unwrap_or_default(),
            ));
        };
        issues.extend(check::left_out(&head, tables));
        issues.extend_from_slice(&schema.issues);

        let start =
            saved.filter(|saved| saved.server == head.position.server).unwrap_or(head.position);
        let probe = BinlogProbe::open(database, &start.server).await?;
        let reader = Self {
            database: database.clone(),
            tables: tables.clone(),
            is_mariadb: session.is_mariadb(),
            stream: in_time(session.stream(&start)).await?,
            probe: probe.clone(),
            position: start.clone(),
            has_started: false,
            tracker: Tracker::new(schema),
            updates: issues.iter().map(warning).collect(),
            transaction: Transaction::new(tables),
            has_committed: false,
            has_defined: false,
        };
        Ok(Opened { reader, probe, start })
    }

    async fn identity(database: &Database) -> Result<String, Failure> {
        in_time(async {
            let session = Session::open(database).await?;
            let identity = session.identity();
            session.connection.disconnect().await.map(|()| identity)
        })
        .await
    }

    async fn next(&mut self) -> Result<Update, Failure> {
        loop {
            if let Some(update) = self.updates.pop_front() {
                return Ok(update);
            }
            let event = self.receive().await?;
            if raw::is_heartbeat(&event) {
                return Ok(Update::CaughtUp);
            }
            let header = event.header();
            let age = if self.has_started { age(header.timestamp()) } else { Duration::ZERO };
            // Events inside a compressed transaction have no offset of their own.
            self.position.offset = self.position.offset.max(header.log_pos().into());
            self.take_in(&event).await?;
            if !self.has_started {
                continue;
            }
            if self.transaction.is_open {
                return Ok(Update::Behind(age));
            }
            let (impact, position) = (self.transaction.take_impact(), self.position.clone());
            let can_tell = mem::take(&mut self.has_committed) && self.is_mariadb;
            let is_visible = mem::take(&mut self.has_defined)
                || impact.is_empty()
                || (can_tell && self.probe.until_visible(&position).await?);
            self.updates.push_back(Update::Commit { impact, position, age, is_visible });
        }
    }
}

impl Reader {
    async fn receive(&mut self) -> Result<Event, Failure> {
        match tokio::time::timeout(SILENCE, self.stream.next()).await {
            Ok(Some(Ok(event))) => Ok(event),
            Ok(Some(Err(error))) if server::code(&error) == Some(CANNOT_READ_BINLOG) => {
                Err(Failure::PositionIsGone(server::describe(&error)))
            }
            Ok(Some(Err(error))) => Err(Failure::Stream(server::describe(&error))),
            Ok(None) => Err(Failure::Stream("the database ended the stream".into())),
            Err(_) => Err(Failure::Stream("the database has gone silent".into())),
        }
    }

    async fn take_in(&mut self, event: &Event) -> Result<(), Failure> {
        use EventData::*;
        let Ok(data) = event.read_data() else {
            self.transaction.impact.widen_all(WideCause::Unreadable);
            return Ok(());
        };
        let Some(data) = data else {
            self.take_in_raw(Raw::of(event));
            return Ok(());
        };
        match data {
            FormatDescriptionEvent(_) => {
                let begun = event.header().timestamp();
                if self.position.begun.replace(begun).is_some_and(|known| known != begun) {
                    return Err(Failure::PositionIsGone("the binlog was reset".into()));
                }
                self.has_started = true;
            }
            // The first rotation only echoes the request, and comes before the format is known.
            RotateEvent(rotation) if self.has_started => {
                self.position.file = rotation.name().into_owned();
                (self.position.begun, self.position.offset) = (None, rotation.position());
                self.transaction.is_open = false;
            }
            QueryEvent(query) => self.take_in_statement(&query),
            // The first byte is set for XA COMMIT … ONE PHASE, which is an ordinary commit.
            XaPrepareLogEvent(body) if body.first() == Some(&0) => self.transaction.prepare(),
            XaPrepareLogEvent(_) => self.transaction.is_open = false,
            XidEvent(_) => (self.transaction.is_open, self.has_committed) = (false, true),
            TableMapEvent(map) => {
                self.transaction.is_open = true;
                let issues = self.tracker.meet(&map, &self.database, &self.tables).await?;
                self.updates.extend(issues.iter().map(warning));
            }
            RowsEvent(rows) => {
                if self.take_in_rows(&rows).is_none() {
                    self.widen_table(rows.table_id());
                }
                // In a bulk change the reader never waits for input, and would starve requests.
                tokio::task::yield_now().await;
            }
            // Its content follows as events, all at the offset of its end.
            TransactionPayloadEvent(_) => self.transaction.is_open = true,
            GtidEvent(_) | AnonymousGtidEvent(_) => {}
            RotateEvent(_) | StopEvent | PreviousGtidsEvent(_) | RowsQueryEvent(_) => {}
            IntvarEvent(_) | RandEvent(_) | UserVarEvent(_) | IgnorableEvent(_) => {}
            TransactionContextEvent(_) | ViewChangeEvent(_) => {}
            ExecuteLoadQueryEvent(_) => self.transaction.impact.widen_all(WideCause::Statement),
            _ => self.transaction.impact.widen_all(WideCause::Unreadable),
        }
        Ok(())
    }

    /// None if they can't be read.
    fn take_in_rows(&mut self, rows: &RowsEventData) -> Option<()> {
        let map = self.stream.get_tme(rows.table_id())?;
        let Some(watched) = self.tracker.watched(map) else { return Some(()) };
        add_rows(&mut self.transaction.impact, watched, rows, map)
    }

    fn take_in_raw(&mut self, raw: Raw) {
        match raw {
            Raw::Gtid { is_begin } => self.transaction.is_open = is_begin,
            Raw::CompressedRows { table_id } => self.widen_table(table_id),
            Raw::Harmless => {}
            Raw::Unknown => {
                self.transaction.impact.widen_all(WideCause::Unreadable);
                self.tracker.is_old = true;
            }
        }
    }

    fn take_in_statement(&mut self, query: &QueryEvent) {
        let [sql, database] = [query.query(), query.schema()].map(|text| text.to_lowercase());
        let statement = Statement::new(&sql, &database, self.is_mariadb);
        let Self { transaction, tracker, .. } = self;
        let kind = statement.kind();
        // A grant or a statement that isn't understood may change the catalog too.
        if kind == Kind::Definition
            || (matches!(kind, Kind::Harmless | Kind::Other) && !transaction.is_open)
        {
            self.updates.push_back(Update::SchemaChanged);
        }
        match kind {
            Kind::Begin => transaction.is_open = true,
            Kind::End => transaction.is_open = false,
            Kind::XaEnd => transaction.xid = statement.xid().to_owned(),
            Kind::XaCommit => transaction.commit_prepared(statement.xid()),
            Kind::XaRollback => transaction.roll_back_prepared(statement.xid()),
            // It may be a GRANT that makes a missing table visible.
            Kind::Harmless => {
                tracker.is_old |= !transaction.is_open && !tracker.schema.issues.is_empty();
            }
            // In a followed database, a table named like a tool's may be the application's.
            Kind::Housekeeping(database) if !tracker.schema.has_database(&database) => {}
            Kind::Definition => {
                self.has_defined = !transaction.is_open;
                for watched in
                    tracker.schema.watched.iter().filter(|it| statement.mentions(&it.name))
                {
                    // A parent's earlier rows may have been read with today's name, columns and
                    // keys, which hides their cascades.
                    watched
                        .reach()
                        .for_each(|table| transaction.impact.widen(table, WideCause::Schema));
                    tracker.is_old = true;
                }
            }
            Kind::Housekeeping(_) | Kind::Other => {
                transaction.impact.widen_all(WideCause::Statement);
                tracker.is_old |= !transaction.is_open;
            }
        }
    }

    fn widen_table(&mut self, id: u64) {
        let impact = &mut self.transaction.impact;
        let Some(map) = self.stream.get_tme(id) else {
            return impact.widen_all(WideCause::Unreadable);
        };
        if let Some(watched) = self.tracker.watched(map) {
            watched.reach().for_each(|table| impact.widen(table, WideCause::Unreadable));
        }
    }
}

fn warning(issue: &SetupIssue) -> Update {
    Update::Warning(issue.to_string())
}

/// Timestamps are whole seconds, and 0 on events that the server generates for the stream.
fn age(timestamp: u32) -> Duration {
    let latest = UNIX_EPOCH + Duration::from_secs(u64::from(timestamp) + 1);
    SystemTime::now().duration_since(latest).ok().filter(|_| timestamp != 0).unwrap_or_default()
}
