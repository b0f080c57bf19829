//! Reading the catalog, and look-ups.

use std::{sync::Arc, time::Instant};

use seawall::internals::{Analyzer, DatabaseClient, DatabaseUrl, LookUp};

use crate::support::{
    database::{Database, Kind, Session},
    *,
};

pub async fn mysql(schema: &str) -> (Database, Session) {
    let database = Database::start(Kind::Mysql, &[]).await;
    let mut session = database.session().await;
    let grants = "GRANT REPLICATION CLIENT ON *.* TO seawall@'127.0.0.1';
        GRANT SELECT, SHOW VIEW, EXECUTE ON app.* TO seawall@'127.0.0.1'";
    session.run(&format!("CREATE DATABASE app CHARSET utf8mb4; USE app; {schema}; {grants}")).await;
    (database, session)
}

async fn postgres(schema: &str) -> (Database, Session) {
    let database = Database::start(Kind::Postgres, &[]).await;
    let mut session = database.session().await;
    session.run(&format!("{schema}; GRANT pg_read_all_data TO seawall")).await;
    (database, session)
}

pub fn client(database: &Database) -> DatabaseClient {
    let url = match database.kind {
        Kind::Mysql => DatabaseUrl::mysql(&(database.url() + "/app"), None),
        Kind::Postgres => DatabaseUrl::postgres(&database.url(), None),
    };
    DatabaseClient::new(url.unwrap())
}

async fn analyzer(client: &DatabaseClient) -> Analyzer {
    Analyzer::new(Arc::new(client.catalog().await.unwrap()))
}

/// Each line is `statement => outcome`: a part of the refusal, or each pattern's number of keys.
fn check(analyzer: &Analyzer, cases: &str) {
    for (sql, expected) in cases.lines().filter_map(|line| line.split_once(" => ")) {
        match analyzer.bind(sql, &[]) {
            Ok(reads) => {
                let keys =
                    reads.finish().list.into_iter().map(|it| it.pattern.key_columns().count());
                assert_eq!(format!("{:?}", Vec::from_iter(keys)), expected, "{sql}");
            }
            Err(refusal) => assert!(refusal.to_string().contains(expected), "{sql}: {refusal}"),
        }
    }
}

/// Whether each statement changes the fingerprint.
async fn check_fingerprint(client: &DatabaseClient, session: &mut Session, cases: &[(&str, bool)]) {
    for (sql, changes) in cases {
        let before = client.catalog().await.unwrap().fingerprint();
        session.run(sql).await;
        assert_eq!(client.catalog().await.unwrap().fingerprint() != before, *changes, "{sql}");
    }
}

