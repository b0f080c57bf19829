//! The cache key. A part of a request that isn't in it must not change the answer: it is either
//! neutral (`roles.rs`) or removed before the fetch (`withhold.rs`).

pub mod cookies;
pub(crate) mod credentials;
pub(crate) mod graphql;
pub(crate) mod identity;
pub mod masking;
pub mod roles;
pub(crate) mod token;
pub(crate) mod vary;
pub(crate) mod withhold;

use std::{borrow::Cow, fmt, hash::Hash};

use http::{
    HeaderName, HeaderValue, Method, Uri,
    header::{AUTHORIZATION, CONTENT_TYPE, HOST, IF_RANGE, RANGE},
    request::Parts,
};
use smallvec::SmallVec;

use self::{
    credentials::{ConnectionLogin, is_connection_scheme, is_credential_name},
    token::Presented,
};
use super::{
    Credential, Credentials, Digest, HeaderRole, Identity, Route, Tag, Variant,
    graphql::{PARAMETERS, Selection},
};
use crate::message::{Peer, conditions, forwarded, method, peer};

/// The version of a stored entry's bytes. It is part of every key, so that two releases in one
/// fleet don't overwrite each other's entries.
pub const ENTRY_FORMAT: u8 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key(pub u128);

impl Key {
    /// Where another variant of this key's answer is stored.
    pub fn variant(self, Variant { named, unknown }: Variant) -> Self {
        let mut digest = Digest::new(b'V');
        [self.0, named, unknown].iter().for_each(|part| _ = digest.field(part.to_le_bytes()));
        Self(digest.wide())
    }

    /// The key when `[auth]` refuses the credentials, so a revoked token misses its old entries.
    pub fn of_guest(self) -> Self {
        Self(Digest::new(b'G').field(self.0.to_le_bytes()).wide())
    }

    /// The tag that purges this key and its variants. A 404 gets another tag, so that the purge of
    /// the entry that it replaces doesn't remove it too.
    pub fn tag(self, not_found: bool) -> Tag {
        Tag(self.0 as u64 ^ u64::from(not_found))
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(uuid::Uuid::from_u128(self.0).simple().encode_lower(&mut [0; 32]))
    }
}

