//! Metrics of clients' requests.

use std::{sync::OnceLock, time::Duration};

use prometheus::{Histogram, HistogramVec, IntCounter, IntCounterVec};
use strum::{EnumCount, IntoEnumIterator};

use super::{Catalogue, audit::AuditMetrics};
use crate::policy::outcome::{Outcome, Reason};

#[derive(Clone)]
pub struct RequestMetrics {
    requests: IntCounterVec,
    latency: HistogramVec,
    reasons: IntCounterVec,
    pub audit: AuditMetrics,
}

impl RequestMetrics {
    pub fn new(catalogue: &Catalogue) -> Self {
        Self {
            audit: AuditMetrics::new(catalogue),
            requests: catalogue.counters(
                "seawall_requests_total",
                "Client requests, each counted once.",
                &["route", "outcome"],
            ),
            latency: catalogue.latencies(
                "seawall_request_duration_seconds",
                "Time from a request's head to its answer's head.",
                &["route", "outcome"],
            ),
            reasons: catalogue.counters(
                "seawall_reasons_total",
                "Why requests were bypassed, refused or failed, and why answers weren't stored.",
                &["route", "reason"],
            ),
        }
    }

    pub fn route(&self, label: &str) -> RouteMeters {
        let counter = |outcome: Outcome| self.requests.with_label_values(&[label, outcome.name()]);
        RouteMeters {
            label: label.to_owned(),
            requests: Outcome::iter().map(counter).collect(),
            latency: Default::default(),
            reasons: std::array::from_fn(|_| OnceLock::new()),
            metrics: self.clone(),
        }
    }
}

/// One route's series. The bulky ones appear when they are first used.
pub struct RouteMeters {
    label: String,
    requests: Vec<IntCounter>,
    latency: [OnceLock<Histogram>; Outcome::COUNT],
    reasons: [OnceLock<IntCounter>; Reason::COUNT],
    metrics: RequestMetrics,
}

impl RouteMeters {
    pub fn record(&self, outcome: Outcome, reason: Option<Reason>, took: Duration) {
        self.requests[outcome as usize].inc();
        let latency = || self.metrics.latency.with_label_values(&[&self.label, outcome.name()]);
        self.latency[outcome as usize].get_or_init(latency).observe(took.as_secs_f64());
        if let Some(reason) = reason {
            let counter = || self.metrics.reasons.with_label_values(&[&self.label, reason.name()]);
            self.reasons[reason as usize].get_or_init(counter).inc();
        }
    }
}
