//! The Cache-Status header (RFC 9211).

use http::{HeaderName, HeaderValue};
use smallvec::SmallVec;

use crate::{
    cache::Answer,
    policy::outcome::{Outcome, Reason},
};

const CACHE_STATUS: HeaderName = HeaderName::from_static("cache-status");

/// Adds Seawall's member after those of caches nearer the origin.
pub fn explain(answer: &mut Answer) {
    let mut text = SmallVec::<[u8; 96]>::from_slice(b"seawall");
    let mut add = |part: &str| text.extend_from_slice(part.as_bytes());
    add(match answer.outcome {
        Outcome::L1Hit | Outcome::L2Hit | Outcome::Stale => "; hit",
        Outcome::Collapsed => "; fwd=miss; collapsed",
        Outcome::Revalidated => "; fwd=stale; fwd-status=304",
        Outcome::Miss | Outcome::Error => "; fwd=miss",
        Outcome::Bypass => "; fwd=bypass",
        Outcome::Refused => "",
    });
    if let Some(ttl) = answer.ttl {
        add(if matches!(answer.outcome, Outcome::Miss | Outcome::Revalidated) {
            "; stored; ttl="
        } else {
            "; ttl="
        });
        // A softly purged entry is stale with time to spare.
        add(itoa::Buffer::new().format(if answer.outcome == Outcome::Stale {
            ttl.min(0)
        } else {
            ttl
        }));
    }
    let tier = match answer.outcome {
        Outcome::L1Hit => Some("l1"),
        Outcome::L2Hit => Some("l2"),
        Outcome::Stale => Some("stale"),
        _ => None,
    };
    if let Some(detail) = answer.reason.map(Reason::name).or(tier) {
        add("; detail=");
        add(detail);
    }
    if let Ok(value) = HeaderValue::from_bytes(&text) {
        answer.response.headers_mut().append(CACHE_STATUS, value);
    }
}
