//! The setting of the feed's stories: a shop's database, and a fleet that follows it.

use crate::support::{
    database::{Database, Kind},
    *,
};

pub const FOLLOWING: &str = r#"seawall_changes_state{state="following"}"#;
pub const FAILING: &str = r#"seawall_changes_state{state="failing"}"#;
pub const STANDBY: &str = r#"seawall_changes_state{state="standby"}"#;
pub const UP_TO_DATE: &str = "seawall_changes_up_to_date";
pub const ORIGIN: &str = "origin.url = 'http://127.0.0.1:3000'";
const MARKS: &str = r#"seawall_changes_rows_total{table="shop.marks"}"#;

pub const TABLES: &str = "
    CREATE TABLE marks (id SERIAL PRIMARY KEY);
    CREATE TABLE shops (id INT PRIMARY KEY, name VARCHAR(50), type_id INT);
    INSERT INTO shops VALUES (1, 'one', 1), (2, 'two', 2), (3, 'three', 3);
    CREATE TABLE items (id INT PRIMARY KEY, stock INT);
    INSERT INTO items VALUES (1, 0), (2, 0);
    CREATE TABLE unwatched (id INT PRIMARY KEY);";

/// What lets the user `seawall` follow the tables.
pub fn access(kind: Kind) -> &'static str {
    match kind {
        Kind::Mysql => {
            "GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO seawall@'127.0.0.1';
            GRANT SELECT ON shop.* TO seawall@'127.0.0.1';"
        }
        Kind::Postgres => {
            "ALTER ROLE seawall REPLICATION; ALTER TABLE shops REPLICA IDENTITY FULL;
            CREATE PUBLICATION seawall FOR TABLE marks, shops, items, unwatched;"
        }
    }
}

const MAPPING: &str = r#"
    [changes]
    invalidate_again = "0s"
    tables."shop.marks" = { paths = ["/marks"] }
    tables."shop.shops" = { paths = ["/shops/{id}", "/shops"], tags = ["type:{type_id}"] }
    tables."shop.items" = { prefixes = ["/items/{id}"] }

    [[routes]]
    path = "/types/{type}/shops"
    ttl = "1h"
    tags = ["type:{type}"]

    # A write here purges nothing by itself, and only waits for the feed.
    [[routes]]
    path = "/visits"
    on_write = "none"

    [[routes]]
    path = "/{*rest}"
    ttl = "1h"
"#;

pub const PAGES: [&str; 10] = [
    "/shops",
    "/shops/1",
    "/shops/2",
    "/types/1/shops",
    "/types/2/shops",
    "/types/3/shops",
    "/items/1",
    "/items/1/stock",
    "/items/2",
    "/about",
];
/// All that the followed tables can purge. No wide purge reaches `/about`.
pub const FOLLOWED: &[&str] = PAGES.split_at(9).0;
pub const ITEM_1: [&str; 2] = ["/items/1", "/items/1/stock"];
pub const ITEMS: [&str; 3] = ["/items/1", "/items/1/stock", "/items/2"];
pub const NOTHING: [&str; 0] = [];

pub const UPDATE: &str = "UPDATE shop.items SET stock = stock + 1 WHERE id = 1";

/// Makes a test of each story for each kind of database.
macro_rules! on_each_database {
    ($($story:ident),+ $(,)?) => {$(
        mod $story {
            use crate::support::database::Kind;

            #[tokio::test]
            async fn mysql() {
                super::$story(Kind::Mysql).await;
            }

            #[tokio::test]
            async fn postgres() {
                super::$story(Kind::Postgres).await;
            }
        }
    )+};
}
pub(crate) use on_each_database;

pub async fn database(kind: Kind) -> Database {
    let database = unprepared(kind, &[]).await;
    database.sql(access(kind)).await;
    database
}

/// It has the tables, in the database or schema `shop`.
pub async fn unprepared(kind: Kind, options: &[&str]) -> Database {
    let database = Database::start(kind, options).await;
    let shop = match kind {
        Kind::Mysql => "CREATE DATABASE shop CHARACTER SET utf8mb4; USE shop",
        Kind::Postgres => {
            "CREATE SCHEMA shop; ALTER ROLE postgres SET search_path = shop; SET search_path = shop"
        }
    };
    database.sql(&format!("{shop}; {TABLES}")).await;
    database
}

