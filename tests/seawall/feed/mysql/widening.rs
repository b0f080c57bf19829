//! What the binlog leaves out purges more, never less.

use crate::feed::shop::{self, *};
use crate::support::{
    database::{Database, Kind, is_mysql},
    *,
};

#[tokio::test]
async fn what_cannot_be_mapped_purges_more() {
    let database = shop::database(Kind::Mysql).await;
    let fleet = Fleet::without_redis(&toml(&database.url(), "")).await;
    follower(&fleet).await;

    rows_are_still_read_after_columns_have_moved(&database, &fleet).await;
    a_statement_or_a_partial_row_purges_what_it_might_have_changed(&database, &fleet).await;
    compressed_events_are_not_missed(&database, &fleet).await;
    a_cascade_purges_the_table_that_it_reaches(&database, &fleet).await;
    a_table_that_is_swapped_in_is_followed(&database, &fleet).await;
}

async fn rows_are_still_read_after_columns_have_moved(database: &Database, fleet: &Fleet) {
    let purged = async |sql| purged(database, fleet, &PAGES, sql).await;
    let update = "UPDATE items SET stock = stock + 1 WHERE stock >= 0 LIMIT 1";
    assert_eq!(purged("ALTER TABLE items ADD aisle INT DEFAULT 2 FIRST").await, ITEMS);
    assert_eq!(purged(update).await, ITEM_1);

    // As a rolling schema change does on each node.
    let unlogged = "SET sql_log_bin = 0; ALTER TABLE items MODIFY aisle INT DEFAULT 2 AFTER stock";
    assert_eq!(purged(unlogged).await, NOTHING);
    assert_eq!(purged(update).await, ITEM_1);
}

async fn a_statement_or_a_partial_row_purges_what_it_might_have_changed(
    database: &Database,
    fleet: &Fleet,
) {
    let purged = async |sql| purged(database, fleet, &PAGES, sql).await;
    let statement = "SET binlog_format = STATEMENT; INSERT INTO unwatched (id) VALUES (5)";
    assert_eq!(purged(statement).await, FOLLOWED);
    assert_eq!(fleet.metric(&wide("statement")).await, 3.0);

    let by_key = "SET binlog_row_image = MINIMAL; UPDATE items SET stock = 50 WHERE id = 1";
    assert_eq!(purged(by_key).await, ITEM_1);
    let old_type_unknown =
        "SET binlog_row_image = MINIMAL; UPDATE shops SET type_id = 9 WHERE id = 3";
    let every_type = ["/shops", "/types/1/shops", "/types/2/shops", "/types/3/shops"];
    assert_eq!(purged(old_type_unknown).await, every_type);
    assert_eq!(purged("ANALYZE TABLE items; CREATE USER reader; FLUSH PRIVILEGES").await, NOTHING);
}

async fn compressed_events_are_not_missed(database: &Database, fleet: &Fleet) {
    let purged = async |sql: &str| purged(database, fleet, &PAGES, sql).await;
    let update = "UPDATE items SET stock = stock + 1 WHERE id = 1";
    if is_mysql() {
        let compressed = format!("SET binlog_transaction_compression = ON; {update}");
        assert_eq!(purged(&compressed).await, ITEM_1);
    } else {
        let on = "SET GLOBAL log_bin_compress = ON, GLOBAL log_bin_compress_min_len = 10";
        let compressed = format!("{on}; {update}; SET GLOBAL log_bin_compress = OFF");
        assert_eq!(purged(&compressed).await, ITEMS);

        purged("ALTER TABLE items ADD note VARCHAR(99) COMPRESSED DEFAULT 'new'").await;
        assert_eq!(purged(update).await, ITEMS);
        purged("ALTER TABLE items DROP note").await;
    }
}

async fn a_cascade_purges_the_table_that_it_reaches(database: &Database, fleet: &Fleet) {
    let purged = async |sql| purged(database, fleet, &PAGES, sql).await;
    let keys = "CREATE TABLE halls (id INT PRIMARY KEY); INSERT INTO halls VALUES (1), (2);
        CREATE TABLE aisles (id INT PRIMARY KEY, name TEXT, hall INT,
            FOREIGN KEY (hall) REFERENCES halls (id) ON DELETE CASCADE);
        INSERT INTO aisles VALUES (2, '', 1);
        ALTER TABLE items ADD FOREIGN KEY (aisle) REFERENCES aisles (id)
            ON DELETE SET NULL ON UPDATE CASCADE";
    assert_eq!(purged(keys).await, ITEMS);
    assert_eq!(
        purged("UPDATE aisles SET name = 'new'; INSERT INTO halls VALUES (3)").await,
        NOTHING
    );
    assert_eq!(purged("UPDATE aisles SET id = 3").await, ITEMS);
    assert_eq!(purged("DELETE FROM halls WHERE id = 1").await, ITEMS);
    assert_eq!(fleet.metric(&wide("cascade")).await, 2.0);
}

async fn a_table_that_is_swapped_in_is_followed(database: &Database, fleet: &Fleet) {
    let purged = async |sql| purged(database, fleet, &PAGES, sql).await;
    assert_eq!(purged("/* nightly */ TRUNCATE `items`").await, ITEMS);
    assert_eq!(purged("CREATE TABLE fresh (stock INT, id INT PRIMARY KEY)").await, NOTHING);
    assert_eq!(purged("RENAME TABLE items TO old, fresh TO items").await, ITEMS);
    assert_eq!(purged("INSERT INTO items VALUES (2, 1)").await, ITEM_1);
}
