//! Counters, sets, lists, sequences and composed pages.

mod bad_input;
mod configuration;
mod counters;
mod database;
mod example;
mod flushes;
mod format;
mod lists;
mod loads;
mod memory;
mod merged_lists;
mod pages;
mod refused_rows;
mod restores;
mod sequences;
mod sets;
mod topologies;

use serde_json::Value;

use self::database::Database;
use crate::support::*;

/// Flushed only at 100 changes, unless a story lays [`QUICK`] over it.
const LAYERS: &str = r#"
    [counters.views]
    load = "/internal/views/{id}"
    flush = "/internal/views"
    flush_every = "1h"

    [sets.likes]
    load = "/internal/likes/{id}"
    flush = "/internal/likes"
    flush_every = "1h"

    [sets.days]
    storage = "bitmap"

    [lists.feed]
    load = "/internal/feeds/{id}"

    [lists.board]

    [sequences.orders]
"#;

/// The same paths, with nothing else set.
const DEFAULTS: &str = r#"
    counters.views = { load = "/internal/views/{id}", flush = "/internal/views" }
    sets.likes = { load = "/internal/likes/{id}", flush = "/internal/likes" }
    lists.feed = { load = "/internal/feeds/{id}" }
    lists.board = {}
    sequences.orders = {}
"#;

const QUICK: &str = "counters.views.flush_every = '20ms'\nsets.likes.flush_every = '20ms'";

/// A fleet with [`LAYERS`], and `more` laid over them.
async fn start(count: usize, more: &str) -> (Fleet, Database) {
    start_with(count, more, |plan| plan).await
}

async fn start_with(
    count: usize,
    more: &str,
    plan: impl FnOnce(Plan) -> Plan,
) -> (Fleet, Database) {
    launch(count, plan(Fleet::plan(&merge(&[LAYERS, more])))).await
}

async fn launch(count: usize, plan: Plan) -> (Fleet, Database) {
    let fleet = plan.start(count).await;
    let database = Database::behind(&fleet.origin);
    for sidecar in &fleet.sidecars {
        reaches_every_shard(sidecar).await;
    }
    (fleet, database)
}

/// A sidecar counts as connected once it follows the log, but layers use other connections, and a
/// call never waits for one. These reads load and store nothing.
async fn reaches_every_shard(sidecar: &Sidecar) {
    let read = || sidecar.batch((0..20).map(|id| format!("lists/board/{id}")));
    eventually("layers can reach Redis", async || read().await.code != 503).await;
}

/// The admin API in a story's words. Paths start after `/v1/`.
trait Layered {
    fn call(&self, method: &str, path: &str) -> Call;

    fn add(&self, id: &str, by: i64) -> Call {
        self.call("POST", &format!("counters/views/{id}")).json(json!({ "by": by }))
    }

    fn push(&self, list: &str, item: Value) -> Call {
        self.call("POST", &format!("lists/{list}")).json(item)
    }

    fn ids(&self, count: u64) -> Call {
        self.call("POST", "sequences/orders").json(json!({ "count": count }))
    }

    fn batch(&self, paths: impl IntoIterator<Item: std::fmt::Display>) -> Call {
        let paths: Vec<_> = paths.into_iter().map(|path| format!("/v1/{path}")).collect();
        self.call("POST", "batch").json(json!({ "get": paths }))
    }

    async fn ok(&self, method: &str, path: &str) -> Value {
        self.call(method, path).await.status(200).json()
    }

    async fn read(&self, path: &str) -> Value {
        self.ok("GET", path).await
    }

    async fn members(&self, list: &str) -> Vec<String> {
        members_of(&self.read(&format!("lists/{list}?limit=1000")).await)
    }
}

impl Layered for Sidecar {
    fn call(&self, method: &str, path: &str) -> Call {
        self.admin.request(method, &format!("/v1/{path}"))
    }
}

fn members_of(page: &Value) -> Vec<String> {
    let items = page["items"].as_array().unwrap();
    items.iter().map(|item| item["member"].as_str().unwrap().to_owned()).collect()
}

/// The key of one id, such as `key("sets:likes:body", "7")`.
fn key(role: &str, id: &str) -> String {
    format!("seawall:test:live:v1:{{{}}}:{role}:{id}", crc32fast::hash(id.as_bytes()) % 64)
}

async fn expires(redis: &RedisServer, role: &str, id: &str) -> bool {
    let left: i64 = redis.query(&["PTTL", &key(role, id)]).await;
    assert_ne!(left, -2, "there is no {role} of {id}");
    left >= 0
}

async fn all_is_flushed(redis: &RedisServer) {
    eventually("all is flushed", async || redis.keys("*:live:*:since").await.is_empty()).await;
}
