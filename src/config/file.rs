//! The file's top level, as written.

use std::{collections::BTreeMap, net::SocketAddr, path::PathBuf, time::Duration};

use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Database, FilterTable, Invalid, Overrides, Secret,
    auth::{AuthTable, JwtTable},
    changes::ChangesTable,
    l1::L1Table,
    layers::{CounterTable, ListTable, SequenceTable, SetTable},
    log::LogTable,
    origin::OriginTable,
    redis::RedisTable,
    route::RouteTable,
    server::{AdminTable, ServerTable},
    units::Allowance,
};
use crate::policy::Credentials;

const LEARNED_TTL: Duration = Duration::from_secs(600);

/// Seawall's configuration. Only `origin.url` is required.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct File {
    /// The public port.
    pub server: ServerTable,
    /// The port for metrics, health checks and the admin API.
    pub admin: AdminTable,
    /// What is written to standard error.
    pub log: LogTable,
    /// The API behind this sidecar.
    pub origin: Option<OriginTable>,
    /// The cache in this process's memory.
    pub l1: L1Table,
    /// The cache that sidecars share, and their invalidation log. Without it, each sidecar is alone.
    pub redis: Option<RedisTable>,
    /// How to find out who a caller is: from the origin, or from a JSON Web Token.
    pub auth: Option<AuthTable>,
    /// Bloom filters of the ids that exist, by name.
    pub filters: BTreeMap<String, FilterTable>,
    /// Live counters, by name.
    pub counters: BTreeMap<String, CounterTable>,
    /// Live sets, by name.
    pub sets: BTreeMap<String, SetTable>,
    /// Live lists, by name.
    pub lists: BTreeMap<String, ListTable>,
    /// Sequences of ids, by name.
    pub sequences: BTreeMap<String, SequenceTable>,
    /// The database whose changed rows purge entries, whoever changed them.
    pub changes: Option<ChangesTable>,
    /// Route keys that apply wherever a route doesn't set them. Its `ignore_` lists are added to a route's.
    pub defaults: RouteTable,
    /// The most specific `path` wins, whatever the order. With none, one route catches everything.
    pub routes: Vec<RouteTable>,
}

impl File {
    pub(super) fn apply(&mut self, overrides: &Overrides) -> Result<(), Invalid> {
        if let Some(url) = &overrides.origin {
            self.origin.get_or_insert_with(|| OriginTable::new(String::new())).url.clone_from(url);
        }
        self.defaults.ttl = overrides.ttl.or(self.defaults.ttl);
        overrides.database.iter().try_for_each(|url| self.learn_from(url))?;
        self.server.listen =
            overrides.listen.or(self.server.listen).or(from_environment("SEAWALL_LISTEN")?);
        self.admin.listen =
            overrides.admin.or(self.admin.listen).or(from_environment("SEAWALL_ADMIN_LISTEN")?);

        match (&mut self.redis, overrides.redis.clone(), overrides.namespace.clone()) {
            (Some(redis), url, namespace) => {
                redis.url = url.map_or(redis.url.clone(), Secret);
                redis.namespace = namespace.unwrap_or(redis.namespace.clone());
            }
            (None, Some(url), Some(namespace)) => {
                self.redis = Some(RedisTable::new(url, namespace))
            }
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

    /// `--database`. What the file's `[defaults]` say holds.
    fn learn_from(&mut self, url: &str) -> Result<(), Invalid> {
        let fault = |cause| Invalid::new("--database", cause);
        let (changes, url) = (self.changes.get_or_insert_default(), Secret(url.to_owned()));
        (changes.postgres, changes.mysql) = match Database::key_for(&url.0) {
            Some("mysql") => (None, Some(url)),
            Some(_) => (Some(url), None),
            None => return Err(fault("must start with postgres:// or mysql://")),
        };
        let key =
            changes.report_key.take().or(std::env::var("SEAWALL_REPORT_KEY").ok().map(Secret));
        changes.report_key = Some(key.ok_or_else(|| {
            fault("needs SEAWALL_REPORT_KEY, with the same value as in the application")
        })?);
        self.defaults.learn.get_or_insert(true);
        self.defaults.ttl.get_or_insert(Allowance(LEARNED_TTL));
        self.defaults.credentials.get_or_insert(Credentials::PerUser);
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
        let jwt = self.auth.iter_mut().flat_map(|auth| &mut auth.jwt).flat_map(JwtTable::paths);
        tls.chain(jwt).chain(redis.chain(origin).chain(filters).chain(changes).flatten())
    }
}

/// Lets a container image change where Seawall listens by default.
fn from_environment(name: &str) -> Result<Option<SocketAddr>, Invalid> {
    let text = std::env::var(name).ok().filter(|text| !text.is_empty());
    text.map(|text| text.parse().map_err(|cause| Invalid::new(name, cause))).transpose()
}
