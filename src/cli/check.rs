//! `seawall check`.

mod routes;

use std::path::PathBuf;

use self::routes::Summary;
use super::output::{one_line, print};
use crate::{
    config::{
        Config, Overrides,
        auth::{AuthMethod, KeySource},
    },
    feed::{self, SetupIssue},
    fleet,
    guard::{
        self,
        auth::{key_set::KeySet, keys},
        filter::{self, bloom::Digests, error::ListError},
    },
    layers,
    origin::Origin,
    redis::{
        Dialer, LEASE, Redis,
        check::{self, Diagnosis, Needs},
    },
    store,
    system::Supervisor,
    telemetry::{Catalogue, OriginMetrics, RedisMetrics},
};

#[derive(clap::Args)]
pub(crate) struct Check {
    /// The configuration file.
    #[arg(
        long,
        short,
        env = "SEAWALL_CONFIG",
        value_name = "FILE",
        required_unless_present = "origin"
    )]
    config: Option<PathBuf>,
    #[command(flatten)]
    overrides: Overrides,
    /// Don't connect to Redis, the database of [changes], or the URL of auth.jwt.keys.
    #[arg(long)]
    offline: bool,
    /// Print JSON.
    #[arg(long)]
    json: bool,
}

impl Check {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let config = Config::load(self.config.as_deref(), &self.overrides)?;
        // These read the certificates, and connect to nothing.
        let catalogue = Catalogue::default();
        config.server.load_tls()?;
        let budget = config.l1.budget(config.l1.bytes(None));
        Origin::new(
            &config.origin,
            config.server.max_connections,
            &budget,
            OriginMetrics::new(&catalogue),
        )?;
        let redis_metrics = RedisMetrics::new(&catalogue);
        if let Some(redis) = &config.redis {
            Dialer::new(redis, &redis.location()?, redis_metrics.clone(), Supervisor::default())?;
        }

        let keys = self.keys(&config).await?;
        let unread_files = self.id_files(&config).await?;

        let redis = config.redis.as_ref().filter(|_| !self.offline);
        let mut diagnosis = Diagnosis::default();
        if let Some(redis) = redis {
            let has_layers = !config.layers.is_empty() || !config.sequences.is_empty();
            let keeps_records = config.layers.iter().any(|layer| !layer.is_copy());
            let for_layers = if has_layers { layers::SCRIPTS } else { &[] };
            let others = [&[&LEASE], fleet::SCRIPTS, store::SCRIPTS, guard::SCRIPTS, feed::SCRIPTS];
            let scripts = [&others.concat(), for_layers].concat();
            let redis = Redis::start(redis, redis_metrics, &Supervisor::default())?;
            diagnosis =
                check::diagnose(&redis, &Needs { scripts, has_layers, keeps_records }).await;
        }
        let feed = config.changes.as_ref().filter(|_| !self.offline);
        let issues = match feed {
            Some(feed) => feed::diagnose(feed).await,
            None => Vec::new(),
        };
        // An optional fix may have to run between two others, so a failure lists them all.
        let is_ready = issues.iter().all(|issue| issue.is_optional);
        let (advice, feed_faults) = if is_ready { (issues, vec![]) } else { (vec![], issues) };
        let fault = |problem: &String| SetupIssue::new(one_line(problem), None);
        self.fail_on(&Vec::from_iter(diagnosis.faults.iter().map(fault)), &feed_faults)?;

        let skipped = keys.iter().flat_map(|keys| &keys.skipped);
        diagnosis.warnings.extend(skipped.map(|cause| format!("auth.jwt.keys: {cause}")));

        diagnosis.warnings.extend(unread_files.into_iter().chain(routes::idle_tags(&config)));

