//! A commit is streamed before readers can see it, and may be visible before it is streamed.

use super::{set, until};
use crate::{
    feed::shop::{self, *},
    support::{
        database::{Database, Kind},
        *,
    },
};

const WAITS_FOR_A_STANDBY: &str =
    "EXISTS (SELECT FROM pg_stat_activity WHERE wait_event = 'SyncRep')";

#[tokio::test]
async fn a_purge_counts_only_once_its_commit_is_visible() {
    let database = shop::database(Kind::Postgres).await;
    let fleet = Fleet::plan(&toml(&database.url(), "")).processes().start(1).await;
    let client = database.client();
    fleet.origin.on("/items/1", move |_| Reply::ok(client("SELECT stock FROM items WHERE id = 1")));
    follower(&fleet).await;

    an_unflushed_commit_is_waited_for(&database, &fleet).await;
    a_commit_that_waits_for_a_standby_is_purged_after_it(&database, &fleet).await;
    seawall_never_counts_as_a_synchronous_standby(&database, &fleet).await;
}

async fn an_unflushed_commit_is_waited_for(database: &Database, fleet: &Fleet) {
    set(database, "wal_writer_delay", "10s").await;
    let mut session = database.session().await;
    session.run("SET synchronous_commit = off").await;
    for stock in 1..=20 {
        session.run(UPDATE).await;
        fleet[0].post("/visits", "").await.status(200);
        fleet[0].get("/items/1").await.body(stock.to_string());
    }
    assert_eq!(fleet.metric("seawall_changes_wait_timeouts_total").await, 0.0);
}

async fn a_commit_that_waits_for_a_standby_is_purged_after_it(database: &Database, fleet: &Fleet) {
    set(database, "synchronous_standby_names", "absent").await;
    // Seawall's own markers don't wait.
    sync(&fleet[0]).await;
    let meanwhile = async {
        until(database, WAITS_FOR_A_STANDBY).await;
        until(database, "sent_lsn >= pg_current_wal_lsn() FROM pg_stat_replication").await;
        tokio::time::sleep(millis(100)).await;
        fleet[0].purge(json!({ "paths": ["/items/1"] })).await.status(200);
        fleet[0].get("/items/1").await.outcome(Miss).body("20");
        set(database, "synchronous_standby_names", "").await;
    };
    tokio::join!(database.sql(UPDATE), meanwhile);
    settle(database, fleet).await;
    fleet[0].get("/items/1").await.body("21");
}

async fn seawall_never_counts_as_a_synchronous_standby(database: &Database, fleet: &Fleet) {
    set(database, "synchronous_standby_names", "ANY 1 (a, *)").await;
    fleet[0].process().logged("would count as a synchronous standby").await;
    until(database, "count(*) = 0 FROM pg_stat_replication").await;
    check(&toml(&database.url(), ""), &[]).await.fails().says("synchronous_standby_names");
    set(database, "synchronous_standby_names", "").await;
    settle(database, fleet).await;
}
