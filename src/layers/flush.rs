//! Takes a layer's changes to the origin.
//!
//! Every sidecar watches the backlog, and whichever holds the lease posts it. The lease only saves
//! work: rows are totals with versions, and a mark is cleared only for the version that was posted.

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use http::{Request, header::CONTENT_TYPE};
use serde::Serialize;
use tokio::time::{sleep, timeout};

use super::{
    Layer, garbled,
    keys::Bucket,
    store::{Job, script},
    unavailable,
};
use crate::{
    cache::Problem,
    config::layers::Flush,
    fleet::Lease,
    origin::{Body, Repeatable},
    redis::Script,
    telemetry::layers::FlushSeries,
};

static SURVEY: LazyLock<Script> = script!("survey.lua", "allow-oom");
static TAKE: LazyLock<Script> = script!("take.lua", "allow-oom");
static CLEAR: LazyLock<Script> = script!("clear.lua", "allow-oom");

const MAX_ROWS: usize = 500;
/// The gauges are at most this old.
const LONGEST_REST: Duration = Duration::from_secs(5);
/// While another sidecar flushes, or Redis is away.
const LOOK_AGAIN: Duration = Duration::from_millis(250);

struct Flusher {
    layer: Arc<Layer>,
    settings: Flush,
    series: FlushSeries,
    lease: Option<Lease>,
    /// Halved by a failure. As rows are picked at random, one that the origin refuses can't block the rest.
    batch_size: usize,
    failures: u32,
}

enum Next {
    Now,
    /// Enough changes end it early.
    Rest(Duration),
    /// Nothing ends it early.
    Wait(Duration),
}

struct Row {
    /// The id and, for a set, a line break and the member.
    mark: String,
    version: u64,
    value: i64,
    /// Redis's time when the row was read.
    taken: u64,
}

