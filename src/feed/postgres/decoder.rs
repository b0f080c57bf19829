//! Turns the messages of `pgoutput` into commits.

use std::{collections::HashMap, sync::Arc, time::Duration};

use bytes::{Buf, Bytes};
use pg_walstream::{
    ColumnInfo, LogicalReplicationMessage as Message, LogicalReplicationParser, TupleData,
    message_types,
};
use tokio::time::Instant;

use super::{
    error::Error,
    probe::SCHEMA_MARKER,
    rows::{ChangedRow, Layout},
    schema::{Oid, Schema},
};
use crate::feed::{
    impact::{Impact, WideCause},
    row::Operation,
    tables::Tables,
};

/// In a logical message, its prefix follows the tag, the flags and the position.
const PREFIX_AT: usize = 10;

/// A transaction. The stream sends one whole, after it has committed.
pub(super) struct Commit {
    pub xid: u32,
    pub impact: Impact,
    /// Where it ends in the WAL.
    pub position: u64,
    /// The catalog must be looked at before it is reported.
    pub wants_schema: bool,
    /// How old it was when the server began to send it, and when that was.
    age: (Duration, Instant),
}

impl Commit {
    /// Stands for a stretch of WAL with nothing to purge.
    pub(super) fn empty(tables: &Arc<Tables>, position: u64) -> Self {
        let age = (Duration::ZERO, Instant::now());
        Self { xid: 0, impact: Impact::new(tables), position, wants_schema: false, age }
    }

    pub(super) fn age(&self) -> Duration {
        self.age.0 + self.age.1.elapsed()
    }

    pub(super) fn has_effect(&self) -> bool {
        self.wants_schema || !self.impact.is_empty()
    }
}

pub(super) struct Decoder {
    tables: Arc<Tables>,
    schema: Arc<Schema>,
    parser: LogicalReplicationParser,
    /// The followed tables that each relation's rows count for, by their index.
    followers: HashMap<Oid, Vec<usize>>,
    /// The stream describes a relation before its first row, and again after DDL.
    descriptions: HashMap<Oid, Vec<ColumnInfo>>,
    layouts: HashMap<Oid, Vec<(usize, Layout)>>,
    /// The transaction that is being read.
    pub open: Option<Commit>,
}

impl Decoder {
    pub(super) fn new(tables: &Arc<Tables>, schema: Arc<Schema>) -> Self {
        Self {
            tables: tables.clone(),
            followers: followers(tables, &schema),
            schema,
            parser: LogicalReplicationParser::with_protocol_version(1),
            descriptions: HashMap::new(),
            layouts: HashMap::new(),
            open: None,
        }
    }

    pub(super) fn set_schema(&mut self, schema: Arc<Schema>) {
        self.followers = followers(&self.tables, &schema);
        self.schema = schema;
        self.layouts.clear();
    }

    /// Returns the transaction that the message completes, if any.
    pub(super) fn read(&mut self, message: Bytes, sent: i64) -> Result<Option<Commit>, Error> {
        // Other programs' messages may hold anything, so they aren't parsed.
        if message.first() == Some(&message_types::MESSAGE) {
            let prefix = message.get(PREFIX_AT..).and_then(|it| it.split(|byte| *byte == 0).next());
            if let Some(open) = &mut self.open {
                open.wants_schema |= prefix == Some(SCHEMA_MARKER.as_bytes());
            }
            return Ok(None);
        }
        match self.parser.parse_wal_message_bytes(message).map_err(Error::new)?.message {
            Message::Begin { xid, timestamp, .. } => {
                let age =
                    Duration::from_micros(sent.saturating_sub(timestamp).try_into().unwrap_or(0));
                self.open = Some(Commit {
                    xid,
                    age: (age, Instant::now()),
                    ..Commit::empty(&self.tables, 0)
                });
            }
            Message::Commit { end_lsn, .. } => {
                return Ok(self.open.take().map(|open| Commit { position: end_lsn, ..open }));
            }
            Message::Relation { relation_id, columns, .. } => {
                self.descriptions.insert(relation_id, columns);
                self.layouts.remove(&relation_id);
                // It may be a new partition of a followed table.
                let is_new = self.schema.get(relation_id).is_none();
                self.open.iter_mut().for_each(|open| open.wants_schema |= is_new);
            }
            Message::Insert { relation_id, tuple } => {
                self.add_row(relation_id, Operation::Insert, None, Some(&tuple))?;
            }
            Message::Update { relation_id, old_tuple, new_tuple, .. } => {
                self.add_row(relation_id, Operation::Update, old_tuple.as_ref(), Some(&new_tuple))?;
            }
            Message::Delete { relation_id, old_tuple, .. } => {
                self.add_row(relation_id, Operation::Delete, Some(&old_tuple), None)?;
            }
            Message::Truncate { relation_ids, .. } => {
                relation_ids.into_iter().try_for_each(|oid| self.widen(oid, WideCause::Schema))?;
            }
            Message::Type { .. } | Message::Origin { .. } => {}
            _ => return Err(Error::new("a message of the stream is unknown")),
        }
        Ok(None)
    }

    /// Takes the start of a message that was too large to read.
    pub(super) fn skip(&mut self, mut start: Bytes) -> Result<(), Error> {
        use message_types::{DELETE, INSERT, MESSAGE, UPDATE};
        match (start.try_get_u8(), start.try_get_u32()) {
            (Ok(INSERT | UPDATE | DELETE), Ok(relation)) => {
                self.widen(relation, WideCause::Unreadable)
            }
            (Ok(MESSAGE), _) => Ok(()),
            _ => Err(Error::new("a message of the stream is too large")),
        }
    }

    fn widen(&mut self, relation: Oid, cause: WideCause) -> Result<(), Error> {
        let open = self.open.as_mut().ok_or_else(out_of_order)?;
        let indexes = self.followers.get(&relation).into_iter().flatten();
        indexes.for_each(|index| open.impact.widen(*index, cause));
        Ok(())
    }

    fn add_row(
        &mut self,
        relation: Oid,
        operation: Operation,
        before: Option<&TupleData>,
        after: Option<&TupleData>,
    ) -> Result<(), Error> {
        let Some(indexes) = self.followers.get(&relation) else { return Ok(()) };
        let (open, sent) =
            self.open.as_mut().zip(self.descriptions.get(&relation)).ok_or_else(out_of_order)?;
        let lay_out = |index: &usize| {
            (*index, Layout::new(&self.tables[*index], relation, sent, &self.schema))
        };
        let layouts =
            self.layouts.entry(relation).or_insert_with(|| indexes.iter().map(lay_out).collect());
        for (index, layout) in layouts {
            open.impact.add_row(*index, &ChangedRow { layout, operation, before, after });
        }
        Ok(())
    }
}

/// A table's rows come under the name of any of its family. With `publish_via_partition_root`, a
/// partition's come under that of a table above it, among those of the other partitions.
fn followers(tables: &Tables, schema: &Schema) -> HashMap<Oid, Vec<usize>> {
    let mut followers: HashMap<_, Vec<_>> = HashMap::new();
    for (index, table) in tables.iter().enumerate() {
        let Some(relation) = schema.find(&table.name) else { continue };
        for related in schema.family(relation).into_iter().chain(schema.lineage(relation).skip(1)) {
            followers.entry(related.oid).or_default().push(index);
        }
    }
    followers
}

fn out_of_order() -> Error {
    Error::new("a message of the stream is out of order")
}
