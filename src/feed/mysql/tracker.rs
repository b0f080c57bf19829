//! Reads the schema again when the binlog shows that it may have changed.

use std::collections::HashMap;

use mysql_async::binlog::events::TableMapEvent;

use super::{
    schema::{Schema, Watched},
    server::{Session, in_time},
};
use crate::{
    config::{Database, changes::Table},
    feed::{setup_issue::SetupIssue, source::Failure},
};

pub(crate) struct Tracker {
    pub schema: Schema,
    /// If set, the schema is read again before the next rows.
    pub is_old: bool,
    /// By the index of a watched table, the id under which its columns were last checked. The
    /// server gives it a new one whenever it may have been altered, even if it logs no statement.
    table_ids: HashMap<usize, u64>,
}

impl Tracker {
    pub(crate) fn new(schema: Schema) -> Self {
        Self { schema, is_old: false, table_ids: HashMap::new() }
    }

    pub(crate) fn watched(&self, map: &TableMapEvent<'_>) -> Option<&Watched> {
        self.index(map).map(|index| &self.schema.watched[index])
    }

    /// Rows of this table follow, so its columns must be known. Returns the issues of a new schema.
    pub(crate) async fn meet(
        &mut self,
        map: &TableMapEvent<'_>,
        database: &Database,
        tables: &[Table],
    ) -> Result<Vec<SetupIssue>, Failure> {
        let unchecked =
            self.index(map).filter(|index| self.table_ids.get(index) != Some(&map.table_id()));
        let mut issues = Vec::new();
        if (self.is_old || unchecked.is_some())
            && let Some(schema) =
                self.read_again(database, tables, unchecked.filter(|_| !self.is_old)).await?
        {
            *self = Self::new(schema);
            issues.clone_from(&self.schema.issues);
        }
        if let Some(index) = self.index(map) {
            self.table_ids.insert(index, map.table_id());
        }
        Ok(issues)
    }

    fn index(&self, map: &TableMapEvent<'_>) -> Option<usize> {
        self.schema.find(&map.database_name(), &map.table_name())
    }

    /// None if `only` names a table, and that is unchanged. It takes a connection of its own,
    /// since the reader's carries nothing but the binlog.
    async fn read_again(
        &self,
        database: &Database,
        tables: &[Table],
        only: Option<usize>,
    ) -> Result<Option<Schema>, Failure> {
        let read = in_time(async {
            let mut session = Session::open(database).await?;
            let schema = match only {
                Some(index) if self.schema.watched[index].is_current(&mut session).await? => None,
                _ => Some(Schema::read(&mut session, tables).await?),
            };
            session.connection.disconnect().await?;
            Ok(schema)
        });
        read.await.map_err(|failure| Failure::Stream(failure.to_string()))
    }
}
