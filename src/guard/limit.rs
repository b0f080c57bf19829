//! Rate limits: counted in Redis for the fleet, and in this process while there is no Redis.

use std::{
    hash::Hash,
    sync::Arc,
    time::{Duration, Instant},
};

use moka::{policy::EvictionPolicy, sync::Cache};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::window::Window;
use crate::redis::{Redis, Script, script};

pub(crate) static COUNT: Script = script!("limit.lua", "limit", ("client", 3000, 10));

/// Limit: Rate-limited clients that a sidecar counts. It forgets the one seen longest ago, whose
/// count Redis keeps.
const CLIENTS_IN_PROCESS: u64 = 50_000;
/// Limit: Hashes in Redis that count rate-limited clients. Clients share them.
const HASHES: u128 = 1024;
/// Limit: Rate-limited clients in each of the hashes in Redis. Further ones are counted by each
/// sidecar alone.
const CLIENTS_PER_HASH: u32 = 256;

pub(crate) struct RateLimiter {
    redis: Option<Arc<Redis>>,
    /// Follows Redis while it answers, so that an outage gives nobody a new allowance.
    windows: Cache<(u128, Duration), Arc<Mutex<Window>>>,
    /// The attempts that each client has under way.
    attempts: Cache<(u128, u32), Arc<Semaphore>>,
}

impl RateLimiter {
    pub(crate) fn new(redis: Option<Arc<Redis>>) -> Self {
        Self { redis, windows: by_client(), attempts: by_client() }
    }

    /// Makes an attempt that counts only if it fails. At most `count` run at once, so that a burst
    /// can't outrun its own failures. The error is how long the client must wait.
    pub(crate) async fn attempt<T>(
        &self,
        bucket: u128,
        count: u32,
        window: Duration,
        attempt: impl Future<Output = T>,
        has_failed: impl FnOnce(&T) -> bool,
    ) -> Result<T, Duration> {
        let turns =
            self.attempts.get_with((bucket, count), || Semaphore::new(count as usize).into());
        let _turn = turns.acquire().await;
        let failures = self.windows.get(&(bucket, window));
        if let Some(wait) = failures.and_then(|it| it.lock().wait(count, Instant::now())) {
            return Err(wait);
        }
        let result = attempt.await;
        if has_failed(&result) {
            let _ = self.take(bucket, count, window).await;
        }
        Ok(result)
    }

    /// Counts a request of the client that `bucket` stands for. The error is how long it must wait.
    pub(crate) async fn take(
        &self,
        bucket: u128,
        count: u32,
        window: Duration,
    ) -> Result<(), Duration> {
        let local = self.windows.get_with((bucket, window), Arc::default);
        let asked = Instant::now();
        // The count here is never above the fleet's, so a refusal needs no call.
        local.lock().take(count, window, asked)?;
        let Some((used, left)) = self.count_in_redis(bucket, window).await else { return Ok(()) };
        local.lock().follow(used, asked + left, Instant::now());
        if used <= count { Ok(()) } else { Err(left) }
    }

    /// The requests in the client's window, this one included, and what is left of the window.
    async fn count_in_redis(&self, bucket: u128, window: Duration) -> Option<(u32, Duration)> {
        let redis = self.redis.as_ref()?;
        let key = redis.key(format_args!("limit:{}", bucket % HASHES));
        let millis = window.as_millis() as u64;
        let args = (format!("{bucket:x}/{millis}"), millis, CLIENTS_PER_HASH);
        let counted: Option<_> = redis.run("limit", &COUNT, &[&key], args).await.ok()?;
        counted.map(|(used, left)| (used, Duration::from_millis(left).min(window)))
    }
}

fn by_client<K, V>() -> Cache<K, V>
where
    K: Eq + Hash + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
{
    Cache::builder().max_capacity(CLIENTS_IN_PROCESS).eviction_policy(EvictionPolicy::lru()).build()
}
