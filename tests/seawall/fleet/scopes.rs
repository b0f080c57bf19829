//! Forgetting old purges costs only the entries that they could have touched.

use std::time::Instant;

use futures_util::{StreamExt, stream};

use super::{history::Rows, *};

/// The routes share a prefix, and the catch-all is implied.
const ROUTES: &str = r#"
    defaults.ttl = "1h"
    routes = [
        { path = "/api/{tenant}/shops/{id}", tags = ["shop:{id}"] },
        { path = "/api/{tenant}/orders/{id}", tags = ["order:{id}"] },
        { path = "/me/{id}", credentials = "per-user" },
    ]
"#;

fn shop(id: usize) -> String {
    format!("/api/acme/shops/{id}")
}

fn order(id: usize) -> String {
    format!("/api/tenant-{id}/orders/{id}")
}

/// Stores 300 shops through the first sidecar: a hundred for each reader in `hits`.
async fn store_shops(fleet: &Fleet) {
    for path in (0..300).map(shop) {
        fleet[0].connected().await;
        fleet[0].get(&path).await.status(200);
    }
    // On a busy machine, Redis may be too slow for one or two.
    let are_stored = async || fleet.redis().keys("seawall:test:e*").await.len() >= 298;
    eventually("the shops are in Redis", are_stored).await;
}

/// Of a hundred shops each: hits in L1, from L2 on a peer, and from L2 on a new replica.
async fn hits(fleet: &mut Fleet) -> [usize; 3] {
    let new = fleet.add().await;
    assert_eq!([fleet.metric(VANISHED).await, fleet[0].metric(EPOCHS).await], [0.0, 1.0]);
    let mut hits = [0; 3];
    for (place, (reader, tier)) in [(0, L1Hit), (1, L2Hit), (new, L2Hit)].into_iter().enumerate() {
        for id in place * 100..(place + 1) * 100 {
            fleet[reader].connected().await;
            hits[place] += usize::from(fleet[reader].get(&shop(id)).await.served() == tier);
        }
    }
    hits
}

#[tokio::test]
async fn forgotten_purges_of_one_route_leave_another_warm() {
    let mut fleet = Fleet::start(2, ROUTES).await;
    store_shops(&fleet).await;
    warm(&fleet, &order(0)).await;
    fleet.origin.set(&order(0), "");
    // 210,000 in all, which is more than a sidecar remembers. The calls are small and wait for
    // both sidecars, so that a busy machine keeps neither silent long enough to count as vanished.
    // The paths have few parents, since those are the scopes while a sidecar is behind.
    let order = |id| format!("/api/tenant-{}/orders/{id}", id % 50);
    for call in 0..420 {
        let paths: Vec<_> = (call * 500..(call + 1) * 500).map(order).collect();
        fleet[0].purge(json!({ "paths": paths })).await;
        tokio::join!(fleet[0].connected(), fleet[1].connected());
    }
    fleet[0].metric_is(QUEUED, 0.0).await;
    fleet.redis().run(&["XTRIM", &control("log"), "MAXLEN", "10"]).await;

    let hits = hits(&mut fleet).await;
    assert!(hits.iter().all(|hits| *hits >= 95), "{hits:?}");
    // The first purge is forgotten everywhere, and is obeyed all the same.
    for sidecar in fleet.sidecars.iter().rev() {
        sidecar.get(&order(0)).await.version(1);
    }
}

#[tokio::test]
async fn every_kind_of_purge_keeps_a_few_floors_that_a_new_replica_obeys() {
    let mut fleet = Fleet::start(2, ROUTES).await;
    let user = |sidecar: &Sidecar, id: usize| sidecar.with("authorization", format!("Bearer {id}"));
    store_shops(&fleet).await;
    for path in (0..3).map(order) {
        warm(&fleet, &path).await;
        fleet.origin.set(&path, "");
    }
    user(&fleet[0], 0).get("/me/0").await.version(0);
    fleet.origin.set("/me/0", "");

    // More of each than one event has scopes.
    let many = |name: fn(usize) -> String| (2..200).map(name).collect::<Vec<_>>();
    fleet[0].connected().await;
    fleet[0].purge(json!({ "prefixes": many(order) })).await;
    fleet[0].purge(json!({ "tags": many(|id| format!("order:{}", id - 1)) })).await;
    for id in [0].into_iter().chain(200..300) {
        user(&fleet[0], id).put(&order(id), "").await.status(200);
    }
    fleet[0].metric_is(QUEUED, 0.0).await;
    fleet[1].connected().await;
    fleet.redis().run(&["XTRIM", &control("log"), "MAXLEN", "10"]).await;

    let floors: usize = fleet.redis().query(&["HLEN", &control("floors")]).await;
    assert!(floors < 20, "{floors} floors");
    let hits = hits(&mut fleet).await;
    assert!(hits.iter().all(|hits| *hits >= 95), "{hits:?}");
    for (id, version) in [(0, 2), (1, 1), (2, 1)] {
        fleet[2].get(&order(id)).await.version(version);
    }
    user(&fleet[2], 0).get("/me/0").await.version(1);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "takes over a minute; see docs/internals/history-check.md"]
async fn a_minute_of_writes_to_one_route_leaves_another_warm() {
    const RATE: usize = 2000;
    let origin = Rows::serve(1).await;
    let toml = format!("origin.url = {:?}\n{ROUTES}", origin.url());
    let mut fleet = Fleet::plan(&toml).processes().start(2).await;
    store_shops(&fleet).await;

    let start = Instant::now();
    let write = async |id: usize| {
        tokio::time::sleep_until((start + secs(id as u64) / RATE as u32).into()).await;
        fleet[id % 2].put(&order(id), "").await.status(200);
    };
    stream::iter(0..60 * RATE).for_each_concurrent(128, write).await;
    let rate = (60 * RATE) as f64 / start.elapsed().as_secs_f64();
    // Writes share records, so on some machines the log would still hold them all.
    fleet.redis().run(&["XTRIM", &control("log"), "MAXLEN", "1000"]).await;

    let hits = hits(&mut fleet).await;
    println!("{rate:.0} writes a second; hits of 100 in L1, on a peer, on a new replica: {hits:?}");
    assert!(rate > RATE as f64 * 0.98, "the machine was too slow");
    assert!(hits.iter().all(|hits| *hits >= 95));
}
