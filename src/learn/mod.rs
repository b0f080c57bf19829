//! Learns what an answer depends on from the SQL that made it.
//!
//! The `learner` takes an answer's `report`. `sql` finds the patterns and values of each statement,
//! `lookups` follows their joins, and `tags` makes the entry's tags of them. The feed's follower
//! purges the same tags for each changed row.

pub(crate) mod findings;
mod learner;
mod lookups;
mod probation;
pub(crate) mod report;
pub(crate) mod sql;
mod tags;

use std::sync::Arc;

use parking_lot::Mutex;

pub(crate) use self::learner::Learner;
use crate::{feed::Subscription, telemetry::LearnMetrics};

/// Keeps a learner, with its caches, through reloads that leave the feed as it is.
pub(crate) struct Learning {
    metrics: LearnMetrics,
    current: Mutex<Option<Arc<Learner>>>,
}

impl Learning {
    pub(crate) fn new(metrics: LearnMetrics) -> Self {
        Self { metrics, current: Mutex::default() }
    }

    pub(crate) fn configure(&self, feed: Option<&Arc<Subscription>>) -> Option<Arc<Learner>> {
        let mut current = self.current.lock();
        *current = feed.filter(|it| it.feed.learns).map(|feed| {
            let kept = current.take().filter(|learner| Arc::ptr_eq(&learner.feed, feed));
            kept.unwrap_or_else(|| Arc::new(Learner::new(feed.clone(), self.metrics.clone())))
        });
        current.clone()
    }
}
