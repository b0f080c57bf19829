//! What the stream leaves out purges more, never less.

use super::version;
use crate::{
    feed::shop::{self, *},
    support::{
        database::{Database, Kind},
        *,
    },
};

const TYPES: [&str; 3] = ["/types/1/shops", "/types/2/shops", "/types/3/shops"];

#[tokio::test]
async fn a_value_that_is_not_sent_purges_its_template_wide() {
    let database = shop::database(Kind::Postgres).await;
    let fleet = Fleet::plan(&toml(&database.url(), "")).no_redis().processes().start(1).await;
    follower(&fleet).await;

    old_values_need_a_replica_identity(&database, &fleet).await;
    large_values_cost_nothing_and_a_huge_row_only_its_table(&database, &fleet).await;
    upkeep_purges_nothing_and_a_cascade_only_its_rows(&database, &fleet).await;
    ddl_is_noticed_without_a_sync_and_a_migration_delays_nothing(&database, &fleet).await;
    a_partial_publication_is_named(&database, &fleet).await;
}

async fn old_values_need_a_replica_identity(database: &Database, fleet: &Fleet) {
    let purged = async |sql| purged(database, fleet, &TYPES, sql).await;
    assert_eq!(purged("ALTER TABLE shops REPLICA IDENTITY DEFAULT").await, TYPES);
    fleet[0].process().logged("ALTER TABLE shop.shops REPLICA IDENTITY FULL;").await;
    assert_eq!(purged("INSERT INTO shops VALUES (4, '', 2)").await, ["/types/2/shops"]);
    assert_eq!(purged("UPDATE shops SET type_id = 3 WHERE id = 4").await, TYPES);
    // These two send an old row, which has NULL for all but the key.
    assert_eq!(purged("UPDATE shops SET id = 5 WHERE id = 4").await, TYPES);
    assert_eq!(purged("DELETE FROM shops WHERE id = 5").await, TYPES);

    let by_index = "ALTER TABLE shops ALTER type_id SET NOT NULL;
        CREATE UNIQUE INDEX typed ON shops (id, type_id);
        ALTER TABLE shops REPLICA IDENTITY USING INDEX typed";
    assert_eq!(purged(by_index).await, TYPES);
    assert_eq!(purged("UPDATE shops SET name = '' WHERE id = 1").await, ["/types/1/shops"]);
    assert_eq!(purged("ALTER TABLE shops REPLICA IDENTITY FULL").await, TYPES);
}

async fn large_values_cost_nothing_and_a_huge_row_only_its_table(
    database: &Database,
    fleet: &Fleet,
) {
    let purged = async |sql: &str| purged(database, fleet, &PAGES, sql).await;
    let note = |bytes: usize| format!("UPDATE items SET note = repeat('x', {bytes}) WHERE id = 1");
    purged("ALTER TABLE items ADD note TEXT, ALTER note SET STORAGE EXTERNAL").await;
    assert_eq!(purged(&note(1 << 20)).await, ITEM_1);
    assert_eq!(purged(UPDATE).await, ITEM_1);

    let both = format!("{}; UPDATE shops SET name = 'after' WHERE id = 3", note(17 << 20));
    let expected = [&["/shops", "/types/3/shops"][..], &ITEMS].concat();
    assert_eq!(purged(&both).await, expected);
    let foreign = r"SELECT pg_logical_emit_message(true, 'other', '\xff00'::bytea),
        pg_logical_emit_message(false, 'other', 'alone')";
    assert_eq!(purged(foreign).await, NOTHING);
    assert_eq!(fleet.metric(&wide("position")).await, 3.0);
}

