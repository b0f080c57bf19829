//! What became of a file's URLs.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use serde::Serialize;

use super::{Attempt, input::Input};
use crate::{
    admin::inspect::Warmed, cli::output::one_line, policy::key::masking, telemetry::hits::HITS,
};

const MAX_LISTED: usize = 10_000;
const MAX_SHOWN: usize = 120;
/// Of a log or a sitemap, whose lines tend to fail alike.
const MAX_PRINTED: u64 = 10;

#[derive(Default, Serialize)]
pub(crate) struct Summary {
    fetched: u64,
    already_cached: u64,
    /// URLs of a log or a sitemap that the cache has no use for, by why.
    not_cacheable: BTreeMap<String, u64>,
    skipped_lines: usize,
    #[serde(skip)]
    is_list: bool,
    pub failed: u64,
    pub failures: Vec<Failure>,
    /// By route, the headers in which the requests differed from those that clients send most.
    differs_in: BTreeMap<String, BTreeSet<String>>,
}

#[derive(Clone, Serialize)]
pub(crate) struct Failure {
    pub line: usize,
    /// None for a line that is no URL, since it could be anything, a secret included.
    url: Option<String>,
    cause: String,
}

impl Summary {
    pub(super) fn of(&Input { is_list, skipped_lines, .. }: &Input) -> Self {
        Self { is_list, skipped_lines, ..Self::default() }
    }

    pub(super) fn has_entries(&self) -> bool {
        self.fetched + self.already_cached > 0
    }

    /// Returns a failure that is to be printed.
    pub(crate) fn add(&mut self, line: usize, url: &str, attempt: Attempt) -> Option<Failure> {
        let failure = match attempt {
            Ok(warmed) => {
                let Some(cause) = fault(&warmed) else {
                    self.count(warmed);
                    return None;
                };
                if !self.is_list && !is_trouble(&warmed) {
                    *self.not_cacheable.entry(cause).or_default() += 1;
                    return None;
                }
                let url = masking::masked(&url[..url.floor_char_boundary(MAX_SHOWN)]);
                Failure { line, url: Some(url), cause }
            }
            Err(cause) => Failure { line, url: None, cause },
        };
        self.failed += 1;
        if self.failures.len() < MAX_LISTED {
            self.failures.push(failure.clone());
        }
        (self.is_list || self.failed <= MAX_PRINTED).then_some(failure)
    }

    fn count(&mut self, warmed: Warmed) {
        if HITS.iter().any(|hit| warmed.outcome.as_deref() == Some(hit.name())) {
            self.already_cached += 1;
        } else {
            self.fetched += 1;
        }
        if let Some(route) = warmed.route.filter(|_| !warmed.differs_in.is_empty()) {
            self.differs_in.entry(route).or_default().extend(warmed.differs_in);
        }
    }
}

/// Whether a second try or other options might store it.
fn is_trouble(Warmed { outcome, status, .. }: &Warmed) -> bool {
    outcome.is_none() || matches!(status, Some(429 | 500..))
}

fn fault(warmed: &Warmed) -> Option<String> {
    let Warmed { route, outcome, status, reason, advice, stored, .. } = warmed;
    let Some(outcome) = outcome else {
        return Some(format!(
            "the sidecar doesn't know the Host and headers that clients send to {}: give them with -H",
            route.as_deref().unwrap_or_default()
        ));
    };
    match (status, reason.as_ref().zip(advice.as_ref())) {
        (Some(status @ 400..), _) if outcome != "refused" && outcome != "error" => {
            Some(format!("the origin answered {status}"))
        }
        _ if *stored => None,
        (_, Some((reason, advice))) => Some(format!("{outcome} ({reason}). {advice}")),
        (_, None) => Some(format!("{outcome}, and not stored")),
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let url = self.url.as_ref().map(|url| format!("{url}: ")).unwrap_or_default();
        write!(f, "line {}: {url}{}", self.line, one_line(&self.cause))
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (route, names) in &self.differs_in {
            let names = Vec::from_iter(names.iter().map(String::as_str)).join(", ");
            writeln!(
                f,
                "Most clients of {route} won't hit these entries. They differ in: {names}"
            )?;
        }
        if self.skipped_lines > 0 {
            let count = self.skipped_lines;
            writeln!(f, "{count} lines skipped: no successful GET, or a credential in the URL")?;
        }
        for (cause, count) in &self.not_cacheable {
            writeln!(f, "{count} not cacheable: {}", one_line(cause))?;
        }
        let Self { fetched, already_cached, failed, .. } = self;
        write!(f, "{fetched} fetched, {already_cached} already cached, {failed} failed")
    }
}