/// With whom a request may share entries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Audience {
    /// It has no credentials, or they are stripped.
    Anyone,
    /// Those with the same credentials.
    OneUser,
    /// Everyone whom `[auth]` accepts with the same `share_by` fields, once it has accepted this request.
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
    pub headers: SmallVec<[(&'a HeaderName, &'a HeaderValue, HeaderRole); 6]>,
    pub credentials: SmallVec<[Credential<'a>; 1]>,
    /// NTLM or Negotiate logged the connection in, so the headers don't say who the caller is.
    pub has_connection_login: bool,
    names_public_address: bool,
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
            has_connection_login: head.extensions.get::<ConnectionLogin>().is_some(),
            names_public_address: false,
        };
        let mut has_cookies = false;
        for (name, value) in &head.headers {
            match roles::role(route, name) {
                HeaderRole::Evaluated
                    if matches!(*name, RANGE | IF_RANGE)
                        && conditions::has_foreign_range(&head.headers) =>
                {
                    keyed.headers.push((name, value, HeaderRole::Keyed))
                }
                HeaderRole::Neutral | HeaderRole::Evaluated => {}
                HeaderRole::Unknown if roles::is_neutral_baggage(name, value) => {}
                HeaderRole::Address => {
                    keyed.names_public_address =
                        keyed.names_public_address || !peer::lists_only_private(value)
                }
                HeaderRole::Forwarded => {
                    keyed.names_public_address |= !forwarded::lists_only_private(value);
                    keyed.headers.push((name, value, HeaderRole::Keyed))
                }
                HeaderRole::Cookie => has_cookies = true,
                HeaderRole::Credential => {
                    keyed.has_connection_login |=
                        name == AUTHORIZATION && is_connection_scheme(value.as_bytes());
                    keyed.credentials.push(Credential::Header(name.as_str(), value.as_bytes()))
                }
                role => keyed.headers.push((name, value, role)),
            }
        }
        if has_cookies {
            keyed
                .credentials
                .extend(cookies::identifying(route, &head.headers).map(Credential::Cookie));
        }
        let is_keyed = |(name, _): &(Cow<str>, _)| !route.ignore_query.contains(name);
        for (name, pair) in query_pairs(&head.uri).filter(is_keyed) {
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
            (Credentials::Strip, _) => Audience::Anyone,
            _ if self.has_connection_login => Audience::Nobody,
            (Credentials::Authenticated, true) => Audience::Nobody,
            (Credentials::Authenticated, false) => Audience::Members,
            (_, true) => Audience::Anyone,
            (Credentials::PerUser, false) => Audience::OneUser,
            (Credentials::Bypass, false) if self.route.has_ttl() => Audience::Nobody,
            (Credentials::Bypass, false) => Audience::IfPublic,
        }
    }

    /// The headers that go into the key.
    pub fn key_headers(&self) -> impl Iterator<Item = (&'a HeaderName, &'a HeaderValue)> {
        self.deciding_headers(true)
    }

    /// The headers that must match an entry's. Without `ttl`, a public one ignores unknown ones.
    pub fn deciding_headers(
        &self,
        is_public: bool,
    ) -> impl Iterator<Item = (&'a HeaderName, &'a HeaderValue)> {
        let all_count = self.route.has_ttl() || !is_public;
        self.headers
            .iter()
            .filter(move |(name, _, role)| {
                all_count || *role == HeaderRole::Keyed || *name == CONTENT_TYPE
            })
            .map(|(name, value, _)| (*name, *value))
    }

    pub fn has_credentials(&self) -> bool {
        !self.credentials.is_empty() || self.has_connection_login
    }

    /// Origins open some paths to private networks only, so the two sides never share an entry.
    pub fn is_from_outside(&self, peer: Peer) -> bool {
        self.names_public_address || !peer::is_private(peer.ip)
    }

    pub fn key(&self, peer: Peer, body: &[u8]) -> Key {
        let mut digest = Digest::new(if self.is_from_outside(peer) { b'K' } else { b'k' });
        digest.number(self.route.fingerprint).field(self.host()).field(self.head.uri.path());
        for (_, pair) in &self.query {
            digest.field(pair);
        }
        // No pair and no name is empty, so an empty field ends each list.
        digest.field("");
        for (name, value) in self.key_headers() {
            digest.field(name).field(forwarded::keyed_part(name, value));
        }
        digest.field("");
        match self.audience() {
            Audience::OneUser => self.add_credentials(&mut digest),
            // A parameter that looks like a credential may select the answer: `?session_id=2`.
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

    /// As `key`, but a GraphQL request has the same one with a document as with its hash.
    #[inline]
    pub(crate) fn read_key(&self, peer: Peer, body: &[u8], selection: Option<&Selection>) -> Key {
        let Some(selection) = selection else { return self.key(peer, body) };
        let mut rest = Self::of(self.route, self.head);
        rest.query.retain(|(name, _)| !PARAMETERS.contains(&&**name));
        let parts = [rest.key(peer, &[]).0, selection.digest];
        Key(Digest::new(b'O').list(parts.map(u128::to_le_bytes)).wide())
    }

    /// Narrows a member's key to the callers with the same `share_by` fields. None if `user` lacks one.
    ///
    /// A JWT vouches only for itself, and the origin may go by a cookie or a key beside it. So with
    /// a `token`, its scheme and all other credentials are keyed too.
    pub(crate) fn member_key(
        &self,
        key: Key,
        user: &Identity,
        token: Option<Presented>,
    ) -> Option<Key> {
        if self.route.share_by.is_empty() && token.is_none() {
            return Some(key);
        }
        let mut digest = Digest::new(b'M');
        digest.field(key.0.to_le_bytes());
        user.add_fields(&self.route.share_by, &mut digest)?;
        if let Some(token) = token {
            let others = self.credentials.iter().filter(|it| **it != token.credential);
            add_sorted(others.copied().collect(), digest.field(token.before));
        }
        Some(Key(digest.wide()))
    }

    /// Leaves out the headers that are good for one write, which a call to `[auth]` could use up.
    pub(crate) fn without_single_use(mut self) -> Self {
        self.headers.retain(|(name, ..)| !credentials::is_single_use(name.as_str()));
        self.credentials.retain(
            |it| !matches!(it, Credential::Header(name, _) if credentials::is_single_use(name)),
        );
        self
    }

    /// The key of the `[auth]` verdict: credentials, Host and every header that isn't neutral.
    pub fn caller(&self, peer: Peer) -> Key {
        let mut digest = Digest::new(if self.is_from_outside(peer) { b'A' } else { b'a' });
        digest.field(self.host());
        for (name, value) in self.caller_headers() {
            digest.field(name).field(forwarded::keyed_part(name, value));
        }
        self.add_credentials(digest.field(""));
        Key(digest.wide())
    }

    /// The headers to send to `[auth]`. Those about this request's bodies are left out, and so is a
    /// method override, which would turn the call into a write.
    pub fn caller_headers(&self) -> impl Iterator<Item = (&'a HeaderName, &'a HeaderValue)> {
        let all = self.headers.iter().map(|(name, value, _)| (*name, *value));
        all.filter(|(name, _)| {
            !matches!(
                name.as_str(),
                "accept" | "content-type" | "content-encoding" | "range" | "if-range"
            ) && !method::is_override_header(name.as_str())
        })
    }

    /// A tag that records with which credentials an entry was fetched. No write purges it.
    pub fn fetcher(&self) -> Tag {
        let mut digest = Digest::new(b'F');
        self.add_credentials(&mut digest);
        Tag(digest.narrow())
    }

    /// `fetcher`, on routes where other credentials may explain why an entry differs from the origin.
    pub fn audited_fetcher(route: &Route, head: &Parts, audience: Audience) -> Option<Tag> {
        let sends_credentials = route.shadow || audience == Audience::Members;
        (sends_credentials && route.is_audited()).then(|| Keyed::of(route, head).fetcher())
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
        add_sorted(self.credentials.clone(), digest);
    }
}

fn add_sorted(mut credentials: SmallVec<[Credential; 1]>, digest: &mut Digest) {
    credentials.sort_by(|one, other| one.rank().cmp(&other.rank()));
    for credential in &credentials {
        let (place, bytes) = credential.parts();
        digest.field(place).field(bytes);
    }
}

/// To many origins `order[a]` and `Order[b]` are one parameter, in which order matters.
fn family(name: &str) -> impl Iterator<Item = u8> {
    name.bytes().take_while(|byte| *byte != b'[').map(|byte| byte.to_ascii_lowercase())
}

pub(super) fn query_pairs(uri: &Uri) -> impl Iterator<Item = (Cow<'_, str>, &str)> {
    let pairs = uri.query().into_iter().flat_map(|query| query.split('&'));
    pairs.filter_map(|pair| Some((form_urlencoded::parse(pair.as_bytes()).next()?.0, pair)))
}

/// A parameter that has a rule in `params` is never a credential, whatever its name.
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
        let peer = Peer { ip: [127, 0, 0, 1].into(), tls: false };
        Keyed::of(&route(Credentials::PerUser), &head(target, headers)).key(peer, b"")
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
        assert_eq!(key("/a", &[]), key("/a", &[("range", "bytes=0-9"), ("x-real-ip", "10.0.0.1")]));
        assert_eq!(
            key("/a", &[("x-forwarded-for", "203.0.113.9, 10.0.0.1")]),
            key("/a", &[("cf-connecting-ip", "2001:db8::1")]),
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
            key("/a", &[("x-forwarded-for", "203.0.113.9")]),
            key("/a", &[("range", "items=0-9")]),
            key("/a", &[("range", "0-9")]),
            key("/a", &[("cookie", "sid=1")]),
            key("/a", &[("cookie", "sid=2")]),
            key("/a", &[("authorization", "sid=1")]),
        ];
        assert_eq!(keys.iter().collect::<std::collections::HashSet<_>>().len(), keys.len());
    }
}
