//! The first hits of each new set of patterns are checked against the origin.

use std::{collections::HashMap, sync::atomic::Ordering::Relaxed};

use parking_lot::Mutex;

use crate::{
    policy::{Prehashed, Tag, invalidation::row_pattern},
    store::Entry,
};

const CHECKS: u8 = 3;
/// When there are more sets than this, all count as new again.
const MAX_SETS: usize = 50_000;

/// How many checks each set has had in this sidecar.
#[derive(Default)]
pub(crate) struct Probation(Mutex<HashMap<Tag, u8, Prehashed>>);

impl Probation {
    /// If this hit is due a check, calls `check`, which says whether it could start one.
    pub(crate) fn on_hit(&self, entry: &Entry, check: impl FnOnce() -> bool) -> bool {
        if entry.is_past_probation.load(Relaxed) {
            return false;
        }
        let mut sets = self.0.lock();
        if sets.len() >= MAX_SETS {
            sets.clear();
        }
        let set = row_pattern::set_among(entry.packed.tags());
        let Some(checks) = set.map(|set| sets.entry(set).or_default()).filter(|it| **it < CHECKS)
        else {
            entry.is_past_probation.store(true, Relaxed);
            return false;
        };
        let has_started = check();
        *checks += u8::from(has_started);
        has_started
    }

    /// For a check that compared nothing, which doesn't count.
    pub(crate) fn refund(&self, entry: &Entry) {
        let (set, mut sets) = (row_pattern::set_among(entry.packed.tags()), self.0.lock());
        if let Some(checks) = set.and_then(|set| sets.get_mut(&set)) {
            *checks = checks.saturating_sub(1);
        }
    }

    pub(super) fn restart(&self, set: Tag) {
        self.0.lock().remove(&set);
    }
}