#[tokio::test]
async fn postgres_follows_only_what_its_publication_sends_whole() {
    let (database, mut session) = postgres(
        "CREATE EXTENSION citext; CREATE EXTENSION pg_trgm; CREATE EXTENSION hstore;
        CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level1', deterministic = false);
        CREATE DOMAIN word AS varchar(9); CREATE TYPE span AS RANGE (subtype = float8);
        CREATE TABLE posts (id serial PRIMARY KEY, slug word, mail citext, name text COLLATE loose,
            next int GENERATED ALWAYS AS (id + 1) STORED);
        CREATE VIEW firsts AS SELECT * FROM posts WHERE slug IN ('a', 'b') AND id > 0;
        CREATE MATERIALIZED VIEW frozen AS SELECT * FROM posts;
        CREATE UNLOGGED TABLE scratch (id int);
        CREATE TABLE unlisted (id int); CREATE TABLE filtered (id int); CREATE TABLE narrow (id int, n int);
        CREATE TABLE private (id int); ALTER TABLE private ENABLE ROW LEVEL SECURITY;
        CREATE TABLE events (id int) PARTITION BY LIST (id);
        CREATE TABLE events_1 PARTITION OF events FOR VALUES IN (1);
        CREATE TABLE logs (id int) PARTITION BY LIST (id);
        CREATE TABLE logs_1 PARTITION OF logs FOR VALUES IN (1);
        CREATE TABLE logs_2 PARTITION OF logs FOR VALUES IN (2);
        CREATE TABLE pets (id int); CREATE TABLE cats (lives int) INHERITS (pets);
        CREATE FUNCTION newest() RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT max(id) FROM posts';
        CREATE PUBLICATION seawall FOR TABLE posts, filtered WHERE (id > 1), narrow (id), private, events, logs_1, pets",
    )
    .await;
    let client = client(&database);
    check(
        &analyzer(&client).await,
        "
        SELECT * FROM posts WHERE id = 1 AND slug = 'a' AND mail = 'a' => [3]
        SELECT * FROM posts WHERE name = 'a' AND next = 1 => [0]
        SELECT * FROM firsts WHERE id = 1 => [2]
        SELECT similarity(slug, 'a'), replace(mail, 'a', 'b'), slug % 'a' FROM posts => [0]
        SELECT * FROM events_1 WHERE id = 1 => [1]
        SELECT * FROM pets WHERE id = 1 => [1, 1]
        SELECT * FROM frozen => not a plain table
        SELECT * FROM scratch => SET LOGGED
        SELECT * FROM unlisted => isn't in the publication
        SELECT * FROM logs_1 => public.logs isn't in the publication
        SELECT * FROM filtered => without some rows
        SELECT * FROM narrow => without some rows
        SELECT * FROM private => row-level security
        SELECT newest() => may call newest
    ",
    );
    check_fingerprint(&client, &mut session, &[
        ("INSERT INTO posts (slug) VALUES ('a'); ANALYZE; TRUNCATE posts", false),
        ("VACUUM FULL", false),
        ("CREATE TEMPORARY TABLE posts (id int)", false),
        ("ALTER TABLE cats ADD COLUMN name text", true),
        ("CREATE OR REPLACE VIEW firsts AS SELECT * FROM public.posts", true),
        ("CREATE TABLE dogs () INHERITS (pets)", true),
        ("CREATE TYPE mood AS ENUM ('a'); ALTER TABLE events ADD COLUMN mood mood", true),
        ("CREATE FUNCTION is_top(mood, int) RETURNS bool LANGUAGE sql AS 'SELECT $2 = newest()';
          CREATE OPERATOR = (leftarg = mood, rightarg = int, function = is_top)", true),
    ])
    .await;
    check(
        &analyzer(&client).await,
        "
        SELECT * FROM pets => public.dogs isn't in the publication
        SELECT * FROM events => operators or casts
        SELECT 'a'::mood = 1 => a cast to mood
        SELECT * FROM posts WHERE id = 1 => [1]
    ",
    );
    session.run("ALTER PUBLICATION seawall SET (publish = 'insert, update, delete')").await;
    check(&analyzer(&client).await, "SELECT * FROM posts => without some rows");
}

#[tokio::test]
async fn mysql_follows_only_what_its_binlog_has_as_rows_of_transactions() {
    let (mut database, mut session) = mysql(
        "CREATE TABLE posts (id INT AUTO_INCREMENT PRIMARY KEY, slug VARCHAR(9), mood ENUM('a', 'b'),
            roman VARCHAR(9) COLLATE utf8mb4_roman_ci, next INT AS (LENGTH(slug)), secret INT INVISIBLE,
            made TIMESTAMP DEFAULT CURRENT_TIMESTAMP);
        CREATE VIEW firsts (number, name) AS SELECT id, CAST(slug AS CHAR) FROM posts WHERE slug = 'a';
        CREATE TABLE old (id INT) ENGINE = MyISAM;
        CREATE TABLE twin (id INT); CREATE TABLE Twin (id INT);
        CREATE FUNCTION field() RETURNS INT DETERMINISTIC RETURN (SELECT max(id) FROM posts)",
    )
    .await;
    let client = client(&database);
    check(
        &analyzer(&client).await,
        "
        SELECT * FROM posts WHERE id = 1 AND slug = 'a' AND mood = 'a' => [3]
        SELECT * FROM posts WHERE roman = 'a' AND next = 1 => [0]
        SELECT * FROM firsts WHERE number = 1 => [2]
        SELECT secret FROM (SELECT * FROM posts) d => no column
        SELECT * FROM old => ENGINE = InnoDB
        SELECT * FROM twin => letter case
        SELECT field() => may call field
    ",
    );
    check_fingerprint(
        &client,
        &mut session,
        &[
            (
                "INSERT INTO posts (slug) VALUES ('a'); ANALYZE TABLE posts; OPTIMIZE TABLE posts",
                false,
            ),
            ("CREATE TEMPORARY TABLE scratch (id INT)", false),
            ("ALTER TABLE posts MODIFY slug VARCHAR(9) COLLATE utf8mb4_bin", true),
            ("CREATE INDEX by_slug ON posts (slug)", true),
        ],
    )
    .await;

    session.run("REVOKE SHOW VIEW ON app.* FROM seawall@'127.0.0.1'").await;
    database.restart(&["--binlog-ignore-db=app"]).await;
    assert!(client.catalog().await.is_err());
    check(
        &analyzer(&client).await,
        "
        SELECT * FROM firsts => SHOW VIEW
        SELECT * FROM posts => left out of the binlog
    ",
    );
}

