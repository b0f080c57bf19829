//! `seawall check`.

use std::{path::PathBuf, time::Duration};

use serde::Serialize;

use super::output::print;
use crate::{
    changes::{self, Fault},
    config::{Config, Overrides, units::FOREVER},
    origin::Origin,
    policy::route::Route,
    redis::Dialer,
    server::tls,
    telemetry::{Catalogue, origin::OriginMetrics, redis::RedisMetrics},
};

#[derive(clap::Args)]
pub struct Check {
    /// The configuration file.
    #[arg(long, short, env = "SEAWALL_CONFIG", value_name = "FILE")]
    config: PathBuf,
    /// Don't connect to the database of [changes].
    #[arg(long)]
    offline: bool,
    /// Print JSON.
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Summary {
    path: String,
    caching: String,
}

impl Check {
    pub async fn run(self) -> anyhow::Result<()> {
        let config = Config::load(Some(&self.config), &Overrides::default())?;
        // These read the certificates, and connect to nothing.
        let catalogue = Catalogue::default();
        config.server.tls.as_ref().map(tls::load).transpose()?;
        Origin::new(&config.origin, OriginMetrics::new(&catalogue))?;
        if let Some(redis) = &config.redis {
            Dialer::new(redis, &redis.location()?, RedisMetrics::new(&catalogue))?;
        }

        let feed = config.changes.as_ref().filter(|_| !self.offline);
        if let Some(feed) = feed {
            self.fail_on(&changes::audit(feed).await)?;
        }

        // The health paths that the catch-all leaves out are routes too, under its label.
        let named = config.routes.all().iter().filter(|route| route.label == route.path);
        let routes: Vec<_> = named
            .map(|route| Summary { path: route.path.clone(), caching: caching(route) })
            .collect();
        let internal: Vec<_> =
            config.routes.internal().iter().map(|pattern| pattern.shape()).collect();
        if self.json {
            return print(
                serde_json::json!({ "ok": true, "routes": routes, "internal": internal }),
            );
        }
        print("The configuration is ok.")?;
        if let Some(feed) = feed {
            print(format!("The binlog at {:?} can be followed.", feed.server))?;
        }
        let mut rows: Vec<_> = routes.iter().map(|it| (&it.path, it.caching.as_str())).collect();
        rows.extend(internal.iter().map(|path| (path, "internal: clients get 404")));
        let width = rows.iter().map(|(path, _)| path.len()).max().unwrap_or(0);
        rows.iter().try_for_each(|(path, what)| print(format!("  {path:width$}  {what}")))
    }

    fn fail_on(&self, faults: &[Fault]) -> anyhow::Result<()> {
        if faults.is_empty() {
            return Ok(());
        }
        if self.json {
            print(serde_json::json!({ "ok": false, "changes": faults }))?;
        }
        let lines = faults.iter().map(|Fault { problem, fix }| match fix {
            Some(fix) => format!("\n  {problem}\n    {fix}"),
            None => format!("\n  {problem}"),
        });
        anyhow::bail!("the database isn't ready for [changes]:{}", lines.collect::<String>())
    }
}

fn caching(route: &Route) -> String {
    let span = |millis| match Duration::from_millis(millis) {
        FOREVER => "forever".to_owned(),
        span => humantime::format_duration(span).to_string(),
    };
    let expiry = route.expiry;
    match expiry.ttl {
        _ if !route.cache => "not cached".into(),
        None => "follows the origin's headers".into(),
        Some(ttl) => format!(
            "ttl {}, stale {}, stale_if_error {}",
            span(ttl),
            span(expiry.stale),
            span(expiry.stale_if_error)
        ),
    }
}
