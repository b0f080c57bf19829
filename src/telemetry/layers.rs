//! Metrics of the live layers and of composed pages.

use prometheus::{Gauge, GaugeVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec};

use super::Catalogue;

#[derive(Clone)]
pub(crate) struct LayerMetrics {
    loads: IntCounterVec,
    flushes: IntCounterVec,
    reservations: IntCounterVec,
    unflushed: IntGaugeVec,
    age: GaugeVec,
    refused: IntGaugeVec,
    pub eviction_unsafe: IntGauge,
    pub fallbacks: IntCounterVec,
}

/// The calls to one `load` or `flush` path, or a sequence's reservations.
pub(crate) struct CallCounters {
    ok: IntCounter,
    failed: IntCounter,
}

pub(crate) struct FlushSeries {
    pub calls: CallCounters,
    pub unflushed: IntGauge,
    pub age: Gauge,
    pub refused: IntGauge,
}

impl LayerMetrics {
    pub(crate) fn new(catalogue: &Catalogue) -> Self {
        Self {
            loads: catalogue.counters(
                "seawall_layer_loads_total",
                "Calls to a layer's load path: ok or failed.",
                &["layer", "result"],
            ),
            flushes: catalogue.counters(
                "seawall_layer_flushes_total",
                "Calls to a layer's flush path: ok or failed.",
                &["layer", "result"],
            ),
            reservations: catalogue.counters(
                "seawall_layer_reservations_total",
                "Segments of ids that a sequence asked Redis for: ok or failed.",
                &["layer", "result"],
            ),
            unflushed: catalogue.gauges(
                "seawall_layer_unflushed_changes",
                "Counters or members with a change that waits for a flush, in the whole fleet.",
                &["layer"],
            ),
            age: catalogue.float_gauges(
                "seawall_layer_unflushed_age_seconds",
                "The age of the oldest change that waits for a flush, in the whole fleet.",
                &["layer"],
            ),
            refused: catalogue.gauges(
                "seawall_layer_refused_rows",
                "Rows that were set aside because the origin refuses them, in the whole fleet.",
                &["layer"],
            ),
            eviction_unsafe: catalogue.gauge(
                "seawall_layer_eviction_unsafe",
                "1 if Redis's maxmemory-policy could evict data that only Redis has.",
            ),
            fallbacks: catalogue.counters(
                "seawall_page_fallbacks_total",
                "Parts of composed pages that failed and were replaced by their fallback.",
                &["route"],
            ),
        }
    }

    pub(crate) fn loads(&self, layer: &str) -> CallCounters {
        CallCounters::new(&self.loads, layer)
    }

    pub(crate) fn reservations(&self, layer: &str) -> CallCounters {
        CallCounters::new(&self.reservations, layer)
    }

    pub(crate) fn flushes(&self, layer: &str) -> FlushSeries {
        FlushSeries {
            calls: CallCounters::new(&self.flushes, layer),
            unflushed: self.unflushed.with_label_values(&[layer]),
            age: self.age.with_label_values(&[layer]),
            refused: self.refused.with_label_values(&[layer]),
        }
    }

    /// Ends the gauges of a layer that is flushed no more, so that no alert goes on firing for it.
    pub(crate) fn forget(&self, layer: &str) {
        self.unflushed.remove_label_values(&[layer]).ok();
        self.refused.remove_label_values(&[layer]).ok();
        self.age.remove_label_values(&[layer]).ok();
    }
}

impl CallCounters {
    fn new(calls: &IntCounterVec, layer: &str) -> Self {
        let [ok, failed] = ["ok", "failed"].map(|result| calls.with_label_values(&[layer, result]));
        Self { ok, failed }
    }

    pub(crate) fn count(&self, succeeded: bool) {
        if succeeded { self.ok.inc() } else { self.failed.inc() }
    }
}
