//! Whether this sidecar may answer from its cache.
//!
//! Being up to date and being cut off both allow it, and both lapse by themselves.
//! So a sidecar that was frozen wakes with neither, whichever of its tasks runs first.

use std::{
    sync::atomic::{
        AtomicU64,
        Ordering::{Acquire, Release},
    },
    time::{Duration, Instant},
};

use tokio::sync::watch;

use super::WINDOW;

/// After this long, a request gives up on the cache and goes to the origin.
const MAX_CATCH_UP: Duration = Duration::from_secs(1);

pub struct Contact {
    started: Instant,
    /// In nanoseconds since `started`, as is the next.
    in_touch_until: AtomicU64,
    cut_off_until: AtomicU64,
    last_synced: AtomicU64,
    changed: watch::Sender<()>,
}

impl Contact {
    pub fn new(needs_redis: bool) -> Self {
        let until = if needs_redis { 0 } else { u64::MAX };
        Self {
            started: Instant::now(),
            in_touch_until: until.into(),
            cut_off_until: 0.into(),
            last_synced: until.into(),
            changed: watch::Sender::new(()),
        }
    }

    pub fn is_in_touch(&self, at: Instant) -> bool {
        self.nanos(at) < self.in_touch_until.load(Acquire)
    }

    pub fn is_cut_off(&self) -> bool {
        let until = self.cut_off_until.load(Acquire);
        until != 0 && self.nanos(Instant::now()) < until
    }

    pub fn may_serve(&self, arrived: Instant) -> bool {
        self.is_in_touch(arrived) || self.is_cut_off()
    }

    pub async fn catch_up(&self, arrived: Instant) -> bool {
        let mut changed = self.changed.subscribe();
        let ready = changed.wait_for(|()| self.may_serve(arrived));
        matches!(tokio::time::timeout(MAX_CATCH_UP, ready).await, Ok(Ok(_)))
    }

    pub async fn until_cut_off(&self) {
        let _ = self.changed.subscribe().wait_for(|()| self.is_cut_off()).await;
    }

    pub fn lag(&self) -> Duration {
        let synced = self.last_synced.load(Acquire);
        Duration::from_nanos(self.nanos(Instant::now()).saturating_sub(synced))
    }

    /// A sync reached the log's head. It counts from its sending, since its reply may be late.
    pub fn synced(&self, sent: Instant) {
        self.last_synced.store(self.nanos(sent), Release);
        self.in_touch_until.store(self.nanos(sent + WINDOW), Release);
        self.changed.send_replace(());
    }

    pub fn lose_touch(&self) {
        self.in_touch_until.store(0, Release);
    }

    /// The process was running at this time, and Redis didn't answer.
    pub fn cut_off(&self, at: Instant) {
        self.cut_off_until.store(self.nanos(at + WINDOW), Release);
        self.changed.send_replace(());
    }

    pub fn end_cut_off(&self) {
        self.cut_off_until.store(0, Release);
    }

    fn nanos(&self, at: Instant) -> u64 {
        at.saturating_duration_since(self.started).as_nanos() as u64
    }
}
