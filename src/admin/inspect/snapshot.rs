//! What `GET /v1/top` answers: the metrics by route, and what the traffic's sample shows.

use std::collections::BTreeMap;

use prometheus::proto::{Metric, MetricType};
use serde::{Deserialize, Serialize};

use crate::{
    inspect::{
        Inspector,
        purgers::Cost,
        traffic::{HotKey, LargeEntry, Split},
    },
    learn::findings::Finding,
    proxy::Proxy,
    telemetry::{Catalogue, Counts},
};

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Snapshot {
    /// Those that have had a request.
    pub routes: BTreeMap<String, RouteCounts>,
    /// The counters and gauges that have no route, named as `/metrics` names them.
    pub series: BTreeMap<String, f64>,
    pub has_redis: bool,
    pub hottest: Vec<HotKey>,
    pub largest: Vec<LargeEntry>,
    /// The misses that each write, table or other purger has caused.
    pub purgers: Vec<Cost>,
    /// Why answers on `learn` routes weren't stored.
    pub unlearned: Vec<Finding>,
    pub wide: Vec<WideTable>,
}

/// How often a statement depended on all rows of a table, for one cause.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct WideTable {
    pub table: String,
    pub cause: String,
    pub count: u64,
}

/// Counts since the sidecar started.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct RouteCounts {
    pub outcomes: Counts,
    pub reasons: Counts,
    pub causes: Counts,
    /// In shadow mode, the outcomes that reads would have had.
    pub would: Counts,
    /// Each bucket's upper bound in seconds, and the requests that took no longer.
    pub latency: Vec<(f64, u64)>,
    pub splits: Vec<Split>,
}

impl Snapshot {
    pub(super) fn take(catalogue: &Catalogue, proxy: &Proxy, inspector: &Inspector) -> Self {
        let Inspector { traffic, purgers, .. } = inspector;
        proxy.store.measure();
        let mut snapshot = Self {
            has_redis: proxy.config.redis.is_some(),
            hottest: traffic.hottest(),
            largest: traffic.largest(&proxy.store.l1),
            purgers: purgers.costs(proxy),
            unlearned: proxy.learner.iter().flat_map(|it| it.findings.list()).collect(),
            ..Self::default()
        };
        for family in catalogue.gather() {
            for metric in family.get_metric() {
                snapshot.add(family.name(), family.get_field_type(), metric);
            }
        }
        for route in proxy.config.routes.all().iter().filter(|route| route.cache) {
            if let Some(counts) = snapshot.routes.get_mut(&route.label) {
                counts.splits = traffic.splits(route);
            }
        }
        snapshot
    }

    fn add(&mut self, name: &str, kind: MetricType, metric: &Metric) {
        let label = |wanted: &str| {
            let pair = metric.get_label().iter().find(|pair| pair.name() == wanted);
            pair.map(|pair| pair.value().to_owned())
        };
        let value = match kind {
            MetricType::COUNTER => metric.get_counter().get_value(),
            _ => metric.get_gauge().get_value(),
        };
        if let ("seawall_learn_wide_total", Some(table), Some(cause)) =
            (name, label("table"), label("cause"))
        {
            return self.wide.push(WideTable { table, cause, count: value as u64 });
        }
        let Some(route) = label("route") else {
            if kind != MetricType::HISTOGRAM {
                self.series.insert(series_name(name, metric), value);
            }
            return;
        };
        let count = |by: &str| label(by).map(|name| (name, value as u64));
        let route = self.routes.entry(route);
        match name {
            "seawall_requests_total" => route.or_default().outcomes.extend(count("outcome")),
            "seawall_shadow_requests_total" => route.or_default().would.extend(count("outcome")),
            "seawall_reasons_total" => route.or_default().reasons.extend(count("reason")),
            "seawall_misses_total" => route.or_default().causes.extend(count("cause")),
            "seawall_request_duration_seconds" => route.or_default().add_latency(metric),
            _ => {}
        }
    }
}

impl RouteCounts {
    /// A route has several histograms, which are summed.
    fn add_latency(&mut self, histogram: &Metric) {
        let buckets = histogram.get_histogram().get_bucket();
        self.latency.resize(buckets.len(), (0.0, 0));
        for (sum, bucket) in self.latency.iter_mut().zip(buckets) {
            *sum = (bucket.upper_bound(), sum.1 + bucket.cumulative_count());
        }
    }
}

fn series_name(name: &str, metric: &Metric) -> String {
    let labels =
        metric.get_label().iter().map(|pair| format!("{}={:?}", pair.name(), pair.value()));
    match labels.collect::<Vec<_>>().join(",") {
        labels if labels.is_empty() => name.to_owned(),
        labels => format!("{name}{{{labels}}}"),
    }
}
