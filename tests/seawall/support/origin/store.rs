//! The small REST store behind every path that has no script.
//!
//! | Request | Answer |
//! |---|---|
//! | GET | The body last written, or else `{"path":"/shops/1","version":0}`; `x-version` counts the writes |
//! | PUT, PATCH | Writes the body, and answers as GET would. An empty body only raises the version |
//! | DELETE | 204, and 404 from then on |
//! | POST to a collection | Creates the next integer id: 201, Location and `{"id":4}` |
//! | Any other POST | As PUT |
//!
//! Below a collection only its rows exist, and the collection itself is the array of their ids.

use std::collections::{BTreeMap, HashSet};

use bytes::Bytes;
use serde_json::json;

use super::{Reply, Seen};

#[derive(Default)]
pub(super) struct Store {
    rows: BTreeMap<String, Row>,
    collections: HashSet<String>,
}

#[derive(Clone, Default)]
struct Row {
    version: u64,
    /// None once it is deleted.
    body: Option<Bytes>,
}

impl Store {
    pub(super) fn collection(&mut self, path: &str, ids: impl Iterator<Item = String>) {
        self.collections.insert(path.to_owned());
        self.rows.extend(ids.map(|id| (format!("{path}/{id}"), Row::untouched())));
    }

    pub(super) fn ids(&self, collection: &str) -> Vec<String> {
        let live = self.rows.iter().filter(|(_, row)| row.body.is_some());
        let split = live.filter_map(|(path, _)| path.rsplit_once('/'));
        split.filter(|(parent, _)| *parent == collection).map(|(_, id)| id.to_owned()).collect()
    }

    pub(super) fn write(&mut self, path: &str, body: Option<Bytes>) -> u64 {
        let row = self.rows.entry(path.to_owned()).or_default();
        *row = Row { version: row.version + 1, body };
        row.version
    }

    pub(super) fn answer(&mut self, request: &Seen) -> Reply {
        let path = &request.path;
        match request.method.as_str() {
            "POST" if self.collections.contains(path) => self.create(path, request.body.clone()),
            "PUT" | "PATCH" | "POST" => {
                self.write(path, Some(request.body.clone()));
                self.read(path)
            }
            "DELETE" => Reply::status(204).header("x-version", self.write(path, None)),
            _ => self.read(path),
        }
    }

    fn create(&mut self, collection: &str, body: Bytes) -> Reply {
        let last = self.ids(collection).iter().filter_map(|id| id.parse::<u64>().ok()).max();
        let id = last.unwrap_or(0) + 1;
        let path = format!("{collection}/{id}");
        self.write(&path, Some(body));
        Reply::status(201)
            .header("location", path)
            .header("content-type", "application/json")
            .body(json!({ "id": id }).to_string())
    }

    fn read(&self, path: &str) -> Reply {
        if self.collections.contains(path) {
            return json!(self.ids(path)).into();
        }
        let listed = path.rsplit_once('/').is_some_and(|(up, _)| self.collections.contains(up));
        let unwritten = if listed { Row::default() } else { Row::untouched() };
        let Row { version, body } = self.rows.get(path).cloned().unwrap_or(unwritten);
        let reply = match body {
            None => Reply::status(404).body("no such row"),
            Some(body) if body.is_empty() => json!({ "path": path, "version": version }).into(),
            Some(body) => Reply::ok(body),
        };
        reply.header("x-version", version)
    }
}

impl Row {
    fn untouched() -> Self {
        Self { version: 0, body: Some(Bytes::new()) }
    }
}
