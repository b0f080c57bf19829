//! Reports a Redis that may evict keys without a lifetime: those hold what nobody else has.

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use prometheus::IntGauge;

use super::{
    Layer,
    keys::Bucket,
    store::{Job, script},
};
use crate::redis::Script;

static POLICY: LazyLock<Script> = script!("policy.lua", "no-writes");

const EVERY: Duration = Duration::from_secs(30);
const AFTER_ERROR: Duration = Duration::from_millis(500);

pub async fn watch(layer: Arc<Layer>, is_unsafe: IntGauge) {
    // The keys only lead the script to each shard.
    let job =
        |bucket| Job { bucket, keys: layer.keys.of_bucket(bucket, &["birth"]), args: Vec::new() };
    let jobs: Vec<_> = Bucket::all().map(job).collect();
    loop {
        let asked = layer.store.run_each::<String>("layer_policy", &POLICY, &[], &jobs).await;
        if let Ok(policies) = &asked {
            let policy = policies.iter().find(|policy| policy.starts_with("allkeys"));
            if let Some(policy) = policy.filter(|_| is_unsafe.get() == 0) {
                tracing::warn!(
                    "Redis's maxmemory-policy is {policy}, which can evict unflushed changes and other data that only Redis has: use noeviction or a volatile- policy"
                );
            }
            is_unsafe.set(policy.is_some().into());
        }
        tokio::time::sleep(if asked.is_ok() { EVERY } else { AFTER_ERROR }).await;
    }
}
