//! A read that is answered from an entry, with no wait.

use std::sync::atomic::Ordering::Relaxed;

use super::{Endpoint, Fill, Lookup, Read, Routed, served::Served};
use crate::{
    message::{Answer, Coding, Outcome, Reason, WireResponse},
    origin::Priority,
    policy::Freshness,
    store::Entry,
    system::{Millis, Role},
};

pub(crate) struct Hit {
    pub lookup: Lookup,
    pub served: Served,
    pub coding: Option<Coding>,
    /// Whether the entry is due a fetch in the background.
    pub refresh: bool,
}

impl Hit {
    /// How an entry is served without a wait for the origin. None makes the read a miss.
    /// `tier` is the outcome for a fresh entry: `L1Hit` or `L2Hit`.
    pub(super) fn outcome(
        endpoint: &Endpoint,
        entry: &Entry,
        freshness: Freshness,
        now: Millis,
        tier: Outcome,
    ) -> Option<(Outcome, Option<Reason>)> {
        match freshness {
            Freshness::Fresh => Some((tier, None)),
            Freshness::Stale => Some((Outcome::Stale, None)),
            Freshness::Fallback if entry.awaits_retry(now) || endpoint.lane.is_failing() => {
                Some((Outcome::Stale, Some(Reason::StaleIfError)))
            }
            Freshness::Unconfirmed
                if entry.awaits_retry(now) && endpoint.serves_unconfirmed(entry) =>
            {
                Some((Outcome::Stale, Some(Reason::Unconfirmed)))
            }
            _ => None,
        }
    }

    pub(super) fn answer(self, routed: &mut Routed) -> Answer {
        self.begin(routed);
        self.served.respond(&mut routed.request.head, self.coding)
    }

    pub(super) fn encode(self, routed: &Routed) -> Answer<WireResponse> {
        self.begin(routed);
        self.served.encode(self.coding)
    }

    /// Starts the refresh, if one is due, and reports the hit.
    #[inline]
    fn begin(&self, Routed { proxy, matched, request, .. }: &Routed) {
        let Self { lookup, served, refresh, .. } = self;
        let read = Read::new(proxy, matched, request, *lookup);
        if *refresh
            && served.now >= served.entry.next_refresh.load(Relaxed)
            && let Role::Leader(flight) = proxy.in_flight.flights.fills.join(lookup.slot)
            && matched.endpoint.lane.may_refresh()
        {
            Fill::new(&read, Some(served.entry.clone()), Priority::Background, None).lead(flight);
        }
        read.report(Some(&served.entry), served.outcome, served.reason);
    }
}
