//! Purges what changes in the database, whoever changed it.
//!
//! A `source` turns a database's stream into commits, and `impact` turns their rows into purges.
//! One sidecar is the `follower`, whose `publisher` sends those and moves the `checkpoint`. Every
//! sidecar has a `subscription`, through which writes wait for the follower.

#[cfg(not(all(feature = "mysql", feature = "postgres")))]
mod absent;
mod address;
mod announced;
pub(crate) mod catalog;
mod checkpoint;
pub(crate) mod client;
mod follower;
mod impact;
mod inbox;
pub(crate) mod key_type;
pub(crate) mod lookup;
mod matches;
#[cfg(feature = "mysql")]
mod mysql;
#[cfg(feature = "postgres")]
mod postgres;
mod publisher;
mod repeats;
mod row;
mod setup_issue;
pub(crate) mod source;
mod spelling;
mod status;
mod subscription;
mod tables;
mod unproven;

use std::sync::{Arc, atomic::Ordering::Relaxed};

use arc_swap::ArcSwapOption;
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

#[cfg(not(feature = "mysql"))]
use self::absent as mysql;
#[cfg(not(feature = "postgres"))]
use self::absent as postgres;
use self::{checkpoint::Checkpoint, follower::Follower, status::Status};
pub(crate) use self::{
    setup_issue::SetupIssue,
    subscription::{Subscription, Synced},
};
use crate::{
    config::{Database, changes::Feed},
    fleet::Fleet,
    redis::Redis,
    telemetry::ChangeMetrics,
};

pub(crate) static SCRIPTS: &[&crate::redis::Script] = &[&checkpoint::SAVE];

pub(crate) struct ChangeFeed {
    fleet: Arc<Fleet>,
    redis: Option<Arc<Redis>>,
    metrics: ChangeMetrics,
    subscription: Arc<ArcSwapOption<Subscription>>,
    running: Mutex<Option<(Arc<Follower>, AbortOnDropHandle<()>)>>,
}

impl ChangeFeed {
    pub(crate) fn new(
        fleet: Arc<Fleet>,
        redis: Option<Arc<Redis>>,
        metrics: ChangeMetrics,
    ) -> Self {
        let subscription = Arc::<ArcSwapOption<Subscription>>::default();
        let weak = Arc::downgrade(&subscription);
        fleet.observe(Box::new(move |notice| {
            weak.upgrade().and_then(|it| it.load_full()).inspect(|it| it.hear(notice));
        }));
        Self { fleet, redis, metrics, subscription, running: Mutex::default() }
    }

    /// Starts, replaces or stops the feed. One that is unchanged goes on undisturbed.
    pub(crate) fn configure(&self, feed: Option<&Feed>) -> Option<Arc<Subscription>> {
        let (mut running, current) = (self.running.lock(), self.subscription.load_full());
        if current.as_ref().map(|subscription| &subscription.feed) == feed {
            return current;
        }
        *running = None;
        self.subscription.store(None);
        current.inspect(|subscription| subscription.end());
        Status::clear(&self.metrics);
        let Some(feed) = feed else {
            self.fleet.suspend(&[]);
            return None;
        };
        let subscription = Arc::new(Subscription::new(feed, self.fleet.clone(), &self.metrics));
        self.subscription.store(Some(subscription.clone()));
        let checkpoint = Checkpoint::new(self.redis.clone(), feed.key());
        let status = Status::new(&self.metrics, feed);
        let follower = Arc::new(Follower::new(subscription.clone(), checkpoint, status));
        let task = self.fleet.supervisor.spawn("change feed", run(follower.clone()));
        *running = Some((follower, AbortOnDropHandle::new(task)));
        Some(subscription)
    }

    /// As a drain begins: if this sidecar is the follower, it looks for a successor.
    pub(crate) fn retire(&self) {
        self.running.lock().iter().for_each(|(it, _)| it.is_retiring.store(true, Relaxed));
    }

    /// As a drain ends: stops following, once a successor has taken over.
    pub(crate) async fn stop(&self) {
        let running = self.running.lock().take();
        if let Some((follower, _task)) = running {
            follower.hand_over().await;
        }
    }
}

async fn run(follower: Arc<Follower>) {
    let follow = async {
        match follower.subscription.feed.server {
            Database::Mysql(_) => follower.run::<mysql::Reader>().await,
            Database::Postgres(_) => follower.run::<postgres::Reader>().await,
        }
    };
    tokio::join!(follow, follower.subscription.watch());
}

/// What keeps the feed from working. It changes nothing in the database.
pub(crate) async fn diagnose(feed: &Feed) -> Vec<SetupIssue> {
    match &feed.server {
        Database::Mysql(_) => mysql::diagnose(feed).await,
        Database::Postgres(_) => postgres::diagnose(feed).await,
    }
}
