//! Why answers weren't learned, in words, for the log and `top`.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::{message::Reason, policy::key::masking};

const MAX_FINDINGS: usize = 100;
/// One that hasn't recurred for this long makes room, and is logged again if it does.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Finding {
    pub reason: String,
    /// It names a table or a function, and never a value.
    pub message: String,
    pub count: u64,
    /// Where it was last seen.
    pub path: String,
}

#[derive(Default)]
pub(crate) struct Findings(Mutex<Vec<(Finding, Instant)>>);

impl Findings {
    pub(super) fn note(&self, reason: Reason, message: String, path: &str) {
        let (mut all, path) = (self.0.lock(), masking::masked(path));
        all.retain(|(_, seen)| seen.elapsed() < FORGOTTEN_AFTER);
        if let Some((known, seen)) = all.iter_mut().find(|(it, _)| it.message == message) {
            (known.count, known.path, *seen) = (known.count + 1, path, Instant::now());
        } else if all.len() < MAX_FINDINGS {
            tracing::info!(path, reason = reason.name(), "an answer was not stored: {message}");
            all.push((
                Finding { reason: reason.to_string(), message, count: 1, path },
                Instant::now(),
            ));
        }
    }

    /// The most frequent first.
    pub(crate) fn list(&self) -> Vec<Finding> {
        let mut list: Vec<_> = self.0.lock().iter().map(|(finding, _)| finding.clone()).collect();
        list.sort_by_key(|finding| std::cmp::Reverse(finding.count));
        list
    }
}
