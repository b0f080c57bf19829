//! Purges what writers change in the database without passing through a sidecar.
//!
//! `mysql` turns a binlog into commits, `impact` turns their rows into purges, and the `follower`
//! publishes those, repeats them as `repeats`, and moves the `checkpoint`.

pub(crate) mod catalog;
mod checkpoint;
mod follower;
mod impact;
pub(crate) mod key_type;
pub(crate) mod lookup;
mod mysql;
mod postgres;
mod repeats;
mod status;

use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

pub(crate) use self::mysql::{SetupIssue, diagnose};
use self::{checkpoint::Checkpoint, follower::Follower, status::Status};
use crate::{config::changes::Feed, fleet::Fleet, redis::Redis, telemetry::ChangeMetrics};

pub(crate) static SCRIPTS: &[&crate::redis::Script] = &[&checkpoint::SAVE];

pub(crate) struct ChangeFeed {
    fleet: Arc<Fleet>,
    redis: Option<Arc<Redis>>,
    metrics: ChangeMetrics,
    running: Mutex<Option<(Feed, AbortOnDropHandle<()>)>>,
}

impl ChangeFeed {
    pub(crate) fn new(
        fleet: Arc<Fleet>,
        redis: Option<Arc<Redis>>,
        metrics: ChangeMetrics,
    ) -> Self {
        Self { fleet, redis, metrics, running: Mutex::default() }
    }

    /// Starts, replaces or stops the feed. One that is unchanged goes on undisturbed.
    pub(crate) fn configure(&self, feed: Option<&Feed>) {
        let mut running = self.running.lock();
        if running.as_ref().map(|(feed, _)| feed) == feed {
            return;
        }
        *running = None;
        Status::clear(&self.metrics);
        *running = feed.map(|feed| {
            let follower = Follower {
                feed: feed.clone(),
                fleet: self.fleet.clone(),
                checkpoint: Checkpoint::new(self.redis.clone(), feed),
                status: Status::new(&self.metrics, feed),
            };
            let task = self.fleet.supervisor.spawn("change feed", follower.run());
            (feed.clone(), AbortOnDropHandle::new(task))
        });
    }
}
