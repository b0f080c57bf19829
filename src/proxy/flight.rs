//! The fills under way in this process, one for each key, and the keys whose answers can't be shared.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use moka::{policy::EvictionPolicy, sync::Cache};

use super::{FillResult, Lookup};
use crate::{
    message::Reason,
    policy::{Audience, Key, Prehashed},
    store::Entry,
    system::{Millis, SingleFlight, single_flight::Leader},
};

/// Limit: Requests that wait for one fetch. The stale entry, or 503.
const MAX_WAITERS: usize = 10_000;
/// How long requests fetch side by side after an answer that couldn't be shared.
const UNSHARED_FOR: Millis = 10_000;
/// The same after a slow answer that couldn't be shared, such as a long poll's. It can be this
/// long because the first answer that is stored removes the mark.
const SLOW_UNSHARED_FOR: Millis = 600_000;
/// Limit: Keys that are remembered as not shareable. The oldest is forgotten, and its requests wait
/// for one fetch again.
const MAX_MARKS: u64 = 20_000;
/// Limit: Time that a request waits for another's fetch on a route without `ttl`, unless the last
/// response could be stored. It goes to the origin alone.
pub(crate) const BRIEF_WAIT: Duration = Duration::from_millis(250);

/// When a fill's fetch was sent, and the stale entry that it is to replace, from either tier.
type Sent = (Instant, Option<Arc<Entry>>);

pub(crate) type Flight = Leader<Key, FillResult, Sent>;

pub(crate) struct Flights {
    pub fills: SingleFlight<Key, FillResult, Sent>,
    unshared: Cache<Key, (Reason, Millis), Prehashed>,
    /// When the last of those marks ends. Most routes leave none, and needn't look.
    any_unshared_until: AtomicU64,
    /// The slots whose last answer was slow, and could be stored.
    worth_waiting: Cache<Key, (), Prehashed>,
}

impl Default for Flights {
    fn default() -> Self {
        fn marks<V: Clone + Send + Sync + 'static>() -> Cache<Key, V, Prehashed> {
            let builder = Cache::builder().max_capacity(MAX_MARKS);
            builder.eviction_policy(EvictionPolicy::lru()).build_with_hasher(Prehashed::default())
        }
        Self {
            fills: SingleFlight::new(usize::MAX, MAX_WAITERS),
            unshared: marks(),
            any_unshared_until: 0.into(),
            worth_waiting: marks(),
        }
    }
}

impl Flights {
    /// Why the last answer for this read couldn't be shared, if that was lately.
    pub(crate) fn unshared(&self, lookup: &Lookup, now: Millis) -> Option<Reason> {
        (now < self.any_unshared_until.load(Relaxed)).then_some(())?;
        let marked = self.unshared.get(&mark(lookup));
        marked.filter(|(_, until)| now < *until).map(|(reason, _)| reason)
    }

    pub(crate) fn is_worth_waiting_for(&self, lookup: &Lookup) -> bool {
        self.worth_waiting.contains_key(&mark(lookup))
    }

    /// `took` is the time of the fetch.
    pub(crate) fn mark_unshared(
        &self,
        lookup: &Lookup,
        reason: Reason,
        took: Duration,
        now: Millis,
    ) {
        let is_bypassed = matches!(reason, Reason::Streaming | Reason::TooLarge);
        let span = if took > BRIEF_WAIT && !is_bypassed { SLOW_UNSHARED_FOR } else { UNSHARED_FOR };
        self.any_unshared_until.fetch_max(now + span, Relaxed);
        self.unshared.insert(mark(lookup), (reason, now + span));
        self.worth_waiting.invalidate(&mark(lookup));
    }

    pub(crate) fn mark_shared(&self, lookup: &Lookup, took: Duration, now: Millis) {
        if self.unshared(lookup, now).is_some() {
            self.unshared.invalidate(&mark(lookup));
        }
        if took > BRIEF_WAIT / 2 {
            self.worth_waiting.insert(mark(lookup), ());
        }
    }
}

/// Requests with credentials are marked apart, so that a private answer to one of them doesn't
/// stop anonymous requests from sharing a fill.
fn mark(Lookup { slot, audience, .. }: &Lookup) -> Key {
    if *audience == Audience::IfPublic { Key(!slot.0) } else { *slot }
}
