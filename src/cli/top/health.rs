//! The state of the sidecar as a whole, in a line for each part.

use super::{figures::Figures, losses};
use crate::{
    cli::output::{percent, size, time},
    telemetry::Counts,
};

/// Each part's name and its facts, the most urgent first.
pub(crate) fn parts(figures: &Figures) -> Vec<(&'static str, Vec<String>)> {
    // A name matches all its series, or just one if it is given with its labels.
    let values = |name: &str| {
        let wanted = format!("seawall_{name}");
        let is_wanted =
            move |series: &str| series == wanted || series.starts_with(&format!("{wanted}{{"));
        figures.series.iter().filter(move |(series, _)| is_wanted(series)).map(|(_, value)| *value)
    };
    let has = |name: &str| values(name).next().is_some();
    let total = |name: &str| values(name).fold(0.0, |sum, value| sum + value);
    let bytes = |name: &str| size(total(name) as u64);
    let counted = |name: &str, what: &str| format!("{} {what}", total(name));
    let lag = |name: &str| format!("lag {}", time(total(name)));

    let mut parts = vec![("Hits", hits(figures))];
    if total("config_reload_failed") > 0.0 {
        parts.push(("Config", vec!["THE LAST RELOAD FAILED".into(), "see the log".into()]));
    }
    let used = format!("{} of {}", bytes("l1_bytes"), bytes("l1_capacity_bytes"));
    let evicted = counted("l1_evictions_total", "evicted");
    parts.push(("L1", vec![used, counted("l1_entries", "entries"), evicted]));
    if figures.has_redis {
        let state = if total("fleet_connected") > 0.0 { "connected" } else { "CUT OFF" };
        let used = format!("{} used", bytes("l2_bytes"));
        parts.push(("Redis", vec![state.into(), used, counted("redis_errors_total", "errors")]));
        let live = counted("fleet_sidecars", "live");
        let queued = counted("fleet_queued_invalidations", "invalidations queued");
        parts.push(("Fleet", vec![live, lag("fleet_log_lag_seconds"), queued]));
    } else {
        parts.push(("Redis", vec!["not configured".into()]));
    }
    if has("filter_ready") {
        let ready = counted("filter_ready", "ready");
        parts.push(("Filters", vec![ready, counted("filter_ids", "ids")]));
    }
    if has("layer_unflushed_changes") {
        let oldest = time(values("layer_unflushed_age_seconds").fold(0.0, f64::max));
        let unflushed = counted("layer_unflushed_changes", "unflushed");
        parts.push(("Layers", vec![unflushed, format!("oldest {oldest}")]));
    }
    let is = |state: &&str| total(&format!("changes_state{{state={state:?}}}")) > 0.0;
    if let Some(state) = ["failing", "following", "standby"].into_iter().find(is) {
        let state = if state == "failing" { "FAILING" } else { state };
        let rows = counted("changes_rows_total", "rows");
        let mut facts = vec![state.into(), lag("changes_lag_seconds"), rows];
        if total("changes_up_to_date") == 0.0 {
            facts.insert(0, "BEHIND".into());
        }
        if total("changes_wait_timeouts_total") > 0.0 {
            facts.push(counted("changes_wait_timeouts_total", "waits timed out"));
        }
        parts.push(("Feed", facts));
    }
    if total("scheduled_purges") > 0.0 {
        parts.push(("Purges", vec![counted("scheduled_purges", "scheduled")]));
    }
    parts
}

fn hits(figures: &Figures) -> Vec<String> {
    let mut words = Counts::new();
    for (word, count) in figures.routes.iter().flat_map(|route| route.why_not()) {
        *words.entry(word).or_default() += count;
    }
    let rate = format!("{} of {} reads", percent(figures.hit_rate), figures.reads);
    [rate].into_iter().chain(losses::commonest(words, figures.reads)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::admin::inspect::Snapshot;

    #[test]
    fn the_feed_shows_its_one_state_and_the_rows_of_all_tables() {
        let series = [
            (r#"seawall_changes_state{state="failing"}"#, 0.0),
            (r#"seawall_changes_state{state="following"}"#, 1.0),
            (r#"seawall_changes_rows_total{table="a"}"#, 2.0),
            (r#"seawall_changes_rows_total{table="b"}"#, 3.0),
            ("seawall_changes_lag_seconds", 0.012),
            ("seawall_changes_up_to_date", 0.0),
            ("seawall_changes_wait_timeouts_total", 1.0),
        ];
        let series = series.map(|(name, value)| (name.to_owned(), value)).into();
        let parts = parts(&Figures::of(&Snapshot { series, ..Snapshot::default() }, None));
        let (part, facts) = parts.last().unwrap();
        assert_eq!(
            (*part, facts.join(", ").as_str()),
            ("Feed", "BEHIND, following, lag 12ms, 5 rows, 1 waits timed out")
        );
    }
}
