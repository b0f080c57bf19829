//! Runs look-ups, and keeps each result until one of its tags is purged.

use std::{sync::Arc, time::Instant};

use moka::sync::Cache;
use prometheus::IntCounter;

use super::{sql::Reads, tags::Tags};
use crate::{
    feed::{
        Subscription,
        lookup::{Found, LookUp},
    },
    fleet::{FetchedAt, Validity},
    policy::Tag,
    telemetry::LearnMetrics,
};

/// Limit: Memory for the results of look-ups. The least used are dropped.
const CACHE_BYTES: u64 = 8 << 20;

pub(super) struct LookUps {
    results: Cache<LookUp, Arc<Kept>>,
    cached: IntCounter,
    run: IntCounter,
    failed: IntCounter,
}

struct Kept {
    found: Found,
    fetched_at: FetchedAt,
    tags: Vec<Tag>,
}

impl LookUps {
    pub(super) fn new(metrics: &LearnMetrics) -> Self {
        let weigh = |lookup: &LookUp, kept: &Arc<Kept>| {
            let values = kept.found.iter().flat_map(|found| found.iter());
            let bytes = lookup.bytes() + 8 * kept.tags.len();
            values.fold(bytes, |sum, value| sum + 32 + value.len()).try_into().unwrap_or(u32::MAX)
        };
        let [cached, run, failed] =
            ["cached", "run", "failed"].map(|result| metrics.lookups.with_label_values(&[result]));
        let results = Cache::builder().max_capacity(CACHE_BYTES).weigher(weigh).build();
        Self { results, cached, run, failed }
    }

    pub(super) async fn resolve(&self, reads: &mut Reads, feed: &Subscription) {
        while let Some(lookup) = reads.next_lookup() {
            reads.resolve(self.find(lookup, feed).await.as_deref());
        }
    }

    /// The result may be older or newer than what the application saw. In both cases the row that
    /// it came from has changed, and the entry carries that row's tag too.
    async fn find(&self, lookup: LookUp, feed: &Subscription) -> Found {
        let is_valid = |kept: &Arc<Kept>| {
            feed.fleet.validity(&kept.fetched_at, kept.tags.iter().copied(), true)
                == Validity::Valid
        };
        if let Some(kept) = self.results.get(&lookup).filter(is_valid) {
            self.cached.inc();
            return kept.found.clone();
        }
        let (fetched_at, sent) = (feed.fleet.fetched_now(), Instant::now());
        let found = feed.client.look_up(&lookup).await.inspect_err(|failure| {
            self.failed.inc();
            tracing::debug!("a join goes wide: {failure}");
        });
        let found = found.ok()?;
        self.run.inc();
        let mut tags = Tags::default();
        tags.add(&lookup.dependency);
        let kept = Kept { found: found.clone(), fetched_at, tags: tags.finish(feed, sent) };
        self.results.insert(lookup, Arc::new(kept));
        found
    }
}
