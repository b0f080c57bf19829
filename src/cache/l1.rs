//! The tier in this process's memory.

use std::sync::Arc;

use moka::{notification::RemovalCause, ops::compute::Op, sync::Cache};
use prometheus::IntCounter;

use super::Entry;
use crate::policy::{digest::Prehashed, key::Key};

/// When it is full, moka admits only what is asked for more often than what it would drop.
/// That keeps junk URLs from pushing out the hot set.
pub struct L1(Cache<Key, Arc<Entry>, Prehashed>);

impl L1 {
    pub fn new(bytes: u64, evictions: IntCounter) -> Self {
        let cache = Cache::builder()
            .max_capacity(bytes)
            .weigher(|_, entry: &Arc<Entry>| entry.weight().try_into().unwrap_or(u32::MAX))
            .eviction_listener(move |_, _, cause| {
                evictions.inc_by((cause == RemovalCause::Size).into())
            })
            .build_with_hasher(Prehashed::default());
        Self(cache)
    }

    pub fn get(&self, key: Key) -> Option<Arc<Entry>> {
        self.0.get(&key)
    }

    /// Unlike `get`, doesn't count as a use.
    pub fn contains(&self, key: Key) -> bool {
        self.0.contains_key(&key)
    }

    pub fn insert(&self, entry: Arc<Entry>) {
        let is_large = entry.weight() > 64 << 10;
        self.0.insert(entry.key, entry);
        // moka evicts in batches, and a batch of large entries would overshoot by far.
        if is_large {
            self.0.run_pending_tasks();
        }
    }

    /// After an entry has grown.
    pub fn weigh_again(&self, entry: &Arc<Entry>) {
        self.if_current(entry, Op::Put(entry.clone()));
    }

    pub fn retain(&self, keep: impl Fn(&Entry) -> bool) {
        for (_, entry) in self.0.iter().filter(|(_, entry)| !keep(entry)) {
            self.if_current(&entry, Op::Remove);
        }
        self.0.run_pending_tasks();
    }

    /// Entries and bytes.
    pub fn size(&self) -> (u64, u64) {
        self.0.run_pending_tasks();
        (self.0.entry_count(), self.0.weighted_size())
    }

    fn if_current(&self, entry: &Arc<Entry>, change: Op<Arc<Entry>>) {
        self.0.entry(entry.key).and_compute_with(|current| match current {
            Some(current) if Arc::ptr_eq(current.value(), entry) => change,
            _ => Op::Nop,
        });
    }
}
