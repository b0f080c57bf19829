//! The cache key. What it leaves out is neutral, or is kept from the origin by `withhold.rs`.

use std::{borrow::Cow, fmt};

use http::{
    HeaderName, HeaderValue, Method, Uri,
    header::{CONTENT_TYPE, HOST},
    request::Parts,
};
use smallvec::SmallVec;

use super::{
    cookies,
    credentials::{Credential, is_credential_name},
    digest::Digest,
    headers::{self, Role},
    route::{Credentials, Route},
    tag::Tag,
};

/// The version of a stored entry's bytes. It is part of every key, so that two releases in one
/// fleet don't overwrite each other's entries.
pub const ENTRY_FORMAT: u8 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key(pub u128);

impl Key {
    /// Where another variant of this key's answer is stored.
    pub fn variant(self, variant: u128) -> Self {
        Self(Digest::new(b'V').field(self.0.to_le_bytes()).field(variant.to_le_bytes()).wide())
    }

    /// Lets the fleet purge one key, with its variants. A 404 has its own, to outlive what it replaces.
    pub fn tag(self, not_found: bool) -> Tag {
        Tag(self.0 as u64 ^ u64::from(not_found))
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

/// Whose answer a request may get and give.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Audience {
    /// It has no credentials, or they are stripped.
    Anyone,
    /// Those with the same credentials.
    OneUser,
    /// Everyone whom `[auth]` accepts, once it has accepted this request.
    Members,
    /// Anyone, but only if the origin marks the answer as public.
    IfPublic,
    Nobody,
}

/// A request, sorted into what is keyed and what is a credential.
pub struct Keyed<'a> {
    route: &'a Route,
    head: &'a Parts,
    /// Name and `name=value`, sorted by name.
    pub query: SmallVec<[(Cow<'a, str>, &'a str); 3]>,
    /// Every header that is neither neutral nor a credential, sorted by name.
    pub headers: SmallVec<[(&'a HeaderName, &'a HeaderValue, Role); 6]>,
    pub credentials: SmallVec<[Credential<'a>; 1]>,
}

impl<'a> Keyed<'a> {
    #[inline]
    pub fn of(route: &'a Route, head: &'a Parts) -> Self {
        let mut keyed = Self {
            route,
            head,
            query: SmallVec::new(),
            headers: SmallVec::new(),
            credentials: SmallVec::new(),
        };
        let mut has_cookies = false;
        for (name, value) in &head.headers {
            match headers::role(route, name) {
                Role::Neutral | Role::Evaluated => {}
                Role::Cookie => has_cookies = true,
                Role::Credential => {
                    keyed.credentials.push(Credential::Header(name.as_str(), value.as_bytes()))
                }
                role => keyed.headers.push((name, value, role)),
            }
        }
        if has_cookies {
            keyed
                .credentials
                .extend(cookies::telling(route, &head.headers).map(Credential::Cookie));
        }
        for (name, pair) in query_pairs(route, &head.uri) {
            if is_credential_parameter(route, &name) {
                keyed.credentials.push(Credential::Query(pair));
            } else {
                keyed.query.push((name, pair));
            }
        }
        // Stable, so that repeated names keep their order.
        keyed.headers.sort_by_key(|(name, ..)| name.as_str());
        keyed.query.sort_by(|(one, _), (other, _)| family(one).cmp(family(other)));
        keyed
    }

    pub fn audience(&self) -> Audience {
        match (self.route.credentials, self.credentials.is_empty()) {
            (Credentials::Authenticated, true) => Audience::Nobody,
            (Credentials::Authenticated, false) => Audience::Members,
            (_, true) | (Credentials::Strip, _) => Audience::Anyone,
            (Credentials::PerUser, false) => Audience::OneUser,
            (Credentials::Bypass, false) if self.route.has_ttl() => Audience::Nobody,
            (Credentials::Bypass, false) => Audience::IfPublic,
        }
    }

    /// The headers that go into the key.
    pub fn key_headers(&self) -> impl Iterator<Item = (&'a HeaderName, &'a HeaderValue)> {
        let is_keyed =
            |name, role| role == Role::Keyed || self.route.has_ttl() || name == CONTENT_TYPE;
        self.headers
            .iter()
            .filter(move |(name, _, role)| is_keyed(*name, *role))
            .map(|(name, value, _)| (*name, *value))
    }

    pub fn key(&self, body: &[u8]) -> Key {
        let mut digest = Digest::new(b'K');
        digest.number(self.route.fingerprint).field(self.host()).field(self.head.uri.path());
        for (_, pair) in &self.query {
            digest.field(pair);
        }
        // No pair and no name is empty, so an empty field ends each list.
        digest.field("");
        for (name, value) in self.key_headers() {
            digest.field(name).field(value);
        }
        digest.field("");
        match self.audience() {
            Audience::OneUser => self.add_credentials(&mut digest),
            // They reach the origin, and may be what tells two answers apart: `?session_id=2`.
            Audience::IfPublic | Audience::Members => {
                self.query_credentials().for_each(|pair| _ = digest.field("?").field(pair))
            }
            _ => {}
        }
        if !matches!(self.head.method, Method::GET | Method::HEAD) {
            digest.field("").field(self.head.method.as_str()).field(body);
        }
        Key(digest.wide())
    }

