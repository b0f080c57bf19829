//! Requests that go to the origin and back without touching the tiers.

use super::{Answer, Endpoint, Inbound, Problem};
use crate::{
    guard::filter::Verdict,
    origin::Priority,
    policy::{
        id::Id,
        outcome::{Outcome, Reason},
        route::Credentials,
        withhold::{Withheld, withhold},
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
        let strips =
            self.route.credentials == Credentials::Strip && is_routes_read && !self.route.shadow;
        let withheld =
            if strips { withhold(&self.route, &mut request.head) } else { Withheld::default() };
        let mut response = self.origin.send(&self.lane, Priority::User, request.forward()).await?;
        withheld.shield(response.headers_mut());
        self.observe(admitted, response.status());
        Ok(Answer::unstored(response, Outcome::Bypass, reason))
    }
}
