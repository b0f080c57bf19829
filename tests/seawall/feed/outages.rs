//! Nothing is missed when a follower, the database or Redis goes away.

use super::{
    rows::each_kind_of_change_purges_its_row,
    shop::{self, *},
};
use crate::support::{
    database::Kind,
    redis::{Cluster, Sentinels, Setup},
    *,
};

on_each_database!(
    what_changed_while_nobody_followed_is_purged,
    a_rolling_restart_keeps_the_cache_and_misses_no_change,
);

/// MySQL resumes from the checkpoint. PostgreSQL has a new slot, and so purges every table.
async fn what_changed_while_nobody_followed_is_purged(kind: Kind) {
    let mut database = shop::database(kind).await;
    let line = Relay::start(database.addr()).await;
    let mut fleet = Fleet::start(2, &toml(&kind.url_at(line.addr()), "")).await;
    let expected = if kind == Kind::Mysql { &ITEM_1 } else { FOLLOWED };
    follower(&fleet).await;
    eventually("there is a checkpoint", async || checkpoint(&fleet).await.is_some()).await;

    // Seawall doesn't hold up an orderly shutdown.
    tokio::time::sleep(millis(500)).await;
    let cached = Cached::on(&fleet[0], &PAGES).await;
    database.shut_down().await;
    line.cut();
    fleet[0].metric_is(UP_TO_DATE, 0.0).await;
    fleet[0].get("/about").await.outcome(L1Hit);
    database.restart(&[]).await;
    database.sql(UPDATE).await;
    line.restore();
    settle(&database, &fleet).await;
    assert_eq!(cached.purged(&fleet[0]).await, expected);
    assert_eq!(purged(&database, &fleet, &PAGES, UPDATE).await, ITEM_1);

    // This comes last, since some seconds after a kill every entry becomes unconfirmed.
    let first = follower(&fleet).await;
    tokio::time::sleep(millis(500)).await;
    let cached = Cached::on(&fleet[1 - first], &PAGES).await;
    fleet.sidecars.remove(first).kill();
    database.sql(UPDATE).await;
    settle(&database, &fleet).await;
    assert_eq!(cached.purged(&fleet[0]).await, expected);
}

async fn a_rolling_restart_keeps_the_cache_and_misses_no_change(kind: Kind) {
    let database = shop::database(kind).await;
    let rows: Vec<_> = (3..=200).map(|id| format!("({id}, 0)")).collect();
    database.sql(&format!("INSERT INTO shop.items VALUES {}", rows.join(","))).await;
    let toml = toml(&database.url(), "changes.invalidate_again = '500ms'");
    let mut fleet = Fleet::plan(&toml).processes().start(3).await;
    follower(&fleet).await;
    tokio::time::sleep(millis(800)).await;
    let pages: Vec<_> = (1..=200).map(|id| format!("/items/{id}")).collect();
    let cached = Cached::on(&fleet[0], &Vec::from_iter(pages.iter().map(String::as_str))).await;

    // Each restart is of the follower, which is the worst order. A row changes before, during and
    // after each hand-over.
    let mut changed = 1..;
    let mut change = async || {
        let id = changed.next().unwrap();
        database.sql(&format!("UPDATE shop.items SET stock = 1 WHERE id = {id}")).await;
    };
    for _ in 0..3 {
        let leaving = follower(&fleet).await;
        change().await;
        tokio::join!(fleet[leaving].drain(), async {
            tokio::time::sleep(millis(400)).await;
            change().await;
        });
        change().await;
        fleet.restart(leaving).await;
    }
    settle(&database, &fleet).await;
    let purged = cached.purged(&fleet[0]).await;
    assert!(pages[..9].iter().all(|page| purged.contains(page)), "{purged:?}");
    assert!(purged.len() <= pages.len() / 20, "{} of {} were lost", purged.len(), pages.len());
}

#[tokio::test]
async fn the_feed_works_on_sentinel_and_goes_on_after_a_failover() {
    let (setup, kind) = (Setup::redis(), Kind::Postgres);
    let (database, group) = tokio::join!(shop::database(kind), Sentinels::start(&setup, ""));
    let fleet = Fleet::plan(&toml(&database.url(), "")).redis_url(group.url()).start(2).await;
    follower(&fleet).await;
    each_kind_of_change_purges_its_row(&database, &fleet).await;

    group.fail_over().await;
    eventually("a row again purges only its own pages", async || {
        let synced = fleet[0].admin.post("/v1/changes/sync", "").await;
        synced.json()["status"] == "applied"
            && purged(&database, &fleet, &PAGES, UPDATE).await == ITEM_1
    })
    .await;
}

#[tokio::test]
async fn the_feed_works_on_a_cluster() {
    let (setup, kind) = (Setup::redis(), Kind::Postgres);
    let (database, cluster) = tokio::join!(shop::database(kind), Cluster::start(&setup));
    let fleet = Fleet::plan(&toml(&database.url(), "")).redis_url(cluster.url()).start(2).await;
    follower(&fleet).await;
    each_kind_of_change_purges_its_row(&database, &fleet).await;
}
