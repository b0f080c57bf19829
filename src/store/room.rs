//! Keeps entries from filling a shard's `maxmemory`, so that the layers and the log have room.
//!
//! `INFO memory` says how much is left, but sidecars that each took all of that would overshoot
//! together. So a sidecar stores only bytes that `room.lua` has granted it. A grant lasts a second,
//! and the script counts it against the room until its entries must show in `used_memory`.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use crate::redis::{
    Error, Redis, Script,
    memory::{Memory, Shard},
    script,
};

/// Limit: Percent of Redis's `maxmemory` in use, up to which new entries are stored. They go to L1
/// only.
const STORE_UP_TO: u64 = 70;
/// Percent of `maxmemory` in use, past which an entry is dropped when it is next fetched.
const DROP_PAST: u64 = 80;
/// Percent of `maxmemory` that entries may always take where Redis evicts. Such a server may be
/// kept full by other programs' caches, and makes room by itself.
const ALWAYS_OURS: u64 = 10;
/// A sidecar asks for at most this fraction of `maxmemory` ahead of its need.
const GRANTS_TO_FILL: u64 = 64;

const GRANT_LIFE: Duration = Duration::from_secs(1);
/// How soon a sidecar that got less than it asked for asks again.
const SHORTAGE_LIFE: Duration = Duration::from_millis(250);
/// How soon a server whose INFO has no memory figures is asked again.
const SILENCE_LIFE: Duration = Duration::from_secs(60);

pub(crate) static GRANT: Script = script!("room.lua", "room", (100, 1, 10));

/// What a fill may do with its entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Admission {
    Store,
    /// Only in place of an earlier entry of about its size or more.
    Fit,
    /// Not stored, and an earlier entry is deleted.
    Drop,
}

pub(crate) struct Room {
    redis: Arc<Redis>,
    grants: Mutex<HashMap<Shard, Arc<SharedGrant>>>,
}

/// Only a fill that finds the grant spent waits for the `turn` to ask for another. That lock passes
/// to one task a round of the scheduler, so its queue would grow without end if every fill took it.
struct SharedGrant {
    grant: Mutex<Grant>,
    turn: tokio::sync::Mutex<()>,
}

struct Grant {
    bytes: u64,
    spent: u64,
    ends: Instant,
    /// The answer for an entry that exceeds the grant. None means: ask for a new grant.
    otherwise: Option<Admission>,
}

impl Grant {
    fn new(bytes: u64, ends: Instant, otherwise: Option<Admission>) -> Self {
        Self { bytes, spent: 0, ends, otherwise }
    }

    fn spend(&mut self, bytes: u64) -> Option<Admission> {
        if self.bytes - self.spent < bytes {
            return self.otherwise;
        }
        self.spent += bytes;
        Some(Admission::Store)
    }
}

impl Room {
    pub(crate) fn new(redis: Arc<Redis>) -> Self {
        Self { redis, grants: Mutex::default() }
    }

    /// `bytes` is what the entry would take, and `cached` what all entries take, on all shards.
    pub(crate) async fn admit(&self, key: &str, bytes: u64, cached: u64) -> Admission {
        let Some(shard) = Shard::of(&self.redis, key) else { return Admission::Fit };
        let spent = || {
            let grant = Grant::new(0, Instant::now(), None).into();
            Arc::new(SharedGrant { grant, turn: ().into() })
        };
        let shared = self.grants.lock().entry(shard).or_insert_with(spent).clone();
        let spend = || {
            let mut grant = shared.grant.lock();
            (Instant::now() < grant.ends).then(|| grant.spend(bytes)).flatten()
        };
        if let Some(admission) = spend() {
            return admission;
        }
        let _turn = shared.turn.lock().await;
        if let Some(admission) = spend() {
            return admission;
        }
        let wanted = 2 * shared.grant.lock().spent;
        let mut grant = match Box::pin(self.ask(shard, bytes, wanted, cached)).await {
            Ok(granted) => granted,
            // A call without a connection costs no time, so this failure isn't remembered.
            Err(Error::Disconnected) => return Admission::Fit,
            Err(_) => Grant::new(0, Instant::now() + SHORTAGE_LIFE, Some(Admission::Fit)),
        };
        let admission = grant.spend(bytes).unwrap_or(Admission::Fit);
        *shared.grant.lock() = grant;
        admission
    }

    async fn ask(&self, shard: Shard, need: u64, ahead: u64, cached: u64) -> Result<Grant, Error> {
        let memory = Memory::of_shard(&self.redis, shard).await?;
        let Some((used, max)) = memory.used.zip(memory.max) else {
            let life = if memory.used.is_some() { GRANT_LIFE } else { SILENCE_LIFE };
            return Ok(Grant::new(u64::MAX, Instant::now() + life, None));
        };
        let percent = |share: u64| max / 100 * share;
        let own_share = if memory.evicts() { percent(ALWAYS_OURS) } else { 0 };
        let room = (percent(STORE_UP_TO).saturating_sub(used))
            .max(own_share.saturating_sub(cached / shard.count as u64));
        // An entry also leaves a buffer of its size on the connection, for a few seconds.
        let least = 2 * need;
        let wanted = least + ahead.min(max / GRANTS_TO_FILL);
        let granted = if room < least {
            0
        } else {
            let key = self.redis.key(format_args!("room:{}", shard.index));
            self.redis.run("room", &GRANT, &[&key], (room, least, wanted)).await?
        };
        let bytes = u64::saturating_sub(granted, need);
        if granted == wanted {
            return Ok(Grant::new(bytes, Instant::now() + GRANT_LIFE, None));
        }
        let must_yield = used > percent(DROP_PAST) && !memory.evicts();
        let otherwise = if must_yield { Admission::Drop } else { Admission::Fit };
        Ok(Grant::new(bytes, Instant::now() + SHORTAGE_LIFE, Some(otherwise)))
    }
}
