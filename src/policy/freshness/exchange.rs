//! Response headers that are good for one exchange only.

use http::{
    HeaderMap, HeaderName,
    header::{CACHE_CONTROL, CONTENT_LENGTH, CONTENT_TYPE, DATE, SERVER, VARY},
};

/// Ids of the request or its trace, and how long it took.
const ENDINGS: &[&str] = &[
    "request-id",
    "requestid",
    "correlation-id",
    "correlationid",
    "trace-id",
    "traceid",
    "span-id",
    "spanid",
    "transaction-id",
    "trace-context",
    "traceparent",
    "traceresponse",
    "tracestate",
    "sentry-trace",
    "cf-ray",
    "server-timing",
    "x-runtime",
    "x-timer",
    "-latency",
    "-elapsed",
    "response-time",
    "response-time-ms",
    "request-time",
    "request-duration",
    "process-time",
    "processing-time",
    "processing-ms",
    "execution-time",
    "service-time",
];
/// Parts of the names of rate-limit headers.
const PARTS: &[&str] = &["ratelimit", "rate-limit", "quota", "call-limit"];

/// Nearly every response has these names, so they are spared the searches.
fn is_ordinary(name: &HeaderName) -> bool {
    matches!(*name, CACHE_CONTROL | CONTENT_LENGTH | CONTENT_TYPE | DATE | SERVER | VARY)
}

pub(crate) fn is_per_exchange(name: &HeaderName) -> bool {
    if is_ordinary(name) {
        return false;
    }
    let name = name.as_str();
    ENDINGS.iter().any(|ending| name.ends_with(ending))
        || (PARTS.iter().any(|part| name.contains(part)) && !name.contains("quotation"))
}

/// Moves them out of a response that is to be stored. They go to the client that caused the fetch.
pub(crate) fn take(response: &mut HeaderMap) -> HeaderMap {
    let own = response.iter().filter(|(name, _)| is_per_exchange(name));
    let own: HeaderMap = own.map(|(name, value)| (name.clone(), value.clone())).collect();
    own.keys().for_each(|name| drop(response.remove(name)));
    own
}

/// An answer with a nonce isn't stored: every client needs one, and each is valid only once.
pub(crate) fn has_nonce(response: &HeaderMap) -> bool {
    response.iter().any(|(name, value)| {
        (!is_ordinary(name) && name.as_str().contains("nonce")) || names_a_nonce(value.as_bytes())
    })
}

/// A content security policy has `'nonce-`. Challenges and preload links have `nonce=`.
fn names_a_nonce(value: &[u8]) -> bool {
    memchr::memchr2_iter(b'-', b'=', value).any(|end| {
        let mark: &[u8] = if value[end] == b'-' { b"'nonce-" } else { b"nonce=" };
        value[(end + 1).saturating_sub(mark.len())..=end].eq_ignore_ascii_case(mark)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_quotas_and_timings_belong_to_their_exchange() {
        let belongs = |name| is_per_exchange(&HeaderName::from_static(name));
        for name in [
            "x-request-id",
            "x-amzn-requestid",
            "x-b3-traceid",
            "ratelimit",
            "ratelimit-remaining",
            "x-rate-limit-reset",
            "server-timing",
            "x-runtime",
            "x-envoy-upstream-service-time",
        ] {
            assert!(belongs(name), "{name}");
        }
        for name in [
            "etag",
            "x-total-count",
            "x-order-id",
            "x-quotation-id",
            "last-modified",
            "timing-allow-origin",
        ] {
            assert!(!belongs(name), "{name}");
        }
    }

    #[test]
    fn a_nonce_is_found_in_a_name_or_a_value() {
        for (name, value, expected) in [
            ("replay-nonce", "a", true),
            ("x-wp-nonce", "a", true),
            ("content-security-policy", "script-src 'self' 'nonce-abc'", true),
            ("authentication-info", "nextnonce=\"abc\"", true),
            ("cache-control", "max-age=60, Nonce=abc", true),
            ("content-security-policy", "script-src 'self'", false),
            ("access-control-allow-headers", "Authorization, X-WP-Nonce", false),
        ] {
            let headers = [(name.parse().unwrap(), value.parse().unwrap())].into_iter().collect();
            assert_eq!(has_nonce(&headers), expected, "{name}: {value}");
        }
    }
}
