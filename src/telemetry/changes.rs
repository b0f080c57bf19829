//! Metrics of the database change feed and of scheduled purges.

use prometheus::{GaugeVec, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec};

use super::Catalogue;

/// A sidecar without `[changes]` has none of these series.
#[derive(Clone)]
pub(crate) struct ChangeMetrics {
    pub state: IntGaugeVec,
    pub lag: GaugeVec,
    pub rows: IntCounterVec,
    pub wide_purges: IntCounterVec,
    pub up_to_date: IntGaugeVec,
    pub wait: HistogramVec,
    pub wait_timeouts: IntCounterVec,
}

impl ChangeMetrics {
    pub(crate) fn new(catalogue: &Catalogue) -> Self {
        Self {
            state: catalogue.gauges(
                "seawall_changes_state",
                "1 for this sidecar's part in the change feed: following, standby or failing.",
                &["state"],
            ),
            lag: catalogue.float_gauges(
                "seawall_changes_lag_seconds",
                "How far this sidecar is behind the database. 0 on standby.",
                &[],
            ),
            rows: catalogue.counters(
                "seawall_changes_rows_total",
                "Changed rows that were turned into purges.",
                &["table"],
            ),
            wide_purges: catalogue.counters(
                "seawall_changes_wide_purges_total",
                "Changes that purged more than their rows: bulk, schema, statement, cascade, unreadable or position.",
                &["cause"],
            ),
            up_to_date: catalogue.gauges(
                "seawall_changes_up_to_date",
                "1 while this sidecar hears that the feed is up to date. At 0, what depends on the feed is unconfirmed.",
                &[],
            ),
            wait: catalogue.latencies(
                "seawall_changes_wait_seconds",
                "How long writes and syncs waited for the feed.",
                &[],
            ),
            wait_timeouts: catalogue.counters(
                "seawall_changes_wait_timeouts_total",
                "Waits for the feed that took over a second.",
                &[],
            ),
        }
    }
}

pub(crate) struct ScheduleMetrics {
    pub waiting: IntGauge,
    pub run: IntCounter,
}

impl ScheduleMetrics {
    pub(crate) fn new(catalogue: &Catalogue) -> Self {
        Self {
            waiting: catalogue
                .gauge("seawall_scheduled_purges", "Purges that wait for their time, fleet-wide."),
            run: catalogue.counter(
                "seawall_scheduled_purges_run_total",
                "Scheduled purges that this sidecar ran.",
            ),
        }
    }
}
