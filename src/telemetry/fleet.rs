//! Metrics of the invalidation log.

use prometheus::{Gauge, Histogram, IntCounter, IntGauge};

use super::Catalogue;

pub(crate) struct FleetMetrics {
    pub connected: IntGauge,
    pub sidecars: IntGauge,
    pub log_lag: Gauge,
    pub epochs: IntCounter,
    pub vanished: IntCounter,
    pub queued: IntGauge,
    pub write_wait: Histogram,
}

impl FleetMetrics {
    pub(crate) fn new(catalogue: &Catalogue) -> Self {
        Self {
            connected: catalogue
                .gauge("seawall_fleet_connected", "1 while this sidecar receives invalidations from Redis."),
            sidecars: catalogue.gauge("seawall_fleet_sidecars", "Live sidecars, as last counted."),
            log_lag: catalogue.float_gauge(
                "seawall_fleet_log_lag_seconds",
                "Time since this sidecar last knew that it had the whole log.",
            ),
            epochs: catalogue.counter(
                "seawall_fleet_epochs_total",
                "Logs joined. Each after the first means that Redis was flushed, restarted or failed over.",
            ),
            vanished: catalogue.counter(
                "seawall_fleet_vanished_total",
                "Sidecars that this one found gone without a clean shutdown. Each time, every entry becomes unconfirmed.",
            ),
            queued: catalogue.gauge(
                "seawall_fleet_queued_invalidations",
                "Writes and purges of this sidecar that Redis hasn't confirmed.",
            ),
            write_wait: catalogue.latency(
                "seawall_fleet_write_wait_seconds",
                "Time that writes and purges waited for Redis and the other sidecars.",
            ),
        }
    }
}
