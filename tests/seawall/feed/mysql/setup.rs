//! `seawall check` against MySQL.

use crate::feed::shop::{self, *};
use crate::support::{
    database::{Database, Kind, is_mysql},
    *,
};

#[tokio::test]
async fn check_names_what_the_database_lacks() {
    let mut database = shop::unprepared(Kind::Mysql, &["--skip-log-bin"]).await;
    let usual = toml(&database.url(), "");
    check(&usual, &[]).await.fails().says("log_bin is OFF").says("my.cnf");

    let certificates = Certificates::issue();
    let [cert, key] =
        ["cert", "key"].map(|name| format!("--ssl-{name}={}", certificates.path(name)));
    let options =
        ["--binlog-format=MIXED", "--binlog-row-image=MINIMAL", "--binlog-ignore-db=logs"];
    database.restart(&[&options[..], &[&cert, &key]].concat()).await;

    its_statements_put_everything_right(&database).await;
    unknown_tables_and_columns_are_named(&database).await;
    if !is_mysql() {
        compression_is_named_where_it_hides_rows(&database).await;
    }
    tls_needs_the_right_authority(&database, &certificates).await;
}

async fn its_statements_put_everything_right(database: &Database) {
    let usual = toml(&database.url(), "");
    check(&usual, &[])
        .await
        .fails()
        .says("binlog_format is MIXED")
        .says("binlog_row_image is MINIMAL")
        .says("GRANT REPLICATION SLAVE ON *.* TO 'seawall'@'127.0.0.1';")
        .says("GRANT REPLICATION CLIENT ON *.* TO 'seawall'@'127.0.0.1';")
        .says("GRANT SELECT ON `shop`.`items` TO 'seawall'@'127.0.0.1';");

    let printed = check(&usual, &[]).await.stderr;
    let report = check(&usual, &["--json"]).await.fails().json();
    let faults = report["changes"].as_array().unwrap();
    let fixes = Vec::from_iter(faults.iter().map(|fault| fault["fix"].as_str().unwrap()));
    let statements = printed.lines().skip(1).map(str::trim).filter(|line| !line.starts_with("--"));
    assert_eq!(fixes, Vec::from_iter(statements));

    // Everything below the title can be pasted as it is.
    database.sql(printed.split_once('\n').unwrap().1).await;
    check(&usual, &[]).await.succeeds().says("can be followed");

    // A follower notices a grant that comes late.
    database.sql("REVOKE SELECT ON shop.items FROM seawall@'127.0.0.1'").await;
    let fleet = Fleet::without_redis(&usual).await;
    follower(&fleet).await;
    let update = "UPDATE items SET stock = stock + 1 WHERE id = 1";
    assert_eq!(purged(database, &fleet, &PAGES, update).await, ITEMS);
    database.sql("GRANT SELECT ON shop.items TO seawall@'127.0.0.1'").await;
    assert_eq!(purged(database, &fleet, &PAGES, update).await, ITEM_1);
}

async fn unknown_tables_and_columns_are_named(database: &Database) {
    database.sql(access(Kind::Mysql)).await;
    let more =
        "USE shop; CREATE VIEW names AS SELECT name FROM shops; ALTER TABLE items ADD f FLOAT";
    database.sql(more).await;
    let mistakes = r#"
        [changes.tables]
        "shop.shpos".paths = ["/a"]
        "shop.names".paths = ["/a"]
        "logs.lines".paths = ["/a"]
        "shop.a`; DROP TABLE shops".paths = ["/a"]
        "shop.items".tags = ["{colour}", "{f}", "{ID}"]"#;
    check(&toml(&database.url(), mistakes), &[])
        .await
        .fails()
        .says("there is no table shop.shpos")
        .says("there is no table shop.a`; DROP TABLE shops")
        .says("shop.names is a view")
        .says("leaves out the database of logs.lines")
        .says("shop.items has no column `colour`")
        .says("`f` of shop.items has a type")
        .never_says("`ID`");
}

async fn compression_is_named_where_it_hides_rows(database: &Database) {
    let tables = "USE shop;
        CREATE TABLE authors (id INT PRIMARY KEY, bio TEXT COMPRESSED);
        CREATE TABLE topics (id INT PRIMARY KEY, intro BLOB COMPRESSED);
        CREATE TABLE posts (id INT PRIMARY KEY, body VARCHAR(99) COMPRESSED, author INT, topic INT,
            FOREIGN KEY (author) REFERENCES authors (id) ON UPDATE CASCADE,
            FOREIGN KEY (topic) REFERENCES topics (id) ON DELETE CASCADE);
        SET GLOBAL log_bin_compress = ON";
    database.sql(tables).await;
    let posts = toml(&database.url(), "changes.tables.'shop.posts'.paths = ['/posts/{id}']");
    check(&posts, &[])
        .await
        .fails()
        .says("`body` of shop.posts is COMPRESSED")
        .says("`bio` of shop.authors is COMPRESSED")
        .never_says("`intro`")
        .says("log_bin_compress is ON");
    database.sql("SET GLOBAL log_bin_compress = OFF").await;
}

async fn tls_needs_the_right_authority(database: &Database, certificates: &Certificates) {
    database.sql("ALTER USER seawall@'127.0.0.1' REQUIRE SSL").await;
    let trusting = |ca: &Certificates| format!("changes.ca = {:?}", ca.path("ca"));
    let url = database.url();
    certificates.save_as_windows_does();
    check(&toml(&url, &trusting(certificates)), &[]).await.succeeds();
    check(&toml(&url, &trusting(&Certificates::issue())), &[]).await.fails().says("certificate");
    check(&toml(&format!("{url}?require_ssl=true"), ""), &[]).await.fails().says("certificate");
    database.sql("ALTER USER seawall@'127.0.0.1' REQUIRE NONE").await;
}
