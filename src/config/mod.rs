//! TOML text to validated policy, with errors that point at the line.
//!
//! `source.rs` parses the text, `schema.rs` checks keys and types, and serde fills `file::File`.
//! Each table has a file with its keys (the type that ends in `Table`) and its validation.

pub(crate) mod auth;
pub(crate) mod changes;
mod compose;
pub(crate) mod database;
pub(crate) mod file;
pub(crate) mod filter;
mod guards;
mod invalid;
mod l1;
pub(crate) mod layers;
pub(crate) mod log;
mod masking;
pub(crate) mod origin;
pub(crate) mod redis;
mod route;
mod schema;
pub(crate) mod server;
mod source;
pub(crate) mod units;

use std::{collections::BTreeMap, net::SocketAddr, path::Path, sync::Arc};

pub use self::source::ConfigError;
pub(crate) use self::{
    changes::TableName,
    database::Database,
    filter::FilterTable,
    invalid::Invalid,
    layers::{LayerKind, Spec},
    redis::{Consistency, Location, Topology},
    units::Secret,
};
use self::{file::File, source::Source, units::Allowance};
use crate::{message::report::ReportKey, policy::Routes};

// The options of `seawall run` and `check` that win over the file.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Overrides {
    /// The API to cache, such as http://127.0.0.1:3000.
    #[arg(long, value_name = "URL")]
    pub origin: Option<String>,
    /// How long responses are fresh, on routes that don't say. Without it, the origin's headers decide.
    #[arg(long)]
    pub ttl: Option<Allowance>,
    /// The application's PostgreSQL, MySQL or MariaDB. Seawall follows its changes, and learns what each response depends on from a reporter with the same SEAWALL_REPORT_KEY. It sets the defaults `learn = true`, `ttl = "10m"` and `credentials = "per-user"`.
    #[arg(long, value_name = "URL")]
    pub database: Option<String>,
    /// The public address [default: 127.0.0.1:9900].
    #[arg(long, value_name = "ADDR")]
    pub listen: Option<SocketAddr>,
    /// The admin address [default: 127.0.0.1:9901].
    #[arg(long, value_name = "ADDR")]
    pub admin: Option<SocketAddr>,
    /// The Redis that sidecars share.
    #[arg(long, value_name = "URL")]
    pub redis: Option<String>,
    /// This service's name in Redis.
    #[arg(long, value_name = "NAME")]
    pub namespace: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Config {
    pub(crate) server: server::ServerTable,
    pub admin: server::AdminTable,
    pub(crate) log: log::LogTable,
    pub origin: origin::OriginTable,
    pub(crate) l1: l1::L1Table,
    pub redis: Option<redis::RedisTable>,
    pub(crate) auth: Option<auth::AuthSettings>,
    pub(crate) filters: BTreeMap<String, filter::FilterTable>,
    pub(crate) layers: Vec<layers::Spec>,
    pub(crate) sequences: BTreeMap<String, layers::SequenceTable>,
    pub changes: Option<changes::Feed>,
    pub(crate) report_key: Option<ReportKey>,
    pub routes: Arc<Routes>,
}

impl Config {
    pub fn from_toml(text: &str) -> Result<Self, ConfigError> {
        Self::parse(&Source::new("configuration", text), Path::new(""), &Overrides::default())
    }

    /// Relative paths in the file start from its folder.
    pub fn load(path: Option<&Path>, overrides: &Overrides) -> Result<Self, ConfigError> {
        let Some(path) = path else {
            return Self::parse(&Source::new("command line", ""), Path::new(""), overrides);
        };
        let text = source::read(path)?;
        let folder = path.parent().unwrap_or(Path::new(""));
        Self::parse(&Source::new(&path.display().to_string(), &text), folder, overrides)
    }

