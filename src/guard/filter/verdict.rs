//! One filter: what it holds, whether that is known to be complete, and its verdict on an id.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use http::StatusCode;
use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;

use super::{bloom::Bloom, journal::Journal, schedule::SETTLE};
use crate::{
    config::FilterTable,
    fleet::{FetchedAt, Fleet, Position, Validity},
    guard::window::Window,
    policy::{Change, FilterKey, Id, PurgerKind, Tag},
    telemetry::filter::FilterSeries,
};

/// Learned ids are added to lists for one reload period, and at least this long.
const MIN_LAG: Duration = Duration::from_secs(60);
/// Probes that find more rows than this in a minute show that the list is incomplete.
const FINDS_A_MINUTE: u32 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FilterVerdict {
    /// The id probably exists.
    Listed,
    /// The filter isn't known to be complete, so it lets everything through.
    Open,
    /// The id is ruled out, and is tried anyway.
    Probe,
    Refused,
}

/// A list of ids, as a Bloom filter.
pub(super) struct IdList {
    pub bloom: Bloom,
    /// How many of its ids the source listed.
    pub listed: usize,
    pub asked: Instant,
}

#[derive(Default)]
struct State {
    list: Option<IdList>,
    /// When an id may last have been created that the filter didn't learn. A new list clears it.
    doubted: Option<Instant>,
    finds: Window,
}

impl State {
    fn complete(&self) -> Option<&Bloom> {
        self.list.as_ref().filter(|_| self.doubted.is_none()).map(|list| &list.bloom)
    }
}

pub(crate) struct Filter {
    pub(super) name: String,
    pub(super) key: FilterKey,
    pub(super) settings: FilterTable,
    pub(super) fleet: Arc<Fleet>,
    pub(super) series: FilterSeries,
    /// Wakes the loader when a reload may be due early.
    pub(super) wake_loader: Notify,
    /// One for each route that uses the filter. The fleet purges it when it first sees that route.
    create_tags: Mutex<Vec<Tag>>,
    state: RwLock<State>,
    probes: Mutex<Window>,
}

impl Filter {
    /// Judges a request that `arrived` then by the likeliest of its ids, and counts the verdict.
    pub(crate) fn admit(&self, ids: &[Id], arrived: Instant) -> FilterVerdict {
        let rate = self.settings.probe;
        let probe = || self.probes.lock().take(rate.count, rate.window, arrived).is_ok();
        let verdict = self.judge(ids, arrived, probe);
        match verdict {
            FilterVerdict::Listed => self.series.listed.inc(),
            FilterVerdict::Open => self.series.open.inc(),
            FilterVerdict::Probe => self.series.probe.inc(),
            FilterVerdict::Refused => self.series.refused.inc(),
        }
        verdict
    }

    /// What `admit` would say. Nothing is counted or spent.
    pub(crate) fn peek(&self, ids: &[Id], arrived: Instant) -> FilterVerdict {
        let count = self.settings.probe.count;
        self.judge(ids, arrived, || count > 0 && self.probes.lock().wait(count, arrived).is_none())
    }

    /// Learns from what the origin answered for an id that was let through.
    pub(crate) fn observe(&self, id: Id, verdict: FilterVerdict, status: StatusCode) {
        match (verdict, status.as_u16()) {
            (FilterVerdict::Listed, 404 | 410) => self.series.false_positives.inc(),
            (FilterVerdict::Probe, 200..=299 | 304) => self.found(id),
            _ => {}
        }
    }

    fn judge(&self, ids: &[Id], arrived: Instant, probe: impl FnOnce() -> bool) -> FilterVerdict {
        // Checked before the filter is read: once in touch, it holds every create answered so far.
        if !self.fleet.is_in_touch(arrived) {
            return FilterVerdict::Open;
        }
        let lists_any = |bloom: &Bloom| ids.iter().any(|&id| bloom.contains(id));
        let is_listed = self.state.read().complete().map(lists_any);
        match is_listed {
            None => FilterVerdict::Open,
            Some(true) => FilterVerdict::Listed,
            Some(false) if probe() => FilterVerdict::Probe,
            Some(false) => FilterVerdict::Refused,
        }
    }

