//! Bloom filters of the ids that exist.
//!
//! `verdict.rs` judges ids, and `loader.rs` keeps a filter's list current.

pub(crate) mod bloom;
pub(crate) mod error;
mod journal;
mod link;
pub mod list;
mod loader;
mod schedule;
mod shared;
mod source;
mod verdict;

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
    time::Instant,
};

use arc_swap::ArcSwap;
use parking_lot::{Mutex, RwLock};
use tokio_util::task::AbortOnDropHandle;

use self::{journal::Journal, loader::Loader, shared::SharedCopy};
pub(crate) use self::{
    shared::LOOK,
    source::read_file,
    verdict::{Filter, FilterVerdict},
};
use crate::{
    config::{Config, FilterTable},
    fleet::{Fleet, Notice},
    origin::Origin,
    policy::{FilterKey, Tag},
    redis::Redis,
    telemetry::FilterMetrics,
};

/// The filters of the current configuration.
pub(crate) struct Filters {
    fleet: Arc<Fleet>,
    redis: Option<Arc<Redis>>,
    metrics: FilterMetrics,
    journal: Arc<Mutex<Journal>>,
    running: Arc<RwLock<BTreeMap<String, Running>>>,
}

struct Running {
    filter: Arc<Filter>,
    origin: Arc<ArcSwap<Origin>>,
    _loader: AbortOnDropHandle<()>,
}

impl Drop for Running {
    /// A request under way may still hold the filter. It learns no more, so it must be opened.
    fn drop(&mut self) {
        self.filter.clear();
    }
}

impl Filters {
    /// To be called before the fleet follows the log, so that no create is missed.
    pub(crate) fn new(
        fleet: Arc<Fleet>,
        redis: Option<Arc<Redis>>,
        metrics: FilterMetrics,
    ) -> Self {
        let filters =
            Self { fleet, redis, metrics, journal: Arc::default(), running: Arc::default() };
        let (journal, running) = (filters.journal.clone(), Arc::downgrade(&filters.running));
        filters.fleet.observe(Box::new(move |notice| hear(notice, &journal, &running)));
        filters
    }

    /// Starts to load the filters that are new or changed. The others keep their contents.
    pub(crate) fn configure(&self, config: &Config, origin: &Arc<Origin>) {
        let tables = &config.filters;
        let mut running = self.running.write();
        running.retain(|name, Running { filter, .. }| {
            let is_kept = tables.get(name) == Some(&filter.settings);
            if !is_kept {
                self.metrics.forget(name);
            }
            is_kept
        });
        for (name, settings) in tables {
            let create_tags = config.routes.create_tags(FilterKey::of(name));
            if let Some(kept) = running.get(name) {
                kept.origin.store(origin.clone());
                kept.filter.set_create_tags(create_tags);
            } else {
                running.insert(name.clone(), self.start(name, settings, create_tags, origin));
            }
        }
    }

    pub(crate) fn get(&self, name: &str) -> Option<Arc<Filter>> {
        self.running.read().get(name).map(|running| running.filter.clone())
    }

    fn start(
        &self,
        name: &str,
        settings: &FilterTable,
        create_tags: Vec<Tag>,
        origin: &Arc<Origin>,
    ) -> Running {
        let (fleet, series) = (self.fleet.clone(), self.metrics.series(name));
        let filter = Arc::new(Filter::new(name, settings.clone(), create_tags, fleet, series));
        let origin = Arc::new(ArcSwap::new(origin.clone()));
        // A filter from a file isn't shared: each sidecar reads its own file.
        let redis = self.redis.clone().filter(|_| settings.source.is_some());
        let shared = redis.map(|redis| SharedCopy::new(redis, name, settings));
        let loader = Loader::new(filter.clone(), self.journal.clone(), origin.clone(), shared);
        let task = self.fleet.supervisor.spawn("filter loader", loader.run());
        Running { filter, origin, _loader: AbortOnDropHandle::new(task) }
    }
}

fn hear(
    notice: &Notice,
    journal: &Mutex<Journal>,
    running: &Weak<RwLock<BTreeMap<String, Running>>>,
) {
    let Some(running) = running.upgrade() else { return };
    // The journal comes first: a list that is swapped in meanwhile gets the create from there.
    match *notice {
        Notice::Learned(key, id) => journal.lock().record(key, Some(id), Instant::now()),
        Notice::Doubt(key) => journal.lock().record(key, None, Instant::now()),
        Notice::Gap => journal.lock().record_gap(Instant::now()),
        Notice::Signal(..) => return,
    }
    for Running { filter, .. } in running.read().values() {
        match *notice {
            Notice::Learned(key, id) if key == filter.key => filter.learn(id),
            Notice::Doubt(key) if key == filter.key => filter.doubt("a create's id is unknown"),
            Notice::Gap => filter.doubt("events of the fleet were missed"),
            _ => {}
        }
    }
}
