//! Posts a layer's changes to the origin.
//!
//! Every sidecar watches the backlog, and whichever holds the lease posts it. The lease only saves
//! work: rows are totals with versions, and a mark is cleared only for the version that was posted.
//!
//! A failed flush doesn't say whether the origin is down or a row is bad: either may be a 500. So
//! the flusher posts another row alone. If that fails too, it backs off. Otherwise it splits the
//! batch until the bad rows stand alone, and sets those aside, to be retried one by one.

use std::{
    collections::VecDeque,
    slice,
    sync::Arc,
    time::{Duration, Instant},
};

use http::{Request, StatusCode, header::CONTENT_TYPE};
use tokio::time::{sleep, timeout};

use super::{
    Error, Layer, OriginFailure,
    backlog::{Row, Survey, Which},
};
use crate::{
    config::layers::Flush,
    message::Body,
    origin::{OriginError, Repeatable},
    redis::Lease,
    telemetry::layers::FlushSeries,
};

/// Limit: Rows in one flush. The rest go in the next call.
const MAX_ROWS: usize = 500;
/// A refused batch is split into so many. Three splits take the largest down to single rows.
const PARTS: usize = 8;
/// Rows of a failed batch that are posted alone before the origin counts as down.
const PROBES: usize = 3;
/// How long an accepted row may be posted again as a probe. A much later repeat could bring back a
/// row that the application has deleted.
const PROBE_LIFE: Duration = Duration::from_secs(60);
/// Retries of refused rows give way to waiting rows after so many, or so long.
const MAX_RETRIES: usize = 100;
const RETRY_TURN: Duration = Duration::from_millis(100);
/// The longest pause between surveys, which also update the gauges.
const LONGEST_REST: Duration = Duration::from_secs(5);
/// While another sidecar flushes, or Redis is away.
const LOOK_AGAIN: Duration = Duration::from_millis(250);

struct Flusher {
    layer: Arc<Layer>,
    settings: Flush,
    series: FlushSeries,
    lease: Option<Lease>,
    /// Halved when a batch is too much for the origin, and doubled when one goes through whole.
    batch_size: usize,
    failures: u32,
    /// The last row that the origin accepted, and when.
    accepted: Option<(Row, Instant)>,
}

enum Next {
    Now,
    /// A pause that ends early once `flush_at` changes have been made.
    Rest(Duration),
    /// A pause that nothing ends early.
    Wait(Duration),
}

fn may_be_a_row(failure: &OriginFailure) -> bool {
    match failure {
        OriginFailure::Status(status) => *status != StatusCode::TOO_MANY_REQUESTS,
        OriginFailure::Call(error) => error.may_have_run(),
        _ => false,
    }
}

fn may_be_the_size(failure: &OriginFailure) -> bool {
    matches!(
        failure,
        OriginFailure::Status(StatusCode::PAYLOAD_TOO_LARGE | StatusCode::GATEWAY_TIMEOUT)
            | OriginFailure::Call(OriginError::Timeout)
    )
}

pub(crate) async fn run(layer: Arc<Layer>, settings: Flush, series: FlushSeries) {
    let mut flusher = Flusher {
        layer,
        settings,
        series,
        lease: None,
        batch_size: MAX_ROWS,
        failures: 0,
        accepted: None,
    };
    loop {
        // The Redis client has logged and counted its own errors.
        let next = flusher.step().await.unwrap_or(Next::Wait(LOOK_AGAIN));
        // The lease is given up at every pause, after a failure too: another sidecar's origin may be healthy.
        flusher.lease.take_if(|lease| !matches!(next, Next::Now) || !lease.is_held());
        match next {
            Next::Now => {}
            Next::Rest(span) => _ = timeout(span, flusher.layer.flush_state.due.notified()).await,
            Next::Wait(span) => sleep(span).await,
        }
    }
}

impl Flusher {
    async fn step(&mut self) -> Result<Next, Error> {
        let Flush { every, at, .. } = self.settings;
        // Read before the survey, so each of these changes is either flushed or seen by it.
        let changes = self.layer.flush_state.changes();
        let survey = self.layer.backlog().survey().await?;
        let (waiting, age) = (survey.count(Which::Waiting), survey.age);
        self.series.unflushed.set(waiting as i64);
        self.series.age.set(age.as_secs_f64());
        self.series.refused.set(survey.count(Which::Refused) as i64);
        if waiting == 0 {
            self.layer.flush_state.settle(changes);
            (self.failures, self.batch_size) = (0, MAX_ROWS);
        }
        let is_due = waiting > 0
            && (age >= every || changes.max(waiting as u64) >= at.into() || self.failures > 0);
        if !is_due && survey.count(Which::Due) == 0 {
            return Ok(Next::Rest(every.saturating_sub(age).min(LONGEST_REST)));
        }
        if !self.has_turn().await? {
            return Ok(Next::Wait(every.min(LOOK_AGAIN)));
        }
        let mut next = Next::Now;
        if is_due {
            let rows = self.layer.backlog().take(&survey, Which::Waiting, self.batch_size).await?;
            if let Some(failure) = self.deliver(&rows).await? {
                next = Next::Wait(self.back_off(&failure));
            } else {
                self.failures = 0;
                // What a small batch has left behind is still due.
                if rows.len() >= waiting {
                    self.layer.flush_state.settle(changes);
                }
            }
        }
        self.retry_refused(&survey).await?;
        Ok(next)
    }

    async fn has_turn(&mut self) -> Result<bool, Error> {
        if self.lease.is_none() {
            let Layer { runner, keys, .. } = &*self.layer;
            self.lease = Lease::try_take(&runner.redis, keys.flush_lease.clone()).await?;
        }
        Ok(self.lease.is_some())
    }

