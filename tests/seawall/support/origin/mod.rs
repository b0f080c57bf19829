//! A scriptable origin on a real socket.
//!
//! A request gets the newest script that matches it, or else the answer of the [`store`]. Scripts,
//! gates and counts take a pattern: `/shops/1` (any method and query), `PUT /shops/1`,
//! `/shops?page=2` (that very query), `/shops/*`, or `*`.

mod connection;
mod gate;
mod reply;
mod seen;
mod store;

use std::{net::SocketAddr, sync::Arc};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

pub use self::{gate::Gate, reply::Reply, seen::Seen};
use self::{gate::Trap, store::Store};
use super::{Port, eventually};

type Script = Arc<dyn Fn(&Seen) -> Reply + Send + Sync>;

/// Clones are handles on the same origin.
#[derive(Clone)]
pub struct Origin {
    port: Arc<Port>,
    listener: Arc<Mutex<Option<AbortOnDropHandle<()>>>>,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    scripts: Mutex<Vec<(String, Script)>>,
    traps: Mutex<Vec<Arc<Trap>>>,
    store: Mutex<Store>,
    seen: Mutex<Vec<Seen>>,
    load: Mutex<Load>,
}

#[derive(Default)]
struct Load {
    connections: usize,
    in_flight: usize,
    peak: usize,
}

impl Origin {
    pub async fn start() -> Self {
        let port = Arc::new(Port::reserve());
        let origin = Self { port, listener: Arc::default(), state: Arc::default() };
        origin.resume();
        origin
    }

    pub fn addr(&self) -> SocketAddr {
        self.port.addr()
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.addr())
    }

    /// Closes every connection and refuses new ones.
    pub async fn stop(&self) {
        let listener = self.listener.lock().take().expect("the origin is running");
        listener.abort();
        listener.await.expect_err("the listener only ends by abort");
        tokio::task::yield_now().await;
    }

    /// Listens again, on the same port.
    pub fn resume(&self) {
        let (listener, state) = (self.port.listen(), self.state.clone());
        let accept = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                let (socket, _) = listener.accept().await.expect("the origin accepts");
                socket.set_nodelay(true).ok();
                connections.spawn(connection::serve(socket, state.clone()));
                while connections.try_join_next().is_some() {}
            }
        });
        *self.listener.lock() = Some(AbortOnDropHandle::new(accept));
    }

    /// Answers `pattern` with `reply` from now on.
    pub fn reply(&self, pattern: &str, reply: impl Into<Reply>) {
        let reply = reply.into();
        self.on(pattern, move |_| reply.clone());
    }

    /// Answers `pattern` with whatever `script` makes of each request.
    pub fn on<R>(&self, pattern: &str, script: impl Fn(&Seen) -> R + Send + Sync + 'static)
    where
        R: Into<Reply>,
    {
        let script: Script = Arc::new(move |request| script(request).into());
        self.state.scripts.lock().push((pattern.to_owned(), script));
    }

    /// Drops the scripts that were given for `pattern`.
    pub fn unscript(&self, pattern: &str) {
        self.state.scripts.lock().retain(|(scripted, _)| scripted != pattern);
    }

    /// Holds back the answer to the next request for `pattern`. Later ones pass.
    pub fn hold(&self, pattern: &str) -> Gate {
        Gate::new(&self.state, pattern, 1)
    }

    /// Holds back the answer to every request for `pattern`, until the gate opens.
    pub fn hold_all(&self, pattern: &str) -> Gate {
        Gate::new(&self.state, pattern, usize::MAX)
    }

    /// Makes `path` a collection of just these rows: other ids below it are 404, and POST creates.
    pub fn collection(&self, path: &str, ids: impl IntoIterator<Item: ToString>) {
        self.state.store.lock().collection(path, ids.into_iter().map(|id| id.to_string()));
    }

    /// Serves the collection's current ids at `source`, one a line, as a filter's source does.
    pub fn list_ids(&self, source: &str, collection: &str) {
        let (state, collection) = (Arc::downgrade(&self.state), collection.to_owned());
        self.on(source, move |_| {
            let ids = state.upgrade().expect("it is answering").store.lock().ids(&collection);
            Reply::ok(ids.join("\n")).set("content-type", "text/plain")
        });
    }

    /// Writes a row behind Seawall's back, and returns its new version.
    pub fn set(&self, path: &str, body: impl Into<Bytes>) -> u64 {
        self.state.store.lock().write(path, Some(body.into()))
    }

    /// Deletes a row behind Seawall's back.
    pub fn remove(&self, path: &str) {
        self.state.store.lock().write(path, None);
    }

    /// The requests for `pattern` so far, oldest first.
    pub fn seen(&self, pattern: &str) -> Vec<Seen> {
        self.state.seen.lock().iter().filter(|seen| seen.matches(pattern)).cloned().collect()
    }

    #[track_caller]
    pub fn last(&self, pattern: &str) -> Seen {
        let Some(seen) = self.seen(pattern).pop() else { panic!("the origin never saw {pattern}") };
        seen
    }

    pub fn count(&self, pattern: &str) -> usize {
        self.state.seen.lock().iter().filter(|seen| seen.matches(pattern)).count()
    }

    /// Waits until at least `count` requests for `pattern` have come.
    pub async fn reached(&self, pattern: &str, count: usize) {
        let what = format!("the origin has seen {pattern} {count} times");
        eventually(&what, async || self.count(pattern) >= count).await;
    }

    /// How many connections it has accepted.
    pub fn connections(&self) -> usize {
        self.state.load.lock().connections
    }

    /// The most requests that ever awaited their response head at once.
    pub fn peak(&self) -> usize {
        self.state.load.lock().peak
    }
}

impl State {
    /// Records the request and decides its answer at once; gates and delays only hold that back.
    async fn answer(&self, mut request: Seen) -> Reply {
        {
            let mut seen = self.seen.lock();
            request.serial = seen.len() + 1;
            seen.push(request.clone());
        }
        let script = self.scripts.lock().iter().rfind(|(to, _)| request.matches(to)).cloned();
        let mut reply = match script {
            Some((_, script)) => script(&request),
            None => self.store.lock().answer(&request),
        };
        let trap = self.traps.lock().iter().find(|trap| trap.catches(&request)).cloned();
        if let Some(trap) = trap {
            reply = trap.opened().await.unwrap_or(reply);
        }
        if !reply.delay.is_zero() {
            tokio::time::sleep(reply.delay).await;
        }
        reply.set("x-serial", request.serial)
    }
}
