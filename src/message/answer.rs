//! A response, with how it came about.

use http::Response;

use super::{Body, Cause, Outcome, Reason};

pub struct Answer<R = Response<Body>> {
    pub response: R,
    pub outcome: Outcome,
    pub reason: Option<Reason>,
    /// Present for a miss or a revalidation.
    pub cause: Option<Cause>,
    /// The seconds of freshness left, if the answer is a stored entry.
    pub ttl: Option<i64>,
}

impl Answer {
    pub fn unstored(response: Response<Body>, outcome: Outcome, reason: Reason) -> Self {
        Self { response, outcome, reason: Some(reason), cause: None, ttl: None }
    }
}
