//! What providers and tools write as statements purges nothing, unless it could reach a table.

use crate::feed::shop::{self, *};
use crate::support::{
    database::{Kind, is_mysql},
    *,
};

const TABLES: &str = "
    CREATE TABLE mysql.rds_heartbeat2 (id INT PRIMARY KEY, value BIGINT);
    CREATE DATABASE percona;
    CREATE TABLE percona.checksums (tbl CHAR(64) PRIMARY KEY, cnt INT, crc CHAR(40));
    CREATE DATABASE ops;
    CREATE TABLE ops.heartbeat (server_id INT PRIMARY KEY, ts VARCHAR(26));
    CREATE TABLE ops.items (id INT);
    CREATE TABLE ops.orders (id INT);
    CREATE TRIGGER ops.sell AFTER INSERT ON ops.orders FOR EACH ROW UPDATE shop.items SET stock = 7;
    CREATE FUNCTION ops.restock() RETURNS INT DETERMINISTIC
        BEGIN UPDATE shop.items SET stock = 9; RETURN 1; END";

const BEAT: &str = "INSERT INTO mysql.rds_heartbeat2(id, value) values (1,1798792017646) \
    ON DUPLICATE KEY UPDATE value = 1798792017646";

#[tokio::test]
async fn statements_that_reach_no_followed_table_purge_nothing() {
    let database = shop::database(Kind::Mysql).await;
    database.sql(TABLES).await;
    let fleet = Fleet::without_redis(&toml(&database.url(), "")).await;
    follower(&fleet).await;
    let purged = async |sql: &str| {
        purged(&database, &fleet, &PAGES, &format!("SET binlog_format = STATEMENT; {sql}")).await
    };

    if !is_mysql() {
        let wrapped =
            async |sql| purged(&format!("SET STATEMENT max_statement_time=60 FOR {sql}")).await;
        assert_eq!(wrapped(BEAT).await, NOTHING);
        assert_eq!(wrapped("DELETE FROM mysql.rds_heartbeat2 where id = 1").await, NOTHING);
        assert_eq!(wrapped("flush table").await, NOTHING);
        assert_eq!(wrapped("ALTER TABLE items ADD aisle INT").await, ITEMS);
        assert_eq!(wrapped("UPDATE items SET stock = 1").await, FOLLOWED);
        assert_eq!(wrapped("CREATE TABLE ops.copy SELECT ops.restock() AS done").await, FOLLOWED);
    }
    for sql in [
        BEAT,
        "/* rds */ INSERT /*!50000 IGNORE */ INTO\n`mysql`.`rds_heartbeat2` VALUES (2, 0)",
        "USE mysql; UPDATE rds_heartbeat2 SET value = UNIX_TIMESTAMP()",
        "REPLACE INTO `ops`.`heartbeat` (ts, server_id) VALUES (NOW(), 1)",
        "REPLACE INTO `percona`.`checksums` (tbl, cnt, crc) SELECT 'items', COUNT(*), \
         COALESCE(LOWER(CONV(BIT_XOR(CAST(CRC32(CONCAT_WS('#', `id`, ISNULL(`stock`))) \
         AS UNSIGNED)), 10, 16)), 0) FROM `shop`.`items` FORCE INDEX(`PRIMARY`) /*checksum chunk*/",
        "TRUNCATE ops.items",
        "USE ops; ALTER TABLE items ADD note INT",
        "ALTER TABLE unwatched COMMENT 'not items' /* nor shops */",
    ] {
        assert_eq!(purged(sql).await, NOTHING, "{sql}");
    }
    for sql in [
        "INSERT INTO ops.orders VALUES (1)",
        "INSERT INTO mysql.rds_heartbeat2 VALUES (3, ops.restock())",
        "UPDATE mysql.rds_heartbeat2, items SET stock = 3",
        "/*!99999 INSERT INTO mysql.rds_heartbeat2 */ UPDATE items SET stock = 4",
        "DELETE FROM mysql.rds_heartbeat2, shop.items USING mysql.rds_heartbeat2, shop.items",
    ] {
        assert_eq!(purged(sql).await, FOLLOWED, "{sql}");
    }
}
