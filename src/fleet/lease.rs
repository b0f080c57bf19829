//! Leases, which let one sidecar do a job for all. They shed load; correctness never rests on one.

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use tokio::sync::oneshot;

use crate::redis::{Error, Lane, Redis, Script};

static RENEW: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("renew.lua")));

/// Renewed while it lives, and released when it is dropped.
pub struct Lease {
    token: String,
    /// A message ends the renewals; dropping the sender also releases.
    keeper: oneshot::Sender<()>,
}

impl Lease {
    /// How long a dead holder keeps the others waiting.
    pub const MILLIS: u64 = 3000;

    pub fn new_token() -> String {
        format!("{:016x}{:08x}", fastrand::u64(..), std::process::id())
    }

    pub async fn try_take(redis: &Arc<Redis>, key: String) -> Result<Option<Self>, Error> {
        let token = Self::new_token();
        let mut take = ::redis::cmd("SET");
        take.arg((&key, &token, "NX", "PX", Self::MILLIS));
        let taken: bool = redis.query(Lane::Data, "lease", &take).await?;
        Ok(taken.then(|| Self::keep(redis, key, token)))
    }

    /// Takes charge of a lease that a script has set to `token`.
    pub fn keep(redis: &Arc<Redis>, key: String, token: String) -> Self {
        let (keeper, ended) = oneshot::channel();
        tokio::spawn(renew_until(ended, redis.clone(), key, token.clone()));
        Self { token, keeper }
    }

    /// False once Redis has said that the lease is no longer this holder's.
    pub fn is_held(&self) -> bool {
        !self.keeper.is_closed()
    }

    /// Stops renewing, for a caller whose own script releases the lease.
    pub fn into_token(self) -> String {
        let _ = self.keeper.send(());
        self.token
    }
}

async fn renew_until(
    mut ended: oneshot::Receiver<()>,
    redis: Arc<Redis>,
    key: String,
    token: String,
) {
    let keys = [key.as_str()];
    let extend =
        |millis: u64| redis.run::<bool>(Lane::Data, "lease", &RENEW, &keys, (&token, millis));
    loop {
        match tokio::time::timeout(Duration::from_millis(Lease::MILLIS / 3), &mut ended).await {
            Ok(Ok(())) => return,
            Ok(Err(_dropped)) => return drop(extend(0).await),
            Err(_due) if matches!(extend(Lease::MILLIS).await, Ok(false)) => return,
            Err(_due) => {}
        }
    }
}
