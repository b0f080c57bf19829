//! Recognises credentials by their names.

use std::{borrow::Cow, cell::LazyCell};

use http::{HeaderMap, header::COOKIE};

use super::{
    route::{Route, name_matches},
    tag::Tag,
};

/// Cookies of analytics tools, bot checks and load balancers, which say nothing of who is asking.
pub const NEUTRAL_COOKIES: &[&str] = &[
    "_ga",
    "_ga_*",
    "_gid",
    "_gat*",
    "_gac_*",
    "_gcl_*",
    "__utm*",
    "_fbp",
    "_fbc",
    "_hj*",
    "_pk_*",
    "_clck",
    "_clsk",
    "_uetsid",
    "_uetvid",
    "ajs_anonymous_id",
    "hubspotutk",
    "__hstc",
    "__hssc",
    "__hssrc",
    "_dd_s",
    "__cf_bm",
    "_cfuvid",
    "__cflb",
    "cf_clearance",
    "AWSALB",
    "AWSALBCORS",
    "AWSALBTG",
    "AWSALBTGCORS",
    "AWSELB",
    "AWSELBCORS",
    "GCLB",
    "ARRAffinity",
    "ARRAffinitySameSite",
    "INGRESSCOOKIE",
    "SERVERID",
    "BIGipServer*",
];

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
/// A token with one of these in its name pages through a list.
const PAGING: &[&str] =
    &["page", "paging", "pagination", "next", "prev", "continu", "cursor", "sync", "skip", "delta"];
/// Without a telling name, a cookie this long is taken to identify its holder.
const IDENTIFYING_LENGTH: usize = 16;
const MAX_TAGS: usize = 256;

/// For headers, query parameters and cookies, in any of `x-api-key`, `api_key` and `apiKey` styles.
pub fn is_credential_name(name: &str) -> bool {
    let is_paging = LazyCell::new(|| {
        let name = name.to_ascii_lowercase();
        PAGING.iter().any(|word| name.contains(word))
            && !name.contains("access")
            && !name.contains("auth")
    });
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
            return !*is_paging;
        }
        ENDINGS.iter().any(ends_in)
            || WORDS.iter().any(is)
            || (is(&"key") && KEY_KINDS.iter().any(|kind| before.eq_ignore_ascii_case(kind)))
    })
}

/// Whether a response header hands its client a session or a token.
pub fn is_login_header(name: &str) -> bool {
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
        || (endings.iter().any(|ending| name.ends_with(ending)) && is_credential_name(name))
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

/// The `name=value` pairs of a request's cookies, less the neutral and ignored ones.
pub fn cookies<'h>(route: &Route, headers: &'h HeaderMap) -> impl Iterator<Item = &'h [u8]> {
    all_cookies(headers).filter(|pair| !is_ignored_cookie(route, &cookie_name(pair)))
}

pub fn all_cookies(headers: &HeaderMap) -> impl Iterator<Item = &[u8]> {
    let lines = headers.get_all(COOKIE).into_iter().map(|line| line.as_bytes());
    let pairs = lines.flat_map(|line| line.split(|byte| *byte == b';'));
    pairs.map(<[u8]>::trim_ascii).filter(|pair| !pair.is_empty())
}

pub fn is_ignored_cookie(route: &Route, name: &str) -> bool {
    route.ignore_cookies.contains(name)
        || NEUTRAL_COOKIES.iter().any(|known| name_matches(known, name))
}

pub fn cookie_name(pair: &[u8]) -> Cow<'_, str> {
    String::from_utf8_lossy(pair.split(|byte| *byte == b'=').next().unwrap_or_default())
}

/// None for a cookie without a value, since what looks like its name may be the secret.
pub fn shown_cookie_name(pair: &[u8]) -> Option<&str> {
    str::from_utf8(pair).ok()?.trim_end_matches('=').split_once('=').map(|(name, _)| name)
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

    /// Clients send cookies in any order, but of two with one name the order may decide.
    pub fn rank(&self) -> (&[u8], Option<Cow<'_, str>>) {
        let (place, bytes) = self.parts();
        (place, matches!(self, Self::Cookie(_)).then(|| cookie_name(bytes)))
    }

    fn tag(&self) -> Tag {
        let (place, bytes) = self.parts();
        Tag::credential(place, bytes)
    }

    /// `theme=dark` is many people's, and one's write shouldn't drop the entries of all.
    fn identifies(&self) -> bool {
        let Self::Cookie(pair) = self else { return true };
        let name = cookie_name(pair);
        is_credential_name(&name) || pair.len() > name.len() + IDENTIFYING_LENGTH
    }
}

/// What a write with these credentials purges. Each counts alone, since a write often carries more than a read.
pub fn purge_tags(credentials: &[Credential]) -> Vec<Tag> {
    let (telling, rest): (Vec<&Credential>, Vec<_>) =
        credentials.iter().partition(|one| one.identifies());
    telling.into_iter().chain(rest).take(MAX_TAGS).map(Credential::tag).collect()
}

/// What an entry or verdict for these credentials carries.
pub fn owner_tags(credentials: &[Credential]) -> Vec<Tag> {
    let telling = credentials.iter().filter(|one| one.identifies()).count();
    let mut tags = purge_tags(credentials);
    if telling > 0 {
        tags.truncate(telling);
    }
    tags.push(Tag::shape(super::route::CREDENTIALS_SHAPE));
    tags
}

/// A path and query that is safe to show: credentials' values are masked, and control characters escaped.
pub fn masked(target: &str) -> String {
    // A value may itself be a URL with a query.
    let separators = ['?', '&', ';'];
    let pieces = target.split_inclusive(separators).map(|piece| {
        let separator = &piece[piece.trim_end_matches(separators).len()..];
        match piece.split_once('=') {
            Some((name, _)) if is_secret_parameter(name) => format!("{name}=***{separator}"),
            _ => piece.to_owned(),
        }
    });
    let shown: String = pieces.collect();
    shown.chars().flat_map(char::escape_debug).collect()
}

/// `key` and `code` are too common to bypass the cache for, and too often secret to show.
fn is_secret_parameter(name: &str) -> bool {
    let name = super::path::decoded(name);
    !name.starts_with('/')
        && (is_credential_name(&name) || matches!(&*name, "key" | "code" | "pwd" | "pass"))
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
        ] {
            assert!(is_credential_name(name), "{name}");
        }
        for name in [
            "page_token",
            "nextPageToken",
            "$skiptoken",
            "continuation-token",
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
    fn a_url_within_a_url_is_masked_too() {
        assert_eq!(
            masked("/a?next=/b?token=1&pwd=2;sig=3"),
            "/a?next=/b?token=***&pwd=***;sig=***"
        );
    }

    #[test]
    fn shown_urls_hide_secrets_and_control_characters() {
        assert_eq!(
            masked("/a;jsessionid=1?q=\u{9b}2J&api%5Fkey=2&page=3"),
            "/a;jsessionid=***?q=\\u{9b}2J&api%5Fkey=***&page=3"
        );
    }
}
