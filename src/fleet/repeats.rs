//! Writes' purges that are repeated after a delay.
//!
//! The sidecar that took the write keeps the timer. Redis keeps a backup until the repeat is in the
//! log, and any sidecar runs a backup that is overdue, so a repeat outlives its sidecar.

use std::{
    cell::Cell,
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{sleep, timeout, timeout_at},
};

use super::{Delivery, Fleet, Timers, event};
use crate::{
    policy::{Change, Step},
    redis::{Redis, Script, script},
    system::clock::millis,
};

pub(crate) static BACKUPS: Script = script!("repeats.lua", "repeats", (1, 1, "done", 0, "backup"));

/// Limit: Invalidations of writes that wait to be repeated. They become one invalidation of
/// everything, when the last is due.
const MAX_WAITING: usize = 50_000;
/// Some managed services take fewer than 4,000 arguments in a call.
const BACKUPS_PER_CALL: usize = 1000;
/// A backup is due this long after its repeat, so that normally only the repeat runs.
const GRACE: Duration = Duration::from_secs(1);
/// The longest and the shortest pause between calls that update the backups.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);

/// When a repeat is due, and a random number that tells equal repeats apart.
type Key = (Instant, u64);

struct Repeat {
    steps: Vec<Step>,
    has_backup: Cell<bool>,
}

impl Repeat {
    fn backup(&self, (_, nonce): Key) -> Vec<u8> {
        [&nonce.to_be_bytes()[..], &event::encode(&self.steps)].concat()
    }
}

pub(crate) struct WriteRepeats {
    redis: Option<Arc<Redis>>,
    waiting: Mutex<Timers<Key, Repeat>>,
    added: Notify,
    /// Backups that have run, and are still to be removed from Redis.
    done: Mutex<Vec<Vec<u8>>>,
    ran: Notify,
}

impl WriteRepeats {
    pub(crate) fn new(redis: Option<Arc<Redis>>) -> Self {
        let (added, done, ran) = Default::default();
        Self { redis, waiting: Timers::new(MAX_WAITING, |_| 1).into(), added, done, ran }
    }

    pub(crate) fn add(&self, steps: Vec<Step>, delay: Duration) -> Key {
        let (mut waiting, repeat) =
            (self.waiting.lock(), Repeat { steps, has_backup: false.into() });
        if !waiting.has_room_for(&repeat)
            && let Some((last, _)) = waiting.take_all().pop_last()
        {
            waiting.insert(last, Repeat { steps: vec![Step::Lost], has_backup: false.into() });
        }
        let key = (Instant::now() + delay, fastrand::u64(..));
        waiting.insert(key, repeat);
        self.added.notify_one();
        key
    }

    /// Before exit. Their backups stay, so another sidecar also runs them at their proper time.
    pub(crate) fn take_all(&self) -> Change {
        self.waiting.lock().take_all().into_values().map(|it| Change::from(it.steps)).collect()
    }

    /// Adds and removes backups. With `claim`, also returns overdue ones for the caller to run.
    pub(crate) async fn back_up(
        &self,
        add: &[Key],
        remove: &[Vec<u8>],
        claim: bool,
    ) -> Option<Vec<Vec<u8>>> {
        let redis = self.redis.as_ref()?;
        let backup = |key: &Key| {
            let delay = key.0.saturating_duration_since(Instant::now()) + GRACE;
            Some((millis(delay), self.waiting.lock().get(key)?.backup(*key)))
        };
        let args = (claim, remove.len(), remove, add.iter().filter_map(backup).collect::<Vec<_>>());
        let key = redis.control_key("v2:repeats");
        let overdue = redis.run("repeat", &BACKUPS, &[&key], args).await.ok()?;
        let waiting = self.waiting.lock();
        add.iter().filter_map(|key| waiting.get(key)).for_each(|it| it.has_backup.set(true));
        Some(overdue)
    }

    pub(crate) async fn run(&self, fleet: &Fleet) {
        tokio::join!(self.run_timers(fleet), self.sync_backups(fleet));
    }

    async fn run_timers(&self, fleet: &Fleet) {
        loop {
            let due = self.waiting.lock().take_before((Instant::now(), 0));
            fleet.announce(due.values().map(|repeat| Change::from(repeat.steps.clone())).collect());
            if self.redis.is_some() {
                self.mark_done(due.iter().map(|(key, repeat)| repeat.backup(*key)));
            }
            let next = self.waiting.lock().soonest();
            match next {
                Some((next, _)) => drop(timeout_at(next.into(), self.added.notified()).await),
                None => self.added.notified().await,
            }
        }
    }

    /// Keeps Redis in step with this sidecar's timers, and runs what other sidecars left overdue.
    async fn sync_backups(&self, fleet: &Fleet) {
        while self.redis.is_some() {
            let _ = timeout(LONGEST_PAUSE, self.ran.notified()).await;
            sleep(SHORTEST_PAUSE).await;
            if fleet.is_cut_off() {
                continue;
            }
            let mut done = mem::take(&mut *self.done.lock());
            self.mark_done(done.split_off(done.len().min(BACKUPS_PER_CALL)));
            // A backup may be removed only once its repeat is in the log.
            let overdue = match fleet.confirm().await {
                Delivery::Queued => None,
                _ => self.back_up(&self.without_backup(), &done, true).await,
            };
            let Some(overdue) = overdue else {
                self.mark_done(done);
                sleep(LONGEST_PAUSE).await;
                continue;
            };
            let events = overdue.iter().filter_map(|backup| backup.get(size_of::<u64>()..));
            fleet.announce(events.map(|bytes| Change::from(event::decode(bytes))).collect());
            self.mark_done(overdue);
        }
    }

    fn without_backup(&self) -> Vec<Key> {
        let waiting = self.waiting.lock();
        let lacking = waiting.iter().filter(|(_, repeat)| !repeat.has_backup.get());
        lacking.map(|(key, _)| *key).take(BACKUPS_PER_CALL).collect()
    }

    fn mark_done(&self, backups: impl IntoIterator<Item = Vec<u8>>) {
        let mut done = self.done.lock();
        // A backup that doesn't fit stays in Redis, and costs one extra purge.
        let room = MAX_WAITING.saturating_sub(done.len());
        done.extend(backups.into_iter().take(room));
        if !done.is_empty() {
            self.ran.notify_one();
        }
    }
}
