//! What only PostgreSQL has.

mod setup;
mod slots;
mod tables;
mod visibility;

use crate::support::{database::Database, *};

async fn version(database: &Database) -> u32 {
    database.value("SHOW server_version_num").await.parse::<u32>().unwrap() / 10_000
}

async fn until(database: &Database, condition: &str) {
    let query = format!("SELECT {condition}");
    eventually(condition, async || database.value(&query).await == "t").await;
}

/// Changes a setting of the running server.
async fn set(database: &Database, name: &str, value: &str) {
    database.sql(&format!("ALTER SYSTEM SET {name} = '{value}'")).await;
    database.sql("SELECT pg_reload_conf()").await;
    until(database, &format!("current_setting('{name}') = '{value}'")).await;
}
