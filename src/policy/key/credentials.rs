//! Recognises credentials by their names, and tags what belongs to their holder.

use std::borrow::Cow;

use http::{HeaderMap, header::AUTHORIZATION};

use super::cookies;
use crate::policy::Tag;

/// A name with one of these words, or with a word that ends in one, is a credential's.
const ENDINGS: &[&str] = &[
    "token",
    "secret",
    "signature",
    "session",
    "sessionid",
    "sessid",
    "password",
    "passwd",
    "credential",
    "credentials",
    "apikey",
    "accesskey",
    "auth",
    "authorization",
    "authentication",
    "jwt",
    "assertion",
];
/// These count only as whole words.
const WORDS: &[&str] = &["sig", "sid", "hmac", "bearer", "otp", "oidc", "authenticated"];
/// `key` counts after one of these.
const KEY_KINDS: &[&str] = &[
    "api",
    "access",
    "app",
    "application",
    "client",
    "consumer",
    "subscription",
    "functions",
    "license",
    "private",
    "master",
    "user",
    "admin",
    "account",
    "service",
];
/// A `token` with one of these words in its name is a paging cursor, not a credential.
const PAGING: &[&str] = &[
    "page",
    "paging",
    "pagination",
    "next",
    "nextpage",
    "prev",
    "prevpage",
    "previous",
    "continue",
    "continuation",
    "cursor",
    "sync",
    "skip",
    "delta",
];
/// A cookie whose value is this long is taken to identify a user, whatever its name.
const IDENTIFYING_LENGTH: usize = 16;
/// Limit: Credentials of a write whose per-user entries it invalidates. Those that look most like a
/// login come first.
const MAX_TAGS: usize = 256;

/// For headers, query parameters and cookies, in any of `x-api-key`, `api_key` and `apiKey` styles.
pub(crate) fn is_credential_name(name: &str) -> bool {
    let mut previous = "";
    words(name).any(|word| {
        let is = |known: &&str| word.eq_ignore_ascii_case(known);
        let ends_in = |known: &&str| {
            let start = word.len().checked_sub(known.len());
            start.is_some_and(|start| {
                word.as_bytes()[start..].eq_ignore_ascii_case(known.as_bytes())
            })
        };
        let before = std::mem::replace(&mut previous, word);
        if ends_in(&"token") {
            return !is_paging(name);
        }
        ENDINGS.iter().any(ends_in)
            || WORDS.iter().any(is)
            || (is(&"key") && KEY_KINDS.iter().any(|kind| before.eq_ignore_ascii_case(kind)))
    })
}

fn is_paging(name: &str) -> bool {
    let lower = name.to_ascii_lowercase();
    let is_known = |word: &str| {
        let word = word.to_ascii_lowercase();
        PAGING.contains(&word.trim_end_matches("token"))
    };
    words(name).any(is_known) && !lower.contains("access") && !lower.contains("auth")
}

/// Whether a response header hands its client a session or a token.
pub(crate) fn is_login_header(name: &str) -> bool {
    let endings = [
        "token",
        "session",
        "session-id",
        "sessionid",
        "sid",
        "jwt",
        "secret",
        "key",
        "authorization",
    ];
    name == "set-cookie"
        || name.ends_with("csrf")
        || name.ends_with("xsrf")
        || (endings.iter().any(|ending| name.ends_with(ending)) && is_credential_name(name))
}

/// Whether a request header's value may be accepted only once.
pub(super) fn is_single_use(name: &str) -> bool {
    ["idempoten", "csrf", "xsrf", "captcha", "turnstile"].iter().any(|it| name.contains(it))
        || words(name).any(|word| word.starts_with("otp") || word.ends_with("otp"))
}

fn words(name: &str) -> impl Iterator<Item = &str> {
    name.split(|c: char| !c.is_ascii_alphanumeric()).flat_map(|mut rest| {
        std::iter::from_fn(move || {
            let is_hump =
                |pair: &[u8]| pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase();
            let end = rest.as_bytes().windows(2).position(is_hump).map_or(rest.len(), |at| at + 1);
            let word;
            (word, rest) = rest.split_at(end);
            (!word.is_empty()).then_some(word)
        })
    })
}

