//! What the transaction that is being read will purge, and those that XA has set aside.

use std::{collections::HashMap, mem, sync::Arc};

use crate::feed::{
    impact::{Impact, WideCause},
    tables::Tables,
};

/// Limit: Prepared XA transactions that are remembered. The commit of a forgotten one invalidates
/// every table (`statement`).
const MAX_PREPARED: usize = 256;
/// Limit: Rows of a prepared XA transaction. Its commit invalidates every table (`statement`).
const MAX_PREPARED_ROWS: u64 = 100;

pub(crate) struct Transaction {
    tables: Arc<Tables>,
    pub impact: Impact,
    pub is_open: bool,
    /// From XA END, which comes just before the event that prepares.
    pub xid: String,
    prepared: HashMap<String, Impact>,
}

impl Transaction {
    pub(crate) fn new(tables: &Arc<Tables>) -> Self {
        Self {
            tables: tables.clone(),
            impact: Impact::new(tables),
            is_open: false,
            xid: String::new(),
            prepared: HashMap::new(),
        }
    }

    pub(crate) fn take_impact(&mut self) -> Impact {
        mem::replace(&mut self.impact, Impact::new(&self.tables))
    }

    /// The rows of an XA transaction are logged when it is prepared, and seen when it commits.
    pub(crate) fn prepare(&mut self) {
        self.is_open = false;
        let impact = self.take_impact();
        if self.prepared.len() >= MAX_PREPARED {
            self.prepared.clear();
        }
        if impact.rows.values().sum::<u64>() <= MAX_PREPARED_ROWS {
            self.prepared.insert(mem::take(&mut self.xid), impact);
        }
    }

    pub(crate) fn commit_prepared(&mut self, xid: &str) {
        self.is_open = false;
        match self.prepared.remove(xid) {
            Some(impact) => self.impact = impact,
            None => self.impact.widen_all(WideCause::Statement),
        }
    }

    pub(crate) fn roll_back_prepared(&mut self, xid: &str) {
        self.is_open = false;
        self.prepared.remove(xid);
    }
}
