//! The rules and the dashboard in `deploy/`, on a real Prometheus.

use regex::Regex;
use serde_json::Value;
use tempfile::TempDir;
use tokio::process::Command;

use crate::support::{
    database::{Database, Kind},
    *,
};

const SERVICE: &str = r#"
    filters.shops = { source = "/internal/shop-ids", probe = "0/s" }

    [[routes]]
    path = "/shops/{id}"
    ttl = "10m"
    exists = { filter = "shops", id = "{id}" }

    [[routes]]
    path = "/verified"
    ttl = "10m"
    verify = "100%"

    [[routes]]
    path = "/shadowed"
    ttl = "10m"
    shadow = true

    [[routes]]
    path = "/page"
    compose.shop = { get = "/gone", fallback = {} }

    [counters.views]
    load = "/internal/views/{id}"
    flush = "/internal/views"
    flush_at = 1

    [changes]
    invalidate_again = "0s"
    tables."shop.stock" = { paths = ["/stock/{id}"] }
"#;

const SCHEMA: &str = "
    CREATE DATABASE shop;
    CREATE TABLE shop.stock (id INT PRIMARY KEY);
    GRANT REPLICATION SLAVE, REPLICATION CLIENT, SELECT ON *.* TO seawall@'127.0.0.1'";

struct Prometheus {
    api: Client,
    _alive: (Process, Port, TempDir),
}

impl Prometheus {
    /// Runs the shipped configuration, hurried up and pointed at `fleet`, until its first scrapes.
    async fn scraping(fleet: &Fleet) -> Self {
        let (folder, port) = (tempfile::tempdir().unwrap(), Port::reserve());
        let config = read("deploy/prometheus/prometheus.yml")
            .replace("15s", "500ms")
            .replace("rules.yml", repository("deploy/prometheus/rules.yml").to_str().unwrap())
            .replace("seawall-1:9901", &fleet[0].admin.addr().to_string())
            .replace("seawall-2:9901", &fleet[1].admin.addr().to_string());
        std::fs::write(folder.path().join("prometheus.yml"), config).unwrap();

        let mut command = Command::new("prometheus");
        command.current_dir(&folder).arg(format!("--web.listen-address={}", port.addr()));
        let process = Process::spawn(
            command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]),
        );
        process.logged("Server is ready").await;
        let prometheus = Self { api: Client::new(port.addr()), _alive: (process, port, folder) };
        prometheus.reads("sum(up)", 2.0).await;
        prometheus
    }

    /// The values that a graph would show.
    async fn query(&self, query: &str) -> Vec<f64> {
        let query: String = form_urlencoded::byte_serialize(query.as_bytes()).collect();
        let json = self.api.get(&format!("/api/v1/query?query={query}")).await.status(200).json();
        let series = json["data"]["result"].as_array().unwrap().iter();
        let values =
            series.map(|series| series["value"][1].as_str().unwrap().parse::<f64>().unwrap());
        values.filter(|value| value.is_finite()).collect()
    }

    async fn reads(&self, query: &str, expected: f64) {
        let reads =
            async || matches!(self.query(query).await[..], [v] if (v - expected).abs() < 1e-9);
        eventually(&format!("{query} is {expected}"), reads).await;
    }
}

/// Each panel's title with each of its queries, and Grafana's variables filled in but for `$route`.
fn dashboard() -> Vec<(String, String)> {
    let dashboard: Value = serde_json::from_str(&read("deploy/grafana/seawall.json")).unwrap();
    let mut queries = Vec::new();
    for panel in dashboard["panels"].as_array().unwrap() {
        for target in panel["targets"].as_array().into_iter().flatten() {
            let query = target["expr"].as_str().unwrap().replace("$__rate_interval", "5m");
            let query = query.replace("$job", "blog");
            queries.push((panel["title"].as_str().unwrap().to_owned(), query));
        }
    }
    queries
}

/// Uses each feature that has panels of its own.
async fn side_traffic(fleet: &Fleet, database: &Database) {
    database.sql("INSERT INTO shop.stock VALUES (1); TRUNCATE shop.stock").await;
    fleet.origin.remove("/gone");
    for path in ["/verified", "/shadowed", "/page"].repeat(3) {
        fleet[0].get(path).await.status(200);
    }
    fleet.origin.reply("/internal/views/1", "0");
    let increment = fleet[0].admin.request("POST", "/v1/counters/views/1");
    increment.json(json!({ "by": 1 })).await.status(200);
}

/// Both sidecars get the same mix, so that it doesn't matter how `rate` weighs them.
async fn traffic(fleet: &Fleet, round: u32) -> Vec<Answer> {
    let mut answers = Vec::new();
    for (this, other, first) in [(&fleet[0], &fleet[1], 10), (&fleet[1], &fleet[0], 20)] {
        for id in first..first + 10 {
            let path = format!("/shops/{round}{id}");
            for sidecar in [this, this, other, other] {
                answers.push(sidecar.get(&path).await);
            }
        }
        answers.push(this.put("/shops/1", "new").await);
        answers.push(this.get("/shops/1").await);
        answers.push(this.get("/shops/1").header("authorization", "Bearer ann").await);
        answers.push(this.get("/shops/987654321").await);
    }
    answers
}

