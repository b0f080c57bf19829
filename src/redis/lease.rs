//! Leases, which let one sidecar do a job for all.
//!
//! Two sidecars may both believe that they hold one, after a pause or a failover. So a lease only
//! saves work, and each job must be safe to run twice.

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use tokio::{sync::oneshot, time::timeout};

use super::{Error, Redis, Script, script};

pub(crate) static LEASE: Script = script!("lease.lua", "lease", ("token", 3000, true));

/// Renewed while it lives, and released when it is dropped.
pub(crate) struct Lease {
    /// A message ends the renewals; dropping the sender also releases.
    keeper: oneshot::Sender<()>,
}

impl Lease {
    /// How long a dead holder keeps the others waiting.
    pub(crate) const MILLIS: u64 = 3000;

    pub(crate) fn new_token() -> String {
        static PROCESS: LazyLock<u32> = LazyLock::new(std::process::id);
        let number = u128::from(fastrand::u64(..)) << 32 | u128::from(*PROCESS);
        itoa::Buffer::new().format(number).to_owned()
    }

    pub(crate) async fn try_take(redis: &Arc<Redis>, key: String) -> Result<Option<Self>, Error> {
        let token = Self::new_token();
        let args = (&token, Self::MILLIS, true);
        let taken: bool = redis.run("lease", &LEASE, &[&key], args).await?;
        Ok(taken.then(|| Self::keep(redis, key, token)))
    }

    /// Renews a lease that the caller's own script has set to `token`.
    pub(crate) fn keep(redis: &Arc<Redis>, key: String, token: String) -> Self {
        let (redis, (keeper, mut ended)) = (redis.clone(), oneshot::channel());
        tokio::spawn(async move {
            let keys = [key.as_str()];
            let extend = |millis: u64| redis.run::<bool>("lease", &LEASE, &keys, (&token, millis));
            loop {
                match timeout(Duration::from_millis(Self::MILLIS / 3), &mut ended).await {
                    Ok(Ok(())) => return,
                    Ok(Err(_dropped)) => return drop(extend(0).await),
                    Err(_due) if matches!(extend(Self::MILLIS).await, Ok(false)) => return,
                    Err(_due) => {}
                }
            }
        });
        Self { keeper }
    }

    /// False once Redis has said that the lease is no longer this holder's.
    pub(crate) fn is_held(&self) -> bool {
        !self.keeper.is_closed()
    }

    /// For a caller whose own script releases the lease.
    pub(crate) fn stop_renewing(self) {
        let _ = self.keeper.send(());
    }
}
