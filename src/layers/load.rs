//! Brings what Redis lacks from the origin, once for the whole fleet.
//!
//! A loader places a token, fetches, and installs only if the token is still there. So a slow
//! answer can't replace a value that another loader has installed and clients have changed since.

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock},
    time::{Duration, Instant},
};

use bytes::Bytes;
use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use http::{Request, header::ACCEPT};
use parking_lot::Mutex;
use tokio::{
    sync::Semaphore,
    time::{sleep, timeout},
};

use super::{Layer, Name, keys::Bucket, listing, store::script, unavailable};
use crate::{cache::Problem, fleet::Lease, origin::Body, redis::Script, telemetry::layers::Tally};

static CLAIM: LazyLock<Script> = script!("claim.lua", "");
static INSTALL: LazyLock<Script> = script!("install.lua", "");

/// How often a call is tried, with a load after each try that found something missing.
pub const ATTEMPTS: usize = 3;
const MAX_ANSWER: usize = 16 << 20;
const MAX_WAITING: usize = 1024;
const MAX_FETCHING: usize = 32;
const SHORTEST_WAIT: Duration = Duration::from_millis(2);
const LONGEST_WAIT: Duration = Duration::from_millis(100);
/// Even, so that a score stays with its member.
const WORDS_PER_RUN: usize = 2000;
const ROLES: [&str; 6] = ["head", "body", "ties", "load", "late", "draft"];

type Loading = Shared<BoxFuture<'static, Result<(), Problem>>>;

enum Claim {
    /// Redis has it by now.
    Present,
    Won,
    /// For another loader, or for a flush that must reach the origin first.
    Wait,
}

pub struct Loads {
    under_way: Mutex<HashMap<Name, Loading>>,
    fetching: Semaphore,
    tally: Tally,
    /// When a failure was last logged.
    complained: Mutex<Option<Instant>>,
}

impl Loads {
    pub fn new(tally: Tally) -> Self {
        Self {
            under_way: Mutex::default(),
            fetching: Semaphore::new(MAX_FETCHING),
            tally,
            complained: Mutex::default(),
        }
    }
}

pub fn vanished() -> Problem {
    unavailable("Redis dropped the key as soon as it was loaded")
}

impl Layer {
    /// Callers share one task, which goes on if they all give up.
    pub(super) async fn load(self: &Arc<Self>, id: &Name) -> Result<(), Problem> {
        self.loading(id)?.await
    }

    fn loading(self: &Arc<Self>, id: &Name) -> Result<Loading, Problem> {
        let mut under_way = self.loads.under_way.lock();
        if let Some(loading) = under_way.get(id) {
            return Ok(loading.clone());
        }
        if under_way.len() >= MAX_WAITING {
            return Err(busy());
        }
        let (layer, own_id) = (self.clone(), id.clone());
        let task = tokio::spawn(async move {
            let loaded = layer.load_or_wait(&own_id).await;
            layer.loads.under_way.lock().remove(&own_id);
            loaded
        });
        let loading = task.map(|ended| ended.map_err(unavailable)?).boxed().shared();
        under_way.insert(id.clone(), loading.clone());
        Ok(loading)
    }

    async fn load_or_wait(self: &Arc<Self>, id: &Name) -> Result<(), Problem> {
        let began = Instant::now();
        let turn = timeout(self.spec.timeout, self.loads.fetching.acquire()).await;
        let _turn = turn.ok().and_then(Result::ok).ok_or_else(busy)?;
        loop {
            let token = Lease::new_token();
            match self.claim(id, &token).await? {
                Claim::Present => return Ok(()),
                Claim::Won => {
                    let lease =
                        Lease::keep(&self.store.redis, self.keys.one(id, "load"), token.clone());
                    if self.install(id, &token, self.fetch(id).await?).await? {
                        // The script has released it.
                        lease.into_token();
                        return Ok(());
                    }
                }
                Claim::Wait => {
                    sleep((began.elapsed() / 4).clamp(SHORTEST_WAIT, LONGEST_WAIT)).await
                }
            }
            if began.elapsed() > self.spec.timeout {
                return Err(unavailable("the load didn't end in time"));
            }
        }
    }