const ODD_NAMES: &str = r#"
    CREATE TABLE "a""b`c" (id INT PRIMARY KEY, "x""y`z" VARCHAR(20), kind INT);
    CREATE INDEX by_name ON "a""b`c" ("x""y`z"); CREATE INDEX by_kind ON "a""b`c" (kind);
    CREATE TABLE likes (post INT);
    INSERT INTO "a""b`c" VALUES (1, 'it''s; --', 1), (2, 'other', 1)"#;

async fn look_ups_bind_values_and_end_in_time(
    database: Database,
    mut session: Session,
    lock: &str,
) {
    let [table, column] = match database.kind {
        Kind::Postgres => [r#""a""b`c""#, r#""x""y`z""#],
        Kind::Mysql => [r#"`a"b``c`"#, r#"`x"y``z`"#],
    };
    let client = client(&database);
    let analyzer = analyzer(&client).await;
    let by = |column: &str, value: serde_json::Value| -> LookUp {
        let sql = format!("SELECT 1 FROM {table} JOIN likes ON post = id WHERE {column} = $1");
        analyzer.bind(&sql, &[value]).unwrap().next_lookup().unwrap()
    };
    let found = async |lookup| client.look_up(&lookup).await.map(|it| it.map(|it| it.join(" ")));
    // The first may have to wait for the server's caches.
    eventually("a look-up ends", async || found(by("kind", json!(1))).await.is_ok()).await;
    assert_eq!(found(by(column, json!("it's; --"))).await.unwrap().unwrap(), "1");
    assert_eq!(found(by("kind", json!(1))).await.unwrap().unwrap(), "1 2");
    assert_eq!(found(by("kind", json!(2))).await.unwrap().unwrap(), "");

    let rows = Vec::from_iter((3..=101).map(|id| format!("({id}, '', 1)"))).join(", ");
    session.run(&format!("INSERT INTO {table} VALUES {rows}")).await;
    assert_eq!(found(by("kind", json!(1))).await.unwrap(), None);

    session.run(&lock.replace("{}", table)).await;
    let began = Instant::now();
    let failure = found(by(column, json!("hunter2"))).await.unwrap_err().to_string();
    assert!(began.elapsed() < secs(2) && !failure.contains("hunter2"), "{failure}");
    drop(session);
    eventually("look-ups work again", async || found(by("kind", json!(2))).await.is_ok()).await;
}

#[tokio::test]
async fn look_ups_on_postgres() {
    let (database, session) =
        postgres(&format!("{ODD_NAMES}; CREATE PUBLICATION seawall FOR ALL TABLES")).await;
    look_ups_bind_values_and_end_in_time(database, session, "BEGIN; LOCK {}").await;
}

#[tokio::test]
async fn look_ups_on_mysql() {
    let (database, session) = mysql(&format!("SET sql_mode = ANSI_QUOTES; {ODD_NAMES}")).await;
    look_ups_bind_values_and_end_in_time(database, session, "LOCK TABLES {} WRITE").await;
}