    fn found(&self, id: Id) {
        let is_one_too_many = {
            let mut state = self.state.write();
            if state.list.as_ref().is_some_and(|list| list.bloom.contains(id)) {
                return;
            }
            state.finds.take(FINDS_A_MINUTE, Duration::from_secs(60), Instant::now()).is_err()
        };
        self.series.probes_found.inc();
        self.fleet.announce(Change::default().learn(self.key, id).by(PurgerKind::Probe));
        if is_one_too_many {
            self.doubt("probes keep finding rows that the source didn't list");
        }
    }
}

/// What the fleet and the loader do to a filter.
impl Filter {
    pub(super) fn new(
        name: &str,
        settings: FilterTable,
        create_tags: Vec<Tag>,
        fleet: Arc<Fleet>,
        series: FilterSeries,
    ) -> Self {
        Self {
            name: name.to_owned(),
            key: FilterKey::of(name),
            settings,
            fleet,
            series,
            wake_loader: Notify::new(),
            create_tags: create_tags.into(),
            state: RwLock::default(),
            probes: Mutex::default(),
        }
    }

    pub(super) fn learn(&self, id: Id) {
        if let Some(IdList { bloom, .. }) = &mut self.state.write().list {
            bloom.insert(id);
            if bloom.is_outgrown() {
                self.wake_loader.notify_one();
            }
        }
    }

    /// Lets everything through until a later list has loaded.
    pub(super) fn doubt(&self, cause: &str) {
        let mut state = self.state.write();
        if state.complete().is_some() {
            tracing::info!(filter = self.name, "the filter is open until it has reloaded: {cause}");
        }
        state.doubted = Some(Instant::now());
        self.series.ready.set(0);
        self.wake_loader.notify_one();
    }

    /// After a reload. A route that is new to the filter opens it: its creates weren't learned.
    pub(super) fn set_create_tags(&self, tags: Vec<Tag>) {
        let old = std::mem::replace(&mut *self.create_tags.lock(), tags.clone());
        if !tags.iter().all(|tag| old.contains(tag)) {
            self.doubt("another route has begun to use it");
        }
    }

    /// Whether every writer has watched for its creates since this position in the log.
    pub(super) fn was_watched_since(&self, position: Position) -> bool {
        let tags = self.create_tags.lock().clone();
        self.fleet.validity(&FetchedAt::born_at(position), tags.into_iter(), false)
            == Validity::Valid
    }

    /// Before the first load: clears the doubt that joining the log raised. That is safe, since
    /// the loader refuses a shared list from before the joining.
    pub(super) fn begin(&self, journal: &Mutex<Journal>) {
        let journal = journal.lock();
        self.state.write().doubted = journal.last_doubt(self.key);
    }

    /// Swaps the list in, with the ids that it may have missed.
    pub(super) fn install(&self, mut list: IdList, journal: &Mutex<Journal>) {
        // Held to the end, so that each create is either replayed here or learned afterwards.
        let journal = journal.lock();
        for id in self.learned(&journal, list.asked) {
            list.bloom.insert(id);
        }
        let mut state = self.state.write();
        let doubted = state.doubted.max(journal.last_doubt(self.key));
        let doubted = doubted.filter(|&doubted| list.asked < doubted + SETTLE);
        *state = State { list: Some(list), doubted, finds: Window::default() };
    }

    /// Lets everything through, and frees the list.
    pub(super) fn clear(&self) {
        self.state.write().list = None;
    }

    /// The learned ids that a list which was `asked` for then may lack.
    pub(super) fn learned(&self, journal: &Journal, asked: Instant) -> Vec<Id> {
        // A file may have been exported at any time.
        let lag = match self.settings.file {
            Some(_) => Duration::MAX,
            None => self.settings.reload.0.max(MIN_LAG),
        };
        journal.ids(self.key, asked, lag)
    }

    pub(super) fn doubted(&self) -> Option<Instant> {
        self.state.read().doubted
    }

    pub(super) fn is_outgrown(&self) -> bool {
        self.state.read().list.as_ref().is_some_and(|list| list.bloom.is_outgrown())
    }

    pub(super) fn update_gauges(&self) {
        let series = &self.series;
        let is_in_touch = self.fleet.is_in_touch(Instant::now());
        let state = self.state.read();
        let list = state.list.as_ref();
        series.ready.set((is_in_touch && state.complete().is_some()).into());
        series.ids.set(list.map_or(0, |list| list.bloom.count() as i64));
        series.bytes.set(list.map_or(0, |list| list.bloom.bytes().len() as i64));
        series.age.set(list.map_or(0, |list| list.asked.elapsed().as_secs() as i64));
        series.update_ratio();
    }
}