    /// Names the caller to `[auth]`: credentials, Host and every header that isn't neutral.
    pub fn caller(&self) -> Key {
        let mut digest = Digest::new(b'A');
        digest.field(self.host());
        for (name, value) in self.caller_headers() {
            digest.field(name).field(value);
        }
        self.add_credentials(digest.field(""));
        Key(digest.wide())
    }

    /// Accept and Content-Type speak of this request's own bodies, which a check of the caller doesn't have.
    pub fn caller_headers(&self) -> impl Iterator<Item = (&'a HeaderName, &'a HeaderValue)> {
        let all = self.headers.iter().map(|(name, value, _)| (*name, *value));
        all.filter(|(name, _)| {
            !matches!(name.as_str(), "accept" | "content-type" | "content-encoding")
        })
    }

    /// The same for all requests with these credentials. No write purges it.
    pub fn fetcher(&self) -> Tag {
        let mut digest = Digest::new(b'F');
        self.add_credentials(&mut digest);
        Tag(digest.narrow())
    }

    pub fn query_credentials(&self) -> impl Iterator<Item = &'a str> {
        self.credentials.iter().filter_map(|credential| match credential {
            Credential::Query(pair) => Some(*pair),
            _ => None,
        })
    }

    pub fn host(&self) -> &'a [u8] {
        self.head.headers.get(HOST).map(HeaderValue::as_bytes).unwrap_or_default()
    }

    fn add_credentials(&self, digest: &mut Digest) {
        let mut sorted = self.credentials.clone();
        sorted.sort_by(|one, other| one.rank().cmp(&other.rank()));
        for credential in &sorted {
            let (place, bytes) = credential.parts();
            digest.field(place).field(bytes);
        }
    }
}

/// To many origins `order[a]` and `Order[b]` are one parameter, in which order matters.
fn family(name: &str) -> impl Iterator<Item = u8> {
    name.bytes().take_while(|byte| *byte != b'[').map(|byte| byte.to_ascii_lowercase())
}

pub(super) fn query_pairs<'u>(
    route: &Route,
    uri: &'u Uri,
) -> impl Iterator<Item = (Cow<'u, str>, &'u str)> {
    let pairs = uri.query().into_iter().flat_map(|query| query.split('&'));
    pairs
        .filter_map(|pair| Some((form_urlencoded::parse(pair.as_bytes()).next()?.0, pair)))
        .filter(|(name, _)| !route.ignore_query.contains(name))
}

/// A parameter that has a rule is the route's own, whatever its name.
pub(super) fn is_credential_parameter(route: &Route, name: &str) -> bool {
    is_credential_name(name) && !route.params.iter().any(|rule| rule.name == name)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::route::{Expiry, Names};

    fn route(credentials: Credentials) -> Route {
        Route {
            credentials,
            expiry: Expiry { ttl: Some(1), ..Expiry::default() },
            ignore_query: Names(vec!["utm_*".into()]),
            ..Route::default()
        }
    }

    fn head(target: &str, headers: &[(&str, &str)]) -> Parts {
        let request = headers.iter().fold(http::Request::get(target), |request, (name, value)| {
            request.header(*name, *value)
        });
        request.body(()).unwrap().into_parts().0
    }

    fn key(target: &str, headers: &[(&str, &str)]) -> Key {
        Keyed::of(&route(Credentials::PerUser), &head(target, headers)).key(b"")
    }

    #[test]
    fn order_and_neutral_parts_make_no_difference() {
        assert_eq!(
            key("/a?x=1&y=2", &[("accept", "a"), ("x-tenant", "t")]),
            key(
                "/a?y=2&utm_id=9&x=1",
                &[("x-tenant", "t"), ("cookie", "_ga=1"), ("referer", "r"), ("accept", "a")]
            ),
        );
    }

    #[test]
    fn whatever_else_reaches_the_origin_splits_the_key() {
        let keys = [
            key("/a", &[]),
            key("/a/", &[]),
            key("/a?x=1&x=2", &[]),
            key("/a?x=2&x=1", &[]),
            key("/a?%78=2&x=1", &[]),
            key("/a?x=1&%78=2", &[]),
            key("/a?token=1", &[]),
            key("/a", &[("host", "b")]),
            key("/a", &[("x-tenant", "")]),
            key("/a", &[("cookie", "sid=1")]),
            key("/a", &[("cookie", "sid=2")]),
            key("/a", &[("authorization", "sid=1")]),
        ];
        assert_eq!(keys.iter().collect::<std::collections::HashSet<_>>().len(), keys.len());
    }
}
