//! Which entries a committed row purges.

use std::time::Instant;

use super::shop::{self, *};
use crate::support::{
    database::{Database, Kind, is_mysql},
    *,
};

on_each_database!(committed_rows_purge_exactly_what_they_name);

async fn committed_rows_purge_exactly_what_they_name(kind: Kind) {
    let database = shop::unprepared(kind, two_phase_commits(kind)).await;
    database.sql(access(kind)).await;
    let fleet = Fleet::start(3, &toml(&database.url(), "")).await;
    follower(&fleet).await;
    assert_eq!(fleet.metric(FOLLOWING).await, 1.0);
    assert_eq!(fleet.metric(STANDBY).await, 2.0);

    each_kind_of_change_purges_its_row(&database, &fleet).await;
    only_a_commit_purges(&database, &fleet).await;
    an_update_typed_into_the_client_is_seen_everywhere(&database, &fleet).await;
    assert_eq!(fleet.metric(&wide("position")).await, 3.0);
    assert_eq!(fleet.metric("seawall_changes_wide_purges_total").await, 3.0);
    drop(fleet);

    an_inserted_id_is_served_though_the_probes_are_spent(&database).await;
    values_are_spelt_as_in_a_url(&database).await;
    a_purge_is_repeated_for_readers_that_saw_the_commit_late(&database).await;
    the_feed_follows_a_reload(&database).await;
}

fn two_phase_commits(kind: Kind) -> &'static [&'static str] {
    if kind == Kind::Postgres { &["--max_prepared_transactions=1"] } else { &[] }
}