pub async fn run(layer: Arc<Layer>, settings: Flush, series: FlushSeries) {
    let mut flusher =
        Flusher { layer, settings, series, lease: None, batch_size: MAX_ROWS, failures: 0 };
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
    async fn step(&mut self) -> Result<Next, Problem> {
        let Flush { every, at, .. } = self.settings;
        // Counted before the survey, so that each of them is flushed or in the backlog.
        let changes = self.layer.flush_state.changes();
        let (backlog, age) = self.survey().await?;
        let waiting: usize = backlog.iter().map(|(_, rows)| rows).sum();
        self.series.unflushed.set(waiting as i64);
        self.series.age.set(age.as_secs_f64());
        if waiting == 0 {
            self.layer.flush_state.settle(changes);
            (self.failures, self.batch_size) = (0, MAX_ROWS);
            return Ok(Next::Rest(every.min(LONGEST_REST)));
        }
        let is_due = age >= every || changes.max(waiting as u64) >= at.into() || self.failures > 0;
        if !is_due {
            return Ok(Next::Rest((every - age).min(LONGEST_REST)));
        }
        if !self.has_turn().await? {
            return Ok(Next::Wait(every.min(LOOK_AGAIN)));
        }
        let rows = self.take(backlog).await?;
        if !rows.is_empty() {
            if let Err(cause) = self.post(&rows).await {
                return Ok(Next::Wait(self.back_off(rows.len(), &cause)));
            }
            (self.failures, self.batch_size) = (0, MAX_ROWS.min(self.batch_size * 2));
            self.clear(&rows).await?;
        }
        // What a small batch has left behind is still due.
        if rows.len() >= waiting {
            self.layer.flush_state.settle(changes);
        }
        Ok(Next::Now)
    }

    async fn has_turn(&mut self) -> Result<bool, Problem> {
        if self.lease.is_none() {
            let Layer { store, keys, .. } = &*self.layer;
            self.lease = match Lease::try_take(&store.redis, keys.flush_lease.clone()).await {
                // A full Redis has no room for a lease, and flushing is what lets its keys expire.
                Err(error) if error.code() == Some("OOM") => return Ok(true),
                taken => taken.map_err(unavailable)?,
            };
        }
        Ok(self.lease.is_some())
    }

    /// The rows waiting in each bucket, and the age of the oldest.
    async fn survey(&self) -> Result<(Vec<(Bucket, usize)>, Duration), Problem> {
        let Layer { keys, store, flush_state, .. } = &*self.layer;
        let job = |bucket| Job {
            bucket,
            keys: keys.of_bucket(bucket, &["since", "birth"]),
            args: vec![flush_state.birth(bucket).to_string()],
        };
        let jobs: Vec<_> = Bucket::all().map(job).collect();
        let replies: Vec<(usize, u64, u64)> =
            store.run_each("layer_flush", &SURVEY, &[], &jobs).await?;
        let (mut backlog, mut oldest) = (Vec::new(), 0);
        for (bucket, (rows, age, born)) in Bucket::all().zip(replies) {
            flush_state.saw_birth(bucket, born);
            backlog.push((bucket, rows));
            oldest = oldest.max(age);
        }
        Ok((backlog, Duration::from_micros(oldest)))
    }

    async fn take(&self, mut backlog: Vec<(Bucket, usize)>) -> Result<Vec<Row>, Problem> {
        fastrand::shuffle(&mut backlog);
        let (mut room, mut jobs) = (self.batch_size, Vec::new());
        for (bucket, waiting) in backlog {
            let share = waiting.min(room);
            if share > 0 {
                let keys = self.layer.keys.of_bucket(bucket, &["changes", "since"]);
                jobs.push(Job { bucket, keys, args: vec![share.to_string()] });
                room -= share;
            }
        }
        let replies: Vec<(u64, Vec<String>)> =
            self.layer.store.run_each("layer_flush", &TAKE, &[], &jobs).await?;
        let lines =
            replies.iter().flat_map(|(taken, lines)| lines.iter().map(|line| (*taken, line)));
        lines.map(|(taken, line)| Row::parse(line, taken).ok_or_else(garbled)).collect()
    }

    async fn post(&self, rows: &[Row]) -> anyhow::Result<()> {
        let layer = &self.layer;
        let rows: Vec<_> = rows.iter().map(Row::posted).collect();
        let request = Request::post(self.settings.path.clone())
            .header(CONTENT_TYPE, "application/json")
            .extension(Repeatable)
            .body(Body::held(serde_json::to_vec(&rows)?))?;
        let exchange = async {
            let response = layer.origin.call(&layer.lane, request).await?;
            let status = response.status();
            // Read, so that the connection can be used again.
            _ = response.into_body().whole(64 << 10).await;
            anyhow::ensure!(status.is_success(), "the origin answered {status}");
            Ok(())
        };
        let posted = timeout(layer.spec.timeout, exchange).await;
        let posted = posted.unwrap_or_else(|_| anyhow::bail!("the origin did not answer in time"));
        self.series.calls.count(posted.is_ok());
        posted
    }

    async fn clear(&self, rows: &[Row]) -> Result<(), Problem> {
        let Layer { keys, store, .. } = &*self.layer;
        let job = |row: &Row| {
            let (id, bucket) = (row.id(), Bucket::of(row.id()));
            let keys =
                [keys.of_id(id, &["head", "body"]), keys.of_bucket(bucket, &["changes", "since"])];
            let args = vec![row.mark.clone(), row.version.to_string(), row.taken.to_string()];
            Job { bucket, keys: keys.concat(), args }
        };
        let jobs: Vec<_> = rows.iter().map(job).collect();
        let idle = [self.layer.idle().to_string()];
        store.run_each::<()>("layer_flush", &CLEAR, &idle, &jobs).await.map(drop)
    }

    /// Returns the pause, which doubles with each failure in a row.
    fn back_off(&mut self, rows: usize, cause: &anyhow::Error) -> Duration {
        self.failures += 1;
        self.batch_size = rows.div_ceil(2);
        if self.failures.is_power_of_two() {
            let (layer, in_a_row) = (&self.layer.label, self.failures);
            tracing::warn!(layer, in_a_row, "a flush failed, and will be repeated: {cause}");
        }
        let (every, second) = (self.settings.every, Duration::from_secs(1));
        let (first, longest) = (every.min(second), every.clamp(second, LONGEST_REST));
        longest.min(first.saturating_mul(2_u32.saturating_pow(self.failures - 1)))
    }
}

#[derive(Serialize)]
#[serde(untagged)]
enum Posted<'r> {
    Counter { id: &'r str, value: i64, version: u64 },
    Member { id: &'r str, member: &'r str, present: bool, version: u64 },
}

impl Row {
    fn parse(line: &str, taken: u64) -> Option<Self> {
        let (version, rest) = line.split_once(' ')?;
        let (value, mark) = rest.split_once(' ')?;
        Some(Self {
            mark: mark.into(),
            version: version.parse().ok()?,
            value: value.parse().ok()?,
            taken,
        })
    }

    fn id(&self) -> &str {
        self.mark.split_once('\n').map_or(&self.mark, |(id, _)| id)
    }

    fn posted(&self) -> Posted<'_> {
        let Self { value, version, .. } = *self;
        match self.mark.split_once('\n') {
            Some((id, member)) => Posted::Member { id, member, present: value == 1, version },
            None => Posted::Counter { id: &self.mark, value, version },
        }
    }
}
