//! A request as the mock origin received it.

use bytes::Bytes;
use hyper::{HeaderMap, Method, http::request::Parts};

#[derive(Clone, Debug)]
pub struct Seen {
    pub method: Method,
    /// Path and query, as sent.
    pub target: String,
    pub path: String,
    pub headers: HeaderMap,
    pub body: Bytes,
    /// Its number among all requests to this origin, from 1.
    pub serial: usize,
    /// The number of the connection that carried it, from 1.
    pub connection: usize,
}

impl Seen {
    pub(super) fn new(head: Parts, body: Bytes, connection: usize) -> Self {
        Self {
            target: head.uri.to_string(),
            path: head.uri.path().to_owned(),
            method: head.method,
            headers: head.headers,
            body,
            serial: 0,
            connection,
        }
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    pub fn query(&self, name: &str) -> Option<String> {
        let (_, query) = self.target.split_once('?')?;
        form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == name).map(|(_, v)| v.into())
    }

    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body).unwrap()
    }

    pub(super) fn matches(&self, pattern: &str) -> bool {
        let (method, wanted) = pattern.split_once(' ').unwrap_or((self.method.as_str(), pattern));
        let actual = if wanted.contains('?') { &self.target } else { &self.path };
        method == self.method
            && wanted.strip_suffix('*').map_or(actual == wanted, |start| actual.starts_with(start))
    }
}
