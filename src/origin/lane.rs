//! One route's way to the origin: its time-out, its share of the slots, its breaker and metrics.

use std::{
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use http::StatusCode;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::{OriginError, breaker::Breaker, slots::Share, upload};
use crate::{
    policy::freshness::storing::is_failure,
    telemetry::{CallResult, origin::LaneMetrics},
};

const LAPSE_CHECK: Duration = Duration::from_secs(1);
/// Limit: Fetches at once for the unconfirmed entries of a route without `max_concurrent`. Further
/// entries are served stale.
const MAX_CONFIRMATIONS: usize = 64;
const NEVER_OVERDUE_BEFORE: Duration = Duration::from_secs(1);
/// What a peer may need beyond its fetch, to store the entry.
const PEER_ALLOWANCE: Duration = Duration::from_millis(200);

/// Which of a lane's two limits apply to a request.
#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub timeout: bool,
    pub max_concurrent: bool,
}

impl Limits {
    pub(crate) const BOTH: Self = Self { timeout: true, max_concurrent: true };
}

pub(crate) struct Lane {
    timeout: Duration,
    /// For clients' requests. Seawall's own always have both.
    pub limits: Limits,
    health: Arc<Health>,
    /// A moving average of successful fills, in microseconds. 0 before the first.
    usual_fill: AtomicU64,
    confirmations: Semaphore,
    pub(super) share: Arc<Share>,
    pub(super) uploads: Semaphore,
    pub(super) metrics: LaneMetrics,
}

struct Health {
    route: String,
    breaker: Mutex<Breaker>,
    pending: AtomicUsize,
    metrics: LaneMetrics,
}

impl Lane {
    pub(super) fn new(
        route: &str,
        timeout: Duration,
        limit: Option<usize>,
        origin_limit: usize,
        metrics: LaneMetrics,
    ) -> Self {
        let health = Health {
            route: route.to_owned(),
            breaker: Mutex::default(),
            pending: AtomicUsize::new(0),
            metrics: metrics.clone(),
        };
        let usual_share = origin_limit * 4 / 5;
        let confirmations = limit.map_or(MAX_CONFIRMATIONS, |limit| limit / 4);
        Self {
            timeout,
            limits: Limits::BOTH,
            usual_fill: AtomicU64::new(0),
            confirmations: Semaphore::new(confirmations.min(origin_limit / 4).max(1)),
            health: Arc::new(health),
            share: Share::new(limit, metrics.clone()),
            uploads: upload::permits(limit.map_or(usual_share, |limit| limit.min(origin_limit))),
            metrics,
        }
    }

    pub(crate) fn timeout(&self) -> Duration {
        self.timeout
    }

    /// Records how long a successful fill took. Confirmations come in crowds that slow the origin
    /// down, so they never raise the average: otherwise an overload would soon count as usual.
    pub(crate) fn fill_took(&self, time: Duration, is_confirmation: bool) {
        let sample = (time.as_micros() as u64).max(1);
        let _ = self.usual_fill.fetch_update(Relaxed, Relaxed, |usual| match usual {
            0 => Some(sample),
            _ if is_confirmation && sample > usual => None,
            _ => Some((usual * 7 + sample) / 8),
        });
    }

    /// After this long, a fetch shows that the origin is overloaded.
    pub(crate) fn overdue_after(&self) -> Duration {
        (self.usual_fill().unwrap_or_default() * 3).max(NEVER_OVERDUE_BEFORE)
    }

    /// After this long, another sidecar's fill counts as stuck.
    pub(crate) fn patience_for_peer(&self) -> Duration {
        self.usual_fill().map_or(NEVER_OVERDUE_BEFORE, |usual| usual * 2 + PEER_ALLOWANCE)
    }

    fn usual_fill(&self) -> Option<Duration> {
        Some(Duration::from_micros(self.usual_fill.load(Relaxed))).filter(|usual| !usual.is_zero())
    }

    /// A place for a fetch whose unconfirmed entry could be served instead. None if all are taken.
    pub(crate) fn begin_confirmation(&self) -> Option<SemaphorePermit<'_>> {
        self.confirmations.try_acquire().ok()
    }

    pub(crate) fn is_failing(&self) -> bool {
        self.health.breaker.lock().is_open()
    }

    /// While the origin is failing, a yes uses up a trial: ask only when about to refresh.
    pub(crate) fn may_refresh(&self) -> bool {
        self.health.breaker.lock().take_trial(Instant::now())
    }

    /// Tells the breaker of a fill's answer. Other requests say nothing of what a fill would get.
    pub(crate) fn fill_answered(&self, status: StatusCode, retry_after: Option<Duration>) {
        let now = Instant::now();
        self.health.update(|breaker| {
            if is_failure(status) {
                breaker.fail(false, now)
            } else {
                breaker.succeed()
            }
            retry_after.inspect(|wait| breaker.wait_until(now + *wait));
        });
    }

    pub(crate) fn fill_failed(&self, error: &OriginError) {
        if !matches!(error.result(), CallResult::Overloaded | CallResult::BadRequestBody) {
            let timed_out = matches!(error, OriginError::Timeout);
            self.health.update(|breaker| breaker.fail(timed_out, Instant::now()));
        }
    }

    pub(super) fn begin(&self) -> Call<'_> {
        self.health.pending.fetch_add(1, Relaxed);
        self.metrics.in_flight.inc();
        Call { lane: self, began: Instant::now(), result: CallResult::Abandoned }
    }
}

/// A request that awaits its response head. It is counted when dropped, however it ends.
pub(super) struct Call<'a> {
    lane: &'a Lane,
    pub began: Instant,
    pub result: CallResult,
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        let Lane { metrics, health, .. } = self.lane;
        health.pending.fetch_sub(1, Relaxed);
        metrics.in_flight.dec();
        metrics.count(self.result);
        metrics.latency.observe(self.began.elapsed().as_secs_f64());
    }
}

impl Health {
    fn update(self: &Arc<Self>, change: impl FnOnce(&mut Breaker)) {
        let mut breaker = self.breaker.lock();
        let was_open = breaker.is_open();
        change(&mut breaker);
        if breaker.is_open() == was_open {
            return;
        }
        self.metrics.breaker_open.set(i64::from(!was_open));
        if was_open {
            tracing::info!(route = self.route, "the origin no longer counts as failing");
        } else {
            tracing::warn!(route = self.route, "the origin is failing");
            tokio::spawn(lapse_when_quiet(Arc::downgrade(self)));
        }
    }
}

impl Drop for Health {
    /// A reload gives the route a new, closed breaker under the same label.
    fn drop(&mut self) {
        if self.breaker.get_mut().is_open() {
            self.metrics.breaker_open.set(0);
        }
    }
}

async fn lapse_when_quiet(health: Weak<Health>) {
    loop {
        tokio::time::sleep(LAPSE_CHECK).await;
        let Some(health) = health.upgrade() else { return };
        if health.pending.load(Relaxed) == 0 {
            health.update(|breaker| breaker.lapse(Instant::now()));
        }
        if !health.breaker.lock().is_open() {
            return;
        }
    }
}
