use super::*;
use crate::support::redis::{Cluster, Sentinels, Setup};

/// Runs every script, on ids that lie on every shard.
async fn everything_works(fleet: &Fleet, database: &Database, round: &str) {
    let ids: Vec<_> = (0..20).map(|id| format!("{round}{id}")).collect();
    fleet.origin.reply("/internal/feeds/*", json!([{ "member": "old", "score": 1 }]));
    for id in &ids {
        fleet[0].add(id, 1).header("idempotency-key", "k").await.status(200);
        fleet[1].ok("PUT", &format!("sets/likes/{id}/u1")).await;
        fleet[0].ok("PUT", &format!("sets/days/{id}/3")).await;
        assert_eq!(
            fleet[1].ok("DELETE", &format!("lists/board/{id}/u1")).await["rank"],
            Value::Null
        );
    }
    fleet[0].batch(ids.iter().map(|id| format!("lists/feed/{id}"))).await.status(200);
    let pushed = fleet[1].push("feed", json!({ "ids": ids, "member": "new", "score": 2 })).await;
    assert_eq!(pushed.json()["pushed"], 20);
    for count in [20, 5] {
        let add = fleet[0].push("board", json!({ "ids": ids[..count], "member": "u1", "by": 1 }));
        add.header("idempotency-key", count).await.status(200);
    }

    let merged =
        fleet[0].read(&format!("lists/feed/{round}0?with=board/{}", ids.join(",board/"))).await;
    assert_eq!(members_of(&merged), ["u1", "new", "old"]);
    let mut firsts = Vec::new();
    for sidecar in &fleet.sidecars {
        firsts.push(sidecar.ids(1).await.status(200).json()["first"].as_u64().unwrap());
    }
    assert!(firsts[0] < firsts[1]);

    let paths = |id| {
        [
            format!("lists/board/{id}/u1"),
            format!("lists/feed/{id}/old"),
            format!("sets/days/{id}/3"),
        ]
    };
    let answers = fleet[1].batch(ids.iter().flat_map(paths)).await.status(200).json();
    for (index, id) in ids.iter().enumerate() {
        assert_eq!(answers[3 * index]["score"], if index < 5 { 2 } else { 1 });
        assert_eq!(answers[3 * index + 1]["rank"], 2);
        assert_eq!(answers[3 * index + 2]["present"], true);
        database.has_views(id, 101).await;
        eventually("the like is flushed", async || database.likers(id) == ["u1"]).await;
    }
}

const CALM: &str = "counters.views.flush_every = '200ms'\nsets.likes.flush_every = '200ms'";

#[tokio::test]
async fn everything_works_on_a_cluster() {
    let cluster = Cluster::start(&Setup::redis()).await;
    let (fleet, database) = start_with(2, CALM, |plan| plan.redis_url(cluster.url())).await;
    everything_works(&fleet, &database, "a").await;
    for node in &cluster.nodes {
        assert!(!node.keys("*:views:head:*").await.is_empty());
    }
    cluster.nodes[2].run(&["CONFIG", "SET", "maxmemory-policy", "allkeys-lfu"]).await;
    fleet[0].reload(LAYERS).await.unwrap();
    fleet[0].metric_is("seawall_layer_eviction_unsafe", 1.0).await;
}

#[tokio::test]
async fn unflushed_changes_survive_a_sentinel_failover() {
    let group = Sentinels::start(&Setup::redis(), "").await;
    let (fleet, database) = start_with(2, "", |plan| plan.redis_url(group.url())).await;
    fleet[0].add("7", 5).header("idempotency-key", "k").await.status(200);
    let has_it = async || group.nodes[1].keys("*:once:*").await.len() == 1;
    eventually("the replica has the change", has_it).await;
    group.knows_the_replica().await;
    group.nodes[0].kill();
    group.fail_over().await;

    for sidecar in &fleet.sidecars {
        let retry = || sidecar.add("7", 5).header("idempotency-key", "k");
        eventually("it is back", async || retry().await.code == 200).await;
        sidecar.reload(&merge(&[LAYERS, CALM])).await.unwrap();
    }
    database.has_views("7", 105).await;
    everything_works(&fleet, &database, "b").await;
}

#[tokio::test]
async fn everything_works_on_valkey() {
    let valkey = Setup::valkey().start().await;
    let (fleet, database) = start_with(2, CALM, |plan| plan.redis_url(valkey.url())).await;
    everything_works(&fleet, &database, "a").await;
}

#[tokio::test]
async fn everything_works_on_shards_behind_one_address_without_info() {
    let service = Cluster::behind_one_address().await;
    let plan = |plan: Plan| plan.redis_url(service.nodes[0].url());
    let (fleet, database) = start_with(2, CALM, plan).await;
    everything_works(&fleet, &database, "a").await;
}

#[tokio::test]
async fn no_call_fails_or_counts_twice_while_its_slot_moves_to_a_new_shard() {
    let mut cluster = Cluster::start(&Setup::redis()).await;
    let (fleet, database) = launch(1, Fleet::plan(DEFAULTS).redis_url(cluster.url())).await;
    fleet[0].add("7", 1).await.status(200);
    let new = cluster.add_empty_shard().await;

    let mut calls = Vec::new();
    let meanwhile = async || {
        calls.push(fleet[0].add("7", 1).spawn());
        tokio::time::sleep(millis(200)).await;
    };
    cluster.move_slot(&key("counters:views:head", "7"), new, meanwhile).await;
    assert!(calls.len() >= 3);
    let total = 101 + calls.len() as i64;
    for answer in all(calls).await {
        answer.status(200);
    }
    assert_eq!(fleet[0].read("counters/views/7").await["value"], total);
    database.has_views("7", total).await;
}
