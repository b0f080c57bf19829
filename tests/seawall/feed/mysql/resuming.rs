//! Nothing is missed when a follower, the database or its binlog goes away.

use crate::feed::shop::{self, *};
use crate::support::{
    database::{Database, Kind, is_mysql},
    *,
};

#[tokio::test]
async fn the_feed_misses_nothing_through_outages() {
    let mut database = shop::database(Kind::Mysql).await;
    another_sidecar_makes_up_for_a_follower_that_died_before_it_published(&database).await;

    let line = Relay::start(database.addr()).await;
    let fleet = Fleet::start(1, &toml(&Kind::Mysql.url_at(line.addr()), "")).await;
    follower(&fleet).await;

    let rotated = format!("FLUSH BINARY LOGS; {UPDATE}; FLUSH BINARY LOGS");
    assert_eq!(purged(&database, &fleet, &PAGES, &rotated).await, ITEM_1);

    let cached = away(&database, &fleet, &line).await;
    database.sql(&rotated).await;
    assert_eq!(back(&database, &fleet, &line, cached).await, ITEM_1);

    // The server goes down under the follower, once in good order and once with a crash.
    saved(&database, &fleet).await;
    let cached = Cached::on(&fleet[0], &PAGES).await;
    database.shut_down().await;
    fleet[0].metric_is(FAILING, 1.0).await;
    fleet[0].get("/about").await.outcome(L1Hit);
    line.cut();
    database.restart(&[]).await;
    database.sql(UPDATE).await;
    database.restart(&[]).await;
    assert!(fleet.metric("seawall_changes_lag_seconds").await > 0.0);
    assert_eq!(back(&database, &fleet, &line, cached).await, ITEM_1);

    // Today's columns say nothing of the row from before the change.
    let cached = away(&database, &fleet, &line).await;
    database.sql(&format!("{UPDATE}; ALTER TABLE shop.items ADD aisle INT DEFAULT 7 FIRST")).await;
    assert_eq!(back(&database, &fleet, &line, cached).await, ITEMS);

    // Nor do today's keys name the parent whose delete cascaded.
    let key = "CREATE TABLE aisles (id INT PRIMARY KEY); INSERT INTO aisles VALUES (7);
        ALTER TABLE items ADD FOREIGN KEY (aisle) REFERENCES aisles (id) ON DELETE SET NULL";
    assert_eq!(purged(&database, &fleet, &PAGES, key).await, ITEMS);
    let cached = away(&database, &fleet, &line).await;
    database.sql("USE shop; DELETE FROM aisles; RENAME TABLE aisles TO lanes").await;
    assert_eq!(back(&database, &fleet, &line, cached).await, ITEMS);
    assert_eq!(fleet.metric(&wide("position")).await, 3.0);

    a_lost_place_purges_every_table(&mut database, &fleet, &line).await;
}

async fn another_sidecar_makes_up_for_a_follower_that_died_before_it_published(
    database: &Database,
) {
    let fleet = Fleet::plan(&toml(&database.url(), "")).relayed().start(2).await;
    let first = follower(&fleet).await;
    let heir = &fleet[1 - first];
    saved(database, &fleet).await;
    let cached = Cached::on(heir, &PAGES).await;

    // Its log calls hang, while those that save its place would pass.
    fleet.relay(first).stall_requests(":v2:log");
    database.sql(UPDATE).await;
    fleet[first].metric_is(r#"seawall_changes_rows_total{table="shop.items"}"#, 1.0).await;
    tokio::time::sleep(millis(300)).await;
    fleet[first].kill();
    fleet.relay(first).cut();
    database.sql("UPDATE shop.shops SET name = 'meanwhile' WHERE id = 2").await;

    heir.metric_is(r#"seawall_changes_rows_total{table="shop.shops"}"#, 1.0).await;
    heir.metric_is(UP_TO_DATE, 1.0).await;
    let expected = ["/shops", "/shops/2", "/types/2/shops", "/items/1", "/items/1/stock"];
    assert_eq!(cached.purged(heir).await, expected);
}

async fn a_lost_place_purges_every_table(database: &mut Database, fleet: &Fleet, line: &Relay) {
    let cached = away(database, fleet, line).await;
    database.sql(&format!("{UPDATE}; FLUSH BINARY LOGS")).await;
    let client = database.client();
    eventually("the old files are gone", async || {
        client("PURGE BINARY LOGS BEFORE NOW() + INTERVAL 1 HOUR; SHOW BINARY LOGS").lines().count()
            == 1
    })
    .await;
    assert_eq!(back(database, fleet, line, cached).await, FOLLOWED);

    // The second reset makes a file of the same name, with the same offsets.
    let reset = if is_mysql() { "RESET BINARY LOGS AND GTIDS" } else { "RESET MASTER" };
    for marks in [1, 9] {
        let cached = away(database, fleet, line).await;
        tokio::time::sleep(secs(1)).await;
        database
            .sql(&format!("{reset}; {}", "INSERT INTO shop.marks VALUES ();".repeat(marks)))
            .await;
        assert_eq!(back(database, fleet, line, cached).await, FOLLOWED);
    }

    let cached = away(database, fleet, line).await;
    database.restart(&["--server-id=2", "--max-allowed-packet=128M"]).await;
    assert_eq!(back(database, fleet, line, cached).await, FOLLOWED);

    // An event that is too large to take mustn't stop the feed for good.
    let cached = away(database, fleet, line).await;
    let large = "USE shop; CREATE TABLE large (data LONGBLOB) ENGINE = MyISAM;
        INSERT INTO large VALUES (REPEAT('x', 65 << 20))";
    database.sql(large).await;
    assert_eq!(back(database, fleet, line, cached).await, FOLLOWED);
    assert_eq!(fleet.metric(&wide("position")).await, 6.0 * 3.0);
    assert_eq!(purged(database, fleet, &PAGES, UPDATE).await, ITEM_1);
}

/// Waits until the checkpoint is at the binlog's end.
async fn saved(database: &Database, fleet: &Fleet) {
    let client = database.client();
    eventually("the checkpoint is at the end", async || {
        let Some(place) = checkpoint(fleet).await else { return false };
        let end = format!("{}\t{}", place["file"].as_str().unwrap(), place["offset"]);
        client("SHOW BINARY LOGS").lines().last().unwrap().starts_with(&end)
    })
    .await;
}

async fn away(database: &Database, fleet: &Fleet, line: &Relay) -> Cached {
    saved(database, fleet).await;
    line.cut();
    fleet[0].metric_is(FAILING, 1.0).await;
    Cached::on(&fleet[0], &PAGES).await
}

/// What was purged once the follower has caught up.
async fn back(database: &Database, fleet: &Fleet, line: &Relay, cached: Cached) -> Vec<String> {
    line.restore();
    follower(fleet).await;
    saved(database, fleet).await;
    cached.purged(&fleet[0]).await
}