#[tokio::test]
async fn every_dashboard_query_has_data_and_the_hit_rate_is_what_the_client_counted() {
    let origin = Origin::start().await;
    origin.collection("/shops", 1..=300);
    origin.list_ids("/internal/shop-ids", "/shops");
    let database = Database::start(Kind::Mysql, &[]).await;
    database.sql(SCHEMA).await;
    let toml = merge(&[SERVICE, &format!("changes.mysql = {:?}", database.url())]);
    let fleet = Fleet::plan(&toml).origin(&origin).start(2).await;
    let following = r#"seawall_changes_state{state="following"}"#;
    eventually("the feed is followed", async || fleet.metric(following).await == 1.0).await;
    for sidecar in &fleet.sidecars {
        sidecar.metric_is("seawall_filter_ready", 1.0).await;
    }
    let prometheus = Prometheus::scraping(&fleet).await;

    // A route's counters appear with its first request. This one leaves the hits and misses at zero.
    let mut answers = Vec::new();
    for sidecar in &fleet.sidecars {
        answers.push(sidecar.get("/shops/1").header("authorization", "Bearer ann").await);
    }
    prometheus.reads("sum(seawall_requests_total{route='/shops/{id}'})", 2.0).await;

    // Some series appear with their first event, and have a rate only from their second.
    for round in [1, 2] {
        side_traffic(&fleet, &database).await;
        answers.extend(traffic(&fleet, round).await);
        let requests = "sum(seawall_requests_total{route='/shops/{id}'})";
        prometheus.reads(requests, answers.len() as f64).await;
    }

    let total = |of: &[Outcome]| of.iter().map(|&o| count(&answers, o)).sum::<usize>() as f64;
    let hits = total(&[L1Hit, L2Hit, Stale, Collapsed]);
    let hit_rate = hits / (hits + total(&[Miss, Revalidated]));
    assert!((0.5..0.9).contains(&hit_rate), "{hit_rate}");
    prometheus.reads("job_route:seawall_hits:ratio_rate5m{route='/shops/{id}'}", hit_rate).await;

    let queries = dashboard();
    assert_eq!(queries[0].0, "Hit rate by route");
    for (title, query) in queries {
        let [everywhere, query] = [".*", "/shops/.*"].map(|route| query.replace("$route", route));
        let has_data = async || !prometheus.query(&everywhere).await.is_empty();
        eventually(&format!("{title:?} has data for {everywhere}"), has_data).await;
        if title.starts_with("Hit rate") {
            prometheus.reads(&query, hit_rate).await;
        } else if title == "Origin load saved" {
            let calls = origin.count("/shops/*") as f64;
            // `rate` can only estimate the share of the first two requests.
            let saved = 1.0 - calls / answers.len() as f64;
            prometheus.reads(&format!("abs(({query}) - {saved}) < bool 0.02"), 1.0).await;
        }
    }

    // The rules' own tests make their series up, so a renamed metric would pass them.
    let rules = read("deploy/prometheus/rules.yml");
    for metric in Regex::new(r"[^:](seawall_\w+)").unwrap().captures_iter(&rules) {
        assert!(!prometheus.query(&metric[1]).await.is_empty(), "no {}", &metric[1]);
    }
    assert_eq!(prometheus.query("ALERTS").await, [0.0; 0], "a healthy fleet raises no alert");
}

#[tokio::test]
async fn the_alerts_see_an_error_that_is_a_routes_first_request() {
    let fleet = Fleet::start(2, SHOPS).await;
    let prometheus = Prometheus::scraping(&fleet).await;
    assert_eq!(prometheus.query("{route='/shops/{id}'}").await, [0.0; 0]);

    fleet.origin.reply("/shops/1", Reply::raw("garbage"));
    fleet[0].get("/shops/1").await.status(502);
    prometheus.reads("job_route_outcome:seawall_requests:rate5m{outcome='error'} * 300", 1.0).await;
    for alert in ["SeawallErrors", "SeawallOriginFailing"] {
        prometheus
            .reads(&format!("ALERTS{{alertname='{alert}', route='/shops/{{id}}'}}"), 1.0)
            .await;
    }
}

#[tokio::test]
async fn the_rules_pass_their_tests_and_every_alert_is_tested() {
    let files = ["deploy/prometheus/rules.test.yml", "deploy/prometheus/day.test.yml"];
    let mut promtool = Command::new("promtool");
    run(promtool.args(["test", "rules"]).args(files.map(repository))).await.succeeds();

    let (rules, tests) = (read("deploy/prometheus/rules.yml"), files.map(read).concat());
    for alert in Regex::new(r"- alert: (\w+)").unwrap().captures_iter(&rules) {
        assert!(
            tests.contains(&format!("alertname: {}\n", &alert[1])),
            "{} is untested",
            &alert[1]
        );
    }
}