async fn upkeep_purges_nothing_and_a_cascade_only_its_rows(database: &Database, fleet: &Fleet) {
    let purged = async |sql| purged(database, fleet, &PAGES, sql).await;
    assert_eq!(purged("VACUUM (FREEZE, ANALYZE) items, shops").await, NOTHING);
    assert_eq!(
        purged("CREATE TEMPORARY TABLE items (id INT); INSERT INTO items VALUES (1)").await,
        NOTHING
    );
    assert_eq!(purged("CREATE INDEX ON items (stock)").await, NOTHING);

    let key = "CREATE TABLE aisles (id INT PRIMARY KEY); INSERT INTO aisles VALUES (1), (2);
        ALTER TABLE items ADD aisle INT REFERENCES aisles ON DELETE SET NULL;
        UPDATE items SET aisle = id";
    assert_eq!(purged(key).await, ITEMS);
    assert_eq!(purged("DELETE FROM aisles WHERE id = 1").await, ITEM_1);
}

async fn ddl_is_noticed_without_a_sync_and_a_migration_delays_nothing(
    database: &Database,
    fleet: &Fleet,
) {
    let cached = Cached::on(&fleet[0], &PAGES).await;
    database.sql("ALTER TABLE items ALTER stock TYPE INT USING stock * 2").await;
    eventually("the table is purged", async || cached.purged(&fleet[0]).await == ITEMS).await;

    let mut migration = database.session().await;
    migration.run("BEGIN; ALTER TABLE shops ADD rating INT").await;
    let meanwhile = format!("CREATE TABLE other (); {UPDATE}");
    assert_eq!(purged(database, fleet, &PAGES, &meanwhile).await, ITEM_1);
    migration.run("ROLLBACK").await;
}

async fn a_partial_publication_is_named(database: &Database, fleet: &Fleet) {
    let purged = async |sql| purged(database, fleet, &PAGES, sql).await;
    let logged = async |text| fleet[0].process().logged(text).await;
    let no_truncate = "ALTER PUBLICATION seawall SET (publish = 'insert, update, delete')";
    assert_eq!(purged(no_truncate).await, FOLLOWED);
    logged("the publication leaves out some kinds of change").await;
    assert_eq!(purged("TRUNCATE items").await, ITEMS);

    // Rows that changed while the table was left out are purged when it returns.
    assert_eq!(purged("ALTER PUBLICATION seawall DROP TABLE items").await, ITEMS);
    logged("ALTER PUBLICATION seawall ADD TABLE shop.items;").await;
    assert_eq!(purged("ALTER TABLE items SET UNLOGGED").await, ITEMS);
    logged("shop.items is an unlogged table").await;
    purged("ALTER TABLE items SET LOGGED").await;
    assert_eq!(purged("ALTER PUBLICATION seawall ADD TABLE items").await, ITEMS);

    if version(database).await >= 15 {
        let partial = "ALTER TABLE shops REPLICA IDENTITY DEFAULT;
            ALTER PUBLICATION seawall SET TABLE marks, shops (id, name), items WHERE (id < 9)";
        assert_eq!(purged(partial).await, FOLLOWED);
        logged("shop.shops is published with a column list").await;
        logged("shop.items is published with a row filter").await;
        let inserted = purged("INSERT INTO shops VALUES (9, '', 1)").await;
        assert_eq!(inserted, [&["/shops"][..], &TYPES].concat());
    }

    database.sql("DROP PUBLICATION seawall").await;
    logged("there is no publication `seawall`").await;
    fleet[0].metric_is(UP_TO_DATE, 0.0).await;
}

