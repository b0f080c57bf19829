//! The harness. A story starts with `use crate::support::*;` and a [`Fleet`].
//!
//! ```ignore
//! let fleet = Fleet::start(2, SHOPS).await;
//! let slow = fleet.origin.hold("/shops/1");
//! let reader = fleet[0].spawn_get("/shops/1");
//! slow.reached().await;
//! fleet[1].put("/shops/1", "new").await.status(200);
//! slow.reply("old");
//! reader.await;
//! fleet[0].get("/shops/1").await.outcome(Miss).body("new");
//! ```

mod answer;
pub mod application;
mod certificates;
mod client;
mod command;
pub mod database;
mod fleet;
mod hosted;
mod metrics;
mod origin;
pub mod peers;
mod port;
mod process;
pub mod redis;
pub mod relay;
mod repository;
mod settings;
mod sidecar;
mod signer;
mod wait;
mod wire;

pub use self::certificates::Certificates;
pub use seawall::{
    Cause,
    Outcome::{self, Bypass, Collapsed, L1Hit, L2Hit, Miss, Refused, Revalidated, Stale},
    Reason,
};
pub use serde_json::json;

pub use self::{
    answer::{Answer, Streaming, assert_many_hits, count},
    client::{Call, Client, Pending, all},
    command::{Ran, binary, run, seawall},
    fleet::{Fleet, Plan},
    metrics::Metrics,
    origin::{Origin, Reply, Seen},
    port::Port,
    process::Process,
    redis::RedisServer,
    relay::Relay,
    repository::{files, read, repository},
    settings::merge,
    sidecar::Sidecar,
    signer::Signer,
    wait::{DEADLINE, eventually, millis, secs, within},
    wire::Wire,
};

/// One route with a lifetime that no test outlasts by accident.
pub const SHOPS: &str = r#"
    [[routes]]
    path = "/shops/{id}"
    ttl = "60s"
"#;

/// What `--ttl 30s` with no routes means.
pub const ONE_LINER: &str = "defaults.ttl = '30s'";

/// One sidecar without Redis, whose `/shops/{id}` has a `ttl` of 60 s and these further keys.
pub async fn shops(keys: &str) -> Fleet {
    Fleet::without_redis(&format!("{SHOPS}{keys}")).await
}
