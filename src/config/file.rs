//! The file's top level, as written.

use std::{collections::BTreeMap, path::PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Invalid, Overrides,
    auth::Auth,
    changes::Changes,
    filter::Filter,
    layers::{CounterTable, ListTable, SetTable},
    log::Log,
    origin::Origin,
    redis::Redis,
    route::RouteTable,
    server::{Admin, Server},
    units::{Secret, Size},
};

const MIB: u64 = 1 << 20;

/// Seawall's configuration. Only `origin.url` is required.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct File {
    /// The public port.
    pub server: Server,
    /// The port for metrics, health checks and the admin API.
    pub admin: Admin,
    /// What is written to standard error.
    pub log: Log,
    /// The API behind this sidecar.
    pub origin: Option<Origin>,
    /// The cache in this process's memory.
    pub l1: L1,
    /// The cache that sidecars share, and their invalidation log. Without it, each sidecar is alone.
    pub redis: Option<Redis>,
    /// How to ask the origin who a caller is.
    pub auth: Option<Auth>,
    /// Bloom filters of the ids that exist, by name.
    pub filters: BTreeMap<String, Filter>,
    /// Live counters, by name.
    pub counters: BTreeMap<String, CounterTable>,
    /// Live sets, by name.
    pub sets: BTreeMap<String, SetTable>,
    /// Live lists, by name.
    pub lists: BTreeMap<String, ListTable>,
    /// Purges for rows that change in MySQL or MariaDB without passing through a sidecar.
    pub changes: Option<Changes>,
    /// Route keys that apply wherever a route doesn't set them. Its `ignore_` lists are added to a route's.
    pub defaults: RouteTable,
    /// The most specific `path` wins, whatever the order. With none, one route catches everything.
    pub routes: Vec<RouteTable>,
}

impl File {
    pub(super) fn apply(&mut self, overrides: &Overrides) -> Result<(), Invalid> {
        if let Some(url) = &overrides.origin {
            self.origin.get_or_insert_with(|| Origin::new(String::new())).url.clone_from(url);
        }
        self.defaults.ttl = overrides.ttl.or(self.defaults.ttl);
        self.server.listen =
            overrides.listen.or(self.server.listen).or(from_environment("SEAWALL_LISTEN")?);
        self.admin.listen =
            overrides.admin.or(self.admin.listen).or(from_environment("SEAWALL_ADMIN_LISTEN")?);

        match (&mut self.redis, overrides.redis.clone(), overrides.namespace.clone()) {
            (Some(redis), url, namespace) => {
                redis.url = url.map_or(redis.url.clone(), Secret);
                redis.namespace = namespace.unwrap_or(redis.namespace.clone());
            }
            (None, Some(url), Some(namespace)) => self.redis = Some(Redis::new(url, namespace)),
            (None, Some(_), None) => {
                return Err(Invalid::new(
                    "--redis",
                    "needs --namespace, so that two services on one Redis never mix",
                ));
            }
            (None, None, Some(_)) => return Err(Invalid::new("--namespace", "needs --redis")),
            (None, None, None) => {}
        }
        Ok(())
    }

    /// Every key that names a file.
    pub(super) fn paths(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        let tls = self.server.tls.iter_mut().flat_map(|tls| [&mut tls.cert, &mut tls.key]);
        let redis = self
            .redis
            .iter_mut()
            .flat_map(|redis| [&mut redis.ca, &mut redis.cert, &mut redis.key]);
        let origin = self.origin.iter_mut().map(|origin| &mut origin.ca);
        let filters = self.filters.values_mut().map(|filter| &mut filter.file);
        let changes = self.changes.iter_mut().map(|changes| &mut changes.ca);
        tls.chain(redis.chain(origin).chain(filters).chain(changes).flatten())
    }
}

/// Lets a container image change where Seawall listens by default.
fn from_environment(name: &str) -> Result<Option<std::net::SocketAddr>, Invalid> {
    let text = std::env::var(name).ok().filter(|text| !text.is_empty());
    text.map(|text| text.parse().map_err(|cause| Invalid::new(name, cause))).transpose()
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct L1 {
    /// At least "1MiB". Default: "256MiB", or a third of the cgroup's memory limit if that is less.
    pub size: Option<Size>,
    /// Larger bodies are streamed, not stored. At most "64MiB". Default: "1MiB".
    pub max_entry: Size,
}

impl Default for L1 {
    fn default() -> Self {
        Self { size: None, max_entry: Size(MIB) }
    }
}

impl L1 {
    /// `memory_limit` is the cgroup's, if there is one.
    pub fn bytes(&self, memory_limit: Option<u64>) -> u64 {
        let share = memory_limit.map_or(u64::MAX, |limit| limit / 3);
        self.size.map_or(share.clamp(MIB, 256 * MIB), |Size(bytes)| bytes)
    }

    pub(super) fn validate(&self) -> Result<(), Invalid> {
        if self.size.is_some_and(|Size(bytes)| bytes < MIB) {
            return Err(Invalid::new("size", "must be at least \"1MiB\""));
        }
        if !(1..=64 * MIB).contains(&self.max_entry.0) {
            return Err(Invalid::new("max_entry", "must be above 0 and at most \"64MiB\""));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_default_size_gives_way_to_the_cgroup() {
        assert_eq!(L1::default().bytes(None), 256 * MIB);
        assert_eq!(L1::default().bytes(Some(96 * MIB)), 32 * MIB);
        assert_eq!(
            L1 { size: Some(Size(64 * MIB)), ..L1::default() }.bytes(Some(96 * MIB)),
            64 * MIB
        );
    }
}
