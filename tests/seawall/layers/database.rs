//! An application's side of `load` and `flush`, written as the manual says.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use serde_json::Value;

use crate::support::*;

/// Every counter is 100 at first, and every set and feed empty.
#[derive(Clone, Default)]
pub struct Database(Arc<Mutex<Rows>>);

/// The version and the value, by id and member. A counter's member is "".
type Rows = BTreeMap<(String, String), (u64, Value)>;

impl Database {
    pub fn behind(origin: &Origin) -> Self {
        let id = |seen: &Seen| {
            let last = seen.path.rsplit('/').next().unwrap();
            percent_encoding::percent_decode_str(last).decode_utf8().unwrap().into_owned()
        };
        let database = Self::default();
        let own = database.clone();
        origin.on("GET /internal/views/*", move |seen| json!(own.views(&id(seen))));
        let own = database.clone();
        origin.on("GET /internal/likes/*", move |seen| json!(own.likers(&id(seen))));
        origin.reply("GET /internal/feeds/*", "[]");
        let own = database.clone();
        origin.on("POST /internal/*", move |seen| {
            own.apply(&seen.json());
            204
        });
        database
    }

    pub fn apply(&self, flush: &Value) {
        for row in flush.as_array().unwrap() {
            let key =
                [&row["id"], &row["member"]].map(|text| text.as_str().unwrap_or("").to_owned());
            let version = row["version"].as_u64().unwrap();
            let mut rows = self.0.lock();
            let stored = rows.entry(key.into()).or_default();
            if version > stored.0 {
                *stored = (version, row.get("value").unwrap_or(&row["present"]).clone());
            }
        }
    }

    pub fn views(&self, id: &str) -> i64 {
        let rows = self.0.lock();
        rows.get(&(id.to_owned(), String::new())).map_or(100, |(_, value)| value.as_i64().unwrap())
    }

    pub fn likers(&self, id: &str) -> Vec<String> {
        let rows = self.0.lock();
        let present = rows.iter().filter(|((blog, _), (_, value))| blog == id && *value == true);
        present.map(|((_, member), _)| member.clone()).collect()
    }

    pub async fn has_views(&self, id: &str, views: i64) {
        eventually(&format!("{id} has {views} views"), async || self.views(id) == views).await;
    }
}
