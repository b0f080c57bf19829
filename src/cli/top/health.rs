//! The state of the sidecar as a whole, in a line for each part.

use super::figures::Figures;
use crate::cli::output::size;

/// Each part's name and its facts, the most urgent first.
pub fn parts(figures: &Figures) -> Vec<(&'static str, Vec<String>)> {
    let find = |name: &str| figures.totals.get(&format!("seawall_{name}")).copied();
    let total = |name: &str| find(name).unwrap_or(0.0);
    let bytes = |name: &str| size(total(name) as u64);
    let counted = |name: &str, what: &str| format!("{} {what}", total(name));
    let lag = |name: &str| format!("lag {}", time(total(name)));

    let mut parts = Vec::new();
    if total("config_reload_failed") > 0.0 {
        parts.push(("Config", vec!["THE LAST RELOAD FAILED".into(), "see the log".into()]));
    }
    let used = format!("{} of {}", bytes("l1_bytes"), bytes("l1_capacity_bytes"));
    parts.push((
        "L1",
        vec![used, counted("l1_entries", "entries"), counted("l1_evictions_total", "evicted")],
    ));
    if figures.has_redis {
        let state = if total("fleet_connected") > 0.0 { "connected" } else { "CUT OFF" };
        let used = format!("{} used", bytes("l2_bytes"));
        parts.push(("Redis", vec![state.into(), used, counted("redis_errors_total", "errors")]));
        parts.push((
            "Fleet",
            vec![
                counted("fleet_sidecars", "live"),
                lag("fleet_log_lag_seconds"),
                counted("fleet_queued_invalidations", "invalidations queued"),
            ],
        ));
    } else {
        parts.push(("Redis", vec!["not configured".into()]));
    }
    if find("filter_ready").is_some() {
        parts.push((
            "Filters",
            vec![counted("filter_ready", "ready"), counted("filter_ids", "ids")],
        ));
    }
    parts
}

pub fn time(seconds: f64) -> String {
    let (number, unit) = match seconds {
        ..0.001 => (seconds * 1e6, "µs"),
        0.001..1.0 => (seconds * 1e3, "ms"),
        _ => (seconds, "s"),
    };
    format!("{}{unit}", if number < 10.0 { (number * 10.0).round() / 10.0 } else { number.round() })
}
