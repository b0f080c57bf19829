//! Makes connections: TCP, TLS and the login, each with a deadline.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use ::redis::{FromRedisValue, RedisConnectionInfo, cmd};
use anyhow::{Context, anyhow, bail, ensure};
use tokio::net::TcpStream;

use super::{Error, connection::Connection, tls::Tls, warnings::Warnings};
use crate::{
    config::{self, Location, Secret, Topology, redis::Address},
    system::{Supervisor, dns},
    telemetry::RedisMetrics,
};

const CLUSTER_NODE: &str = "it is a node of a Cluster: use redis+cluster://";
const REPLICA: &str = "it is a replica, and Seawall needs the primary";

pub(crate) struct Dialer {
    pub timeout: Duration,
    pub metrics: RedisMetrics,
    pub warnings: Warnings,
    pub supervisor: Supervisor,
    /// Whether the keys of one call must share a slot: in a Cluster, and behind a proxy for one.
    pub has_slots: AtomicBool,
    cluster: bool,
    /// Two keys of the namespace, in different slots. Nothing is stored under them.
    probe_keys: [String; 2],
    tls: Option<Tls>,
    node_login: RedisConnectionInfo,
    sentinel_login: RedisConnectionInfo,
}

impl Dialer {
    pub(crate) fn new(
        config: &config::redis::RedisTable,
        location: &Location,
        metrics: RedisMetrics,
        supervisor: Supervisor,
    ) -> anyhow::Result<Self> {
        let cluster = location.topology == Topology::Cluster;
        Ok(Self {
            timeout: config.timeout.0,
            metrics,
            supervisor,
            warnings: Warnings::default(),
            has_slots: cluster.into(),
            cluster,
            probe_keys: [0, 1].map(|tag| format!("{}probe:{{{tag}}}", super::prefix(config))),
            tls: location.tls.then(|| Tls::new(config)).transpose()?,
            node_login: login(&location.user, &location.password).set_db(location.database.into()),
            sentinel_login: login(&config.sentinel_user, &config.sentinel_password),
        })
    }

    /// Connects to a server that takes writes. `limit` is that of its calls.
    pub(crate) async fn primary(
        &self,
        address: &Address,
        limit: Duration,
    ) -> anyhow::Result<Connection> {
        // No request waits for this, and a retry would cost a busy server another handshake.
        let limit = limit.max(self.opening());
        let mut connection = self.dial(address, &self.node_login, limit).await?;
        // INFO is optional: it may be refused, and any field may be missing.
        let info = match connection.call(&cmd("INFO"), false, limit).await {
            Err(error) if error.is_forbidden() && !error.to_string().contains("max number") => {
                String::new()
            }
            reply => String::from_redis_value(reply?).map_err(|_| Error::Unreadable)?,
        };
        let says = |field: &str| info.lines().any(|line| line.starts_with(field));
        ensure!(!info.contains("_mode:sentinel"), "it is a Sentinel: use redis+sentinel://");
        ensure!(self.cluster || !says("cluster_enabled:1"), CLUSTER_NODE);
        ensure!(!says("role:slave"), REPLICA);
        self.probe(&connection, limit).await?;
        let run_id = info.lines().find_map(|line| line.strip_prefix("run_id:"));
        connection.server = run_id.unwrap_or_default().to_owned();
        if connection.server.is_empty() {
            self.warnings.no_run_id();
        }
        Ok(connection)
    }

    /// Runs a trivial script, since the version that a managed service reports proves nothing.
    async fn probe(&self, connection: &Connection, limit: Duration) -> anyhow::Result<()> {
        let run = async |keys: &[String]| {
            let call = cmd("EVAL").arg((include_str!("probe.lua"), keys.len(), keys)).take();
            connection.call(&call, false, limit).await
        };
        let mut reply = run(&self.probe_keys[usize::from(self.cluster)..]).await;
        if reply.as_ref().is_err_and(Error::is_cross_slot) {
            self.has_slots.store(true, Relaxed);
            reply = run(&self.probe_keys[..1]).await;
        }
        let Err(error) = reply else { return Ok(()) };
        match error.code() {
            Some("MOVED" | "ASK" | "CLUSTERDOWN") if self.cluster => Ok(()),
            Some("MOVED" | "ASK" | "CLUSTERDOWN") => bail!(CLUSTER_NODE),
            Some("READONLY") => bail!(REPLICA),
            Some("ERR") if error.to_string().contains("Error compiling script") => {
                bail!("Seawall needs Redis 7 or later, or Valkey")
            }
            _ => Err(error.into()),
        }
    }

    /// Logs why a server can't be used, and reads the files of TLS again, which may be renewed.
    pub(crate) fn on_unusable(&self, address: &Address, cause: &anyhow::Error) {
        self.tls.iter().for_each(Tls::read_files_again);
        let text = match (cause.downcast_ref(), &self.tls) {
            (Some(Error::Disconnected | Error::Unreadable), None) => {
                "it hung up, or is no Redis; if it speaks TLS, use rediss".into()
            }
            (Some(Error::Disconnected), Some(_)) => {
                "it hung up; if it wants a client certificate, check redis.cert".into()
            }
            _ => format!("{cause:#}"),
        };
        let is_refusal = matches!(cause.downcast_ref(), Some(Error::Refused(_)));
        self.warnings.unreachable(address, text, is_refusal);
    }

    /// Connects to a Sentinel or a Cluster's node, to ask it for the primaries.
    pub(crate) async fn informant(&self, address: &Address) -> anyhow::Result<Connection> {
        let login = if self.cluster { &self.node_login } else { &self.sentinel_login };
        self.dial(address, login, self.timeout).await
    }

    /// For each step of connecting. A name look-up or a TLS handshake takes several round trips.
    fn opening(&self) -> Duration {
        self.timeout * 4
    }

    async fn dial(
        &self,
        address: &Address,
        login: &RedisConnectionInfo,
        limit: Duration,
    ) -> anyhow::Result<Connection> {
        let opening = self.opening();
        // One cause for all the ways in which a look-up fails, so that it is logged once.
        let found = within(opening, dns::lookup(&address.host, address.port)).await;
        let found = found.map_err(|_| anyhow!("its name could not be resolved"))?;
        let tcp = within(opening, TcpStream::connect(&*found)).await?;
        tcp.set_nodelay(true)?;
        let Some(tls) = &self.tls else {
            return within(limit, Connection::over(tcp, login)).await;
        };
        let stream = within(opening, tls.connect(&address.host, tcp)).await;
        within(limit, Connection::over(stream.context("TLS handshake")?, login)).await
    }
}

async fn within<T, E: Into<anyhow::Error>>(
    limit: Duration,
    step: impl Future<Output = Result<T, E>>,
) -> anyhow::Result<T> {
    tokio::time::timeout(limit, step).await.map_err(|_| Error::Timeout)?.map_err(Into::into)
}

fn login(user: &Option<String>, password: &Option<Secret>) -> RedisConnectionInfo {
    let mut login = RedisConnectionInfo::default().set_skip_set_lib_name();
    if let Some(user) = user {
        login = login.set_username(user);
    }
    if let Some(Secret(password)) = password {
        login = login.set_password(password);
    }
    login
}
