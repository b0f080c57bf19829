//! What the fleet has lately said about ids, kept to be added to the next list.
//!
//! A list misses the ids created while it is read, and those from shortly before if its source
//! lags. The journal is kept for all filters at once, so it also serves one that a reload adds.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use crate::policy::{FilterKey, Id};

/// Limit: New ids that a filter keeps to add to its next list. The oldest is dropped. If a list may
/// have needed it, the filter is open until the next.
const CAPACITY: usize = 128 * 1024;

struct Create {
    heard: Instant,
    filter: FilterKey,
    id: Option<Id>,
}

#[derive(Default)]
pub(crate) struct Journal {
    creates: VecDeque<Create>,
    /// When the latest create was heard that was dropped here, or missed.
    forgotten: Option<Instant>,
    has_joined: bool,
}

impl Journal {
    pub(crate) fn record(&mut self, filter: FilterKey, id: Option<Id>, heard: Instant) {
        if self.creates.len() == CAPACITY {
            let dropped = self.creates.pop_front().map(|create| create.heard);
            self.forgotten = self.forgotten.max(dropped);
        }
        self.creates.push_back(Create { heard, filter, id });
    }

    /// Events were missed. The first gap is only the sidecar joining the log, and is no doubt.
    pub(crate) fn record_gap(&mut self, heard: Instant) {
        if self.has_joined {
            self.forgotten = Some(heard);
        }
        self.has_joined = true;
    }

    /// The ids heard since `lag` before a list was `asked` for.
    pub(crate) fn ids(&self, filter: FilterKey, asked: Instant, lag: Duration) -> Vec<Id> {
        self.newest_first(filter)
            .take_while(|create| asked.saturating_duration_since(create.heard) <= lag)
            .filter_map(|create| create.id)
            .collect()
    }

    /// When the latest create was heard whose id is unknown, or no longer known.
    pub(crate) fn last_doubt(&self, filter: FilterKey) -> Option<Instant> {
        let unknown = self.newest_first(filter).find(|create| create.id.is_none());
        unknown.map(|create| create.heard).max(self.forgotten)
    }

    fn newest_first(&self, filter: FilterKey) -> impl Iterator<Item = &Create> {
        self.creates.iter().rev().filter(move |create| create.filter == filter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SHOPS: FilterKey = FilterKey(1);
    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn a_list_gets_its_own_ids_from_the_lag_onwards() {
        let (mut journal, start) = (Journal::default(), Instant::now());
        for second in 0..5 {
            journal.record(SHOPS, Some(Id(second.into())), start + SECOND * second);
            journal.record(FilterKey(2), None, start + SECOND * second);
        }
        assert_eq!(journal.ids(SHOPS, start + SECOND * 3, SECOND), [Id(4), Id(3), Id(2)]);
        assert_eq!(journal.last_doubt(SHOPS), None);
    }

    #[test]
    fn a_forgotten_id_is_a_doubt() {
        let (mut journal, start) = (Journal::default(), Instant::now());
        journal.record(SHOPS, Some(Id(1)), start);
        (0..CAPACITY).for_each(|_| journal.record(FilterKey(2), Some(Id(2)), start + SECOND));
        assert_eq!(journal.creates.len(), CAPACITY);
        assert_eq!(journal.last_doubt(SHOPS), Some(start));
    }
}
