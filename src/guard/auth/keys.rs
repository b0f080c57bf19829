//! Keeps the keys of `auth.jwt` current.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use anyhow::{Context, ensure};
use arc_swap::ArcSwapOption;
use tokio::{sync::Mutex, task::spawn_blocking, time::timeout};

use super::key_set::KeySet;
use crate::{
    config::auth::KeySource,
    origin::document,
    system::{Clock, Millis, clock::millis},
    telemetry::{Again, LogOnce},
};

/// Tokens of unknown keys cause at most one load in this time, and a failed load is tried again after it.
const PAUSE: Duration = Duration::from_secs(10);
/// How long past their reload the keys are kept while their source fails.
const GRACE: Duration = Duration::from_secs(3600);
/// Limit: Time to read `auth.jwt.keys`. The last keys that could be read stay in use.
const LOAD_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a request waits for a load.
const PATIENCE: Duration = Duration::from_secs(1);
/// Limit: Size of `auth.jwt.keys`. The last keys that could be read stay in use.
const MAX_BYTES: usize = 1 << 20;

pub(super) struct Keys {
    source: KeySource,
    reload: Duration,
    clock: Clock,
    loaded: ArcSwapOption<Loaded>,
    /// When a token may next cause a load. Every load holds the lock.
    next_early: Arc<Mutex<Millis>>,
    logged: LogOnce,
}

struct Loaded {
    set: Arc<KeySet>,
    expires: Millis,
}

impl Keys {
    /// Loads the keys now and after every `reload`, until they are dropped.
    pub(super) fn start(source: KeySource, reload: Duration, clock: Clock) -> Arc<Self> {
        let (loaded, next_early) = Default::default();
        let logged = LogOnce::new(Again::After(Duration::from_secs(600)));
        let keys = Arc::new(Self { source, reload, clock, loaded, next_early, logged });
        tokio::spawn(Self::follow(Arc::downgrade(&keys)));
        keys
    }

    async fn follow(keys: Weak<Self>) {
        while let Some(keys) = keys.upgrade() {
            let loading = keys.next_early.lock().await;
            let pause = if keys.load().await { keys.reload } else { keys.reload.min(PAUSE) };
            drop(loading);
            drop(keys);
            tokio::time::sleep(pause).await;
        }
    }

    /// Uses the keys from before a reload of the configuration until a load of its own succeeds.
    pub(super) fn inherit(&self, old: &Self) {
        if self.source == old.source {
            self.loaded.rcu(|own| own.clone().or_else(|| old.loaded.load_full()));
        }
    }

    pub(super) fn current(&self) -> Option<Arc<KeySet>> {
        let loaded = self.loaded.load();
        loaded.as_ref().filter(|it| self.clock.now() < it.expires).map(|it| it.set.clone())
    }

    /// Whether the key with this fingerprint is still trusted.
    pub(super) fn has(&self, fingerprint: u128, now: Millis) -> bool {
        self.loaded.load().as_ref().is_some_and(|it| now < it.expires && it.set.has(fingerprint))
    }

    /// For a token that no key of `tried` fits. Says whether other keys have been loaded since.
    pub(super) async fn load_early(self: &Arc<Self>, tried: Option<&Arc<KeySet>>) -> bool {
        let has_changed = || self.current().as_ref().map(Arc::as_ptr) != tried.map(Arc::as_ptr);
        let wait = async {
            let mut next_early = self.next_early.clone().lock_owned().await;
            if !has_changed() && self.clock.now() >= *next_early {
                let keys = self.clone();
                // In a task, so that it ends even if this request stops waiting.
                let load = tokio::spawn(async move {
                    keys.load().await;
                    *next_early = keys.clock.now() + millis(PAUSE);
                });
                let _ = load.await;
            }
            has_changed()
        };
        timeout(PATIENCE, wait).await.unwrap_or(false)
    }

    /// A failure leaves the keys as they were.
    async fn load(&self) -> bool {
        let expires = self.clock.now().saturating_add(millis(self.reload.saturating_add(GRACE)));
        match read(&self.source).await {
            Ok(set) => {
                if self.logged.forget(|()| true) {
                    tracing::info!("auth.jwt has read its keys again");
                }
                self.loaded.store(Some(Arc::new(Loaded { set: set.into(), expires })));
                true
            }
            Err(error) => {
                if self.logged.is_new(()) {
                    let effect = match self.current() {
                        Some(_) => "keeps its old keys for up to an hour",
                        None => "accepts no token",
                    };
                    tracing::warn!(
                        cause = format!("{error:#}"),
                        "auth.jwt can't read its keys, and {effect}"
                    );
                }
                false
            }
        }
    }
}

pub(crate) async fn read(source: &KeySource) -> anyhow::Result<KeySet> {
    let set = async {
        match source {
            KeySource::Secret(secret) => KeySet::of_secret(secret.0.as_bytes()),
            KeySource::Url { url, ca } => {
                KeySet::parse(&document::get("auth.jwt", url, ca.clone(), MAX_BYTES).await?, false)
            }
            KeySource::File(path) => {
                let path = path.clone();
                let bytes = spawn_blocking(move || {
                    ensure!(path.metadata()?.len() <= MAX_BYTES as u64, "it is over 1 MiB");
                    Ok(std::fs::read(path)?)
                });
                KeySet::parse(&bytes.await??, true)
            }
        }
    };
    let set = timeout(LOAD_TIMEOUT, set).await.context("no answer within 5 s").flatten();
    set.with_context(|| source.to_string())
}