    /// Gets each row confirmed or set aside. Returns a failure if the origin is down instead.
    async fn deliver(&mut self, batch: &[Row]) -> Result<Option<OriginFailure>, Error> {
        let mut parts = VecDeque::from_iter((!batch.is_empty()).then_some(batch));
        let mut is_logged = false;
        while let Some(part) = parts.pop_front() {
            let posted = self.post(part).await;
            match &posted {
                Ok(()) if part.len() == batch.len() => {
                    self.batch_size = MAX_ROWS.min(self.batch_size * 2);
                }
                Err(failure) if may_be_the_size(failure) && part.len() == batch.len() => {
                    self.batch_size = batch.len().div_ceil(2);
                }
                _ => {}
            }
            let Err(failure) = posted else {
                self.layer.backlog().clear(part).await?;
                continue;
            };
            if !may_be_a_row(&failure) || !self.is_origin_up(batch, &failure).await {
                return Ok(Some(failure));
            }
            let [row] = part else {
                parts.extend(part.chunks(part.len().div_ceil(PARTS)));
                continue;
            };
            // The origin may have come back just before the probe, so the row gets another try.
            if let Some(cause) = self.settle_alone(row).await?
                && !std::mem::replace(&mut is_logged, true)
            {
                let layer = &self.layer;
                let list = format!("/v1/refused/{}/{}", layer.spec.kind.plural(), layer.spec.name);
                tracing::warn!(layer = layer.label, list, "a refused row was set aside: {cause}");
            }
        }
        Ok(None)
    }

    /// Whether the origin accepts anything: the last row that it took, or else one of this batch.
    async fn is_origin_up(&mut self, batch: &[Row], failure: &OriginFailure) -> bool {
        let known = self.accepted.take().filter(|(_, when)| when.elapsed() < PROBE_LIFE);
        if let Some((row, _)) = &known
            && self.post(slice::from_ref(row)).await.is_ok()
        {
            self.accepted = known;
            return true;
        }
        if batch.len() > 1 {
            // Bad rows wait longest, so the newest is the likeliest to be good.
            let newest = batch.iter().max_by_key(|row| row.version);
            for row in newest.into_iter().chain(fastrand::choose_multiple(batch, PROBES - 1)) {
                match self.post(slice::from_ref(row)).await {
                    Ok(()) => return true,
                    Err(failure @ OriginFailure::Status(_)) if may_be_a_row(&failure) => {}
                    Err(_) => return false,
                }
            }
        }
        // Last, an empty batch. A handler may accept that with its database down, so it counts only
        // if the failed batch was small and got a 4xx.
        let blames_rows =
            matches!(failure, OriginFailure::Status(status) if status.is_client_error());
        blames_rows && batch.len() <= PARTS && self.post(&[]).await.is_ok()
    }

    async fn retry_refused(&mut self, survey: &Survey) -> Result<(), Error> {
        let began = Instant::now();
        for row in self.layer.backlog().take(survey, Which::Due, MAX_RETRIES).await? {
            self.settle_alone(&row).await?;
            if began.elapsed() > RETRY_TURN {
                break;
            }
        }
        Ok(())
    }

    /// Posts one row, and sets it aside if that fails. Returns the cause then.
    async fn settle_alone(&mut self, row: &Row) -> Result<Option<String>, Error> {
        let rows = slice::from_ref(row);
        let cause = self.post(rows).await.err().map(|failure| failure.to_string());
        let (backlog, pause) = (self.layer.backlog(), self.settings.every.min(LONGEST_REST));
        match &cause {
            None => backlog.clear(rows).await?,
            Some(cause) => backlog.set_aside(row, pause, cause).await?,
        }
        Ok(cause)
    }

    async fn post(&mut self, rows: &[Row]) -> Result<(), OriginFailure> {
        let layer = &self.layer;
        let request = self.request(rows).map_err(|error| OriginFailure::Request(error.into()))?;
        let exchange = async {
            let response = layer.origin.call(&layer.lane, request).await?;
            let status = response.status();
            // Read, so that the connection can be used again.
            _ = response.into_body().whole(64 << 10).await;
            if status.is_success() { Ok(()) } else { Err(OriginFailure::Status(status)) }
        };
        let posted = timeout(layer.spec.timeout, exchange).await;
        let posted = posted.unwrap_or(Err(OriginError::Timeout.into()));
        self.series.calls.count(posted.is_ok());
        if let (Ok(()), Some(row)) = (&posted, rows.last()) {
            self.accepted = Some((row.clone(), Instant::now()));
        }
        posted
    }

    fn request(&self, rows: &[Row]) -> anyhow::Result<Request<Body>> {
        Ok(Request::post(self.settings.path.clone())
            .header(CONTENT_TYPE, "application/json")
            .extension(Repeatable::Yes)
            .body(Body::held(serde_json::to_vec(rows)?))?)
    }

    /// Returns the pause, which doubles with each failure in a row.
    fn back_off(&mut self, cause: &OriginFailure) -> Duration {
        self.failures += 1;
        if self.failures.is_power_of_two() {
            let (layer, in_a_row) = (&self.layer.label, self.failures);
            tracing::warn!(layer, in_a_row, "a flush failed, and will be repeated: {cause}");
        }
        let (every, second) = (self.settings.every, Duration::from_secs(1));
        let (first, longest) = (every.min(second), every.clamp(second, LONGEST_REST));
        longest.min(first.saturating_mul(2_u32.saturating_pow(self.failures - 1)))
    }
}
