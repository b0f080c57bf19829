//! When each tag was last purged, and so whether an entry is still valid.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    mem,
    sync::atomic::{
        AtomicU64,
        Ordering::{Acquire, Relaxed, Release},
    },
};

use parking_lot::RwLock;

use super::{Limits, Position, Rule, soft::SoftPurges};
use crate::{
    fleet::event::Event,
    policy::{Prehashed, Purged, PurgerKind, Step, Strength, Tag, invalidation::row_pattern},
    system::Millis,
};

/// Set in the epoch of a fetch that some writer may not have known to purge. Real epochs are lower.
const PROVISIONAL: u64 = 1 << 63;
/// How many earlier epochs the index can still place an entry in.
const PAST_EPOCHS: usize = 8;

/// What a sidecar knew before it asked the origin. It moves forward whenever it is found valid.
#[derive(Debug)]
pub struct FetchedAt {
    epoch: u64,
    seq: AtomicU64,
    /// The serial number of the sidecar's last own change.
    own: AtomicU64,
    /// The index's version when the entry was last found valid.
    checked: AtomicU64,
}

impl FetchedAt {
    /// For an entry from Redis, which knows nothing of this sidecar's own changes.
    pub fn born_at(born: Position) -> Self {
        Self { epoch: born.epoch, seq: born.seq.into(), own: 0.into(), checked: 0.into() }
    }

