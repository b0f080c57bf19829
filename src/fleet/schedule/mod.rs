//! Purges that wait for a time.
//!
//! Redis has the list, and every sidecar a copy. So a sidecar that is cut off still purges on time.
//! If Redis loses a purge that isn't recorded as run or cancelled, the sidecars put it back.

mod record;

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

pub(crate) use self::record::{Purge, PurgeId};
use super::{Delivery, Fleet, Timers};
use crate::{
    redis::{Error, Lease, Redis, Script, script},
    system::{Clock, Millis},
    telemetry::ScheduleMetrics,
};

pub(crate) static SYNC: Script =
    script!("sync.lua", "schedule ended", ("old", "new", 1, "run", "id", "record"));

/// Limit: Scheduled purges. 409.
const MAX_WAITING: usize = 1000;
/// Limit: Size of all scheduled purges. 409.
const MAX_BYTES: usize = 8 << 20;
const SYNC_EVERY: Duration = Duration::from_secs(1);
/// The wall clock may jump, so no sleep is longer.
const TICK: Millis = 100;

#[derive(Debug, thiserror::Error)]
#[error("at most {MAX_WAITING} purges, of 8 MiB together, may wait for their time")]
pub(crate) struct Full;

/// False while a change of the schedule still waits for Redis. Without Redis it is always true.
pub(crate) type IsSaved = bool;

type Ids = BTreeSet<PurgeId>;

struct List {
    waiting: Timers<PurgeId, Vec<u8>>,
    /// Waiting, and not known to be in Redis.
    unsaved: Ids,
    /// Run or cancelled here, which Redis hasn't heard yet.
    ended: Ids,
}

impl List {
    /// Updates this copy from Redis's `waiting` and `ended` ids. `reported` are the ends that were
    /// just sent there. Returns the ids whose records must still be fetched.
    fn follow(&mut self, waiting: &Ids, ended: &Ids, reported: &Ids) -> Vec<PurgeId> {
        self.ended.retain(|id| !reported.contains(id));
        ended.iter().for_each(|id| _ = self.waiting.remove(id));
        self.unsaved = self.waiting.keys().filter(|id| !waiting.contains(id)).copied().collect();
        let is_known = |id: &PurgeId| self.waiting.contains_key(id) || self.ended.contains(id);
        waiting.iter().copied().filter(|id| !is_known(id)).collect()
    }
}

pub(crate) struct ScheduledPurges {
    fleet: Arc<Fleet>,
    redis: Option<Arc<Redis>>,
    clock: Clock,
    list: Mutex<List>,
    /// The version of Redis's list that this one follows. Held during an exchange.
    version: tokio::sync::Mutex<String>,
    metrics: ScheduleMetrics,
}

impl ScheduledPurges {
    pub(crate) fn start(
        fleet: Arc<Fleet>,
        redis: Option<Arc<Redis>>,
        clock: Clock,
        metrics: ScheduleMetrics,
    ) -> Arc<Self> {
        let (unsaved, ended, version) = Default::default();
        let list = List { waiting: Timers::new(MAX_BYTES, Vec::len), unsaved, ended }.into();
        let schedule = Arc::new(Self { fleet, redis, clock, list, version, metrics });
        schedule.fleet.supervisor.spawn("scheduled purges", schedule.clone().run_forever());
        schedule
    }

    pub(crate) fn is_past(&self, time: Millis) -> bool {
        time <= self.clock.now()
    }

    pub(crate) async fn add(&self, due: Millis, purge: Purge) -> Result<(PurgeId, IsSaved), Full> {
        let (id, record) = (PurgeId::new(due), purge.encode());
        {
            let mut list = self.list.lock();
            if list.waiting.len() >= MAX_WAITING || !list.waiting.has_room_for(&record) {
                return Err(Full);
            }
            list.waiting.insert(id, record);
            list.unsaved.extend(self.redis.is_some().then_some(id));
        }
        Ok((id, self.sync().await))
    }

    /// The soonest first.
    pub(crate) async fn list(&self) -> Vec<(PurgeId, Purge)> {
        self.sync().await;
        let list = self.list.lock();
        list.waiting.iter().map(|(id, record)| (*id, Purge::decode(record))).collect()
    }

    /// None if no such purge waits.
    pub(crate) async fn cancel(&self, id: PurgeId) -> Option<IsSaved> {
        self.sync().await;
        self.end(id)?;
        Some(self.sync().await)
    }

    /// Before exit: saves what Redis lacks, or says what is lost.
    pub(crate) async fn hand_over(&self) {
        if !self.list.lock().unsaved.is_empty() {
            self.sync().await;
        }
        let list = self.list.lock();
        let lost = if self.redis.is_some() { list.unsaved.len() } else { list.waiting.len() };
        if lost > 0 {
            tracing::warn!("{lost} scheduled purges are in no Redis, and end with this process");
        }
    }

