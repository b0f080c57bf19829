//! Counters, sets, lists and sequences that live in Redis. `docs/live-layers.md` has their API, and
//! `docs/internals/layers.md` their key format.
//!
//! Each call is one script, in `lua/`. If the id isn't in Redis, the script says so and does
//! nothing, `load` fetches it from the origin, and the script runs again. `flush` posts changes.

mod backlog;
mod change;
mod cursor;
mod error;
mod eviction;
mod expiry;
mod flush;
mod flush_state;
mod keys;
mod layer;
mod listing;
mod load;
mod merge;
mod push;
mod read;
mod runner;
mod sequence;
mod values;

use std::{collections::HashMap, sync::Arc};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

pub use self::cursor::Cursor;
pub(crate) use self::{
    change::{increment, set_flag},
    error::Error,
    layer::Layer,
    merge::List,
    push::{Push, Scoring, remove},
    read::{Query, Question, Rank, Reading, read},
    values::{Name, Score},
};
use self::{
    error::{GARBLED, OriginFailure},
    runner::Runner,
    sequence::Sequence,
};
use crate::{
    config::{Config, LayerKind},
    origin::Origin,
    redis::{Redis, Script, replid},
    telemetry::LayerMetrics,
};

/// In this order their samples load a list, change a counter, a set and a list, read, and flush.
#[rustfmt::skip]
pub(crate) static SCRIPTS: &[&Script] = &[
    &load::CLAIM, &load::INSTALL, &load::ABANDON, &change::INCREMENT, &change::FLAG, &push::PUSH,
    &read::READ, &merge::MERGE, &merge::PASSED, &push::REMOVE, &backlog::SURVEY, &backlog::TAKE,
    &backlog::SET_ASIDE, &backlog::RETRY, &backlog::CLEAR, &expiry::EXPIRED, &expiry::FORGET,
    &sequence::RESERVE,
];

pub(crate) struct Layers {
    runner: Option<Runner>,
    layers: ArcSwap<Vec<Arc<Layer>>>,
    sequences: ArcSwap<HashMap<String, Arc<Sequence>>>,
    /// A reload aborts them. That loses nothing: rows stay marked until the origin has them.
    tasks: Mutex<Vec<AbortOnDropHandle<()>>>,
    pub metrics: LayerMetrics,
}

impl Layers {
    pub(crate) fn new(redis: Option<Arc<Redis>>, metrics: LayerMetrics) -> Arc<Self> {
        let runner = redis.map(|redis| Runner { redis, server: replid::RECENT });
        let (layers, sequences) = Default::default();
        Arc::new(Self { runner, layers, sequences, tasks: Mutex::default(), metrics })
    }

    /// Takes up a configuration, at the start and at each reload.
    pub(crate) fn configure(&self, config: &Config, origin: &Arc<Origin>) {
        let Some(runner) = &self.runner else { return };
        let mut tasks = self.tasks.lock();
        tasks.clear();
        let earlier = self.layers.load_full();
        earlier.iter().for_each(|layer| self.metrics.forget(&layer.label));
        self.metrics.eviction_unsafe.set(0);

        let (mut layers, supervisor) = (Vec::new(), runner.redis.supervisor());
        let mut keep = |task| tasks.push(AbortOnDropHandle::new(task));
        for spec in &config.layers {
            let predecessor = earlier.iter().find(|layer| layer.is(spec.kind, &spec.name));
            let layer = Layer::new(spec, runner, origin, &self.metrics, predecessor);
            if let Some(settings) = spec.flush.clone() {
                let series = self.metrics.flushes(&layer.label);
                keep(supervisor.spawn("flusher", flush::run(layer.clone(), settings, series)));
            }
            layers.push(layer);
        }
        if layers.iter().any(|layer| !layer.spec.is_copy()) {
            let watch = eviction::watch(runner.redis.clone(), self.metrics.eviction_unsafe.clone());
            keep(supervisor.spawn("eviction watch", watch));
        }
        if !layers.is_empty() || !earlier.is_empty() {
            keep(supervisor.spawn("idempotency keys", expiry::run(runner.clone())));
        }
        self.layers.store(Arc::new(layers));

        let sequences = config.sequences.iter().map(|(name, table)| {
            let new = |_| Arc::new(Sequence::new(name, table.segment, runner, &self.metrics));
            let sequence = self.sequence(name).unwrap_or_else(new);
            sequence.set_segment(table.segment);
            (name.clone(), sequence)
        });
        self.sequences.store(Arc::new(sequences.collect()));
    }

    pub(crate) fn get(&self, kind: LayerKind, name: &str) -> Result<Arc<Layer>, Error> {
        let found = self.layers.load().iter().find(|layer| layer.is(kind, name)).cloned();
        found.ok_or(Error::Unknown(kind.plural()))
    }

    pub(crate) fn sequence(&self, name: &str) -> Result<Arc<Sequence>, Error> {
        self.sequences.load().get(name).cloned().ok_or(Error::Unknown("sequences"))
    }
}