    async fn claim(&self, id: &Name, token: &str) -> Result<Claim, Problem> {
        let (bucket, flush) = (Bucket::of(id), self.spec.flush.as_ref());
        let mut keys = self.keys.of_id(id, &ROLES);
        keys.extend(self.keys.of_bucket(bucket, &["birth", "since"]));
        // A flush that set out before Redis lost its data may take this long to land.
        let hold = flush.map_or(0, |_| self.spec.timeout.as_millis() as u64);
        let args = (self.storage(), token, Lease::MILLIS, hold, self.flush_state.birth(bucket));
        let (verdict, born, wait): (String, u64, u64) =
            self.store.run("layer_load", &CLAIM, &keys, args).await?;
        if flush.is_some() {
            self.flush_state.saw_birth(bucket, born);
        }
        match (&*verdict, flush) {
            ("present", _) => Ok(Claim::Present),
            ("claimed", _) => Ok(Claim::Won),
            ("hold", _) => Err(on_hold(Duration::from_millis(wait))),
            ("unflushed", Some(flush)) => {
                self.flush_state.hurry(flush.at);
                Ok(Claim::Wait)
            }
            _ => Ok(Claim::Wait),
        }
    }

    async fn fetch(self: &Arc<Self>, id: &Name) -> Result<Vec<String>, Problem> {
        let body = timeout(self.spec.timeout, self.ask(id)).await;
        let body = body.unwrap_or_else(|_| Err("the origin did not answer in time".into()));
        let layer = self.clone();
        let words = tokio::task::spawn_blocking(move || listing::words(&layer, &body?));
        let words = words.await.map_err(unavailable)?;
        self.loads.tally.count(words.is_ok());
        words.map_err(|cause| {
            let mut complained = self.loads.complained.lock();
            if complained.is_none_or(|last| last.elapsed() > Duration::from_secs(10)) {
                *complained = Some(Instant::now());
                tracing::warn!(layer = self.label, "a load failed: {cause}");
            }
            unavailable(format!("the load failed: {cause}"))
        })
    }

    async fn ask(&self, id: &Name) -> Result<Bytes, String> {
        let path = self.spec.load.as_ref().and_then(|load| load.fill_url(|_| Some((**id).into())));
        let request = Request::get(path.unwrap_or_default()).header(ACCEPT, "application/json");
        let request = request.body(Body::empty()).map_err(|error| error.to_string())?;
        let response =
            self.origin.call(&self.lane, request).await.map_err(|error| error.to_string())?;
        if !response.status().is_success() {
            return Err(format!("the origin answered {}", response.status()));
        }
        response.into_body().whole(MAX_ANSWER).await.map_err(|why| format!("its answer {why}"))
    }

    /// Fills a draft piece by piece, and puts it in place with the last. False if the token is gone.
    async fn install(&self, id: &Name, token: &str, words: Vec<String>) -> Result<bool, Problem> {
        let keys = self.keys.of_id(id, &ROLES);
        let mut pieces = words.chunks(WORDS_PER_RUN);
        let settings = (token, self.storage(), self.idle(), self.spec.keep.unwrap_or(0));
        let mut is_first = true;
        loop {
            let piece = pieces.next().unwrap_or_default();
            let is_last = pieces.len() == 0;
            let args = (settings, std::mem::take(&mut is_first), is_last, piece);
            let is_own: bool = self.store.run("layer_load", &INSTALL, &keys, args).await?;
            if is_last || !is_own {
                return Ok(is_own);
            }
        }
    }
}

fn busy() -> Problem {
    unavailable("too many loads are under way")
}

fn on_hold(wait: Duration) -> Problem {
    let detail = "Redis has lost its data, and loads wait until the flushes under way have ended";
    Problem { retry_after: Some(wait), ..unavailable(detail) }
}
