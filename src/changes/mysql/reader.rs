//! Turns the binlog's events into commits.

use std::{
    collections::{HashMap, VecDeque},
    mem,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use futures_util::StreamExt;
use mysql_async::{
    BinlogStream,
    binlog::{
        EventFlags, EventType,
        events::{Event, EventData},
    },
};

use super::{
    audit::{self, Fault},
    rows::add_rows,
    schema::Schema,
    server::{self, Failure, Place, Session, in_time},
    statement::{Statement, mentions},
};
use crate::{
    changes::impact::{Cause, Impact},
    config::changes::Feed,
};

/// The server sends a heartbeat each second.
const SILENCE: Duration = Duration::from_secs(10);
const CANNOT_READ_BINLOG: u16 = 1236;
/// The commit of an XA transaction that didn't fit purges every table.
const MAX_PREPARED: usize = 256;
const MAX_PREPARED_ROWS: u64 = 100;

/// Types of events that the binlog crate doesn't know.
mod raw {
    pub const HEARTBEAT_V2: u8 = 41;
    pub const MARIADB_ANNOTATION: u8 = 160;
    pub const MARIADB_CHECKPOINT: u8 = 161;
    pub const MARIADB_GTID: u8 = 162;
    pub const MARIADB_GTID_LIST: u8 = 163;
    pub const MARIADB_ENCRYPTION: u8 = 164;
    pub const MARIADB_COMPRESSED_ROWS: std::ops::RangeInclusive<u8> = 166..=171;
}

pub enum Report<'f> {
    Commit {
        impact: Impact<'f>,
        place: Place,
        age: Duration,
    },
    /// A transaction of this age is being read.
    Behind(Duration),
    CaughtUp,
    Fault(Fault),
}

pub struct Reader<'f> {
    feed: &'f Feed,
    stream: BinlogStream,
    /// After the last event read.
    place: Place,
    has_started: bool,
    schema: Schema,
    schema_is_old: bool,
    /// The server gives a table a new id whenever it may have been altered.
    table_ids: HashMap<usize, u64>,
    faults: VecDeque<Fault>,
    impact: Impact<'f>,
    in_transaction: bool,
    xid: String,
    prepared: HashMap<String, Impact<'f>>,
}

impl<'f> Reader<'f> {
    /// Without a place on this very server, it starts at the binlog's end and purges every table.
    pub async fn open(feed: &'f Feed, saved: Option<Place>) -> Result<Self, Failure> {
        let opened = in_time(async {
            let mut session = Session::open(&feed.server).await?;
            let head = session.head().await?;
            let schema = Schema::read(&mut session, &feed.tables).await?;
            Ok((session, head, schema))
        });
        let (session, head, schema) = opened.await?;
        let mut faults = audit::settings(&session);
        let Some(head) = head else {
            return Err(Failure::Server(faults.first().map(Fault::to_string).unwrap_or_default()));
        };
        faults.extend(audit::left_out(&head, feed));
        faults.extend_from_slice(&schema.faults);

        let mut impact = Impact::new(&feed.tables);
        let place = saved.filter(|saved| saved.server == head.place.server).unwrap_or_else(|| {
            impact.widen_all(Cause::Position);
            head.place
        });
        Ok(Self {
            feed,
            stream: in_time(session.stream(&place)).await?,
            place,
            has_started: false,
            schema,
            schema_is_old: false,
            table_ids: HashMap::new(),
            faults: faults.into(),
            impact,
            in_transaction: false,
            xid: String::new(),
            prepared: HashMap::new(),
        })
    }