    pub fn born(&self) -> Position {
        Position { epoch: self.epoch, seq: self.seq.load(Relaxed) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Validity {
    Valid,
    /// Softly purged, for the first time at this time.
    Expired(Millis),
    /// It may have been purged, and this sidecar can't know.
    Unconfirmed,
    Invalid,
}

/// What was last done to a tag, by the numbers of the events that did it.
#[derive(Default)]
struct Mark {
    hard: u64,
    /// Who made the last hard purge, and when.
    purged: Purged,
    unconfirmed: u64,
    /// Like `unconfirmed`, but only for entries of routes with a `ttl`.
    suspect: u64,
    soft: Option<Box<SoftPurges>>,
}

type ByTag<T> = HashMap<Tag, T, Prehashed>;

#[derive(Default)]
struct Generation {
    marks: ByTag<Mark>,
    /// The floors that forgetting these marks will raise.
    scopes: ByTag<u64>,
}

/// The index numbers events by `base + seq`, which goes on rising across epochs. So an entry that
/// was purged stays invalid when a new epoch begins, and doesn't become merely unconfirmed.
#[derive(Default)]
struct State {
    applied: Position,
    base: u64,
    /// The last position and the base of earlier epochs.
    past: VecDeque<(Position, u64)>,
    /// The last position that was jumped to.
    joined: Position,
    is_provisional: bool,
    recent: Generation,
    older: Generation,
    /// An entry with one of these tags that was born earlier may have missed a purge.
    floors: ByTag<u64>,
    /// This sidecar's changes that haven't come back through the log, by serial number.
    own: ByTag<Mark>,
    own_serial: u64,
    /// For now, entries with one of these tags are unconfirmed.
    suspended: HashSet<Tag, Prehashed>,
}

impl State {
    fn number(&self) -> u64 {
        self.base + self.applied.seq
    }

    /// An entry's birth among the index's numbers. 0 comes before every purge.
    fn number_of(&self, born: Position) -> u64 {
        let epoch = born.epoch & !PROVISIONAL;
        if epoch == self.applied.epoch {
            return self.base.saturating_add(born.seq);
        }
        let past = self.past.iter().find(|(last, _)| last.epoch == epoch);
        past.map_or(0, |(last, base)| base + born.seq.min(last.seq))
    }

    /// Each table of marks, with the number up to which an entry has nothing to fear from it.
    fn marks_for(&self, stamp: &FetchedAt) -> [(&ByTag<Mark>, u64); 3] {
        let (born, own) = (self.number_of(stamp.born()), stamp.own.load(Relaxed));
        [(&self.recent.marks, born), (&self.older.marks, born), (&self.own, own)]
    }

    fn raise_floors(&mut self, floors: impl IntoIterator<Item = (Tag, u64)>, limit: usize) {
        for (scope, number) in floors {
            let floor = self.floors.entry(scope).or_default();
            *floor = number.max(*floor);
        }
        if self.floors.len() > limit {
            let highest = self.floors.values().copied().max().unwrap_or_default();
            self.floors = [(Tag::ALL, highest)].into_iter().collect();
        }
    }
}

pub(crate) struct PurgeIndex {
    state: RwLock<State>,
    /// Rises with every change of `state`, which makes the usual hit one comparison.
    version: AtomicU64,
    limits: Limits,
}

impl PurgeIndex {
    pub(crate) fn new(limits: Limits) -> Self {
        Self { state: RwLock::default(), version: 1.into(), limits }
    }

    pub(crate) fn position(&self) -> Position {
        self.state.read().applied
    }

    pub(crate) fn joined(&self) -> Position {
        self.state.read().joined
    }

    /// A sidecar that is behind gives an older position, which only makes more purges apply.
    pub(crate) fn fetched_now(&self) -> FetchedAt {
        let state = self.state.read();
        let epoch = state.applied.epoch | if state.is_provisional { PROVISIONAL } else { 0 };
        let born = Position { epoch, ..state.applied };
        FetchedAt { own: state.own_serial.into(), ..FetchedAt::born_at(born) }
    }

    pub(crate) fn validity(
        &self,
        stamp: &FetchedAt,
        tags: impl Iterator<Item = Tag>,
        on_ttl_route: bool,
    ) -> Validity {
        if stamp.checked.load(Relaxed) == self.version.load(Acquire) {
            return Validity::Valid;
        }
        let state = self.state.read();
        let tables @ [(_, born), ..] = state.marks_for(stamp);
        let mut is_unconfirmed = stamp.epoch != state.applied.epoch;
        let mut expired = None;
        for tag in tags.chain([Tag::ALL]) {
            is_unconfirmed |= state.floors.get(&tag).is_some_and(|floor| *floor > born);
            is_unconfirmed |= state.suspended.contains(&tag);
            for (marks, known) in tables {
                let Some(mark) = marks.get(&tag) else { continue };
                if mark.hard > known {
                    return Validity::Invalid;
                }
                is_unconfirmed |=
                    mark.unconfirmed > known || (on_ttl_route && mark.suspect > known);
                let soft = mark.soft.as_ref().and_then(|soft| soft.first_after(known));
                expired = expired.into_iter().chain(soft).min();
            }
        }
        match (expired, is_unconfirmed) {
            // Served as stale it could hide a hard purge, and as a stand-in it could be spent.
            (Some(_), true) => Validity::Invalid,
            (Some(since), false) => Validity::Expired(since),
            (None, true) => Validity::Unconfirmed,
            (None, false) => {
                stamp.seq.fetch_max(state.applied.seq, Relaxed);
                stamp.own.store(state.own_serial, Relaxed);
                stamp.checked.store(self.version.load(Relaxed), Relaxed);
                Validity::Valid
            }
        }
    }

    /// For an entry that isn't valid, the hard purge to blame: of the last purges of its tags, the
    /// earliest. Failing that, a soft one.
    pub(crate) fn purged(
        &self,
        stamp: &FetchedAt,
        tags: impl Iterator<Item = Tag>,
    ) -> Option<Purged> {
        let state = self.state.read();
        let tables = state.marks_for(stamp);
        let purges = tags.chain([Tag::ALL]).flat_map(|tag| {
            tables.into_iter().filter_map(move |(marks, known)| {
                let mark = marks.get(&tag)?;
                if mark.hard > known {
                    return Some((false, mark.purged, tag));
                }
                // Only a purge by hand is ever soft.
                let at = mark.soft.as_ref()?.first_after(known)?;
                Some((true, Purged { by: PurgerKind::Hand.into(), at }, tag))
            })
        });
        let (_, mut purged, tag) = purges.min_by_key(|(is_soft, it, _)| (*is_soft, it.at))?;
        if purged.by.kind == PurgerKind::Table {
            purged.by.detail = row_pattern::mark(tag);
        }
        Some(purged)
    }

    /// Applies the log's next event. Forgetting a generation raises the floors of its scopes:
    ///
    /// 1. B applies a purge of an entry that nobody is reading.
    /// 2. Two generations later, B has forgotten the purge.
    /// 3. A read finds no mark against the entry, and gets it.
    pub(crate) fn apply(&self, event: &Event) {
        self.change(|state| {
            if state.recent.marks.len().max(state.recent.scopes.len()) >= self.limits.generation {
                let forgotten = mem::replace(&mut state.older, mem::take(&mut state.recent));
                if Rule::ForgettingRaisesFloors.holds() {
                    state.raise_floors(forgotten.scopes, self.limits.floors);
                }
            }
            state.applied.seq += 1;
            let number = state.number();
            state.recent.scopes.extend(event.scopes.iter().map(|scope| (*scope, number)));
            mark(&mut state.recent.marks, &event.steps, number, event.made_at);
        });
    }

    /// Applies a change that hasn't reached the log yet. Otherwise:
    ///
    /// 1. A is cut off, answers many writes, and queues them.
    /// 2. A returns. Its first sync appends only some of them, and opens its window.
    /// 3. A serves an entry that a write of its own has purged.
    pub(super) fn apply_own(&self, serial: u64, event: &Event) {
        self.change(|state| {
            state.own_serial = serial;
            let overflows = state.own.len() >= self.limits.generation;
            if overflows {
                state.own = ByTag::default();
            }
            let steps = if overflows { &[Step::Lost] } else { &event.steps[..] };
            mark(&mut state.own, steps, serial, event.made_at);
        });
    }

    /// These changes have come back through the log, so they need no other record.
    pub(super) fn forget_own(&self, up_to: u64) {
        if !self.state.read().own.is_empty() {
            let own = &mut self.state.write().own;
            own.retain(|_, mark| {
                let soft = mark.soft.as_ref().map_or(0, |soft| soft.last_number());
                mark.hard.max(mark.unconfirmed).max(mark.suspect).max(soft) > up_to
            });
            own.shrink_to(64);
        }
    }

    /// Moves to the start of another epoch. Every entry so far is unconfirmed at best.
    pub(super) fn enter_epoch(&self, epoch: u64) {
        self.change(|state| {
            state.past.truncate(PAST_EPOCHS - 1);
            state.past.push_front((state.applied, state.base));
            state.base = state.number();
            state.applied = Position { epoch, seq: 0 };
            state.joined = state.applied;
            state.floors = ByTag::default();
        });
    }

    /// Moves past events that were trimmed. `last_purges` has a number for each scope that any
    /// event has named, which may also be one that is still to be read. Without them:
    ///
    /// 1. A purges an entry that is in L2. The log trims the record.
    /// 2. B starts, reads what is left of the log, and takes the entry from L2.
    pub(super) fn skip_to(&self, seq: u64, last_purges: impl IntoIterator<Item = (Tag, u64)>) {
        self.change(|state| {
            state.applied.seq = seq;
            state.joined = state.applied;
            let base = state.base;
            let floors = last_purges.into_iter().map(|(scope, last)| (scope, base + last.min(seq)));
            if Rule::TrimmingRaisesFloors.holds() {
                state.raise_floors(floors, self.limits.floors);
            }
        });
    }

    pub(crate) fn suspend(&self, tags: &[Tag]) {
        self.change(|state| state.suspended = tags.iter().copied().collect());
    }

    /// While this is set, what is fetched is never confirmed.
    pub(super) fn set_provisional(&self, is_provisional: bool) {
        if self.state.read().is_provisional != is_provisional {
            self.state.write().is_provisional = is_provisional;
        }
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state.write();
        self.version.fetch_add(1, Release);
        change(&mut state);
    }
}

fn mark(marks: &mut ByTag<Mark>, steps: &[Step], number: u64, made_at: Millis) {
    for step in steps {
        match *step {
            Step::Purge(Strength::Hard, tag, by) => {
                let mark = marks.entry(tag).or_default();
                (mark.hard, mark.purged) = (number, Purged { by, at: made_at });
            }
            Step::Purge(Strength::Soft, tag, _) => {
                marks.entry(tag).or_default().soft.get_or_insert_default().record(number, made_at);
            }
            Step::Purge(Strength::Suspect, tag, _) => {
                marks.entry(tag).or_default().suspect = number
            }
            Step::Unconfirm(tag) => marks.entry(tag).or_default().unconfirmed = number,
            Step::Lost => mark(marks, &[Step::purge(Strength::Hard, Tag::ALL)], number, made_at),
            Step::Learn(..) | Step::Doubt(_) | Step::Within(..) | Step::Signal(..) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Validity::*, *};

    const ORDERS: u64 = 1 << 40;

    fn index() -> PurgeIndex {
        PurgeIndex::new(Limits { generation: 100, floors: 10, ..Limits::default() })
    }

    fn purge(strength: Strength, tag: u64) -> Event {
        Event::new(7, vec![Step::purge(strength, Tag(tag))])
    }

    fn purge_order(tag: u64) -> Event {
        let steps =
            vec![Step::purge(Strength::Hard, Tag(tag)), Step::Within(Tag(tag), Tag(ORDERS))];
        Event::new(7, steps)
    }

    fn judge(index: &PurgeIndex, stamp: &FetchedAt, tags: &[u64]) -> Validity {
        index.validity(stamp, tags.iter().copied().map(Tag), true)
    }

    #[test]
    fn a_purge_reaches_only_earlier_entries_with_its_tag() {
        let index = index();
        let (purged, spared) = (index.fetched_now(), index.fetched_now());
        assert_eq!(judge(&index, &purged, &[1]), Valid);
        index.apply(&purge(Strength::Hard, 1));
        assert_eq!(judge(&index, &purged, &[1]), Invalid);
        assert_eq!(judge(&index, &spared, &[2]), Valid);
        assert_eq!(judge(&index, &index.fetched_now(), &[1]), Valid);
    }

    #[test]
    fn a_failed_write_leaves_only_ttl_routes_unconfirmed() {
        let index = index();
        let (timed, untimed) = (index.fetched_now(), index.fetched_now());
        index.apply(&purge(Strength::Suspect, 1));
        assert_eq!(judge(&index, &timed, &[1]), Unconfirmed);
        assert_eq!(index.validity(&untimed, [Tag(1)].into_iter(), false), Valid);
    }

    #[test]
    fn forgetting_costs_only_idle_entries_in_the_purges_scope() {
        let index = index();
        let [purged, idle, busy, elsewhere] = std::array::from_fn(|_| index.fetched_now());
        for tag in 1..=1000 {
            index.apply(&purge_order(tag));
            assert_eq!(judge(&index, &busy, &[5000, ORDERS]), Valid);
        }
        let marks = |state: &State| state.recent.marks.len() + state.older.marks.len();
        assert!(marks(&index.state.read()) <= 200);
        assert_eq!(judge(&index, &purged, &[1, ORDERS]), Unconfirmed);
        assert_eq!(judge(&index, &idle, &[5001, ORDERS]), Unconfirmed);
        assert_eq!(judge(&index, &elsewhere, &[5002]), Valid);
    }

    #[test]
    fn too_many_floors_become_one_for_all() {
        let index = index();
        let elsewhere = index.fetched_now();
        (1..=1000).for_each(|tag| index.apply(&purge(Strength::Hard, tag)));
        assert!(index.state.read().floors.len() <= 10);
        assert_eq!(judge(&index, &elsewhere, &[5000]), Unconfirmed);
    }

    #[test]
    fn a_new_epoch_leaves_purged_entries_invalid_and_the_rest_unconfirmed() {
        let index = index();
        index.enter_epoch(5);
        index.apply(&purge(Strength::Hard, 4));
        let [before, after, softly, spared] = std::array::from_fn(|_| index.fetched_now());
        index.apply(&purge(Strength::Hard, 1));
        index.apply(&purge(Strength::Soft, 3));
        index.enter_epoch(6);
        index.apply(&purge(Strength::Hard, 2));
        assert_eq!(judge(&index, &before, &[1]), Invalid);
        assert_eq!(judge(&index, &after, &[2]), Invalid);
        assert_eq!(judge(&index, &softly, &[3]), Invalid);
        assert_eq!(judge(&index, &spared, &[4]), Unconfirmed);
        assert_eq!(judge(&index, &index.fetched_now(), &[1, 2, 3]), Valid);
    }

    #[test]
    fn an_own_change_bars_entries_from_redis_until_it_returns() {
        let index = index();
        index.apply_own(1, &purge(Strength::Hard, 1));
        let from_redis = FetchedAt::born_at(index.position());
        assert_eq!(judge(&index, &from_redis, &[1]), Invalid);
        assert_eq!(judge(&index, &index.fetched_now(), &[1]), Valid);

        index.apply(&purge(Strength::Hard, 1));
        index.forget_own(1);
        assert_eq!(judge(&index, &from_redis, &[1]), Invalid);
        assert_eq!(judge(&index, &FetchedAt::born_at(index.position()), &[1]), Valid);
    }
}
