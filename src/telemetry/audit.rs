//! Metrics of shadow mode and `verify`.

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock},
};

use parking_lot::Mutex;
use prometheus::{IntCounter, IntCounterVec, IntGauge, IntGaugeVec};
use strum::{EnumIter, IntoEnumIterator, IntoStaticStr};

use super::{Catalogue, Counts};
use crate::message::Outcome;

/// What came of comparing an entry with the origin's response.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumIter, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Finding {
    Same,
    Different,
    /// The entry was fetched with other credentials.
    DifferentUser,
    /// A write came in between.
    Raced,
    /// The origin gave nothing to compare with.
    Failed,
}

#[derive(Clone)]
pub(crate) struct AuditMetrics {
    would: IntCounterVec,
    comparisons: IntCounterVec,
    checks: IntCounterVec,
    across_users: IntCounterVec,
    always_differs: IntGaugeVec,
    /// By label and whether in shadow mode. A route finds its counts here after a reload.
    routes: Arc<Mutex<HashMap<(String, bool), LazySeries>>>,
}

impl AuditMetrics {
    pub(crate) fn new(catalogue: &Catalogue) -> Self {
        Self {
            routes: Arc::default(),
            would: catalogue.counters(
                "seawall_shadow_requests_total",
                "Reads on shadow routes, by the outcome that they would have had.",
                &["route", "outcome"],
            ),
            comparisons: catalogue.counters(
                "seawall_shadow_comparisons_total",
                "Would-be hits compared with the origin's response: same, different, different_user, raced (with a write) or failed.",
                &["route", "result"],
            ),
            checks: catalogue.counters(
                "seawall_verify_checks_total",
                "Hits fetched again by `verify`: same, different, different_user, raced (with a write) or failed.",
                &["route", "result"],
            ),
            across_users: catalogue.counters(
                "seawall_comparisons_across_users_total",
                "Entries that were found the same as, or different from, a response for other credentials. `mode` is shadow or verify.",
                &["route", "mode"],
            ),
            always_differs: catalogue.gauges(
                "seawall_verify_always_differs",
                "1 while every check of a route finds a difference, and its repairs are held back.",
                &["route"],
            ),
        }
    }

    pub(crate) fn route(&self, label: &str, is_shadow: bool) -> AuditMeters {
        let series = self.routes.lock().entry((label.to_owned(), is_shadow)).or_default().clone();
        AuditMeters { metrics: self.clone(), label: label.to_owned(), is_shadow, series }
    }

    fn series(&self, label: &str, is_shadow: bool) -> Series {
        let findings = if is_shadow { &self.comparisons } else { &self.checks };
        let would = |outcome: Outcome| self.would.with_label_values(&[label, outcome.name()]);
        let found = |finding: Finding| findings.with_label_values(&[label, finding.into()]);
        Series {
            would: if is_shadow { Outcome::iter().map(would).collect() } else { Vec::new() },
            findings: Finding::iter().map(found).collect(),
            across_users: (self.across_users)
                .with_label_values(&[label, if is_shadow { "shadow" } else { "verify" }]),
            always_differs: self.always_differs.with_label_values(&[label]),
        }
    }
}

struct Series {
    /// By outcome. Empty unless the route is in shadow mode.
    would: Vec<IntCounter>,
    findings: Vec<IntCounter>,
    across_users: IntCounter,
    always_differs: IntGauge,
}

type LazySeries = Arc<OnceLock<Series>>;

/// One route's series, which all appear when one is first counted.
pub(crate) struct AuditMeters {
    metrics: AuditMetrics,
    label: String,
    is_shadow: bool,
    series: LazySeries,
}

impl AuditMeters {
    pub(crate) fn would_have(&self, outcome: Outcome) {
        if let Some(counter) = self.series().would.get(outcome as usize) {
            counter.inc();
        }
    }

    /// Empty unless the route is in shadow mode.
    pub(crate) fn would_have_had(&self) -> Counts {
        let count = |outcome| self.series.get().map_or(0, |it| it.would[outcome as usize].get());
        let outcomes = Outcome::iter().filter(|_| self.is_shadow);
        outcomes.map(|outcome: Outcome| (outcome.to_string(), count(outcome))).collect()
    }

    pub(crate) fn count(&self, finding: Finding) {
        self.series().findings[finding as usize].inc();
    }

    pub(crate) fn count_compared(&self, finding: Finding, is_across_users: bool) {
        self.series().across_users.inc_by(is_across_users.into());
        self.count(finding);
    }

    pub(crate) fn compared_across_users(&self) -> u64 {
        self.series.get().map_or(0, |series| series.across_users.get())
    }

    pub(crate) fn found(&self, finding: Finding) -> u64 {
        self.series.get().map_or(0, |series| series.findings[finding as usize].get())
    }

    pub(crate) fn set_always_differs(&self, differs: bool) {
        if differs || self.series.get().is_some() {
            self.series().always_differs.set(differs.into());
        }
    }

    fn series(&self) -> &Series {
        self.series.get_or_init(|| self.metrics.series(&self.label, self.is_shadow))
    }
}
