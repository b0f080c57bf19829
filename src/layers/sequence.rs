//! One `[sequences.NAME]`: ids that are reserved from Redis by the segment, and given from memory.
//!
//! Redis keeps the last id reserved, but may lose it or go back to an older one. So `reserve.lua`
//! ties ids to Redis's clock, in microseconds:
//!
//! 1. A *run* begins when the key is missing, is another server's, or is behind what that server
//!    gave the caller. Its ids start above the time at which it began.
//! 2. Its *ceiling* rises from there at half the clock's speed, and a reservation that would pass
//!    it waits. So every id is in the past, and the next run starts above it with no memory at all.
//! 3. The ceiling lags the clock by half the run's age. That is the margin for a new primary whose
//!    clock is behind, and for an old primary that goes on serving.
//! 4. A *floor* follows just below the ceiling, in case a loss goes unnoticed.
//!
//! A reservation that runs twice, or whose reply is lost, only leaves a gap.

use std::{
    collections::VecDeque,
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use serde::Serialize;
use tokio::time::{Instant, sleep, timeout_at};

use super::{
    Error, keys,
    runner::{Runner, script},
};
use crate::{
    redis::Script,
    telemetry::{Again, LayerMetrics, LogOnce, layers::CallCounters},
};

pub(crate) static RESERVE: Script = script!("reserve.lua", "allow-oom", "sequence", "1 0 server");

/// Every id is below this, so that a JSON parser which uses doubles reads it exactly.
const END_OF_IDS: u64 = 1 << 53;
/// Limit: Time that a call waits for a sequence to reserve ids. 503.
const PATIENCE: Duration = Duration::from_secs(5);
/// A longer wait for the ceiling is not due to load, so the call fails at once.
const LONGEST_WAIT: Duration = Duration::from_secs(1);

/// It outlives reloads, and so do the ids that it holds.
pub(crate) struct Sequence {
    label: String,
    key: String,
    runner: Runner,
    segment: AtomicU64,
    held: Mutex<Held>,
    /// Locked during a reservation, so that segments arrive in order and callers wait in turn.
    latest: Arc<tokio::sync::Mutex<Latest>>,
    reservations: CallCounters,
    logged: LogOnce,
}

/// The highest id that this sidecar has reserved, and the `master_replid` of the server that gave it.
#[derive(Default)]
struct Latest {
    id: u64,
    server: String,
}

/// What is left of the reserved segments, lowest first.
#[derive(Default)]
struct Held(VecDeque<Range<u64>>);

#[derive(Serialize)]
pub(crate) struct Ids {
    first: u64,
    count: u64,
}

impl Sequence {
    pub(super) fn new(name: &str, segment: u64, runner: &Runner, metrics: &LayerMetrics) -> Self {
        let label = format!("sequences.{name}");
        Self {
            key: keys::sequence(&runner.redis, name),
            runner: runner.clone(),
            segment: segment.into(),
            held: Mutex::default(),
            latest: Arc::default(),
            reservations: metrics.reservations(&label),
            logged: LogOnce::new(Again::After(Duration::from_secs(10))),
            label,
        }
    }

    pub(super) fn set_segment(&self, segment: u64) {
        self.segment.store(segment, Relaxed);
    }

    /// Gives `count` consecutive ids, above all that this sidecar has given.
    pub(crate) async fn take(self: &Arc<Self>, count: u64) -> Result<Ids, Error> {
        let size = self.segment.load(Relaxed).max(count);
        let from_memory = self.held.lock().take(count);
        let first = match from_memory {
            Some(first) => first,
            None => Box::pin(self.reserve_and_take(size, count)).await?,
        };
        self.reserve_ahead(size);
        Ok(Ids { first, count })
    }

    async fn reserve_and_take(&self, size: u64, count: u64) -> Result<u64, Error> {
        let deadline = Instant::now() + PATIENCE;
        let latest = timeout_at(deadline, self.latest.lock()).await;
        let mut latest = latest.map_err(|_| Error::ReservationTimeout)?;
        if let Some(first) = self.held.lock().take(count) {
            return Ok(first);
        }
        let segment = self.reserve(&mut latest, size, deadline).await?;
        // What was held is lower than these ids, so it can't be given after them.
        *self.held.lock() = Held(std::iter::once(segment.start + count..segment.end).collect());
        Ok(segment.start)
    }

    /// Reserves in the background, unless enough is held or a reservation is under way. If that
    /// fails, the next call tries again.
    fn reserve_ahead(self: &Arc<Self>, size: u64) {
        let Ok(mut latest) = self.latest.clone().try_lock_owned() else { return };
        if self.held.lock().len() >= size {
            return;
        }
        let this = self.clone();
        tokio::spawn(async move {
            if let Ok(segment) = this.reserve(&mut latest, size, Instant::now() + PATIENCE).await {
                this.held.lock().0.push_back(segment);
            }
        });
    }

    async fn reserve(
        &self,
        latest: &mut Latest,
        size: u64,
        deadline: Instant,
    ) -> Result<Range<u64>, Error> {
        let segment = timeout_at(deadline, self.ask_redis(latest, size)).await;
        let segment = segment.unwrap_or(Err(Error::ReservationTimeout));
        self.reservations.count(segment.is_ok());
        // The Redis client logs its own errors.
        if let Err(error) = &segment
            && !matches!(error, Error::Redis(_))
            && self.logged.is_new(())
        {
            tracing::warn!(layer = self.label, "no ids can be reserved: {error}");
        }
        segment
    }

    async fn ask_redis(&self, latest: &mut Latest, size: u64) -> Result<Range<u64>, Error> {
        loop {
            let args = (size, latest.id, &latest.server);
            let (first, wait, server): (u64, u64, String) =
                self.runner.run("layer_reserve", &RESERVE, &[&self.key], args).await?;
            match Duration::from_micros(wait) {
                Duration::ZERO if first > END_OF_IDS - size => return Err(Error::OutOfIds),
                Duration::ZERO => {
                    *latest = Latest { id: first + size - 1, server };
                    return Ok(first..first + size);
                }
                wait if wait > LONGEST_WAIT => return Err(Error::ClockBehind(wait)),
                wait => sleep(wait).await,
            }
        }
    }
}

impl Held {
    /// Takes from the first segment that has enough, and drops those before it, so that ids rise.
    fn take(&mut self, count: u64) -> Option<u64> {
        let too_short = self.0.iter().position(|ids| ids.end - ids.start >= count)?;
        self.0.drain(..too_short);
        let ids = self.0.front_mut()?;
        ids.start += count;
        Some(ids.start - count)
    }

    fn len(&self) -> u64 {
        self.0.iter().map(|ids| ids.end - ids.start).sum()
    }
}
