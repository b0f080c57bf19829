//! `seawall check` against PostgreSQL, and the ways to log in.

use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};

use super::{set, version};
use crate::{
    feed::shop::{self, *},
    support::{
        application::REPORT_KEY,
        database::{Database, Kind, PASSWORD},
        *,
    },
};

/// Runs each fix that the check prints, and after each statement the application's `writes`.
async fn apply_fixes(database: &Database, toml: &str, writes: &str) {
    let report = check(toml, &["--json"]).await.json();
    let fixes = report["changes"].as_array().unwrap().iter().filter_map(|it| it["fix"].as_str());
    for statement in fixes.flat_map(|fix| fix.split_inclusive("; ")) {
        database.sql(statement).await;
        database.sql(writes).await;
    }
}

#[tokio::test]
async fn check_prints_the_sql_for_what_the_database_lacks() {
    let mut database = shop::unprepared(Kind::Postgres, &["--wal_level=replica"]).await;
    let usual = toml(&database.url(), "");
    check(&usual, &[]).await.fails().says("ALTER SYSTEM SET wal_level = logical;");
    database.restart(&[]).await;

    its_statements_put_everything_right_and_fail_no_write(&database).await;
    what_cannot_be_followed_is_named(&database).await;
    if version(&database).await >= 15 {
        partial_publications_are_mended_or_left_alone(&database).await;
    }
    assert_eq!(database.value("SELECT count(*) FROM pg_replication_slots").await, "0");
}

