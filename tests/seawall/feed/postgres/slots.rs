//! Seawall's slot never makes the database keep WAL for long.

use std::time::Instant;

use super::{set, until};
use crate::{
    feed::shop::{self, *},
    support::{
        database::{Database, Kind},
        *,
    },
};

const NO_SLOT: &str = "count(*) = 0 FROM pg_replication_slots";
const A_SLOT: &str = "count(*) = 1 FROM pg_replication_slots";
const NOISE: &str = "CREATE TABLE IF NOT EXISTS noise (line TEXT);
    INSERT INTO noise SELECT repeat('x', 1000) FROM generate_series(1, 10000)";

async fn one_process(database: &Database) -> Fleet {
    Fleet::plan(&toml(&database.url(), "")).no_redis().processes().start(1).await
}

#[tokio::test]
async fn no_slot_outlives_seawall_or_keeps_wal() {
    let database = shop::database(Kind::Postgres).await;
    let fleet = one_process(&database).await;
    follower(&fleet).await;

    an_idle_database_stays_idle(&database).await;
    a_quiet_publication_keeps_no_wal(&database).await;
    a_long_transaction_costs_the_slot(&database, &fleet).await;

    fleet[0].kill();
    until(&database, NO_SLOT).await;
    a_slot_that_is_still_being_made_goes_too(&database).await;
}

async fn an_idle_database_stays_idle(database: &Database) {
    // The server itself writes a record now and then.
    eventually("three fences in a row write nothing", async || {
        let end = "SELECT pg_current_wal_insert_lsn()";
        let before = database.value(end).await;
        tokio::time::sleep(millis(1600)).await;
        database.value(end).await == before
    })
    .await;
}

async fn a_quiet_publication_keeps_no_wal(database: &Database) {
    database.sql(NOISE).await;
    let end = database.value("SELECT pg_current_wal_lsn()").await;
    // A slot moves on at the records that a checkpoint writes, as the server also does every 15 s.
    eventually("the slot has let go of it", async || {
        database.sql("CHECKPOINT").await;
        database.value(&format!("SELECT restart_lsn >= '{end}' FROM pg_replication_slots")).await
            == "t"
    })
    .await;
}

async fn a_long_transaction_costs_the_slot(database: &Database, fleet: &Fleet) {
    set(database, "max_wal_size", "2MB").await;
    let slot = database.value("SELECT slot_name FROM pg_replication_slots").await;
    let mut open = database.session().await;
    open.run(&format!("BEGIN; {UPDATE}")).await;
    database.sql(NOISE).await;
    fleet[0].process().logged("four times max_wal_size").await;
    until(database, &format!("{NO_SLOT} WHERE slot_name = '{slot}'")).await;
    open.run("COMMIT").await;
    settle(database, fleet).await;
}

async fn a_slot_that_is_still_being_made_goes_too(database: &Database) {
    let mut open = database.session().await;
    open.run(&format!("BEGIN; {UPDATE}")).await;
    let fleet = one_process(database).await;
    until(database, A_SLOT).await;
    fleet[0].get("/shops/1").await.status(200);
    assert_eq!(fleet.metric(UP_TO_DATE).await, 0.0);
    fleet[0].kill();
    let killed = Instant::now();
    until(database, NO_SLOT).await;
    assert!(killed.elapsed() < secs(10), "it took {:?}", killed.elapsed());
}

#[tokio::test]
async fn a_frozen_seawall_loses_its_slot_whether_it_was_streaming_or_not() {
    let database = shop::database(Kind::Postgres).await;
    let streaming = one_process(&database).await;
    follower(&streaming).await;
    let cached = Cached::on(&streaming[0], &PAGES).await;

    let mut open = database.session().await;
    open.run(&format!("BEGIN; {UPDATE}")).await;
    let starting = one_process(&database).await;
    until(&database, "count(*) = 2 FROM pg_replication_slots").await;
    streaming[0].process().freeze();
    starting[0].process().freeze();
    open.run("COMMIT").await;
    until(&database, NO_SLOT).await;

    database.sql("UPDATE shops SET name = 'unseen' WHERE id = 1").await;
    streaming[0].process().thaw();
    streaming[0].metric_is(&wide("position"), 6.0).await;
    settle(&database, &streaming).await;
    assert_eq!(cached.purged(&streaming[0]).await, FOLLOWED);
}

#[tokio::test]
async fn a_server_with_no_free_slot_is_named_once_and_tried_again() {
    let database = shop::unprepared(Kind::Postgres, &["--max_replication_slots=1"]).await;
    database.sql(access(Kind::Postgres)).await;
    let usual = toml(&database.url(), "");
    check(&usual, &[]).await.succeeds().says("another during a deploy");
    database.sql("SELECT pg_create_physical_replication_slot('other')").await;
    check(&usual, &[]).await.fails().says("ALTER SYSTEM SET max_replication_slots = 3;");

    let fleet = one_process(&database).await;
    fleet[0].put("/shops/1", "new").await.status(200);
    fleet[0].get("/shops/1").await.body("new");
    let refusal = "all replication slots are in use";
    eventually("it has tried thrice", async || database.logs().matches(refusal).count() >= 3).await;
    assert_eq!(fleet[0].process().logs().matches(refusal).count(), 1);

    database.sql("SELECT pg_drop_replication_slot('other')").await;
    follower(&fleet).await;
    assert_eq!(purged(&database, &fleet, &PAGES, UPDATE).await, ITEM_1);
}

#[tokio::test]
async fn a_standby_is_followed_only_once_it_is_promoted() {
    let primary = shop::database(Kind::Postgres).await;
    let (standby, address) = (primary.standby().await, Relay::start(primary.addr()).await);
    let usual = toml(&Kind::Postgres.url_at(address.addr()), "");
    let fleet = Fleet::plan(&usual).processes().start(1).await;
    follower(&fleet).await;
    let cached = Cached::on(&fleet[0], &PAGES).await;

    address.send_new_connections_to(&[standby.addr()]);
    fleet[0].process().logged("the server is a standby").await;
    check(&usual, &[]).await.fails().says("the server is a standby");
    standby.sql("SELECT pg_promote()").await;
    settle(&standby, &fleet).await;
    assert_eq!(cached.purged(&fleet[0]).await, FOLLOWED);
    assert_eq!(purged(&standby, &fleet, &PAGES, UPDATE).await, ITEM_1);
}
