//! What counts as a hit, wherever Seawall reports a hit rate.

use std::collections::BTreeMap;

use crate::message::{Outcome, Reason};

pub(crate) const HITS: [Outcome; 4] =
    [Outcome::L1Hit, Outcome::L2Hit, Outcome::Stale, Outcome::Collapsed];
const MISSES: [Outcome; 2] = [Outcome::Revalidated, Outcome::Miss];

/// Requests, by the name of their outcome, reason or cause.
pub(crate) type Counts = BTreeMap<String, u64>;

fn sum(outcomes: &Counts, these: &[Outcome]) -> u64 {
    these.iter().filter_map(|outcome| outcomes.get(outcome.name())).sum()
}

pub(crate) fn hits(outcomes: &Counts) -> u64 {
    sum(outcomes, &HITS)
}

/// The reads that were answered, those that bypassed the cache included.
pub(crate) fn reads(outcomes: &Counts, reasons: &Counts) -> u64 {
    let writes = reasons.get(Reason::Write.name()).copied().unwrap_or(0);
    hits(outcomes)
        + sum(outcomes, &MISSES)
        + sum(outcomes, &[Outcome::Bypass]).saturating_sub(writes)
}

/// None until there has been a read.
pub(crate) fn hit_rate(outcomes: &Counts, reasons: &Counts) -> Option<f64> {
    share(hits(outcomes), reads(outcomes, reasons))
}

pub(crate) fn share(part: u64, whole: u64) -> Option<f64> {
    (whole > 0).then(|| part as f64 / whole.max(part) as f64)
}
