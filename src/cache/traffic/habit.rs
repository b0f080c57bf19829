//! The headers that a request must send to share the entries of a route's clients.

use http::{
    HeaderMap, HeaderName, HeaderValue, Method,
    header::{CONTENT_TYPE, HOST},
};

use super::Sample;
use crate::policy::{
    headers::{self, Role},
    key::Audience,
    route::Route,
};

const MAX_BYTES: usize = 8 << 10;

/// Host, the keyed headers, and those that the answer's Vary names. Never a credential.
#[derive(Clone, Debug, PartialEq)]
pub struct Habit(HeaderMap);

impl Habit {
    /// None for a read whose entry nobody else could get.
    pub(super) fn of(sample: &Sample) -> Option<Self> {
        let head = sample.head;
        if matches!(sample.keyed.audience(), Audience::Nobody | Audience::OneUser)
            || !matches!(head.method, Method::GET | Method::HEAD)
        {
            return None;
        }
        let (mut habit, mut bytes) = (HeaderMap::new(), 0);
        for (name, value) in sample.deciding_headers() {
            bytes += name.as_str().len() + value.len();
            habit.append(name, copied(value).filter(|_| bytes <= MAX_BYTES)?);
        }
        Some(Self(habit))
    }

    pub fn host(&self) -> Option<&HeaderValue> {
        self.0.get(HOST)
    }

    pub fn headers(&self) -> &HeaderMap {
        &self.0
    }

    /// The names of the headers by which a request would get another entry than these clients do.
    pub fn differences(&self, route: &Route, sent: &HeaderMap) -> Vec<String> {
        let is_keyed = |name: &&HeaderName| match headers::role(route, name) {
            Role::Keyed => true,
            Role::Unknown => route.has_ttl() || *name == CONTENT_TYPE,
            _ => false,
        };
        let extra = sent.keys().filter(|name| !self.0.contains_key(*name)).filter(is_keyed);
        let usual = self.0.keys().filter(|name| !route.ignore_headers.contains(name.as_str()));
        let changed = usual.filter(|name| self.0.get_all(*name) != sent.get_all(*name));
        changed.chain(extra).map(HeaderName::to_string).collect()
    }
}

impl Sample<'_> {
    /// Every header, but for credentials, that decides which entry the read gets.
    pub(super) fn deciding_headers(&self) -> impl Iterator<Item = (&HeaderName, &HeaderValue)> {
        self.head.headers.iter().filter(|(name, _)| {
            *name == HOST
                || self.is_keyed(name)
                || self.entry.is_some_and(|entry| entry.vary_names().contains(name))
                    && matches!(headers::role(self.route, name), Role::Neutral | Role::Unknown)
        })
    }

    pub(super) fn is_keyed(&self, name: &HeaderName) -> bool {
        self.keyed.key_headers().any(|(keyed, _)| keyed == name)
    }
}

/// A value that doesn't pin its connection's buffer.
pub(super) fn copied(value: &HeaderValue) -> Option<HeaderValue> {
    HeaderValue::from_bytes(value.as_bytes()).ok().filter(|value| value.len() <= MAX_BYTES)
}
