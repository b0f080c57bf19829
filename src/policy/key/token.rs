//! Tokens as a request presents them: where one stands, and when it says that it expires.
//! Nothing is verified here, so an expiry may only shorten a lifetime.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use http::HeaderName;
use jiff::{Timestamp, civil::DateTime, tz::TimeZone};
use serde_json::Value;

use crate::{
    policy::{Credential, Keyed},
    system::Millis,
};

/// September 2001, in Unix time. A smaller `expires` is taken for a duration, and ignored.
const EARLIEST_SECONDS: u64 = 1_000_000_000;

/// Where `auth.jwt` looks for a token.
#[derive(Clone, Debug)]
pub(crate) enum TokenPlace {
    Header(HeaderName),
    Cookie(String),
}

#[derive(Clone, Copy)]
pub(crate) struct Presented<'a> {
    pub credential: Credential<'a>,
    /// What stands before the token: a scheme such as `Bearer `, or a cookie's name.
    pub before: &'a [u8],
    pub token: &'a [u8],
}

impl TokenPlace {
    /// Every credential that stands in this place.
    pub(crate) fn find<'a>(&self, request: &Keyed<'a>) -> impl Iterator<Item = Presented<'a>> {
        request.credentials.iter().filter_map(move |&credential| {
            let (bytes, start) = match (self, credential) {
                (Self::Header(wanted), Credential::Header(name, value)) if wanted == name => {
                    (value, memchr::memrchr(b' ', value).map_or(0, |space| space + 1))
                }
                (Self::Cookie(name), Credential::Cookie(pair)) => {
                    pair.strip_prefix(name.as_bytes())?.strip_prefix(b"=")?;
                    (pair, name.len() + 1)
                }
                _ => return None,
            };
            let (before, token) = bytes.split_at_checked(start)?;
            Some(Presented { credential, before, token })
        })
    }

    /// The token, unless there are several: origins differ in which of those they take.
    pub(crate) fn only<'a>(&self, request: &Keyed<'a>) -> Option<Presented<'a>> {
        let mut all = self.find(request);
        all.next().filter(|_| all.next().is_none())
    }
}

/// When the first of a request's JWTs, or its signed URL, expires.
pub(crate) fn expiry(request: &Keyed) -> Option<Millis> {
    jwt_expiry(&request.credentials).into_iter().chain(url_expiry(request)).min()
}

fn jwt_expiry(credentials: &[Credential]) -> Option<Millis> {
    // A token may stand after a scheme, in quotes, or inside a cookie's JSON.
    let is_outside = |byte: &u8| !byte.is_ascii_alphanumeric() && !b"-_.".contains(byte);
    let words = credentials.iter().flat_map(|credential| credential.parts().1.split(is_outside));
    // The claims are the middle of three parts. A signed cookie adds a fourth.
    words.filter_map(|word| exp(word.split(|byte| *byte == b'.').nth(1)?)).min()
}

/// When a signed URL expires. A URL counts as signed only if its query has a credential.
fn url_expiry(request: &Keyed) -> Option<Millis> {
    request.query_credentials().next()?;
    let value = |wanted: &str| {
        let (_, pair) = request.query.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted))?;
        Some(form_urlencoded::parse(pair.as_bytes()).next()?.1)
    };
    let number = |name: &str| value(name)?.parse::<u64>().ok();
    let time = |name: &str| seconds_at(&value(name)?);
    let after_signing = |start, span| time(start)?.checked_add(number(span)?);
    let ends = [
        after_signing("x-amz-date", "x-amz-expires"),
        after_signing("x-goog-date", "x-goog-expires"),
        // Azure's shared access signatures.
        time("se"),
        // CloudFront, Laravel and others.
        number("expires").filter(|seconds| *seconds >= EARLIEST_SECONDS),
    ];
    ends.into_iter().flatten().min().map(|seconds| seconds.saturating_mul(1000))
}

/// A time or a date in ISO 8601, which is in UTC unless it says otherwise.
fn seconds_at(text: &str) -> Option<u64> {
    let in_utc = || TimeZone::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok();
    text.parse::<Timestamp>().ok().or_else(in_utc)?.as_second().try_into().ok()
}

fn exp(claims: &[u8]) -> Option<Millis> {
    let claims: Value = serde_json::from_slice(&URL_SAFE_NO_PAD.decode(claims).ok()?).ok()?;
    let exp = claims.get("exp")?;
    let seconds = exp.as_f64().or_else(|| exp.as_str()?.parse().ok())?;
    Some((seconds * 1000.0) as Millis)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_earliest_exp_counts_wherever_its_token_stands() {
        let jwt = |claims: &str| format!("e30.{}.c2ln", URL_SAFE_NO_PAD.encode(claims));
        for (value, expected) in [
            (format!("Bearer {}", jwt(r#"{"sub":"a","exp":1700}"#)), Some(1_700_000)),
            (format!("%22{}%22,%22{}%22", jwt(r#"{"exp":9}"#), jwt(r#"{"exp":2.5}"#)), Some(2500)),
            (format!("s%3A{}.mac", jwt(r#"{"exp":"7"}"#)), Some(7000)),
            (jwt(r#"{"exp":-1}"#), Some(0)),
            (jwt(r#"{"sub":"a"}"#), None),
            ("Bearer a.b.c".into(), None),
        ] {
            let credentials = [Credential::Header("authorization", value.as_bytes())];
            assert_eq!(jwt_expiry(&credentials), expected, "{value}");
        }
    }

    #[test]
    fn a_signed_url_ends_when_its_query_says() {
        const NEW_YEAR: u64 = 1_798_761_600;
        for (query, expected) in [
            ("X-Amz-Date=20270101T000000Z&X-Amz-Expires=60&X-Amz-Signature=a", Some(NEW_YEAR + 60)),
            (
                "x-goog-date=20270101T000000Z&x-goog-expires=9&x-goog-signature=a",
                Some(NEW_YEAR + 9),
            ),
            ("se=2027-01-01T00%3A01Z&sig=a", Some(NEW_YEAR + 60)),
            ("se=2027-01-01&sig=a", Some(NEW_YEAR)),
            ("Expires=1798761600&Signature=a", Some(NEW_YEAR)),
            ("expires=1798761600", None),
            ("expires=3600&token=a", None),
            ("X-Amz-Date=20270101T000000Z&X-Amz-Expires=18446744073709551615&sig=a", None),
            ("se=soon&sig=a", None),
        ] {
            let head = http::Request::get(format!("/a?{query}")).body(()).unwrap().into_parts().0;
            let found = expiry(&Keyed::of(&Default::default(), &head));
            assert_eq!(found, expected.map(|seconds| seconds * 1000), "{query}");
        }
    }
}
