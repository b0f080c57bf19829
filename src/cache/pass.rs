//! Requests that go to the origin and back without touching the tiers.

use super::{Answer, Endpoint, Inbound, Problem};
use crate::{
    guard::filter::Verdict,
    origin::Priority,
    policy::{
        id::Id,
        key,
        outcome::{Outcome, Reason},
        route::Credentials,
    },
};

impl Endpoint {
    pub(super) async fn pass(
        &self,
        request: &mut Inbound,
        reason: Reason,
        admitted: Option<(Id, Verdict)>,
    ) -> Result<Answer, Problem> {
        // A read mustn't be answered as its user only because its answer happens not to be stored.
        let is_routes_read = !matches!(
            reason,
            Reason::CacheOff | Reason::Method | Reason::Upgrade | Reason::DotSegments
        );
        if self.route.credentials == Credentials::Strip && is_routes_read && !self.route.shadow {
            key::clean(&self.route, &mut request.head);
        }
        let response = self.origin.send(&self.lane, Priority::User, request.forward()).await?;
        self.observe(admitted, response.status());
        Ok(Answer::unstored(response, Outcome::Bypass, reason))
    }
}