        let routes: Vec<_> = config.routes.all().iter().map(|route| Summary::of(route)).collect();
        let internal: Vec<_> =
            config.routes.internal().iter().map(|pattern| pattern.shape()).collect();
        if self.json {
            return print(serde_json::json!({
                "ok": true, "routes": routes, "internal": internal, "warnings": diagnosis.warnings,
                "changes": advice,
            }));
        }
        print("The configuration is ok.")?;
        if let Some(keys) = &keys {
            print(format!(
                "Tokens are verified with these keys: {}.",
                keys.described().join(", ")
            ))?;
        }
        if redis.is_some() {
            print("Redis takes the login, and runs Seawall's commands and scripts.")?;
        }
        for warning in &diagnosis.warnings {
            print(format!("Warning: {}.", one_line(warning)))?;
        }
        if let Some(feed) = feed {
            print(format!("The database at {:?} can be followed.", feed.server))?;
        }
        if !advice.is_empty() {
            print(format!("Warning:{}", list(&advice)))?;
        }
        let mut rows = Vec::new();
        for route in &routes {
            rows.push((route.path.as_str(), route.caching.clone()));
            rows.extend(route.details().map(|line| ("", one_line(&line))));
        }
        rows.extend(internal.iter().map(|path| (&**path, "internal: clients get 404".into())));
        let width = rows.iter().map(|(path, _)| path.len()).max().unwrap_or(0);
        rows.iter().try_for_each(|(path, what)| print(format!("  {path:width$}  {what}")))
    }

    /// Reads each filter's file as `run` does. Offline, one that isn't there is only a warning.
    async fn id_files(&self, config: &Config) -> anyhow::Result<Vec<String>> {
        let mut warnings = Vec::new();
        for (name, table) in &config.filters {
            let Some(file) = table.file.clone() else { continue };
            let problem = match filter::read_file(file, Digests::new(table.max_ids)).await {
                Ok(ids) if ids.count() > 0 => continue,
                Ok(_) => "it is empty".to_owned(),
                Err(error @ ListError::Unreachable(_)) if self.offline => {
                    warnings.push(format!("filters.{name}.file: {error}"));
                    continue;
                }
                Err(error) => one_line(&error.to_string()),
            };
            let problem = format!("filters.{name}.file: {problem}");
            if self.json {
                print(serde_json::json!({ "ok": false, "filters": problem }))?;
            }
            anyhow::bail!(problem);
        }
        Ok(warnings)
    }

    /// The keys of `auth.jwt`, unless they lie at a URL and the check is offline.
    async fn keys(&self, config: &Config) -> anyhow::Result<Option<KeySet>> {
        let Some(AuthMethod::Jwt(jwt)) = config.auth.as_ref().map(|auth| &auth.method) else {
            return Ok(None);
        };
        if self.offline && matches!(jwt.keys, KeySource::Url { .. }) {
            return Ok(None);
        }
        let problem = match keys::read(&jwt.keys).await {
            Ok(keys) if keys.described().is_empty() => format!("{}: it has no keys", jwt.keys),
            Ok(keys) => return Ok(Some(keys)),
            Err(error) => one_line(&format!("{error:#}")),
        };
        if self.json {
            print(serde_json::json!({ "ok": false, "keys": problem }))?;
        }
        anyhow::bail!("auth.jwt.keys: {problem}")
    }

    fn fail_on(&self, redis: &[SetupIssue], changes: &[SetupIssue]) -> anyhow::Result<()> {
        let database = match changes.iter().any(|issue| issue.fix.is_some()) {
            true => "the database isn't ready to be followed (the fixes need its administrator)",
            false => "the database can't be followed",
        };
        let parts =
            [("Redis isn't ready (--offline checks only the file)", redis), (database, changes)];
        let reports: Vec<_> = (parts.iter().filter(|(_, faults)| !faults.is_empty()))
            .map(|(title, faults)| format!("{title}:{}", list(faults)))
            .collect();
        if reports.is_empty() {
            return Ok(());
        }
        if self.json {
            print(serde_json::json!({ "ok": false, "redis": redis, "changes": changes }))?;
        }
        anyhow::bail!(reports.join("\n"))
    }
}

/// If there are fixes, the list can be pasted into an SQL shell: its prose becomes comments.
fn list(issues: &[SetupIssue]) -> String {
    let comment = if issues.iter().any(|issue| issue.fix.is_some()) { "-- " } else { "" };
    let lines = |SetupIssue { problem, fix, .. }: &SetupIssue| match fix {
        Some(sql) if sql.contains(';') => format!("\n  {comment}{problem}\n  {sql}"),
        Some(advice) => format!("\n  {comment}{problem}: {advice}"),
        None => format!("\n  {comment}{problem}"),
    };
    issues.iter().map(lines).collect()
}
