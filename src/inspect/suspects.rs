//! Guesses which write makes a route's entries stale: the one that comes before differences more
//! often than before agreements, above all with the same id in its path.

use std::collections::{HashMap, VecDeque};

use parking_lot::Mutex;
use smallvec::SmallVec;

use crate::{message::path, policy::Purger, system::Millis};

const MAX_WRITES: usize = 2048;
const MAX_SUSPECTS: usize = 256;
const MAX_IDS: usize = 4;

/// Hashes of a path's segments that have a digit.
type Ids = SmallVec<[u32; MAX_IDS]>;

/// The last writes that this sidecar has taken, the oldest first.
#[derive(Default)]
pub(super) struct RecentWrites(Mutex<VecDeque<(Millis, Purger, Ids)>>);

/// The writes since an entry was fetched. Each weighs 1, or 2 if it shares an id with the entry.
pub(super) type Lineup = HashMap<Purger, u32>;

impl RecentWrites {
    pub(super) fn add(&self, purger: Purger, path: &str, now: Millis) {
        let (ids, mut writes) = (ids(path), self.0.lock());
        if writes.len() == MAX_WRITES {
            writes.pop_front();
        }
        writes.push_back((now, purger, ids));
    }

    pub(super) fn since(&self, fetched: Millis, path: &str) -> Lineup {
        let (own, mut lineup) = (ids(path), Lineup::new());
        for (_, purger, ids) in self.0.lock().iter().rev().take_while(|(at, ..)| *at >= fetched) {
            let weight = lineup.entry(*purger).or_insert(1);
            *weight = (*weight).max(1 + u32::from(ids.iter().any(|id| own.contains(id))));
        }
        lineup
    }
}

fn ids(path: &str) -> Ids {
    // `v2` names a version.
    let is_id = |it: &&str| {
        it.contains(|c: char| c.is_ascii_digit()) && !(it.len() == 2 && it.starts_with('v'))
    };
    path::segments(path)
        .filter(is_id)
        .take(MAX_IDS)
        .map(|it| crc32fast::hash(it.as_bytes()))
        .collect()
}

/// One route's lineups, summed.
#[derive(Default)]
pub(super) struct Suspects {
    differences: Sums,
    agreements: Sums,
}

#[derive(Default)]
struct Sums {
    lineups: u64,
    weights: HashMap<Purger, u64>,
}

impl Suspects {
    pub(super) fn add(&mut self, lineup: &Lineup, has_differed: bool) {
        let sums = if has_differed { &mut self.differences } else { &mut self.agreements };
        sums.lineups += 1;
        for (purger, weight) in lineup {
            if sums.weights.len() < MAX_SUSPECTS || sums.weights.contains_key(purger) {
                *sums.weights.entry(*purger).or_default() += u64::from(*weight);
            }
        }
    }

    /// None unless some write stands out.
    pub(super) fn likeliest(&self) -> Option<Purger> {
        const LEAST_LEAD: f64 = 0.25;
        let lead = |purger: &Purger| self.differences.mean(purger) - self.agreements.mean(purger);
        let suspects = self.differences.weights.keys().copied();
        suspects.filter(|it| lead(it) >= LEAST_LEAD).max_by(|a, b| lead(a).total_cmp(&lead(b)))
    }
}

impl Sums {
    fn mean(&self, purger: &Purger) -> f64 {
        self.weights.get(purger).map_or(0.0, |sum| *sum as f64 / self.lineups as f64)
    }
}
