//! Tells a stale entry from a personal one, by what follows its first difference.
//!
//! Changed data stays changed, for everyone. A personal answer comes back: after one user has got
//! another answer, the next gets the entry's again.

use std::{
    collections::{HashSet, VecDeque},
    sync::atomic::Ordering::Relaxed,
    time::Instant,
};

use serde::{Deserialize, Serialize};

use crate::store::{
    Entry,
    format::{self, ValueId},
};

const MAX_CASES: usize = 512;
const MAX_FIELDS: usize = 64;
/// This many differences in a row, after users had agreed, count as changed data.
const LASTING: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Diagnosis {
    Stale,
    Personal,
    Unclear,
}

#[derive(Default)]
pub(super) struct Evidence {
    /// The latest entries that have differed.
    cases: VecDeque<Case>,
    /// The fields in which an entry's answer came back.
    personal: HashSet<String>,
    have_users_agreed: bool,
}

struct Case {
    entry: ValueId,
    field: String,
    /// When the first different answer had come.
    since: Instant,
    differences: u32,
    has_changed: bool,
}

impl Evidence {
    /// The origin gave the entry's answer to a request that was sent at `sent`.
    pub(super) fn agrees(&mut self, entry: &Entry, is_other_user: bool, sent: Instant) {
        if is_other_user {
            self.have_users_agreed = true;
            entry.is_same_for_others.store(true, Relaxed);
        }
        let case = self.position(entry).filter(|at| self.cases[*at].since < sent);
        if let Some(case) = case.and_then(|at| self.cases.remove(at))
            && self.personal.len() < MAX_FIELDS
        {
            self.personal.insert(case.field);
        }
    }

    /// Returns whether it is the entry's first difference.
    pub(super) fn differs(&mut self, entry: &Entry, is_other_user: bool, field: &str) -> bool {
        let known = self.position(entry);
        let case = match known {
            Some(at) => &mut self.cases[at],
            None => {
                self.cases.drain(..self.cases.len().saturating_sub(MAX_CASES - 1));
                let (entry, field) = (format::id(entry.packed.bytes()), field.to_owned());
                let since = Instant::now();
                self.cases.push_back_mut(Case {
                    entry,
                    field,
                    since,
                    differences: 0,
                    has_changed: false,
                })
            }
        };
        case.differences = case.differences.saturating_add(1);
        case.has_changed |= !is_other_user
            || (case.differences >= LASTING && entry.is_same_for_others.load(Relaxed));
        known.is_none()
    }

    /// A purge has explained the entry's difference.
    pub(super) fn dismiss(&mut self, entry: &Entry) {
        self.position(entry).and_then(|at| self.cases.remove(at));
    }

    /// For a field that has differed between users.
    pub(super) fn diagnose(&self, field: &str) -> Diagnosis {
        let cases = self.cases.iter().filter(|case| case.field == field);
        let changed = cases.clone().filter(|case| case.has_changed).count();
        if self.personal.contains(field) || (!self.have_users_agreed && changed == 0) {
            Diagnosis::Personal
        } else if self.have_users_agreed && changed > 0 && 2 * changed >= cases.count() {
            Diagnosis::Stale
        } else {
            Diagnosis::Unclear
        }
    }

    fn position(&self, entry: &Entry) -> Option<usize> {
        let id = format::id(entry.packed.bytes());
        self.cases.iter().position(|case| case.entry == id)
    }
}
