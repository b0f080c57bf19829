//! `seawall check` against a database, and mistakes in `[changes]`.

use seawall::Config;

use super::shop::*;
use crate::support::{
    database::{Database, Kind, PASSWORD, is_mysql},
    *,
};

const ORIGIN: &str = "origin.url = 'http://127.0.0.1:3000'";

async fn check(toml: &str, options: &[&str]) -> Ran {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, merge(&[ORIGIN, toml])).unwrap();
    let ran = run(binary().args(["check", "--config"]).arg(file.path()).args(options)).await;
    ran.never_says("s3cret");
    ran
}

#[tokio::test]
async fn check_names_what_the_database_lacks() {
    let mut database = Database::start(Kind::Mysql, &["--skip-log-bin"]).await;
    database.sql(TABLES).await;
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
    a_refused_login_stops_no_request_and_shows_no_password(&database).await;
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

    let report = check(&usual, &["--json"]).await.fails().json();
    for fault in report["changes"].as_array().unwrap() {
        database.sql(fault["fix"].as_str().unwrap().split(';').next().unwrap()).await;
    }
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
    database.sql(GRANTS).await;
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

async fn a_refused_login_stops_no_request_and_shows_no_password(database: &Database) {
    database.sql("ALTER USER seawall@'127.0.0.1' IDENTIFIED BY 'another'").await;
    let chatty =
        toml(&database.url(), "log.level = 'debug'\nchanges.tables.'shop.gone'.tags = ['a']");
    check(&chatty, &[]).await.fails().says("Access denied");

    let fleet = Fleet::plan(&chatty).processes().start(1).await;
    fleet[0].process().logged("Access denied").await;
    fleet[0].admin.get("/readyz").await.status(200);
    fleet[0].get("/shops/1").await.outcome(Miss);
    fleet[0].get("/shops/1").await.outcome(L1Hit);

    // What was cached while nobody followed can't be trusted.
    database.sql(&format!("ALTER USER seawall@'127.0.0.1' IDENTIFIED BY '{PASSWORD}'")).await;
    follower(&fleet).await;
    fleet[0].get("/shops/1").await.outcome(Miss);
    fleet[0].process().logged("there is no table shop.gone").await;
    let shown = fleet[0].process().logs() + &fleet[0].metrics().await.0;
    assert!(!shown.contains("s3cret"), "{shown}");
}

#[tokio::test]
async fn a_database_that_is_down_fails_only_a_check_that_connects() {
    let nobody = Port::reserve();
    let usual = toml(&Kind::Mysql.url_at(nobody.addr()), "");
    check(&usual, &[]).await.fails().says(&format!("can't use the database at {}", nobody.addr()));
    check(&usual, &["--offline"]).await.succeeds();

    let fleet = Fleet::without_redis(&usual).await;
    fleet[0].metric_is(FAILING, 1.0).await;
    fleet[0].get("/shops/1").await.status(200);
}

#[test]
fn mistakes_in_the_file_are_named_without_the_password() {
    let url = "mysql://seawall:s3cret@db";
    let refusal = |url: &str, table: &str| {
        let text = format!(
            "{ORIGIN}\nfilters.shops.source = '/ids'\n[changes]\nmysql = {url:?}\ntables.{table}
            [[routes]]\npath = '/shops/{{id}}'\nexists = {{ filter = 'shops', id = '{{id}}' }}"
        );
        let message = Config::from_toml(&text).unwrap_err().to_string();
        assert!(!message.contains("s3cret"), "{message}");
        message
    };
    for (url, cause) in [
        ("postgres://seawall:s3cret@db", "name the key `postgres`"),
        ("mysql://seawall:12/s3cret@db", "percent-encoded"),
        ("mysql://seawall:s3cret#x@db", "percent-encoded"),
        ("seawall:s3cret@tcp(db:3306)/", "must look like"),
        ("mysql://seawall@db?password=s3cret", "parameter"),
    ] {
        let message = refusal(url, "'a.b'.tags = ['t']");
        assert!(message.contains(cause) && message.contains("line 4"), "{message}");
    }
    for (table, cause) in [
        ("shops.tags = ['t']", "DATABASE.TABLE"),
        ("'a.b' = {}", "give paths"),
        ("'a.b'.path = ['/a']", "nearest known key is `paths`"),
        ("'a.b'.paths = ['shops/{id}']", "start with a slash"),
        ("'a.b'.paths = ['/shops/*']", "wildcard"),
        ("'a.b'.tags = ['shop:{id']", "brace"),
        ("'a.b'.tags = ['{a}{b}{c}{d}{e}']", "at most 4 columns"),
        ("'a.b'.creates = 'shop'", "no filter"),
        ("'a.b' = { creates = 'shops', paths = ['/by-name/{name}'] }", "add id ="),
    ] {
        let message = refusal(url, table);
        assert!(message.contains(cause) && message.contains("line 5"), "{message}");
    }
}
