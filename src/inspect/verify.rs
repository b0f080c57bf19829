//! Fetches a sample of hits again, and repairs the entries that have gone wrong.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use tracing::Instrument;

use super::audit::{Audit, Comparison};
use crate::{
    fleet::Validity,
    message::Reason,
    origin::Priority,
    policy::{Audience, Change, PurgerKind, Strength, freshness::storing},
    proxy::{Departure, Fill, FillResult, Read},
    store::Entry,
};

/// For a fresh hit that fell into the route's sample. False if it can't be checked now.
pub(crate) fn start(read: &Read, audit: Arc<Audit>, entry: &Arc<Entry>) -> bool {
    // With credentials that the entry wasn't fetched with, the origin may well say something else.
    let can_start = read.lookup.audience != Audience::IfPublic
        && !read.matched.endpoint.lane.is_failing()
        && audit.repairs.begin(entry.key);
    if can_start {
        let mut fill = Fill::new(read, None, Priority::Background, None);
        // The answer is only compared, so it needs no report.
        fill.learner = None;
        let span = tracing::debug_span!(parent: None, "verify", key = %read.lookup.slot);
        span.follows_from(tracing::Span::current());
        tokio::spawn(check(fill, audit, entry.clone()).instrument(span));
    }
    can_start
}

async fn check(fill: Fill, audit: Arc<Audit>, entry: Arc<Entry>) {
    let fleet = &fill.proxy.store.fleet;
    let before = Departure::now(&fill.proxy.store);
    let comparison = fetch_and_compare(&fill, &entry).await;
    match &comparison {
        Comparison::Same => audit.repairs.found_same(),
        Comparison::Differs(field) | Comparison::Unstorable(field)
            if audit.repairs.found_different(&fill.endpoint.route.label, field) =>
        {
            let tag = fill.lookup.key.tag(storing::is_not_found(entry.status));
            let scope = fill.endpoint.route.scope();
            let repair = Change::default().purge_within(Strength::Hard, tag, scope);
            fleet.announce(repair.by(PurgerKind::Check));
        }
        Comparison::Raced | Comparison::Failed if !entry.is_past_probation.load(Relaxed) => {
            fill.proxy.learner.iter().for_each(|learner| learner.probation.refund(&entry));
        }
        _ => {}
    }
    audit.meters.set_always_differs(audit.repairs.always_differs());
    audit.repairs.end(entry.key);
    audit.record(&fill, &entry, before, comparison).await;
}

async fn fetch_and_compare(fill: &Fill, entry: &Arc<Entry>) -> Comparison {
    match fill.fetch(false).await {
        _ if fill.proxy.store.validity(entry) != Validity::Valid => Comparison::Raced,
        FillResult::Fetched(new) if !storing::is_failure(new.entry.status) => {
            let new = new.entry;
            Comparison::of(&fill.endpoint.route, entry, new.status, Some(new.body())).await
        }
        // The origin no longer lets this answer be stored.
        FillResult::Unshared { reason, failed: false, response, .. }
            if !matches!(reason, Reason::Buffers | Reason::CallerChanged) =>
        {
            let is_same = response.lock().as_ref().is_some_and(|it| it.status() == entry.status);
            Comparison::Unstorable(if is_same { "headers" } else { "status" }.into())
        }
        _ => Comparison::Failed,
    }
}
