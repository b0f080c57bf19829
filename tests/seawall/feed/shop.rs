//! The setting of the feed's stories: a shop's database, and a fleet that follows it.

use crate::support::{
    database::{Database, Kind},
    *,
};

pub const FOLLOWING: &str = r#"seawall_changes_state{state="following"}"#;
pub const FAILING: &str = r#"seawall_changes_state{state="failing"}"#;
pub const STANDBY: &str = r#"seawall_changes_state{state="standby"}"#;
const MARKS: &str = r#"seawall_changes_rows_total{table="shop.marks"}"#;

pub const TABLES: &str = "
    CREATE DATABASE shop CHARACTER SET utf8mb4; USE shop;
    CREATE TABLE marks (id INT AUTO_INCREMENT PRIMARY KEY);
    CREATE TABLE shops (id INT PRIMARY KEY, name VARCHAR(50), type_id INT);
    INSERT INTO shops VALUES (1, 'one', 1), (2, 'two', 2), (3, 'three', 3);
    CREATE TABLE items (id INT PRIMARY KEY, stock INT);
    INSERT INTO items VALUES (1, 0), (2, 0);
    CREATE TABLE unwatched (id INT PRIMARY KEY);";

pub const GRANTS: &str = "
    GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO seawall@'127.0.0.1';
    GRANT SELECT ON shop.* TO seawall@'127.0.0.1';";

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

pub async fn database() -> Database {
    let database = Database::start(Kind::Mysql, &[]).await;
    database.sql(&[TABLES, GRANTS].concat()).await;
    database
}

/// `more` is laid over the usual mapping.
pub fn toml(url: &str, more: &str) -> String {
    merge(&[MAPPING, &format!("changes.mysql = {url:?}"), more])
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
    // A sidecar's changes reach the others in order.
    fleet[index].purge(json!({ "tags": ["barrier"] })).await.status(200);
    index
}

/// Waits until the fleet has applied all that was committed so far.
pub async fn settle(database: &Database, fleet: &Fleet) {
    let follower = &fleet[follower(fleet).await];
    let marks = follower.metric(MARKS).await;
    database.sql("INSERT INTO shop.marks VALUES ()").await;
    follower.metric_reaches(MARKS, marks + 1.0).await;
    follower.purge(json!({ "tags": ["barrier"] })).await.status(200);
}

/// Which fetch each page came from, for telling later what was purged.
pub struct Cached(Vec<(String, u64)>);

impl Cached {
    pub async fn on(sidecar: &Sidecar, pages: &[&str]) -> Self {
        let answers = all(pages.iter().map(|page| sidecar.get(page))).await;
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
    database.sql(&format!("USE shop; {sql}")).await;
    settle(database, fleet).await;
    let first = before[0].purged(&fleet[0]).await;
    for (cached, sidecar) in before.iter().zip(&fleet.sidecars).skip(1) {
        assert_eq!(cached.purged(sidecar).await, first, "{sql}");
    }
    first
}