/// One header, cookie or query parameter that may say who is asking.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Credential<'a> {
    Header(&'a str, &'a [u8]),
    /// `name=value`, as sent.
    Cookie(&'a [u8]),
    Query(&'a str),
}

impl Credential<'_> {
    /// Where it was sent, and its bytes.
    pub fn parts(&self) -> (&[u8], &[u8]) {
        match self {
            Self::Header(name, value) => (name.as_bytes(), value),
            Self::Cookie(pair) => (b";", pair),
            Self::Query(pair) => (b"?", pair.as_bytes()),
        }
    }

    /// A sort key. Cookies sort by name alone, so two of one name keep the order sent.
    pub fn rank(&self) -> (&[u8], Option<Cow<'_, str>>) {
        let (place, bytes) = self.parts();
        (place, matches!(self, Self::Cookie(_)).then(|| cookies::name(bytes)))
    }

    fn tag(&self) -> Tag {
        let (place, bytes) = self.parts();
        Tag::credential(place, bytes)
    }

    /// Whether it is an Authorization, or a cookie that is named like a session.
    pub(crate) fn is_login(&self) -> bool {
        let is_csrf = matches!(self, Self::Cookie(pair) if is_single_use(&cookies::name(pair).to_ascii_lowercase()));
        self.certainty() == Certainty::Login && !is_csrf
    }

    /// How surely it identifies one user. Entries are tagged only with the surest credentials: many
    /// users share an app's key or a consent cookie, so a write with it would purge them all.
    fn certainty(&self) -> Certainty {
        match *self {
            Self::Header("authorization", _) => Certainty::Login,
            Self::Cookie(pair) => match cookies::name(pair) {
                name if is_credential_name(&name) => Certainty::Login,
                name if pair.len() > name.len() + IDENTIFYING_LENGTH => Certainty::Likely,
                _ => Certainty::Unlikely,
            },
            _ => Certainty::Likely,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Certainty {
    Login,
    Likely,
    Unlikely,
}

/// What a write purges: a tag for each credential, since it often carries more than the reads did.
pub(crate) fn purge_tags(credentials: &[Credential]) -> Vec<Tag> {
    let mut sorted: Vec<_> = credentials.iter().collect();
    sorted.sort_by_cached_key(|one| one.certainty());
    sorted.into_iter().take(MAX_TAGS).map(Credential::tag).collect()
}

/// The tags of the credentials with the best `certainty`.
fn owners(credentials: &[Credential]) -> impl Iterator<Item = Tag> {
    let best = credentials.iter().map(Credential::certainty).min();
    let owners = credentials.iter().filter(move |one| Some(one.certainty()) == best);
    owners.take(MAX_TAGS).map(Credential::tag)
}

/// What an entry or verdict for these credentials carries, so that their writes find it.
pub(crate) fn owner_tags(credentials: &[Credential]) -> Vec<Tag> {
    owners(credentials).chain([Tag::shape(crate::policy::route::CREDENTIALS_SHAPE)]).collect()
}

/// Further tags for an entry or verdict whose credentials the origin accepted. A 401 purges these.
pub(crate) fn accepted_tags(credentials: &[Credential]) -> Vec<Tag> {
    owners(credentials).map(Tag::accepted).collect()
}

/// A request extension: an earlier request on its connection logged that connection in.
#[derive(Clone, Copy)]
pub(crate) struct ConnectionLogin;

/// NTLM and Negotiate log in the connection that carries them, and not just one request.
pub(crate) fn logs_in_connection(headers: &HeaderMap) -> bool {
    headers.get_all(AUTHORIZATION).iter().any(|value| is_connection_scheme(value.as_bytes()))
}

pub(crate) fn is_connection_scheme(authorization: &[u8]) -> bool {
    let scheme = authorization.split(u8::is_ascii_whitespace).next().unwrap_or_default();
    ["ntlm", "negotiate", "kerberos", "nego2"]
        .iter()
        .any(|known| scheme.eq_ignore_ascii_case(known.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_known_by_name() {
        for name in [
            "x-api-key",
            "apikey",
            "apiKey",
            "access_token",
            "X-Amz-Signature",
            "sig",
            "PHPSESSID",
            "jsessionid",
            "private-token",
            "ocp-apim-subscription-key",
            "x-auth-request-user",
            "client_secret",
            "page_access_token",
            "x-goog-iap-jwt-assertion",
            "connect.sid",
            "preview_token",
            "previewToken",
            "x-nextcloud-token",
            "x-pagerduty-token",
            "async_token",
        ] {
            assert!(is_credential_name(name), "{name}");
        }
        for name in [
            "page_token",
            "nextPageToken",
            "$skiptoken",
            "continuation-token",
            "NextToken",
            "nextpagetoken",
            "x-ms-continuationtoken",
            "previous_token",
            "author",
            "key",
            "idempotency-key",
            "sort_key",
            "design",
            "side",
            "",
        ] {
            assert!(!is_credential_name(name), "{name}");
        }
    }

    #[test]
    fn otp_does_not_count_inside_a_word() {
        assert_eq!(["x-github-otp", "x-totp", "x-otpcode"].map(is_single_use), [true; 3]);
        assert_eq!(["footprint_session", "x-hotpot-token"].map(is_single_use), [false; 2]);
    }
}
