//! Entries, and the two tiers that hold them. Nothing here knows of requests.

mod copies;
mod documents;
mod entry;
mod fate;
pub(crate) mod format;
mod l1;
pub(crate) mod l2;
mod room;
mod usage;

use std::{sync::Arc, time::Duration};

pub use self::entry::Entry;
use self::{documents::Documents, fate::Ghosts};
pub(crate) use self::{fate::Fate, l1::L1, l2::L2};
use crate::{
    config::Config,
    fleet::{Fleet, Validity},
    message::{Cause, Coding, budget::Budget},
    policy::{Freshness, Key},
    redis::{Redis, Script},
    system::{Clock, Millis},
    telemetry::TierMetrics,
};

pub(crate) static SCRIPTS: &[&Script] = &[&l2::CLAIM, &l2::FINISH, &usage::USAGE, &room::GRANT];

const SWEEP_EVERY: Duration = Duration::from_secs(20);
/// How long L1 keeps an entry past its `ttl`, in case the origin confirms it with a 304.
///
/// Limit: Time that L1 keeps an expired entry to revalidate it. It is dropped.
const KEPT_FOR_REVALIDATION: Millis = 300_000;

pub struct Store {
    /// Knows which entries have been purged.
    pub fleet: Arc<Fleet>,
    pub(crate) clock: Clock,
    pub(crate) l1: L1,
    pub(crate) ghosts: Arc<Ghosts>,
    pub(crate) budget: Budget,
    pub(crate) documents: Documents,
    l2: Option<Arc<L2>>,
    metrics: TierMetrics,
}

impl Store {
    pub(crate) fn start(
        config: &Config,
        l1_bytes: u64,
        budget: Budget,
        redis: Option<Arc<Redis>>,
        fleet: Arc<Fleet>,
        clock: Clock,
        metrics: TierMetrics,
    ) -> Arc<Self> {
        metrics.l1_capacity.set(l1_bytes.try_into().unwrap_or(i64::MAX));
        let documents = Documents::new(redis.clone(), clock.clone());
        let l2 = redis.zip(config.redis.as_ref());
        let ghosts = Arc::new(Ghosts::new(l1_bytes));
        let on_loss = {
            let (ghosts, fleet, clock) = (ghosts.clone(), fleet.clone(), clock.clone());
            move |entry: &Entry| {
                let fate = Fate::of(entry, &fleet, clock.now());
                ghosts.add(entry, fate.unwrap_or(Cause::Evicted.into()));
            }
        };
        let store = Arc::new(Self {
            fleet,
            clock,
            l1: L1::new(l1_bytes, metrics.l1_evictions.clone(), Arc::new(on_loss)),
            ghosts,
            documents,
            l2: l2.map(|(redis, settings)| {
                L2::start(redis, settings.size.0, budget.clone(), metrics.l2_bytes.clone())
            }),
            budget,
            metrics,
        });
        store.fleet.supervisor.spawn("l1 sweep", store.clone().sweep_forever());
        store
    }

    /// Brings the gauges up to date.
    pub(crate) fn measure(&self) {
        let (entries, bytes) = self.l1.size();
        self.metrics.l1_entries.set(entries as i64);
        self.metrics.l1_bytes.set(bytes as i64);
        for (share, account) in self.budget.accounts() {
            self.metrics.budget_bytes.with_label_values(&[share]).set(account.used() as i64);
            self.metrics.budget_capacity.with_label_values(&[share]).set(account.limit() as i64);
        }
        self.fleet.measure();
    }

    /// A large entry counts against the budget whenever it is in use outside L1.
    pub(crate) fn share(&self, entry: Entry) -> Arc<Entry> {
        Arc::new(entry.charged_to(&self.budget.answers))
    }

    /// Makes an entry's compressed copy, unless it has one. Without it, the plain body is served.
    pub(crate) async fn compress(&self, entry: &Arc<Entry>, coding: Coding) {
        if entry.copy(coding).is_none()
            && entry.copies.get_or_init(Box::default).make(coding, entry.body()).await.is_ok()
        {
            self.l1.weigh_again(entry);
        }
    }

    pub(crate) fn freshness(&self, entry: &Entry, now: Millis) -> Freshness {
        match self.validity(entry) {
            Validity::Valid => entry.lifetime.freshness(now, None),
            Validity::Expired(purged) => entry.lifetime.freshness(now, Some(purged)),
            Validity::Unconfirmed => entry.lifetime.freshness(now, None).unconfirmed(),
            Validity::Invalid => Freshness::Invalidated,
        }
    }

    /// For a request. `is_synced`: the sidecar has every purge from before that request arrived.
    pub(crate) fn freshness_for(&self, entry: &Entry, now: Millis, is_synced: bool) -> Freshness {
        let freshness = self.freshness(entry, now);
        if is_synced { freshness } else { freshness.unconfirmed() }
    }

    /// Why a read of this slot misses. `entry` is what a tier still has there. If nothing is wrong
    /// with it, the sidecar is behind for this read.
    pub(crate) fn fate(&self, slot: Key, entry: Option<&Entry>, now: Millis) -> Fate {
        match entry {
            Some(entry) => Fate::of(entry, &self.fleet, now).unwrap_or(Cause::Unconfirmed.into()),
            None => self.ghosts.fate(slot, now).unwrap_or(Cause::Cold.into()),
        }
    }

    pub(crate) fn validity(&self, entry: &Entry) -> Validity {
        self.fleet.validity(&entry.fetched_at, entry.packed.tags(), entry.traits.has_ttl)
    }

    /// None while cut off or not yet synced: only the log shows whether an L2 entry was purged.
    pub(crate) fn l2(&self) -> Option<&Arc<L2>> {
        self.l2.as_ref().filter(|_| !self.fleet.is_cut_off() && self.fleet.position().epoch != 0)
    }

    /// A sweep is cheaper than a timer for each entry, which every hit would pay for.
    async fn sweep_forever(self: Arc<Self>) {
        loop {
            tokio::time::sleep(SWEEP_EVERY).await;
            let store = self.clone();
            let swept = tokio::task::spawn_blocking(move || store.sweep()).await;
            if swept.is_err_and(|error| error.is_panic()) {
                return;
            }
        }
    }

    fn sweep(&self) {
        let now = self.clock.now();
        self.l1.retain(|entry| match self.freshness(entry, now) {
            Freshness::Invalidated => false,
            Freshness::Spent => {
                entry.has_validator()
                    && now
                        < entry.received.saturating_add(entry.lifetime.ttl + KEPT_FOR_REVALIDATION)
            }
            _ => true,
        });
    }
}
