//! What a sidecar has heard of the follower's catalog and patterns.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use crate::policy::{
    Tag,
    invalidation::{
        row_pattern::RowPattern,
        signal::{Era, Signal},
    },
};

/// A pattern that the follower doesn't adopt is asked for again after this long.
const WANT_AGAIN: Duration = Duration::from_secs(1);
const MAX_WANTED: usize = 4096;
const DISTRUSTED_FOR: Duration = Duration::from_secs(600);
const MAX_DISTRUSTED: usize = 10_000;

#[derive(Default)]
pub(crate) struct Announced {
    /// Its number is 0 until the follower has been heard.
    pub era: Era,
    /// When each was first heard of.
    adopted: HashMap<RowPattern, Instant>,
    /// When each was last asked for.
    wanted: HashMap<RowPattern, Instant>,
    /// Sets of patterns, and until when.
    distrusted: HashMap<Tag, Instant>,
}

impl Announced {
    /// Signals of an earlier era come from a follower that has been replaced.
    pub(super) fn hear(&mut self, signal: Signal, now: Instant) {
        match signal {
            Signal::Pulse(era) | Signal::Begin(era) if era.number > self.era.number => {
                self.forget();
                self.era = era;
            }
            Signal::Adopted(era, pattern) if era == self.era.number => {
                self.adopted.entry(pattern).or_insert(now);
                self.wanted.remove(&pattern);
            }
            Signal::Distrust(set) => {
                self.distrusted.retain(|_, until| *until > now);
                if self.distrusted.len() < MAX_DISTRUSTED {
                    self.distrusted.insert(set, now + DISTRUSTED_FOR);
                }
            }
            _ => {}
        }
    }

    /// After a gap in the log, which may have held the start of another era.
    pub(super) fn forget(&mut self) {
        *self = Self { distrusted: std::mem::take(&mut self.distrusted), ..Self::default() };
    }

    /// Whether a fetch that was sent at this time may rely on the pattern. An earlier one may not:
    ///
    /// 1. The fetch reads a row.
    /// 2. The row changes, and the follower purges without the pattern.
    /// 3. The follower adopts the pattern. The answer is stored under it, and stays old.
    pub(crate) fn covers(&self, pattern: &RowPattern, sent: Instant) -> bool {
        self.adopted.get(pattern).is_some_and(|heard| *heard < sent)
    }

    /// Whether it is time to ask the follower for this pattern.
    pub(super) fn want(&mut self, pattern: RowPattern, now: Instant) -> bool {
        let is_recent = |asked: &Instant| *asked + WANT_AGAIN > now;
        if self.adopted.contains_key(&pattern) || self.wanted.get(&pattern).is_some_and(is_recent) {
            return false;
        }
        if self.wanted.len() >= MAX_WANTED {
            self.wanted.retain(|_, asked| is_recent(asked));
        }
        let has_room = self.wanted.len() < MAX_WANTED;
        self.wanted.extend(has_room.then_some((pattern, now)));
        has_room
    }

    pub(crate) fn patterns(&self) -> impl ExactSizeIterator<Item = RowPattern> {
        self.adopted.keys().copied()
    }

    pub(crate) fn is_distrusted(&self, set: Tag) -> bool {
        self.distrusted.get(&set).is_some_and(|until| *until > Instant::now())
    }
}
