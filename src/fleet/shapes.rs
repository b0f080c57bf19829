//! Which routes the fleet caches, so that a write that touches none of them can skip the log.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::RwLock;
use tokio::sync::{Notify, watch};

const MAX_WAIT: Duration = Duration::from_secs(2);

#[derive(Default)]
struct Lists {
    own: Arc<[String]>,
    /// Rises whenever `own` is replaced.
    generation: u64,
    fleets: Vec<String>,
}

#[derive(Default)]
pub struct Shapes {
    lists: RwLock<Lists>,
    pub changed: Notify,
    /// The generation that Redis has, and when every writer will know of it.
    announced: watch::Sender<Option<(u64, Instant)>>,
}

impl Shapes {
    pub fn any(&self, test: impl Fn(&str) -> bool) -> bool {
        let lists = self.lists.read();
        lists.own.iter().chain(&lists.fleets).any(|shape| test(shape))
    }

    pub fn own(&self) -> (u64, Arc<[String]>) {
        let lists = self.lists.read();
        (lists.generation, lists.own.clone())
    }

    /// Returns the shapes that are new to this sidecar.
    pub fn set_own(&self, shapes: Vec<String>) -> Vec<String> {
        let mut lists = self.lists.write();
        let added = shapes.iter().filter(|shape| !lists.own.contains(shape)).cloned().collect();
        lists.own = shapes.into();
        lists.generation += 1;
        self.changed.notify_one();
        added
    }

    pub fn set_fleets(&self, mut shapes: Vec<String>) {
        // The empty field only keeps the key in Redis.
        shapes.retain(|shape| !shape.is_empty());
        self.lists.write().fleets = shapes;
    }

    pub fn announced(&self, generation: u64, known_from: Instant) {
        self.announced.send_replace(Some((generation, known_from)));
    }

    /// Waits until every writer knows of this sidecar's shapes, or Redis has failed to say so.
    pub async fn settled(&self) {
        let (wanted, _) = self.own();
        let mut announced = self.announced.subscribe();
        let known =
            announced.wait_for(|last| last.is_some_and(|(generation, _)| generation >= wanted));
        let known = tokio::time::timeout(MAX_WAIT, known).await.ok().and_then(|last| *last.ok()?);
        if let Some((_, from)) = known {
            tokio::time::sleep_until(from.into()).await;
        }
    }
}