    fn end(&self, id: PurgeId) -> Option<Vec<u8>> {
        let mut list = self.list.lock();
        let record = list.waiting.remove(&id)?;
        list.unsaved.remove(&id);
        // Past the bound, Redis keeps the purge, which then runs once too often.
        if self.redis.is_some() && list.ended.len() < 2 * MAX_WAITING {
            list.ended.insert(id);
        }
        Some(record)
    }

    fn next_due(&self) -> Option<PurgeId> {
        self.list.lock().waiting.soonest().filter(|id| self.is_past(id.due))
    }

    async fn run_forever(self: Arc<Self>) {
        // Wait for the connection: a first sync that failed would delay overdue purges.
        self.fleet.catch_up(Instant::now()).await;
        let mut next_sync = Instant::now();
        loop {
            if self.next_due().is_none() && Instant::now() >= next_sync {
                self.sync().await;
                next_sync = Instant::now() + SYNC_EVERY;
            }
            if self.next_due().is_some() {
                self.run_due().await;
            }
            let soonest = self.list.lock().waiting.soonest();
            let until_due = soonest.and_then(|id| id.due.checked_sub(self.clock.now()));
            tokio::time::sleep(Duration::from_millis(until_due.unwrap_or(TICK).min(TICK))).await;
        }
    }

    /// The sidecar that gets the lease runs the due purges. One that is cut off runs them itself.
    async fn run_due(&self) {
        let turn = match &self.redis {
            Some(redis) if !self.fleet.is_cut_off() => {
                Lease::try_take(redis, redis.control_key("schedule-turn")).await
            }
            _ => Err(Error::Disconnected),
        };
        self.sync().await;
        if matches!(turn, Ok(None)) {
            return;
        }
        while let Some(id) = self.next_due() {
            // Announced first: otherwise a sync could remove it from Redis before it is in the log.
            let purge = self.list.lock().waiting.get(&id).map(|record| Purge::decode(record));
            self.fleet.announce(purge.unwrap_or_default().change());
            if self.end(id).is_some() {
                self.metrics.run.inc();
                tracing::info!(%id, "ran a scheduled purge");
            }
        }
        self.sync().await;
    }

    async fn sync(&self) -> IsSaved {
        let is_saved = match &self.redis {
            Some(redis) => self.exchange(redis).await.is_ok(),
            None => true,
        };
        self.metrics.waiting.set(self.list.lock().waiting.len() as i64);
        is_saved
    }

    async fn exchange(&self, redis: &Redis) -> Result<(), Error> {
        let mut version = self.version.lock().await;
        let (ended, added) = {
            let list = self.list.lock();
            let record = |id: &PurgeId| Some((id.to_string(), list.waiting.get(id)?.clone()));
            (list.ended.clone(), list.unsaved.iter().filter_map(record).collect::<Vec<_>>())
        };
        // A purge may leave the list only once it is in the log.
        if self.fleet.is_cut_off()
            || (!ended.is_empty() && self.fleet.confirm().await == Delivery::Queued)
        {
            return Err(Error::Disconnected);
        }
        let [list_key, ended_key] = ["schedule", "schedule-ended"].map(|n| redis.control_key(n));
        let args = (&*version, Lease::new_token(), ended.len(), texts(&ended), added);
        let (new_version, there, ended_there): (String, Option<Vec<String>>, Option<Vec<String>>) =
            redis.run("schedule", &SYNC, &[&list_key, &ended_key], args).await?;
        let (Some(there), Some(ended_there)) = (there.map(ids), ended_there.map(ids)) else {
            return Ok(());
        };
        let unknown = self.list.lock().follow(&there, &ended_there, &ended);
        for batch in unknown.chunks(64) {
            let mut read = ::redis::cmd("HMGET");
            read.arg(&list_key).arg(texts(batch));
            let records: Vec<Option<Vec<u8>>> = redis.query("schedule", &read).await?;
            let found = batch.iter().zip(records).filter_map(|(id, record)| Some((*id, record?)));
            found.for_each(|(id, record)| self.list.lock().waiting.insert(id, record));
        }
        *version = new_version;
        Ok(())
    }
}

fn texts<'a>(ids: impl IntoIterator<Item = &'a PurgeId>) -> Vec<String> {
    ids.into_iter().map(PurgeId::to_string).collect()
}

fn ids(texts: Vec<String>) -> Ids {
    texts.iter().filter_map(|text| text.parse().ok()).collect()
}