pub(super) async fn each_kind_of_change_purges_its_row(database: &Database, fleet: &Fleet) {
    let purged = async |sql| purged(database, fleet, &PAGES, sql).await;
    assert_eq!(
        purged("UPDATE shops SET name = 'new' WHERE id = 1").await,
        ["/shops", "/shops/1", "/types/1/shops"]
    );
    assert_eq!(
        purged("UPDATE shops SET type_id = 3 WHERE id = 2").await,
        ["/shops", "/shops/2", "/types/2/shops", "/types/3/shops"]
    );
    assert_eq!(purged("INSERT INTO shops VALUES (4, '', 2)").await, ["/shops", "/types/2/shops"]);
    assert_eq!(purged("UPDATE shops SET type_id = NULL WHERE id = 4").await.len(), 2);
    assert_eq!(purged("DELETE FROM items WHERE id = 1").await, ITEM_1);
    assert_eq!(purged("UPDATE items SET id = 1 WHERE id = 2").await, ITEMS);
    assert_eq!(purged("INSERT INTO unwatched VALUES (1)").await, NOTHING);
    assert_eq!(fleet.metric(r#"seawall_changes_rows_total{table="shop.shops"}"#).await, 4.0);
}

async fn only_a_commit_purges(database: &Database, fleet: &Fleet) {
    let purged = async |sql: &str| purged(database, fleet, &PAGES, sql).await;
    let (item, shop) = ("UPDATE items SET stock = stock + 1", "UPDATE shops SET name = 'never'");
    assert_eq!(purged(&format!("BEGIN; {shop}; ROLLBACK")).await, NOTHING);
    let partly = format!("BEGIN; {item}; SAVEPOINT a; {shop}; ROLLBACK TO a; COMMIT");
    assert_eq!(purged(&partly).await, ITEM_1);

    let (prepared, commit, roll_back) = match database.kind {
        Kind::Mysql => (
            format!("XA START 'a'; {item}; XA END 'a'; XA PREPARE 'a'"),
            "XA COMMIT 'a'",
            "XA ROLLBACK 'a'",
        ),
        Kind::Postgres => (
            format!("BEGIN; {item}; PREPARE TRANSACTION 'a'"),
            "COMMIT PREPARED 'a'",
            "ROLLBACK PREPARED 'a'",
        ),
    };
    for (ending, pages) in [(commit, &ITEM_1[..]), (roll_back, &NOTHING)] {
        assert_eq!(purged(&prepared).await, NOTHING);
        assert_eq!(purged(ending).await, pages);
    }
    if database.kind == Kind::Mysql {
        let at_once = format!("XA START 'b'; {item}; XA END 'b'; XA COMMIT 'b' ONE PHASE");
        assert_eq!(purged(&at_once).await, ITEM_1);
    }
}

async fn an_update_typed_into_the_client_is_seen_everywhere(database: &Database, fleet: &Fleet) {
    let client = database.client();
    let name = move || client("SELECT name FROM shop.shops WHERE id = 3");
    fleet.origin.on("/shops/3", move |_| Reply::ok(name()));
    for sidecar in &fleet.sidecars {
        sidecar.get("/shops/3").await.body("three");
        sidecar.get("/shops/3").await.outcome(L1Hit);
    }
    database.client()("UPDATE shop.shops SET name = 'typed' WHERE id = 3");
    for sidecar in &fleet.sidecars {
        eventually("it is seen", async || sidecar.get("/shops/3").await.text() == "typed").await;
    }
}

async fn an_inserted_id_is_served_though_the_probes_are_spent(database: &Database) {
    let guarded = r#"
        filters.shops = { source = "/ids", probe = "1/h", error_rate = 1e-9 }
        changes.tables."shop.shops".creates = "shops"
        [[routes]]
        path = "/shops/{shop}"
        ttl = "1h"
        exists = { filter = "shops", id = "{shop}" }"#;
    let origin = Origin::start().await;
    origin.collection("/shops", 1..=3);
    origin.reply("/ids", "[1, 2, 3]");
    let fleet = Fleet::plan(&toml(&database.url(), guarded)).origin(&origin).start(2).await;
    settle(database, &fleet).await;
    let mut junk = 1000..;
    for sidecar in &fleet.sidecars {
        eventually("a flood has spent the probes", async || {
            sidecar.get(&format!("/shops/{}", junk.next().unwrap())).await.served() == Refused
        })
        .await;
        sidecar.get("/shops/77").await.outcome(Refused);
    }

    origin.set("/shops/77", "new");
    database.sql("INSERT INTO shop.shops VALUES (77, 'new', 1)").await;
    settle(database, &fleet).await;
    for sidecar in &fleet.sidecars {
        sidecar.get("/shops/77").await.status(200).body("new");
        sidecar.get("/shops/78").await.outcome(Refused);
    }
}

const UUID: &str = "0e984725-c51c-1bf4-9960-e1c80e27ab00";
const QUOTED_UUID: &str = "'0e984725-c51c-1bf4-9960-e1c80e27ab00'";

/// A column's type, a value in SQL, and that value in a URL.
fn spellings(kind: Kind) -> Vec<(&'static str, &'static str, &'static str)> {
    let mut columns = vec![
        ("BIGINT", "-9223372036854775808", "-9223372036854775808"),
        ("BIGINT", "9007199254740993", "9007199254740993"),
        ("BOOLEAN", "TRUE", "true"),
        ("BOOLEAN", "FALSE", "0"),
        ("DECIMAL(8,2)", "19.5", "19.5"),
        ("DECIMAL(20,0)", "100", "100"),
        ("VARCHAR(300)", "'Café ☕ a/b?c#d%'", "Caf%C3%A9%20%E2%98%95%20a%2Fb%3Fc%23d%25"),
        ("TEXT", "'long'", "long"),
        ("CHAR(10)", "'abc'", "abc"),
        ("CHAR(36)", QUOTED_UUID, UUID),
        ("DATE", "'2031-02-03'", "2031-02-03"),
        ("INT", "NULL", "null"),
    ];
    let bytes = "UNHEX('0E984725C51C1BF49960E1C80E27AB00')";
    match kind {
        Kind::Mysql => columns.extend([
            ("BIGINT UNSIGNED", "18446744073709551615", "18446744073709551615"),
            ("INT UNSIGNED", "4294967295", "4294967295"),
            ("MEDIUMINT", "-2", "-2"),
            ("MEDIUMINT UNSIGNED", "16777215", "16777215"),
            ("SMALLINT(5) ZEROFILL", "7", "00007"),
            ("TINYINT UNSIGNED", "200", "200"),
            ("CHAR(10) CHARACTER SET latin1", "'abc'", "abc"),
            ("BINARY(16)", bytes, UUID),
            ("BINARY(16)", bytes, "0e984725c51c1bf49960e1c80e27ab00"),
            ("BINARY(16)", "UNHEX('1BF4C51C0E9847259960E1C80E27AB00')", UUID),
            ("ENUM('a,b', 'it''s')", "2", "it's"),
            ("YEAR", "2031", "2031"),
        ]),
        Kind::Postgres => columns.extend([
            ("BYTEA", r"'\x00ff'", "00ff"),
            ("mood", "'it''s'", "it's"),
            ("price", "7.50", "7.5"),
            ("citext", "'Ann'", "ann"),
        ]),
    }
    if kind == Kind::Postgres || !is_mysql() {
        columns.extend([
            ("UUID", QUOTED_UUID, UUID),
            ("UUID", "'0e984725-c51c-4bf4-9960-e1c80e27ab00'", "0e984725c51c4bf49960e1c80e27ab00"),
        ]);
    }
    columns
}

async fn values_are_spelt_as_in_a_url(database: &Database) {
    let columns = spellings(database.kind);
    let list = |item: &dyn Fn(usize, &str, &str, &str) -> String| -> Vec<_> {
        columns.iter().enumerate().map(|(n, (kind, sql, url))| item(n, kind, sql, url)).collect()
    };
    let kinds = list(&|n, kind, _, _| format!("C{n} {kind}")).join(", ");
    // Columns that no template names must not get in the way, nor must the role's settings.
    let (table, others) = match database.kind {
        Kind::Mysql => (
            format!(
                "CREATE TABLE shop.kinds (j JSON, g POINT, t TIMESTAMP(3), d DATETIME, h TIME(2),
                    f FLOAT, b BIT(9), s SET('a'), v INT AS (1 + 1) VIRTUAL, {kinds})"
            ),
            "NOW(), NOW(), '-1:2:3', 1.5, 300, 'a', DEFAULT",
        ),
        Kind::Postgres => (
            format!(
                "ALTER ROLE seawall SET DateStyle = German; ALTER ROLE seawall SET bytea_output = escape;
                ALTER ROLE seawall SET default_transaction_read_only = on;
                CREATE EXTENSION citext; CREATE TYPE mood AS ENUM ('a,b', 'it''s');
                CREATE DOMAIN amount AS NUMERIC; CREATE DOMAIN price AS amount;
                CREATE TABLE kinds (j JSONB, g POINT, t TIMESTAMPTZ, f FLOAT, a INT[], {kinds});
                ALTER TABLE kinds REPLICA IDENTITY FULL; ALTER PUBLICATION seawall ADD TABLE kinds"
            ),
            "NOW(), 1.5, ARRAY[1]",
        ),
    };
    database.sql(&table).await;

    let paths = list(&|n, _, _, _| format!("/{n}/{{c{n}}}"));
    let mapping = format!("changes.tables.'shop.kinds'.paths = {paths:?}");
    let fleet = Fleet::without_redis(&toml(&database.url(), &mapping)).await;
    follower(&fleet).await;

    let named = list(&|n, _, _, url| format!("/{n}/{url}"));
    let spared = list(&|n, _, _, _| format!("/{n}/other"));
    let pages: Vec<_> = named.iter().chain(&spared).map(String::as_str).collect();
    let insert = format!(
        r#"INSERT INTO kinds VALUES ('{{"a": [1]}}', POINT(1, 2), {others}, {})"#,
        list(&|_, _, sql, _| sql.into()).join(", ")
    );
    assert_eq!(purged(database, &fleet, &pages, &insert).await, named);
    assert_eq!(purged(database, &fleet, &pages, "UPDATE kinds SET f = 2").await, named);
}

async fn a_purge_is_repeated_for_readers_that_saw_the_commit_late(database: &Database) {
    let repeating = toml(&database.url(), "changes.invalidate_again = '300ms'");
    let fleet = Fleet::without_redis(&repeating).await;
    let mut ids = 100..;
    // A try proves nothing if the machine was too busy to fetch between the two purges.
    eventually("what was fetched after the first purge is purged too", async || {
        let (id, began) = (ids.next().unwrap(), Instant::now());
        database.sql(&format!("INSERT INTO shop.items VALUES ({id}, 0)")).await;
        settle(database, &fleet).await;
        let late = Cached::on(&fleet[0], &[&format!("/items/{id}")]).await;
        tokio::time::sleep_until((began + millis(600)).into()).await;
        // The first try may also meet the repeat of the purge at the start.
        id > 100 && !late.purged(&fleet[0]).await.is_empty()
    })
    .await;
}

async fn the_feed_follows_a_reload(database: &Database) {
    let fleet = Fleet::start(1, SHOPS).await;
    let reload = async |more| fleet[0].reload(&toml(&database.url(), more)).await.unwrap();
    reload("").await;
    follower(&fleet).await;
    let insert = "INSERT INTO unwatched SELECT MAX(id) + 1 FROM unwatched";
    assert_eq!(purged(database, &fleet, &PAGES, insert).await, NOTHING);

    reload("log.access = false").await;
    settle(database, &fleet).await;
    assert_eq!(fleet.metric(&wide("position")).await, 3.0);

    reload("changes.tables.'shop.unwatched'.paths = ['/about']").await;
    follower(&fleet).await;
    assert_eq!(purged(database, &fleet, &PAGES, insert).await, ["/about"]);

    fleet[0].reload(SHOPS).await.unwrap();
    assert_eq!(fleet[0].metrics().await.find("seawall_changes_state"), None);
    eventually("no lease is left", async || fleet.redis().keys("*:lease").await.is_empty()).await;
}
