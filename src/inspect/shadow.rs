//! Shadow mode: the origin answers every request, and the plan is only counted.

use std::sync::Arc;

use bytes::Bytes;
use http::{Response, StatusCode};

use super::{
    Inspector,
    audit::{Audit, Comparison},
};
use crate::{
    fleet::Validity,
    message::{
        Answer, Body, Collected, Outcome, Problem, Reason, compress::decoded, conditions, method,
    },
    origin::Priority,
    policy::{Audience, Freshness, Keyed, freshness::storing},
    proxy::{Departure, Endpoint, Fill, Known, Plan, Proxy, Read, Routed, compose, forward, write},
    store::Entry,
};

/// What the cache would have done, as known when the request arrived.
struct Notes {
    fill: Fill,
    audit: Arc<Audit>,
    hit: Option<(Arc<Entry>, Outcome)>,
    before: Departure,
    departure: Departure,
}

pub(crate) async fn answer(
    inspector: &Inspector,
    routed: &mut Routed<'_, '_>,
    plan: Plan,
) -> Result<Answer, Problem> {
    let Routed { proxy, matched, known: Known { admitted, .. }, .. } = *routed;
    let (endpoint, audit) = (matched.endpoint, inspector.audit(matched.route()));
    let count = |outcome| audit.iter().for_each(|audit| audit.meters.would_have(outcome));
    let Some(lookup) = plan.lookup() else {
        count(Outcome::Refused);
        return match &routed.request.head {
            head if compose::is_for_page(matched.route(), head) => compose::answer(routed).await,
            // The filter is asked only about reads, so a POST that it has refused is a query.
            head if method::may_write(head) && admitted.is_none() => write::answer(routed).await,
            _ => forward::answer(routed, Reason::Shadow).await,
        };
    };
    let read = Read::new(proxy, matched, routed.request, lookup);
    let (hit, outcome, reason) = match plan {
        Plan::Hit(hit) => (Some(hit.served.entry), hit.served.outcome, None),
        Plan::Forward { reason, .. } => (None, Outcome::Bypass, Some(reason)),
        _ => (None, Outcome::Miss, None),
    };
    inspector.traffic.note(&read, hit.as_deref(), outcome, reason);
    let Some(audit) = audit.clone().filter(|_| outcome != Outcome::Bypass) else {
        count(outcome);
        return forward::answer(routed, Reason::Shadow).await;
    };
    let notes = Notes {
        fill: Fill::new(&read, None, Priority::User, admitted),
        audit,
        hit: hit.map(|entry| (entry, outcome)),
        before: Departure::now(&proxy.store),
        departure: Departure::now(&proxy.store),
    };
    notes.fill.ask_for_report(&mut routed.request.head);
    let mut answer = forward::answer(routed, Reason::Shadow).await;
    let copy = match &mut answer {
        Ok(answer) if conditions::may_fill(&notes.fill.head) => {
            copy_of(proxy, endpoint, &mut answer.response).await
        }
        _ => None,
    };
    tokio::spawn(notes.complete(copy));
    answer
}

/// A copy of a whole answer that is small enough to store. The client still gets all of it.
async fn copy_of(
    proxy: &Proxy,
    endpoint: &Endpoint,
    response: &mut Response<Body>,
) -> Option<Response<Bytes>> {
    if response.status() == StatusCode::NOT_MODIFIED || storing::is_stream(response.headers()) {
        return None;
    }
    let (head, body) = std::mem::replace(response, Response::new(Body::empty())).into_parts();
    let patience = endpoint.patience_for(&body);
    let (body, copy) = match proxy.collect(body, proxy.max_entry(), patience).await {
        Collected::Whole(bytes) => {
            (Body::Held(bytes.clone()), Some(Response::from_parts(head.clone(), bytes)))
        }
        Collected::Unfinished(body, _) | Collected::Broken(body) => (body, None),
    };
    *response = Response::from_parts(head, body);
    copy
}

impl Notes {
    /// `answer` is the origin's, if it was a whole one that could be kept.
    async fn complete(self, answer: Option<Response<Bytes>>) {
        let Self { mut fill, audit, mut hit, before, departure } = self;
        if hit.is_none() {
            hit = filled_by_another(&mut fill).await;
        }
        let outcome = hit.as_ref().map_or(Outcome::Miss, |(_, outcome)| *outcome);
        let Some(answer) = answer else { return audit.meters.would_have(outcome) };
        let (route, status) = (&fill.endpoint.route, answer.status());
        let plain = decoded(answer.headers(), answer.body().clone(), fill.proxy.max_entry()).await;

        if matches!(outcome, Outcome::Miss | Outcome::Stale) {
            let result = fill.build_entry(answer.map(Body::Held), departure, true).await;
            // An entry for everyone that was fetched with one user's credentials stays out of Redis.
            let stays_here = fill.lookup.audience != Audience::OneUser
                && !Keyed::of(route, &fill.head).credentials.is_empty();
            fill.store_l2(None, fill.store_l1(&result).filter(|_| !stays_here)).await;
        }
        audit.meters.would_have(outcome);
        let Some((entry, _)) = hit else { return };
        let comparison = match Comparison::of(route, &entry, status, plain).await {
            _ if storing::is_failure(status) => Comparison::Failed,
            Comparison::Differs(_) if fill.proxy.store.validity(&entry) == Validity::Invalid => {
                Comparison::Raced
            }
            comparison => comparison,
        };
        audit.record(&fill, &entry, before, comparison).await;
    }
}

/// The entry that a miss would have waited for, or found in Redis.
async fn filled_by_another(fill: &mut Fill) -> Option<(Arc<Entry>, Outcome)> {
    let (store, lookup) = (fill.proxy.store.clone(), fill.lookup);
    let is_fresh = |entry: &Arc<Entry>| {
        store.freshness_for(entry, store.clock.now(), lookup.is_synced) == Freshness::Fresh
    };
    let (entry, outcome) = match store.l1.get(lookup.slot).filter(is_fresh) {
        Some(entry) => (entry, Outcome::Collapsed),
        None => {
            let entry = fill.look_in_l2().await?;
            let outcome = if is_fresh(&entry) { Outcome::L2Hit } else { Outcome::Stale };
            (entry, outcome)
        }
    };
    fill.endpoint.fits(&entry, &fill.head, fill.peer, lookup.audience).then_some((entry, outcome))
}
