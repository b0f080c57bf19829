//! Metrics of the sidecar as a whole: its memory cache, connections and configuration.

use prometheus::{IntCounter, IntGauge, IntGaugeVec};

use super::Catalogue;

pub(crate) struct TierMetrics {
    pub l1_bytes: IntGauge,
    pub l1_capacity: IntGauge,
    pub l1_entries: IntGauge,
    pub l1_evictions: IntCounter,
    pub l2_bytes: IntGauge,
    pub budget_bytes: IntGaugeVec,
    pub budget_capacity: IntGaugeVec,
}

impl TierMetrics {
    pub(crate) fn new(catalogue: &Catalogue) -> Self {
        Self {
            l1_bytes: catalogue.gauge("seawall_l1_bytes", "Memory that L1's entries take."),
            l1_capacity: catalogue.gauge("seawall_l1_capacity_bytes", "The size of L1 in force."),
            l1_entries: catalogue.gauge("seawall_l1_entries", "Entries in L1."),
            l1_evictions: catalogue.counter(
                "seawall_l1_evictions_total",
                "Entries that L1 dropped or turned away for lack of room.",
            ),
            l2_bytes: catalogue.gauge(
                "seawall_l2_bytes",
                "The fleet's estimate of what its entries take in Redis.",
            ),
            budget_bytes: catalogue.gauges(
                "seawall_budget_bytes",
                "Memory that traffic holds outside L1, in each share of the budget.",
                &["share"],
            ),
            budget_capacity: catalogue.gauges(
                "seawall_budget_capacity_bytes",
                "The size of each share of the budget.",
                &["share"],
            ),
        }
    }
}

pub(crate) struct ProcessMetrics {
    pub connections: IntGauge,
    pub tasks: IntGauge,
    pub reloads: IntCounter,
    pub reload_failed: IntGauge,
}

impl ProcessMetrics {
    pub(crate) fn new(catalogue: &Catalogue) -> Self {
        Self {
            connections: catalogue
                .gauge("seawall_connections", "Open connections on the public port."),
            tasks: catalogue.gauge(
                "seawall_tasks",
                "Live tasks: connections, fetches, writes and a few that always run.",
            ),
            reloads: catalogue.counter("seawall_config_reloads_total", "Reloads that took effect."),
            reload_failed: catalogue.gauge(
                "seawall_config_reload_failed",
                "1 while the last reload has failed and an older configuration runs.",
            ),
        }
    }
}
