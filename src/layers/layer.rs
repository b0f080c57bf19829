//! One `[counters.NAME]`, `[sets.NAME]` or `[lists.NAME]`, with what it needs at run time.

use std::sync::Arc;

use super::{
    Error, Name,
    backlog::Backlog,
    flush_state::FlushState,
    keys::Keys,
    load::{LARGE_TIMEOUT, Loads},
    runner::Runner,
};
use crate::{
    config::{LayerKind, Spec, layers::Storage},
    origin::{Lane, Origin},
    telemetry::LayerMetrics,
};

/// A bitmap takes an eighth of its highest member in bytes, so at most 2 MiB.
///
/// Limit: The highest member of a bitmap. 400.
pub(crate) const MAX_BIT: u32 = (1 << 24) - 1;

pub struct Layer {
    pub(super) spec: Spec,
    /// Its name in metrics and logs: `counters.views`.
    pub(super) label: String,
    pub(super) runner: Runner,
    pub(super) keys: Keys,
    pub(super) origin: Arc<Origin>,
    pub(super) lane: Lane,
    /// For loading a large set or list again.
    pub(super) patient_lane: Lane,
    pub(super) loads: Loads,
    pub(super) flush_state: Arc<FlushState>,
}

impl Layer {
    pub(super) fn new(
        spec: &Spec,
        runner: &Runner,
        origin: &Arc<Origin>,
        metrics: &LayerMetrics,
        predecessor: Option<&Arc<Self>>,
    ) -> Arc<Self> {
        let label = format!("{}.{}", spec.kind.plural(), spec.name);
        Arc::new(Self {
            spec: spec.clone(),
            runner: runner.clone(),
            keys: Keys::new(&runner.redis, spec),
            origin: origin.clone(),
            lane: origin.lane(&label, Some(spec.timeout), None),
            patient_lane: origin.lane(&label, Some(LARGE_TIMEOUT), None),
            loads: Loads::new(metrics.loads(&label)),
            flush_state: predecessor
                .map_or_else(FlushState::new, |layer| layer.flush_state.clone()),
            label,
        })
    }

    pub(super) fn is(&self, kind: LayerKind, name: &str) -> bool {
        self.spec.kind == kind && self.spec.name == name
    }

    pub fn has_flush(&self) -> bool {
        self.spec.flush.is_some()
    }

    pub fn backlog(&self) -> Backlog<'_> {
        Backlog(self)
    }

    /// Milliseconds. To the scripts, 0 says that there is no `load`.
    pub(super) fn idle(&self) -> u64 {
        if self.spec.load.is_some() { self.spec.idle.as_millis() as u64 } else { 0 }
    }

    /// The Redis type in which the scripts store a new id.
    pub(super) fn storage(&self) -> &'static str {
        match (self.spec.kind, self.spec.storage) {
            (LayerKind::Counter, _) => "counter",
            (LayerKind::Set, Storage::Set) => "set",
            (LayerKind::Set, Storage::Bitmap) => "bitmap",
            (LayerKind::List, _) => "list",
        }
    }

    pub(super) fn check_member(&self, member: &Name) -> Result<(), Error> {
        match self.spec.storage {
            Storage::Bitmap if !is_bit(member) => Err(Error::NotABit),
            _ => Ok(()),
        }
    }
}

/// Only the plain decimal form counts: `7` and `07` would be one bit, but two rows in a flush.
pub(super) fn is_bit(member: &str) -> bool {
    member.parse().is_ok_and(|bit: u32| bit <= MAX_BIT && itoa::Buffer::new().format(bit) == member)
}