async fn its_statements_put_everything_right_and_fail_no_write(database: &Database) {
    let tables = r#"CREATE TABLE "Odd ""name""!" (line TEXT); CREATE TABLE tools () INHERITS (items);
        ALTER TABLE shops ADD slug TEXT GENERATED ALWAYS AS (lower(name)) STORED;
        REVOKE ALL ON FUNCTION pg_create_logical_replication_slot FROM PUBLIC"#;
    database.sql(tables).await;
    let odd = toml(&database.url(), r#"changes.tables.'shop.Odd "name"!'.paths = ['/odd']"#);
    check(&odd, &[])
        .await
        .fails()
        .says("ALTER ROLE seawall REPLICATION;")
        .says("GRANT EXECUTE ON FUNCTION pg_create_logical_replication_slot")
        .says("ALTER TABLE shop.shops REPLICA IDENTITY FULL;")
        .says("shop.tools has no primary key")
        .says("CREATE PUBLICATION seawall FOR TABLE ")
        .never_says("shop.items REPLICA IDENTITY")
        .never_says("unwatched");

    let writes = r#"UPDATE "Odd ""name""!" SET line = ''; UPDATE tools SET id = 1; UPDATE shops SET name = name"#;
    apply_fixes(database, &odd, writes).await;
    check(&odd, &[]).await.succeeds().says("can be followed").never_says("Warning");
}

async fn what_cannot_be_followed_is_named(database: &Database) {
    let more = "CREATE VIEW names AS SELECT name FROM shops; ALTER TABLE items ADD f FLOAT;
        CREATE MATERIALIZED VIEW totals AS SELECT 1; CREATE UNLOGGED TABLE carts (id INT)";
    database.sql(more).await;
    let mistakes = r#"
        [changes.tables]
        "shop.shpos".paths = ["/a"]
        "shop.names".paths = ["/a"]
        "shop.totals".paths = ["/a"]
        "SHOP.Carts".paths = ["/a"]
        "shop.a'; DROP TABLE shops".paths = ["/a"]
        "shop.items".tags = ["{colour}", "{f}", "{ID}"]"#;
    check(&toml(&database.url(), mistakes), &[])
        .await
        .fails()
        .says("there is no table shop.shpos")
        .says("there is no table shop.a'; DROP TABLE shops")
        .says("shop.names is a view")
        .says("shop.totals is a materialised view")
        .says("ALTER TABLE shop.carts SET LOGGED;")
        .says("shop.items has no column `colour`")
        .says("`f` of shop.items has a type")
        .never_says("`ID`");

    // This is why Seawall's own publication lists its tables.
    let everything = "CREATE TABLE notes (line TEXT); DROP PUBLICATION seawall;
        CREATE PUBLICATION seawall FOR ALL TABLES";
    database.sql(everything).await;
    assert!(database.session().await.attempt("UPDATE notes SET line = ''").await.is_err());
    check(&toml(&database.url(), ""), &[]).await.fails().says("shop.notes has no primary key");
}

async fn partial_publications_are_mended_or_left_alone(database: &Database) {
    let partial = "DROP PUBLICATION seawall; ALTER TABLE shops REPLICA IDENTITY DEFAULT;
        CREATE PUBLICATION seawall FOR TABLE ONLY items WHERE (id > 1) WITH (publish = 'insert');
        CREATE PUBLICATION analytics FOR TABLE shops (id)";
    database.sql(partial).await;
    let (usual, writes) =
        (toml(&database.url(), ""), "UPDATE items SET id = id; UPDATE shops SET id = id");
    apply_fixes(database, &usual, writes).await;
    let report = check(&usual, &["--json"]).await.fails().json();
    let [left] = &report["changes"].as_array().unwrap()[..] else { panic!("{report}") };
    assert!(left["problem"].as_str().unwrap().ends_with("`analytics` lists its columns"), "{left}");

    database.sql("DROP PUBLICATION analytics").await;
    apply_fixes(database, &usual, writes).await;
    check(&usual, &[]).await.succeeds();
}

#[tokio::test]
async fn for_learning_check_proposes_every_table_that_is_safe_to_publish() {
    let database = shop::unprepared(Kind::Postgres, &[]).await;
    let tables =
        "CREATE TABLE notes (line TEXT, size INT GENERATED ALWAYS AS (length(line)) STORED);
        CREATE TABLE orders (id INT PRIMARY KEY, total INT) PARTITION BY RANGE (id);
        CREATE TABLE all_orders PARTITION OF orders DEFAULT;
        CREATE TABLE events (day INT) PARTITION BY RANGE (day);
        CREATE UNLOGGED TABLE carts (id INT); CREATE VIEW names AS SELECT name FROM shops";
    database.sql(tables).await;
    if version(&database).await >= 18 {
        database.sql("ALTER TABLE items ADD twice INT GENERATED ALWAYS AS (2 * id) VIRTUAL").await;
    }
    let learning = format!(
        "defaults = {{ ttl = '1h', learn = true }}
        changes = {{ postgres = {:?}, report_key = {REPORT_KEY:?} }}",
        database.url()
    );
    let writes =
        "UPDATE notes SET line = ''; UPDATE orders SET total = 1; UPDATE items SET id = id";
    check(&learning, &[]).await.fails().says("GRANT USAGE ON SCHEMA shop TO seawall;");
    apply_fixes(&database, &learning, writes).await;
    check(&learning, &[]).await.succeeds().never_says("GRANT").never_says("ALTER");
    let published =
        "SELECT string_agg(tablename, ' ' ORDER BY tablename) FROM pg_publication_tables
        WHERE has_table_privilege('seawall', 'shop.orders', 'SELECT')";
    assert_eq!(database.value(published).await, "all_orders items marks notes shops unwatched");

    // Leaving a table out may be meant.
    database.sql("CREATE TABLE later (line TEXT)").await;
    check(&learning, &[]).await.succeeds().says("ALTER PUBLICATION seawall ADD TABLE shop.later;");
    apply_fixes(&database, &learning, "UPDATE later SET line = ''").await;
    check(&learning, &[]).await.succeeds().never_says("shop.later");
}

#[tokio::test]
async fn each_sslmode_and_login_means_what_it_does_in_libpq() {
    let database = shop::database(Kind::Postgres).await;
    let (own, other) = (Certificates::issue_for("db.test"), Certificates::issue());
    let with = async |query: &str, more: &str| {
        check(&toml(&format!("{}?{query}", database.url()), more), &[]).await
    };
    with("sslmode=prefer", "").await.succeeds();
    with("sslmode=require", "").await.fails().says("doesn't offer TLS");
    with("channel_binding=require", "").await.fails().says("channel binding");
    let socket = format!("host={}", database.folder().display());
    with(&socket, "").await.succeeds();

    serve_tls(&database, &own, "hostssl all all all scram-sha-256").await;
    let (right, wrong) = (own.path("ca"), other.path("ca"));
    let by_name = "host=db.test&hostaddr=127.0.0.1";
    with("sslmode=disable", "").await.fails().says("pg_hba.conf");
    with("", "").await.succeeds();
    with("sslmode=require&channel_binding=require", "").await.succeeds();
    with(&format!("sslmode=require&sslrootcert={wrong}"), "").await.fails().says("certificate");
    with(&format!("sslmode=verify-ca&sslrootcert={right}"), "").await.succeeds();
    with(&format!("sslmode=verify-full&sslrootcert={right}"), "")
        .await
        .fails()
        .says("not valid for name");
    with(&format!("{by_name}&sslmode=verify-full"), "").await.fails().says("certificate");
    with("", &format!("changes.ca = {right:?}")).await.fails().says("not valid for name");

    let url = format!("{}?{by_name}&channel_binding=require", database.url());
    let fleet = Fleet::without_redis(&toml(&url, &format!("changes.ca = {right:?}"))).await;
    follower(&fleet).await;
    assert_eq!(purged(&database, &fleet, &PAGES, UPDATE).await, ITEM_1);

    database
        .sql(&format!("SET password_encryption = md5; ALTER ROLE seawall PASSWORD '{PASSWORD}'"))
        .await;
    serve_tls(&database, &own, "hostssl all all all md5 clientcert=verify-ca").await;
    with("sslmode=require", "").await.fails().says("client certificate");
    with(&format!("sslcert={}&sslkey={}", own.path("cert"), own.path("key")), "").await.succeeds();
}

/// Lets TCP clients in only by `rule`.
async fn serve_tls(database: &Database, certificates: &Certificates, rule: &str) {
    let data = database.folder().join("data");
    std::fs::write(data.join("pg_hba.conf"), format!("local all all trust\n{rule}\n")).unwrap();
    for (name, file) in [("cert", "server.crt"), ("key", "server.key"), ("ca", "root.crt")] {
        let path = data.join(file);
        std::fs::copy(certificates.path(name), &path).unwrap();
        std::fs::set_permissions(&path, PermissionsExt::from_mode(0o600)).unwrap();
        chown(path, Some(data.metadata().unwrap().uid()), None).unwrap();
    }
    set(database, "ssl_ca_file", "root.crt").await;
    set(database, "ssl", "on").await;
}
