//! Changes that are repeated after a delay.

use std::{
    collections::BTreeMap,
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Fleet;
use crate::policy::change::{Change, Step};

/// More than this many become one purge of everything, when the last is due.
const MAX_WAITING: usize = 50_000;

#[derive(Default)]
pub struct Later {
    waiting: Mutex<BTreeMap<Instant, Vec<Step>>>,
    added: Notify,
}

impl Later {
    pub fn add(&self, change: Change, delay: Duration) {
        let mut waiting = self.waiting.lock();
        if waiting.len() >= MAX_WAITING {
            let last = mem::take(&mut *waiting).pop_last();
            waiting.extend(last.map(|(due, _)| (due, vec![Step::Lost])));
        }
        waiting.entry(Instant::now() + delay).or_default().extend(change.steps);
        self.added.notify_one();
    }

    pub fn take_all(&self) -> Change {
        Change { steps: mem::take(&mut *self.waiting.lock()).into_values().flatten().collect() }
    }

    /// What is due, and when the next will be.
    fn take_due(&self) -> (Change, Option<Instant>) {
        let mut waiting = self.waiting.lock();
        let rest = waiting.split_off(&Instant::now());
        let steps = mem::replace(&mut *waiting, rest).into_values().flatten().collect();
        (Change { steps }, waiting.keys().next().copied())
    }
}

pub async fn run(fleet: Arc<Fleet>) {
    loop {
        let (due, next) = fleet.later.take_due();
        fleet.announce(due);
        let added = fleet.later.added.notified();
        match next {
            Some(next) => drop(tokio::time::timeout_at(next.into(), added).await),
            None => added.await,
        }
    }
}
