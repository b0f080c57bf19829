//! Whatever can't be mapped to rows purges more, never less.

use super::shop::{self, *};
use crate::support::{
    database::{Database, Kind},
    *,
};

on_each_database!(what_cannot_be_mapped_purges_more);

async fn what_cannot_be_mapped_purges_more(kind: Kind) {
    let database = shop::database(kind).await;
    let fleet = Fleet::without_redis(&toml(&database.url(), "")).await;
    follower(&fleet).await;

    an_altered_table_is_purged_whole_and_then_read_again(&database, &fleet).await;
    a_bulk_update_collapses_only_its_many_paths(&database, &fleet).await;
    a_table_that_is_emptied_or_replaced_is_purged_whole(&database, &fleet).await;
}

async fn an_altered_table_is_purged_whole_and_then_read_again(database: &Database, fleet: &Fleet) {
    let purged = async |sql| purged(database, fleet, &PAGES, sql).await;
    let update = "UPDATE items SET stock = stock + 1 WHERE stock > 0";
    assert_eq!(purged(UPDATE).await, ITEM_1);
    assert_eq!(purged("ALTER TABLE unwatched ADD name INT").await, NOTHING);
    assert_eq!(purged("ALTER TABLE items ADD aisle INT DEFAULT 2").await, ITEMS);
    assert_eq!(purged(update).await, ITEM_1);

    assert_eq!(purged("ALTER TABLE items RENAME COLUMN id TO number").await, ITEMS);
    assert_eq!(purged(update).await, ITEMS);
    assert_eq!(fleet.metric(&wide("unreadable")).await, 1.0);
    assert_eq!(purged("ALTER TABLE items RENAME COLUMN number TO id").await, ITEMS);
    assert_eq!(purged(update).await, ITEM_1);
}

async fn a_bulk_update_collapses_only_its_many_paths(database: &Database, fleet: &Fleet) {
    let rows: Vec<_> = (100..5200).map(|id| format!("({id}, '', 2)")).collect();
    let insert = format!("INSERT INTO shops VALUES {}", rows.join(","));
    assert_eq!(
        purged(database, fleet, &PAGES, &insert).await,
        ["/shops", "/shops/1", "/shops/2", "/types/2/shops"]
    );
    assert_eq!(fleet.metric(&wide("bulk")).await, 1.0);
}

async fn a_table_that_is_emptied_or_replaced_is_purged_whole(database: &Database, fleet: &Fleet) {
    let purged = async |sql| purged(database, fleet, &PAGES, sql).await;
    assert_eq!(purged("TRUNCATE items").await, ITEMS);
    assert_eq!(purged("ALTER TABLE items RENAME TO things").await, ITEMS);
    assert_eq!(purged("INSERT INTO things (id) VALUES (2)").await, NOTHING);
    assert_eq!(purged("ALTER TABLE things RENAME TO items").await, ITEMS);
    assert_eq!(purged("INSERT INTO items (id) VALUES (1)").await, ITEM_1);
    assert_eq!(purged("DROP TABLE items").await, ITEMS);
    assert_eq!(purged("CREATE TABLE items AS SELECT 1 AS id").await, ITEMS);
    // Nothing narrower covers every value of a tag.
    assert_eq!(purged("TRUNCATE shops").await, PAGES[..6]);
}
