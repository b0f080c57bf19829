//! Rates and percentiles, from one snapshot or from the difference of two.

use std::{cmp::Reverse, collections::BTreeMap, time::Duration};

use serde::Serialize;

use crate::{
    admin::inspect::{RouteCounts, Snapshot, WideTable},
    inspect::{
        purgers::Cost,
        traffic::{HotKey, LargeEntry, Split},
    },
    learn::findings::Finding,
    message::{Cause, Outcome, Reason},
    telemetry::{
        Counts,
        hits::{self, hit_rate},
    },
};

#[derive(Serialize)]
pub(crate) struct Figures<'a> {
    /// On all routes, those that bypassed the cache included.
    pub reads: u64,
    pub hit_rate: Option<f64>,
    /// The busiest first.
    pub routes: Vec<RouteFigures<'a>>,
    /// In these three, the largest count comes first.
    pub purgers: Vec<Cost>,
    pub unlearned: Vec<Finding>,
    pub wide: Vec<WideTable>,
    pub hottest: &'a [HotKey],
    pub largest: &'a [LargeEntry],
    pub has_redis: bool,
    pub series: &'a BTreeMap<String, f64>,
    /// The time that the routes' figures span, unless that is since the start.
    #[serde(skip)]
    pub span: Option<Duration>,
}

#[derive(Serialize)]
pub(crate) struct RouteFigures<'a> {
    pub route: &'a str,
    pub requests: u64,
    pub reads: u64,
    pub hit_rate: Option<f64>,
    /// What the hit rate would be, in shadow mode.
    pub shadow_hit_rate: Option<f64>,
    /// The upper bounds of their histogram buckets.
    pub p50_seconds: Option<f64>,
    pub p99_seconds: Option<f64>,
    pub top_reason: Option<String>,
    pub outcomes: Counts,
    pub reasons: Counts,
    pub causes: Counts,
    pub splits: &'a [Split],
}

impl<'a> Figures<'a> {
    pub(crate) fn of(now: &'a Snapshot, since: Option<(&Snapshot, Duration)>) -> Self {
        let nothing = RouteCounts::default();
        let figures = |(route, counts): (&'a String, &'a RouteCounts)| {
            let before = since.and_then(|(earlier, _)| earlier.routes.get(route));
            RouteFigures::of(route, counts, before.unwrap_or(&nothing))
        };
        let mut routes: Vec<_> = now.routes.iter().map(figures).collect();
        routes.retain(|route| route.requests > 0 || route.route != "unrouted");
        routes.sort_by_key(|route| Reverse(route.requests));
        let reads = routes.iter().map(|route| route.reads).sum();
        let none = Snapshot::default();
        let before = since.map_or(&none, |(earlier, _)| earlier);
        Self {
            reads,
            hit_rate: hits::share(routes.iter().map(|it| hits::hits(&it.outcomes)).sum(), reads),
            purgers: grown(&now.purgers, &before.purgers, |it| (it.by.clone(), &mut it.misses)),
            unlearned: grown(&now.unlearned, &before.unlearned, |it| {
                (it.message.clone(), &mut it.count)
            }),
            wide: grown(&now.wide, &before.wide, |it| {
                (format!("{} {}", it.table, it.cause), &mut it.count)
            }),
            routes,
            hottest: &now.hottest,
            largest: &now.largest,
            has_redis: now.has_redis,
            series: &now.series,
            span: since.map(|(_, span)| span),
        }
    }
}

impl<'a> RouteFigures<'a> {
    fn of(route: &'a str, now: &'a RouteCounts, before: &RouteCounts) -> Self {
        let outcomes = gained(&now.outcomes, &before.outcomes);
        let reasons = gained(&now.reasons, &before.reasons);
        let requests = outcomes.values().sum();
        let percentile = |share: f64| {
            let rank = (requests as f64 * share).ceil() as u64;
            latency_at(rank, now, before).filter(|_| requests > 0)
        };
        Self {
            route,
            requests,
            reads: hits::reads(&outcomes, &reasons),
            hit_rate: hit_rate(&outcomes, &reasons),
            shadow_hit_rate: hit_rate(&gained(&now.would, &before.would), &Counts::new()),
            p50_seconds: percentile(0.5),
            p99_seconds: percentile(0.99),
            top_reason: reasons.iter().max_by_key(|(_, count)| **count).map(|(it, _)| it.clone()),
            outcomes,
            reasons,
            causes: gained(&now.causes, &before.causes),
            splits: &now.splits,
        }
    }