#[tokio::test]
async fn partitions_and_children_count_as_their_parent_and_as_themselves() {
    const ORDERS: [&str; 4] = ["/orders/1", "/orders/2", "/orders/11", "/orders/21"];
    const OLD: [&str; 2] = ["/old/1", "/old/2"];
    let database = shop::database(Kind::Postgres).await;
    let tables = "
        CREATE TABLE orders (id INT PRIMARY KEY, buyer INT) PARTITION BY RANGE (id);
        CREATE TABLE old_orders PARTITION OF orders FOR VALUES FROM (0) TO (10);
        CREATE TABLE new_orders (buyer INT, id INT NOT NULL);
        ALTER TABLE orders ATTACH PARTITION new_orders FOR VALUES FROM (10) TO (20);
        INSERT INTO orders VALUES (1, 1), (2, 2), (11, 1);
        CREATE TABLE tools (PRIMARY KEY (id)) INHERITS (items);
        ALTER PUBLICATION seawall ADD TABLE orders, tools";
    database.sql(tables).await;
    let mapping = "[changes.tables]
        'shop.orders'.paths = ['/orders/{id}', '/buyers/{buyer}']
        'shop.old_orders'.paths = ['/old/{id}']";
    let fleet = Fleet::without_redis(&toml(&database.url(), mapping)).await;
    follower(&fleet).await;
    assert_eq!(purged(&database, &fleet, &PAGES, "INSERT INTO tools VALUES (1, 0)").await, ITEM_1);

    let pages = [&ORDERS[..], &OLD].concat();
    let buyers = async |sql| purged(&database, &fleet, &["/buyers/1", "/buyers/2"], sql).await;
    let purged = async |sql: &str| purged(&database, &fleet, &pages, sql).await;
    for via_root in [false, true] {
        purged(&format!("ALTER PUBLICATION seawall SET (publish_via_partition_root = {via_root})"))
            .await;
        assert_eq!(
            purged("UPDATE orders SET buyer = 1 WHERE id = 1").await,
            ["/orders/1", "/old/1"]
        );
        assert_eq!(purged("UPDATE new_orders SET buyer = 1").await, ["/orders/11"]);
        assert_eq!(purged("TRUNCATE new_orders; INSERT INTO orders VALUES (11, 1)").await, ORDERS);
    }

    // The stream now describes the rows by the root's identity, which the partitions don't have.
    purged("ALTER TABLE orders REPLICA IDENTITY FULL").await;
    assert_eq!(buyers("DELETE FROM orders WHERE id = 2").await, ["/buyers/1", "/buyers/2"]);
    purged("ALTER TABLE old_orders REPLICA IDENTITY FULL; ALTER TABLE new_orders REPLICA IDENTITY FULL").await;
    assert_eq!(buyers("DELETE FROM orders WHERE id = 1").await, ["/buyers/1"]);

    assert_eq!(purged("ALTER TABLE orders DETACH PARTITION new_orders").await, ORDERS);
    assert_eq!(
        purged("ALTER TABLE orders ATTACH PARTITION new_orders FOR VALUES FROM (10) TO (20)").await,
        ORDERS
    );
    assert_eq!(purged("DROP TABLE old_orders").await, pages);

    // A write that makes its own partition has been applied when its answer comes.
    purged("ALTER PUBLICATION seawall SET (publish_via_partition_root = false)").await;
    let cached = Cached::on(&fleet[0], &pages).await;
    let partition = "CREATE TABLE next_orders PARTITION OF orders FOR VALUES FROM (20) TO (30);
        INSERT INTO orders VALUES (21, 1)";
    database.sql(partition).await;
    fleet[0].post("/visits", "").await.status(200);
    assert_eq!(cached.purged(&fleet[0]).await, ORDERS);
}

#[tokio::test]
async fn a_generated_column_is_read_where_the_server_sends_it() {
    let database = shop::database(Kind::Postgres).await;
    let is_sent = version(&database).await >= 18;
    if is_sent {
        database.sql("ALTER PUBLICATION seawall SET (publish_generated_columns = stored)").await;
    }
    database.sql("ALTER TABLE shops ADD slug TEXT GENERATED ALWAYS AS (lower(name)) STORED").await;
    let mapping = "changes.tables.'shop.shops'.prefixes = ['/named/{slug}']";
    let fleet = Fleet::without_redis(&toml(&database.url(), mapping)).await;
    follower(&fleet).await;

    let pages = ["/named/one", "/named/uno", "/named/two", "/shops/2"];
    let purged =
        purged(&database, &fleet, &pages, "UPDATE shops SET name = 'Uno' WHERE id = 1").await;
    assert_eq!(purged, pages[..if is_sent { 2 } else { 3 }]);
}
