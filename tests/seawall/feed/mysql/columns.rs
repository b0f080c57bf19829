//! The binlog numbers its columns, and the catalog may list others. None is read in another's place.

use crate::feed::shop::{self, *};
use crate::support::{
    database::{Database, Kind, is_mysql},
    *,
};

const UPDATE: &str = "UPDATE items SET stock = stock + 5 WHERE id = 1";

/// Replaces `items` by a table with these columns, and a row whose other numbers are all 2.
async fn remake(database: &Database, fleet: &Fleet, definition: &str) {
    let sql = format!(
        "USE shop; DROP TABLE items; CREATE TABLE items {definition};
        INSERT INTO items (id, stock) VALUES (1, 2)"
    );
    database.sql(&sql).await;
    settle(database, fleet).await;
}

#[tokio::test]
async fn no_column_is_read_in_the_place_of_another() {
    let database = shop::database(Kind::Mysql).await;
    let line = Relay::start(database.addr()).await;
    let fleet = Fleet::without_redis(&toml(&Kind::Mysql.url_at(line.addr()), "")).await;
    follower(&fleet).await;

    // The feed has seen no row of the table yet, so the table's id in the binlog tells nothing.
    let unlogged = "SET sql_log_bin = 0; ALTER TABLE items MODIFY id INT AFTER stock";
    assert_eq!(purged(&database, &fleet, &PAGES, unlogged).await, NOTHING);
    assert_eq!(purged(&database, &fleet, &PAGES, UPDATE).await, ITEM_1);

    hidden_columns_are_allowed_for(&database, &fleet).await;
    if !is_mysql() {
        a_delete_that_is_logged_as_an_update_still_cascades(&database, &fleet).await;
    }
    rows_that_do_not_fit_the_catalog_purge_their_table(&database, &fleet, &line).await;
}

async fn hidden_columns_are_allowed_for(database: &Database, fleet: &Fleet) {
    let mut definitions = vec![
        "(a INT DEFAULT 2 INVISIBLE, v INT AS (stock) VIRTUAL, id INT, stock INT)",
        "(id INT, stock INT, note TEXT, FULLTEXT (note), UNIQUE (id) USING HASH)",
    ];
    definitions.extend(match is_mysql() {
        true => vec!["(stock INT, id INT, INDEX ((stock + 1)))"],
        false => vec![
            "(stock INT, id INT, note TEXT UNIQUE) WITH SYSTEM VERSIONING",
            "(since TIMESTAMP(6) AS ROW START INVISIBLE, until TIMESTAMP(6) AS ROW END INVISIBLE,
              id INT, stock INT, PERIOD FOR SYSTEM_TIME (since, until)) WITH SYSTEM VERSIONING",
        ],
    });
    for definition in definitions {
        remake(database, fleet, definition).await;
        assert_eq!(purged(database, fleet, &PAGES, UPDATE).await, ITEM_1, "{definition}");
    }
}

async fn a_delete_that_is_logged_as_an_update_still_cascades(database: &Database, fleet: &Fleet) {
    let aisles = "CREATE TABLE shop.aisles (id INT PRIMARY KEY, name TEXT) WITH SYSTEM VERSIONING;
        INSERT INTO shop.aisles VALUES (2, '')";
    database.sql(aisles).await;
    let items = "(id INT, stock INT, aisle INT DEFAULT 2,
        FOREIGN KEY (aisle) REFERENCES aisles (id) ON DELETE CASCADE)";
    remake(database, fleet, items).await;
    assert_eq!(purged(database, fleet, &PAGES, "UPDATE aisles SET name = 'new'").await, NOTHING);
    assert_eq!(purged(database, fleet, &PAGES, "DELETE FROM aisles").await, ITEMS);
    assert_eq!(database.client()("SELECT COUNT(*) FROM shop.items"), "0");
}

async fn rows_that_do_not_fit_the_catalog_purge_their_table(
    database: &Database,
    fleet: &Fleet,
    line: &Relay,
) {
    // The feed reads the catalog only once the table has changed again, and no statement says so.
    let then = async |alter: &str| {
        let cached = Cached::on(&fleet[0], &PAGES).await;
        line.stall();
        let unlogged = format!("SET sql_log_bin = 0; ALTER TABLE items {alter}");
        database.sql(&format!("USE shop; FLUSH LOCAL TABLES items; {UPDATE}; {unlogged}")).await;
        line.restore();
        settle(database, fleet).await;
        cached.purged(&fleet[0]).await
    };
    remake(database, fleet, "(aisle INT DEFAULT 2, id INT, stock INT)").await;
    assert_eq!(then("DROP aisle").await, ITEMS);
    remake(database, fleet, "(stock BIGINT, id INT)").await;
    assert_eq!(then("MODIFY id INT FIRST").await, ITEMS);

    // Only their names tell two columns of one type apart.
    database.sql("SET GLOBAL binlog_row_metadata = FULL").await;
    remake(database, fleet, "(stock INT, id INT)").await;
    assert_eq!(then("MODIFY id INT FIRST").await, ITEMS);
    assert_eq!(purged(database, fleet, &PAGES, UPDATE).await, ITEM_1);
}

#[tokio::test]
#[ignore = "needs MySQL: run tests/other-databases"]
async fn a_generated_primary_key_that_the_catalog_hides_is_allowed_for() {
    assert!(is_mysql(), "only MySQL generates primary keys");
    let database = shop::database(Kind::Mysql).await;
    let hidden = "SET GLOBAL sql_generate_invisible_primary_key = ON,
        GLOBAL show_gipk_in_create_table_and_information_schema = OFF";
    database.sql(hidden).await;
    let fleet = Fleet::without_redis(&toml(&database.url(), "")).await;
    remake(&database, &fleet, "(id BIGINT, stock BIGINT, INDEX ((stock + 1)))").await;
    assert!(!database.client()("SHOW COLUMNS FROM shop.items").contains("my_row_id"));
    let insert = "INSERT INTO items VALUES (1, 2)";
    assert_eq!(purged(&database, &fleet, &PAGES, insert).await, ITEM_1);
}
