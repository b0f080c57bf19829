//! What purges cost.

use prometheus::IntCounterVec;

use super::Catalogue;

pub(crate) struct PurgerMetrics {
    pub misses: IntCounterVec,
}

impl PurgerMetrics {
    pub(crate) fn new(catalogue: &Catalogue) -> Self {
        Self {
            misses: catalogue.counters(
                "seawall_purged_misses_total",
                "Misses with the cause `purged`. `kind` is write, with a method and a route in `by`; table, with its name; or other.",
                &["kind", "by"],
            ),
        }
    }
}