/// `more` is laid over the usual mapping.
pub fn toml(url: &str, more: &str) -> String {
    let key = if url.starts_with("mysql") { "mysql" } else { "postgres" };
    merge(&[MAPPING, &format!("changes.{key} = {url:?}"), more])
}

/// Runs `seawall check`, which must never show the password.
pub async fn check(toml: &str, options: &[&str]) -> Ran {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, merge(&[ORIGIN, toml])).unwrap();
    let ran = run(binary().args(["check", "--config"]).arg(file.path()).args(options)).await;
    ran.never_says("s3cret");
    ran
}

pub fn wide(cause: &str) -> String {
    format!("seawall_changes_wide_purges_total{{cause={cause:?}}}")
}

/// Waits until a sidecar follows the feed and the fleet has its first purge. Returns its index.
pub async fn follower(fleet: &Fleet) -> usize {
    let mut found = None;
    eventually("a sidecar follows the feed", async || {
        for (index, sidecar) in fleet.sidecars.iter().enumerate() {
            found = found.or((sidecar.metric(FOLLOWING).await == 1.0).then_some(index));
        }
        found.is_some()
    })
    .await;
    let index = found.unwrap();
    super::sync::up_to_date(fleet).await;
    // A sidecar's changes reach the others in order.
    fleet[index].purge(json!({ "tags": ["barrier"] })).await.status(200);
    index
}

/// Waits until the fleet has applied all that was committed so far.
pub async fn settle(database: &Database, fleet: &Fleet) {
    let follower = &fleet[follower(fleet).await];
    if database.kind == Kind::Postgres {
        return sync(follower).await;
    }
    // On MySQL a sync would purge again what the test has fetched since its last write.
    let marks = follower.metric(MARKS).await;
    database.sql("INSERT INTO shop.marks VALUES ()").await;
    follower.metric_reaches(MARKS, marks + 1.0).await;
    follower.purge(json!({ "tags": ["barrier"] })).await.status(200);
}

pub async fn sync(sidecar: &Sidecar) {
    let synced = sidecar.admin.post("/v1/changes/sync", "").await;
    assert_eq!(synced.status(200).json()["status"], "applied");
}

/// The position that the follower has saved.
pub async fn checkpoint(fleet: &Fleet) -> Option<serde_json::Value> {
    let key = fleet.redis().keys(&format!("*:changes:{}", "?".repeat(16))).await.pop()?;
    let position: Option<String> = fleet.redis().query(&["HGET", &key, "position"]).await;
    Some(serde_json::from_str(&position?).unwrap())
}

/// Which fetch each page came from, for telling later what was purged.
pub struct Cached(Vec<(String, u64)>);

impl Cached {
    pub async fn on(sidecar: &Sidecar, pages: &[&str]) -> Self {
        let mut answers = Vec::new();
        for few in pages.chunks(10) {
            answers.extend(all(few.iter().map(|page| sidecar.get(page))).await);
        }
        let serials = answers.iter().map(|answer| answer.number("x-serial"));
        Self(pages.iter().map(|page| page.to_string()).zip(serials).collect())
    }

    pub async fn purged(&self, sidecar: &Sidecar) -> Vec<String> {
        let pages: Vec<_> = self.0.iter().map(|(page, _)| page.as_str()).collect();
        let now = Self::on(sidecar, &pages).await;
        now.0.into_iter().filter(|page| !self.0.contains(page)).map(|(page, _)| page).collect()
    }
}

/// Those of `pages` that the statements purge, which must be the same on every sidecar.
pub async fn purged(database: &Database, fleet: &Fleet, pages: &[&str], sql: &str) -> Vec<String> {
    let mut before = Vec::new();
    for sidecar in &fleet.sidecars {
        before.push(Cached::on(sidecar, pages).await);
    }
    let in_shop = if database.kind == Kind::Mysql { "USE shop;" } else { "" };
    database.sql(&format!("{in_shop} {sql}")).await;
    settle(database, fleet).await;
    let first = before[0].purged(&fleet[0]).await;
    for (cached, sidecar) in before.iter().zip(&fleet.sidecars).skip(1) {
        assert_eq!(cached.purged(sidecar).await, first, "{sql}");
    }
    first
}