    pub async fn next(&mut self) -> Result<Report<'f>, Failure> {
        loop {
            if let Some(fault) = self.faults.pop_front() {
                return Ok(Report::Fault(fault));
            }
            let event = self.receive().await?;
            let (header, kind) = (event.header(), event.header().event_type_raw());
            if kind == EventType::HEARTBEAT_EVENT as u8 || kind == raw::HEARTBEAT_V2 {
                return Ok(Report::CaughtUp);
            }
            let age = if self.has_started { age(header.timestamp()) } else { Duration::ZERO };
            // Events inside a compressed transaction have no offset of their own.
            self.place.offset = self.place.offset.max(header.log_pos().into());
            self.take_in(&event).await?;
            match (self.has_started, self.in_transaction) {
                (false, _) => {}
                (true, true) => return Ok(Report::Behind(age)),
                (true, false) => {
                    let impact = mem::replace(&mut self.impact, Impact::new(&self.feed.tables));
                    return Ok(Report::Commit { impact, place: self.place.clone(), age });
                }
            }
        }
    }

    async fn receive(&mut self) -> Result<Event, Failure> {
        match tokio::time::timeout(SILENCE, self.stream.next()).await {
            Ok(Some(Ok(event))) => Ok(event),
            Ok(Some(Err(error))) if server::code(&error) == Some(CANNOT_READ_BINLOG) => {
                Err(Failure::PlaceIsGone(server::describe(&error)))
            }
            Ok(Some(Err(error))) => Err(Failure::Stream(server::describe(&error))),
            Ok(None) => Err(Failure::Stream("the database ended the stream".into())),
            Err(_) => Err(Failure::Stream("the database has gone silent".into())),
        }
    }

    async fn take_in(&mut self, event: &Event) -> Result<(), Failure> {
        use EventData::*;
        let Ok(data) = event.read_data() else {
            self.impact.widen_all(Cause::Unreadable);
            return Ok(());
        };
        let Some(data) = data else {
            self.take_in_raw(event);
            return Ok(());
        };
        match data {
            FormatDescriptionEvent(_) => {
                let begun = event.header().timestamp();
                if self.place.begun.replace(begun).is_some_and(|known| known != begun) {
                    return Err(Failure::PlaceIsGone("the binlog was reset".into()));
                }
                self.has_started = true;
            }
            // The first only repeats the request, in a form that can't be read yet.
            RotateEvent(rotation) if self.has_started => {
                self.place.file = rotation.name().into_owned();
                (self.place.begun, self.place.offset) = (None, rotation.position());
                self.in_transaction = false;
            }
            QueryEvent(query) => self.take_in_statement(&query.query()),
            XidEvent(_) => self.in_transaction = false,
            XaPrepareLogEvent(body) => self.prepare(body.first() != Some(&0)),
            TableMapEvent(map) => {
                self.in_transaction = true;
                self.meet(&map.database_name(), &map.table_name(), map.table_id()).await?;
            }
            RowsEvent(rows) => {
                let (tables, map) = (&self.feed.tables, self.stream.get_tme(rows.table_id()));
                let watched =
                    map.map(|map| self.schema.find(&map.database_name(), &map.table_name()));
                let is_read = map.zip(watched).is_some_and(|(map, watched)| {
                    watched.is_none_or(|index| {
                        let watched = &self.schema.watched[index];
                        add_rows(&mut self.impact, tables, watched, &rows, map).is_some()
                    })
                });
                if !is_read {
                    self.widen_table(rows.table_id());
                }
                // Events of a bulk change are all at hand, and requests share this thread.
                tokio::task::yield_now().await;
            }
            // Its content follows as events, all at the offset of its end.
            TransactionPayloadEvent(_) => self.in_transaction = true,
            GtidEvent(_) | AnonymousGtidEvent(_) => {}
            RotateEvent(_) | StopEvent | PreviousGtidsEvent(_) | RowsQueryEvent(_) => {}
            IntvarEvent(_) | RandEvent(_) | UserVarEvent(_) | IgnorableEvent(_) => {}
            TransactionContextEvent(_) | ViewChangeEvent(_) => {}
            ExecuteLoadQueryEvent(_) => self.impact.widen_all(Cause::Statement),
            _ => self.impact.widen_all(Cause::Unreadable),
        }
        Ok(())
    }

    fn take_in_raw(&mut self, event: &Event) {
        use raw::*;
        match event.header().event_type_raw() {
            // It stands for BEGIN, unless a flag says that one statement follows alone.
            MARIADB_GTID => self.in_transaction = event.data().get(12).is_some_and(|f| f & 1 == 0),
            MARIADB_ANNOTATION | MARIADB_CHECKPOINT | MARIADB_GTID_LIST | MARIADB_ENCRYPTION => {}
            kind if MARIADB_COMPRESSED_ROWS.contains(&kind) => {
                let id = event.data().iter().take(6).rev();
                self.widen_table(id.fold(0, |id, byte| id << 8 | u64::from(*byte)));
            }
            _ if event.header().flags().contains(EventFlags::LOG_EVENT_IGNORABLE_F) => {}
            _ => {
                self.impact.widen_all(Cause::Unreadable);
                self.schema_is_old = true;
            }
        }
    }

    fn take_in_statement(&mut self, sql: &str) {
        match Statement::of(sql) {
            Statement::Begin => self.in_transaction = true,
            Statement::End => self.in_transaction = false,
            Statement::XaEnd(xid) => self.xid = xid.to_owned(),
            Statement::XaCommit(xid) => {
                match self.prepared.remove(xid) {
                    Some(impact) => self.impact = impact,
                    None => self.impact.widen_all(Cause::Statement),
                }
                self.in_transaction = false;
            }
            Statement::XaRollback(xid) => {
                self.prepared.remove(xid);
                self.in_transaction = false;
            }
            // It may be the grant that was missing.
            Statement::Harmless => {
                self.schema_is_old |= !self.in_transaction && !self.schema.faults.is_empty();
            }
            Statement::Definition => {
                for watched in self.schema.watched.iter().filter(|it| mentions(sql, &it.name)) {
                    // A parent's earlier rows may have been read with today's name, columns and
                    // keys, which hides their cascades.
                    watched.reach().for_each(|at| self.impact.widen(at, Cause::Schema));
                    self.schema_is_old = true;
                }
            }
            Statement::Other => {
                self.impact.widen_all(Cause::Statement);
                self.schema_is_old |= !self.in_transaction;
            }
        }
    }

    /// The rows of an XA transaction are logged when it is prepared, and seen when it commits.
    fn prepare(&mut self, commits_too: bool) {
        self.in_transaction = false;
        if !commits_too {
            let impact = mem::replace(&mut self.impact, Impact::new(&self.feed.tables));
            if self.prepared.len() >= MAX_PREPARED {
                self.prepared.clear();
            }
            if impact.rows.values().sum::<u64>() <= MAX_PREPARED_ROWS {
                self.prepared.insert(mem::take(&mut self.xid), impact);
            }
        }
    }

    /// Rows of this table follow, so its columns must be known.
    async fn meet(&mut self, database: &str, table: &str, id: u64) -> Result<(), Failure> {
        let known_id = self.schema.find(database, table).and_then(|at| self.table_ids.get(&at));
        if self.schema_is_old || known_id.is_some_and(|known| *known != id) {
            self.schema = in_time(async {
                let mut session = Session::open(&self.feed.server).await?;
                let schema = Schema::read(&mut session, &self.feed.tables).await?;
                session.connection.disconnect().await.and(Ok(schema))
            })
            .await
            .map_err(|failure| Failure::Stream(failure.to_string()))?;
            self.faults.extend(self.schema.faults.iter().cloned());
            self.schema_is_old = false;
            self.table_ids.clear();
        }
        self.table_ids.extend(self.schema.find(database, table).map(|index| (index, id)));
        Ok(())
    }

    fn widen_table(&mut self, id: u64) {
        let Some(map) = self.stream.get_tme(id) else {
            return self.impact.widen_all(Cause::Unreadable);
        };
        if let Some(index) = self.schema.find(&map.database_name(), &map.table_name()) {
            let reach = self.schema.watched[index].reach();
            reach.for_each(|table| self.impact.widen(table, Cause::Unreadable));
        }
    }
}

/// Events are stamped in whole seconds, and those that the server makes up not at all.
fn age(timestamp: u32) -> Duration {
    let latest = UNIX_EPOCH + Duration::from_secs(u64::from(timestamp) + 1);
    SystemTime::now().duration_since(latest).ok().filter(|_| timestamp != 0).unwrap_or_default()
}