    /// The requests that were no hits and no writes, each under one word: its reason if it has
    /// one, and otherwise its cause.
    pub(crate) fn why_not(&self) -> Counts {
        let mut words = self.reasons.clone();
        // `unconfirmed` is a cause too, and `stale_if_error` is a hit.
        for reason in [Reason::Unconfirmed, Reason::StaleIfError] {
            words.remove(reason.name());
        }
        let passed = [Outcome::Bypass, Outcome::Refused, Outcome::Error];
        let passed = passed.iter().filter_map(|it| self.outcomes.get(it.name())).sum();
        let unstored = words.values().sum::<u64>().saturating_sub(passed);
        words.remove(Reason::Write.name());
        words.extend(self.causes.clone());
        if let Some(cold) = words.get_mut(Cause::Cold.name()) {
            *cold = cold.saturating_sub(unstored);
        }
        words.retain(|_, count| *count > 0);
        words
    }
}

/// The upper bound of the bucket that holds the `rank`th quickest of the requests since `before`.
fn latency_at(rank: u64, now: &RouteCounts, before: &RouteCounts) -> Option<f64> {
    let earlier = before.latency.iter().map(|(_, count)| *count).chain(std::iter::repeat(0));
    let mut buckets = now.latency.iter().zip(earlier);
    let reached = buckets.find(|((_, count), old)| count.saturating_sub(*old) >= rank);
    reached.map(|(bucket, _)| bucket).or(now.latency.last()).map(|(bound, _)| *bound)
}

pub(crate) fn requests(snapshot: &Snapshot) -> u64 {
    snapshot.routes.values().flat_map(|route| route.outcomes.values()).sum()
}

/// The rows whose counts have grown, with the growth for their count. `parts` gives a row's name
/// and count.
fn grown<T: Clone>(now: &[T], before: &[T], parts: fn(&mut T) -> (String, &mut u64)) -> Vec<T> {
    let named = |mut row: T| {
        let (name, count) = parts(&mut row);
        (name, *count)
    };
    let before: Counts = before.iter().cloned().map(named).collect();
    let mut rows = now.to_vec();
    rows.retain_mut(|row| {
        let (name, count) = parts(row);
        *count = count.saturating_sub(before.get(&name).copied().unwrap_or(0));
        *count > 0
    });
    rows.sort_by_cached_key(|row| Reverse(named(row.clone()).1));
    rows
}

fn gained(now: &Counts, before: &Counts) -> Counts {
    let gain = |(name, count): (&String, &u64)| {
        (name.clone(), count.saturating_sub(before.get(name).copied().unwrap_or(0)))
    };
    now.iter().map(gain).filter(|(_, gain)| *gain > 0).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn live_figures_leave_out_what_came_before() {
        let counts = |hits, misses, private, latency: [u64; 2]| RouteCounts {
            outcomes: [("l1_hit".into(), hits), ("miss".into(), misses)].into(),
            reasons: [("private".into(), private)].into(),
            latency: [0.001, 0.5].into_iter().zip(latency).collect(),
            ..RouteCounts::default()
        };
        let (before, now) = (counts(0, 900, 900, [0, 900]), counts(98, 902, 900, [98, 1000]));
        let live = RouteFigures::of("/", &now, &before);
        assert_eq!((live.requests, live.hit_rate, live.top_reason), (100, Some(0.98), None));
        assert_eq!((live.p50_seconds, live.p99_seconds), (Some(0.001), Some(0.5)));
    }
}
