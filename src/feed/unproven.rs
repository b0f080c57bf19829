//! Recent purges of commits that readers may not have been able to see yet.
//!
//! MySQL streams a commit before it is visible, and can't say when it has become so. A wait
//! therefore purges again:
//!
//! 1. A write's commit is streamed, and purged.
//! 2. A fill reads the old row, and stores it.
//! 3. The commit becomes visible. The write's wait finds the feed up to date, and the entry stays.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use super::inbox::Ask;
use crate::policy::Change;

/// Above the 10 s for which semi-synchronous replication holds a commit by default.
const KEPT_FOR: Duration = Duration::from_secs(15);
/// Limit: Recent invalidations that a wait on MySQL repeats. Older commits count as visible.
const MAX_STEPS: usize = 50_000;
/// Allowed for an ask's way through the log.
const TRANSIT: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Unproven {
    /// With the time of each, oldest first.
    purges: VecDeque<(Instant, Change)>,
    steps: usize,
}

impl Unproven {
    pub(super) fn add(&mut self, change: &Change) {
        while let Some((_, old)) =
            self.purges.pop_front_if(|(at, _)| self.steps > MAX_STEPS || at.elapsed() > KEPT_FOR)
        {
            self.steps -= old.steps.len();
        }
        self.steps += change.steps.len();
        self.purges.push_back((Instant::now(), change.clone()));
    }

    /// The purges since the earliest of these writers began.
    pub(super) fn covered_by(&self, asks: &[Ask]) -> Change {
        let ages = asks.iter().map(|ask| ask.heard.elapsed() + ask.span.min(KEPT_FOR) + TRANSIT);
        let Some(age) = ages.max() else { return Change::default() };
        let recent = self.purges.iter().rev().take_while(|(at, _)| at.elapsed() <= age);
        recent.map(|(_, change)| change.clone()).collect()
    }
}
