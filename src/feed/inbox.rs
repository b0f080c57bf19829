//! What sidecars have asked of the follower. Each sidecar keeps it, since it may be the next.

use std::{
    collections::{HashSet, VecDeque},
    time::{Duration, Instant},
};

use crate::policy::invalidation::{row_pattern::RowPattern, signal::Signal};

/// An ask's sender has given up by then.
const ASK_LIFE: Duration = Duration::from_secs(2);
const MAX_ASKS: usize = 100_000;
const MAX_WANTS: usize = 4096;

#[derive(Clone, Copy)]
pub(super) struct Ask {
    pub token: u64,
    pub heard: Instant,
    pub span: Duration,
    pub is_thorough: bool,
}

#[derive(Default)]
pub(super) struct Inbox {
    /// Oldest first. The follower has taken the first `taken`.
    asks: VecDeque<Ask>,
    taken: usize,
    /// The tokens of the asks that have no answer yet. A sidecar hears its own asks twice.
    open: HashSet<u64>,
    wants: HashSet<RowPattern>,
}

impl Inbox {
    pub(super) fn hear(&mut self, signal: Signal, now: Instant) {
        match signal {
            Signal::Ask { token, span, is_thorough } if self.open.insert(token) => {
                while self.asks.len() >= MAX_ASKS
                    || self.asks.front().is_some_and(|ask| ask.heard + ASK_LIFE < now)
                {
                    self.asks.pop_front().map(|ask| self.open.remove(&ask.token));
                    self.taken = self.taken.saturating_sub(1);
                }
                let span = Duration::from_millis(span);
                self.asks.push_back(Ask { token, heard: now, span, is_thorough });
            }
            Signal::Answer { token } => _ = self.open.remove(&token),
            Signal::Want(pattern) if self.wants.len() < MAX_WANTS => {
                self.wants.insert(pattern);
            }
            Signal::Adopted(_, pattern) => _ = self.wants.remove(&pattern),
            _ => {}
        }
    }

    /// Those that are new since the last call.
    pub(super) fn take_asks(&mut self) -> Vec<Ask> {
        let from = std::mem::replace(&mut self.taken, self.asks.len());
        self.asks.range(from..).filter(|ask| self.open.contains(&ask.token)).copied().collect()
    }

    /// For a follower that starts: asks that were taken and not answered count as new.
    pub(super) fn rewind(&mut self) {
        self.taken = 0;
    }

    pub(super) fn take_wants(&mut self) -> HashSet<RowPattern> {
        std::mem::take(&mut self.wants)
    }
}
