//! Calls to Redis, whether it is one node, a Sentinel group or a Cluster.
//!
//! The `directory` knows which primary holds a key, a `link` keeps one connection to a primary
//! open, and the `dialer` makes connections. A call has a deadline. Without a connection it fails
//! at once, unless its Cluster node is new. It is never sent again once Redis may have run it.

pub(crate) mod check;
mod connection;
mod dialer;
mod directory;
mod error;
mod lease;
mod link;
pub(crate) mod memory;
pub(crate) mod replid;
mod script;
mod servers;
mod slots;
mod tls;
mod warnings;

use std::{
    fmt::Display,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use ::redis::{Cmd, FromRedisValue, ToRedisArgs, Value};
use tokio_util::task::AbortOnDropHandle;

use self::directory::Directory;
pub(crate) use self::script::script;
pub(crate) use self::{
    dialer::Dialer,
    lease::{LEASE, Lease},
    servers::Servers,
};
pub use self::{error::Error, link::LinkKind, script::Script};
use crate::{config, system::Supervisor, telemetry::RedisMetrics};

/// The pauses before a call is sent again, while its slot moves.
const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);

pub struct Redis {
    prefix: String,
    control_prefix: String,
    dialer: Arc<Dialer>,
    directory: Arc<Directory>,
    _watch: AbortOnDropHandle<()>,
}

impl Redis {
    /// Returns without touching the network. Connections are made and remade in the background.
    pub fn start(
        config: &config::redis::RedisTable,
        metrics: RedisMetrics,
        supervisor: &Supervisor,
    ) -> anyhow::Result<Arc<Self>> {
        let location = config.location()?;
        let dialer = Arc::new(Dialer::new(config, &location, metrics, supervisor.clone())?);
        let prefix = prefix(config);
        let control_prefix = format!("{prefix}{{{}}}:", config.namespace);
        let directory = Arc::new(Directory::new(location, dialer.clone()));
        let _watch =
            AbortOnDropHandle::new(supervisor.spawn("redis topology", directory.clone().watch()));
        Ok(Arc::new(Self { prefix, control_prefix, dialer, directory, _watch }))
    }

    pub fn key(&self, suffix: impl Display) -> String {
        format!("{}{suffix}", self.prefix)
    }

    /// Control keys share one Cluster slot, so that a script can use them together.
    pub fn control_key(&self, name: &str) -> String {
        format!("{}{name}", self.control_prefix)
    }

    pub fn supervisor(&self) -> &Supervisor {
        &self.dialer.supervisor
    }

    pub fn timeout(&self) -> Duration {
        self.dialer.timeout
    }

    /// Whether the keys of one call must share a slot.
    pub fn has_slots(&self) -> bool {
        self.dialer.has_slots.load(Relaxed)
    }

    /// `query_on` the data link.
    pub async fn query<T: FromRedisValue>(&self, op: &'static str, cmd: &Cmd) -> Result<T, Error> {
        self.query_on(LinkKind::Data, op, cmd).await
    }

    /// `run_on` the data link.
    pub async fn run<T: FromRedisValue>(
        &self,
        op: &'static str,
        script: &Script,
        keys: &[&str],
        args: impl ToRedisArgs,
    ) -> Result<T, Error> {
        self.run_on(LinkKind::Data, op, script, keys, args).await
    }

    /// Sends one command, to the shard of its first key or else to that of the control keys.
    /// `op` labels its metrics.
    pub async fn query_on<T: FromRedisValue>(
        &self,
        kind: LinkKind,
        op: &'static str,
        cmd: &Cmd,
    ) -> Result<T, Error> {
        let started = Instant::now();
        let reply = self.send(kind, cmd).await;
        self.conclude(op, started, reply)
    }

    /// Runs a script. In a Cluster, its keys must share a slot.
    pub async fn run_on<T: FromRedisValue>(
        &self,
        kind: LinkKind,
        op: &'static str,
        script: &Script,
        keys: &[&str],
        args: impl ToRedisArgs,
    ) -> Result<T, Error> {
        let started = Instant::now();
        let reply = match self.send(kind, &script.by_hash(keys, &args)).await {
            // EVAL also caches the script. SCRIPT LOAD would need an ACL right and a round trip.
            Err(error) if error.code() == Some("NOSCRIPT") => {
                Box::pin(self.send(kind, &script.in_full(keys, &args))).await
            }
            reply => reply,
        };
        self.conclude(op, started, reply.map_err(|error| script.name_the_call(error)))
    }

    /// Succeeds if this link to the primary of the control keys is connected, or can be now. If it
    /// is down, every call dials, so keep this off the path of requests.
    pub async fn reach(&self, kind: LinkKind) -> Result<(), Error> {
        self.directory.reach(kind, self.control_prefix.as_bytes()).await
    }

    /// The servers that the control link was last connected to.
    pub fn servers(&self) -> Servers {
        Servers::of(&self.directory, self.control_prefix.as_bytes())
    }

    async fn send(&self, kind: LinkKind, cmd: &Cmd) -> Result<Value, Error> {
        let key = slots::first_key(cmd).unwrap_or(self.control_prefix.as_bytes());
        let (deadline, mut pause) = (Instant::now() + self.timeout(), FIRST_PAUSE);
        loop {
            match self.directory.call(kind, key, cmd).await {
                Err(Error::Moving) if Instant::now() + pause < deadline => {}
                reply => return reply,
            }
            tokio::time::sleep(pause).await;
            pause = LONGEST_PAUSE.min(2 * pause);
        }
    }

    fn conclude<T: FromRedisValue>(
        &self,
        op: &'static str,
        started: Instant,
        reply: Result<Value, Error>,
    ) -> Result<T, Error> {
        let metrics = &self.dialer.metrics;
        if !matches!(reply, Err(Error::Disconnected | Error::Busy)) {
            metrics.latency.with_label_values(&[op]).observe(started.elapsed().as_secs_f64());
        }
        // The parser's own message quotes the reply, which may hold a user's data.
        reply
            .and_then(|value| T::from_redis_value(value).map_err(|_| Error::Unreadable))
            .inspect_err(|error| {
                metrics.errors.with_label_values(&[op, error.kind()]).inc();
                self.dialer.warnings.failed(op, error);
                // A database behind a proxy can be given shards while connections stay open.
                self.dialer.has_slots.fetch_or(error.is_cross_slot(), Relaxed);
            })
    }
}

/// What all keys of the namespace start with.
fn prefix(config: &config::redis::RedisTable) -> String {
    format!("seawall:{}:", config.namespace)
}