    /// Only `[admin]`, so that commands still reach a sidecar whose file an edit has broken.
    pub(crate) fn load_admin(path: Option<&Path>) -> Result<server::AdminTable, ConfigError> {
        let text = path.map(source::read).transpose()?.unwrap_or_default();
        let name = path.map_or("command line".into(), Path::to_string_lossy);
        let source = Source::new(&name, &text);
        let mut file: File = source.deserialize_only("admin")?;
        file.apply(&Overrides::default()).map_err(|invalid| source.point_at(&invalid))?;
        Ok(file.admin)
    }

    fn parse(source: &Source, folder: &Path, overrides: &Overrides) -> Result<Self, ConfigError> {
        let file: File = source.deserialize()?;
        Self::validate(file, folder, overrides).map_err(|invalid| source.point_at(&invalid))
    }

    fn validate(mut file: File, folder: &Path, overrides: &Overrides) -> Result<Self, Invalid> {
        file.apply(overrides)?;
        for path in file.paths() {
            *path = folder.join(&path);
        }
        let origin = file
            .origin
            .clone()
            .ok_or_else(|| Invalid::new("origin", "give origin.url in the file, or --origin"))?;
        origin.validate().map_err(|invalid| invalid.under("origin"))?;
        file.server.validate().map_err(|invalid| invalid.under("server"))?;
        file.admin.validate().map_err(|invalid| invalid.under("admin"))?;
        file.l1.validate().map_err(|invalid| invalid.under("l1"))?;
        if let Some(redis) = &file.redis {
            redis.validate().map_err(|invalid| invalid.under("redis"))?;
        }
        let auth = file.auth.as_ref().map(auth::AuthTable::validate);
        let auth = auth.transpose().map_err(|invalid| invalid.under("auth"))?;

        let mut routes = route::build(&file)?;
        for (name, filter) in &file.filters {
            let here = |invalid: Invalid| invalid.under(name).under("filters");
            filter.validate().map_err(here)?;
            if let Some(source) = &filter.source {
                routes.hide(source.parse().map_err(|cause| here(Invalid::new("source", cause)))?);
            }
        }
        let layers = layers::build(&file, &mut routes)?;
        layers::check_sequences(&file)?;
        compose::check(&file, &routes)?;
        let changes = file.changes.as_ref().map(|it| it.validate(&routes, &file.filters));
        let changes = changes.transpose().map_err(|invalid| invalid.under("changes"))?;
        let report_key = file.changes.as_ref().map(changes::ChangesTable::report_key);
        let report_key = report_key.transpose().map_err(|it| it.under("changes"))?.flatten();
        changes.iter().for_each(|feed| routes.tie_to_feed(feed.key()));
        let File { server, admin, log, l1, redis, filters, sequences, .. } = file;
        let routes = Arc::new(routes);
        Ok(Self {
            server,
            admin,
            log,
            origin,
            l1,
            redis,
            auth,
            filters,
            layers,
            sequences,
            changes,
            report_key,
            routes,
        })
    }

    /// The keys that differ from a running configuration and that a reload can't change.
    pub(crate) fn restart_keys(&self, running: &Self) -> Vec<&'static str> {
        let (new, old) = (&self.server, &running.server);
        let keys = [
            ("server.listen", new.listen != old.listen),
            ("server.tls", new.tls.is_some() != old.tls.is_some()),
            ("server.threads", new.threads != old.threads),
            ("server.max_connections", new.max_connections != old.max_connections),
            ("server.idle_timeout", new.idle_timeout != old.idle_timeout),
            ("server.stall_timeout", new.stall_timeout != old.stall_timeout),
            (
                "origin.preserve_header_case",
                self.origin.preserve_header_case != running.origin.preserve_header_case,
            ),
            ("admin.listen", self.admin.listen != running.admin.listen),
            ("log.level", self.log.level != running.log.level),
            ("log.format", self.log.format != running.log.format),
            ("l1.size", self.l1.size != running.l1.size),
            ("redis", self.redis != running.redis),
        ];
        keys.into_iter().filter_map(|(key, differs)| differs.then_some(key)).collect()
    }
}
