//! Where hits are lost, as rows of a figure and what it is about.

use std::cmp::Reverse;

use strum::EnumMessage;

use super::figures::Figures;
use crate::{
    cli::output::percent,
    learn::sql::Wide,
    message::Cause,
    telemetry::{Counts, hits::share},
};

const MOST_WORDS: usize = 3;
/// A cause gets a row once it has this share of a route's reads.
const NOTABLE: f64 = 0.1;

type Rows = Vec<(String, String)>;

/// The commonest reasons and causes, such as `purged 61%`.
pub(super) fn commonest(words: Counts, reads: u64) -> Vec<String> {
    // Refusals and errors have a word, and aren't among the reads.
    let whole = reads.max(words.values().sum());
    let mut words = Vec::from_iter(words);
    words.sort_by_key(|(_, count)| Reverse(*count));
    let shown =
        |(word, count)| format!("{word} {:.0}%", share(count, whole).unwrap_or(0.0) * 100.0);
    words.into_iter().take(MOST_WORDS).map(shown).collect()
}

/// What a setting would cure. Each figure is a share of its route's reads.
pub(super) fn settings(figures: &Figures) -> Rows {
    let mut rows = Vec::new();
    for route in &figures.routes {
        for split in route.splits {
            let part = format!("{} {} on {}", split.place, split.name, route.route);
            rows.push((percent(Some(split.share)), part));
        }
        for (cause, cure) in
            [(Cause::Expired, "raise ttl, or set stale"), (Cause::Evicted, "raise l1.size")]
        {
            let share = route.causes.get(cause.name()).and_then(|count| share(*count, route.reads));
            if share.is_some_and(|share| share >= NOTABLE) {
                rows.push((percent(share), format!("{cause} on {}: {cure}", route.route)));
            }
        }
    }
    rows
}

pub(super) fn purgers(figures: &Figures) -> Rows {
    let rows = figures.purgers.iter().map(|cost| {
        let mostly =
            cost.mostly.as_ref().map(|it| format!(", most often {it}")).unwrap_or_default();
        (percent(share(cost.misses, figures.reads)), format!("{}{mostly}", cost.by))
    });
    rows.collect()
}

pub(super) fn unlearned(figures: &Figures) -> Rows {
    let rows = figures.unlearned.iter().map(|finding| {
        let place = if finding.path.is_empty() { "" } else { ": " };
        (finding.count.to_string(), format!("{}{place}{}", finding.path, finding.message))
    });
    rows.collect()
}

pub(super) fn wide(figures: &Figures) -> Rows {
    let rows = figures.wide.iter().map(|wide| {
        let why = wide.cause.parse().ok().and_then(|cause: Wide| cause.get_documentation());
        (wide.count.to_string(), format!("{}: {}", wide.table, why.unwrap_or(&wide.cause)))
    });
    rows.collect()
}
