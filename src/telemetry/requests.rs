//! Metrics of clients' requests.

use std::{
    sync::{Arc, OnceLock, Weak},
    time::Duration,
};

use crossbeam_utils::CachePadded;
use parking_lot::Mutex;
use prometheus::{
    HistogramVec, IntCounter, IntCounterVec,
    local::{LocalHistogram, LocalIntCounter},
};
use strum::{EnumCount, IntoEnumIterator};
use thread_local::ThreadLocal;

use super::Catalogue;
use crate::message::{Cause, Outcome, Reason};

#[derive(Clone)]
pub(crate) struct RequestMetrics {
    requests: IntCounterVec,
    latency: HistogramVec,
    reasons: IntCounterVec,
    misses: IntCounterVec,
    locals: Arc<Mutex<Vec<Weak<LocalCounts>>>>,
}

impl RequestMetrics {
    pub(crate) fn new(catalogue: &Catalogue) -> Self {
        let locals = Arc::new(Mutex::new(Vec::new()));
        let unflushed = locals.clone();
        catalogue.before_gathering(move || flush(&unflushed.lock()));
        Self {
            locals,
            requests: catalogue.counters(
                "seawall_requests_total",
                "Client requests, each counted once.",
                &["route", "outcome"],
            ),
            latency: catalogue.latencies(
                "seawall_request_duration_seconds",
                "Time from a request's head to its response's head.",
                &["route", "outcome"],
            ),
            reasons: catalogue.counters(
                "seawall_reasons_total",
                "Why requests were bypassed, refused or failed, and why responses weren't stored.",
                &["route", "reason"],
            ),
            misses: catalogue.counters(
                "seawall_misses_total",
                "Requests with the outcome `miss` or `revalidated`, by their cause.",
                &["route", "cause"],
            ),
        }
    }

    pub(crate) fn route(&self, label: &str) -> RouteMeters {
        let locals = Arc::default();
        let mut all = self.locals.lock();
        // Drop the entries of routes that a reload has removed, before the list has to grow.
        if all.len() == all.capacity() {
            all.retain(|locals| locals.strong_count() > 0);
        }
        all.push(Arc::downgrade(&locals));
        RouteMeters {
            label: label.to_owned(),
            locals,
            reasons: std::array::from_fn(|_| OnceLock::new()),
            misses: OnceLock::new(),
            metrics: self.clone(),
        }
    }
}

/// One route's series. Its counts of outcomes appear with its first request, and each histogram and
/// reason when it is first used.
pub struct RouteMeters {
    label: String,
    locals: Arc<LocalCounts>,
    reasons: [OnceLock<IntCounter>; Reason::COUNT],
    /// By cause. All appear with the first miss.
    misses: OnceLock<Box<[IntCounter]>>,
    metrics: RequestMetrics,
}

/// Each thread counts by itself until the next scrape, so that hits don't contend for the series.
type LocalCounts = ThreadLocal<CachePadded<Mutex<[Option<LocalCount>; Outcome::COUNT]>>>;

struct LocalCount {
    requests: LocalIntCounter,
    latency: LocalHistogram,
}

impl LocalCount {
    fn flush(&self) {
        self.requests.flush();
        self.latency.flush();
    }
}

impl Drop for LocalCount {
    fn drop(&mut self) {
        self.flush();
    }
}

fn flush(routes: &[Weak<LocalCounts>]) {
    for route in routes.iter().filter_map(Weak::upgrade) {
        route.iter().for_each(|thread| thread.lock().iter().flatten().for_each(LocalCount::flush));
    }
}

impl RouteMeters {
    pub fn record(&self, outcome: Outcome, reason: Option<Reason>, took: Duration) {
        let mut locals = self.locals.get_or_default().lock();
        let local = locals[outcome as usize].get_or_insert_with(|| self.begin_count(outcome));
        local.requests.inc();
        local.latency.observe(took.as_secs_f64());
        if let Some(reason) = reason {
            let counter = || self.metrics.reasons.with_label_values(&[&self.label, reason.name()]);
            self.reasons[reason as usize].get_or_init(counter).inc();
        }
    }

    pub(crate) fn record_miss(&self, cause: Cause) {
        let counter = |it: Cause| self.metrics.misses.with_label_values(&[&self.label, it.name()]);
        self.misses.get_or_init(|| Cause::iter().map(counter).collect())[cause as usize].inc();
    }

    #[cold]
    fn begin_count(&self, outcome: Outcome) -> LocalCount {
        let RequestMetrics { requests, latency, .. } = &self.metrics;
        // The other outcomes start at zero, so that a rate sees the first of each.
        for other in Outcome::iter() {
            requests.with_label_values(&[&self.label, other.name()]);
        }
        LocalCount {
            requests: requests.with_label_values(&[&self.label, outcome.name()]).local(),
            latency: latency.with_label_values(&[&self.label, outcome.name()]).local(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scrape_sees_every_threads_requests_also_on_routes_that_a_reload_dropped() {
        let catalogue = Catalogue::default();
        let metrics = RequestMetrics::new(&catalogue);
        let (old, new) = (metrics.route("/a"), metrics.route("/a"));
        std::thread::scope(|scope| {
            for meters in [&old, &new, &new] {
                scope.spawn(|| meters.record(Outcome::L1Hit, None, Duration::ZERO));
            }
        });
        drop(old);
        let text = catalogue.render().unwrap();
        for name in ["seawall_requests_total", "seawall_request_duration_seconds_count"] {
            assert!(
                text.contains(&format!("{name}{{outcome=\"l1_hit\",route=\"/a\"}} 3\n")),
                "{text}"
            );
        }
    }
}
