//! What became of a key's last entry, which is the cause of a miss on it.

use parking_lot::Mutex;

use super::Entry;
use crate::{
    fleet::{Fleet, Validity},
    message::Cause,
    policy::{Key, Purged, Purger},
    system::Millis,
};

/// There is a ghost for each this many bytes of L1, so they take about 1% of its size.
const BYTES_PER_GHOST: u64 = 2048;
const FEWEST_GHOSTS: u64 = 1 << 15;
const MOST_GHOSTS: u64 = 1 << 22;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Fate {
    pub cause: Cause,
    /// Present if that is the cause.
    pub purged: Option<Purged>,
}

impl Fate {
    /// None while the entry can be served. One that is too old counts as expired even if it was
    /// purged, since the purge has then cost no hit.
    pub(super) fn of(entry: &Entry, fleet: &Fleet, now: Millis) -> Option<Self> {
        if now >= last_hit(entry) {
            return Some(Cause::Expired.into());
        }
        let (fetched_at, tags) = (&entry.fetched_at, entry.packed.tags());
        match fleet.validity(fetched_at, tags.clone(), entry.traits.has_ttl) {
            Validity::Valid => None,
            Validity::Unconfirmed => Some(Cause::Unconfirmed.into()),
            Validity::Invalid | Validity::Expired(_) => {
                Some(Self { cause: Cause::Purged, purged: fleet.purged(fetched_at, tags) })
            }
        }
    }
}

impl From<Cause> for Fate {
    fn from(cause: Cause) -> Self {
        Self { cause, purged: None }
    }
}

/// The time from which age alone makes a read of the entry a miss.
fn last_hit(Entry { lifetime, .. }: &Entry) -> Millis {
    lifetime.since.saturating_add(lifetime.ttl).saturating_add(lifetime.stale)
}

/// The fates of entries that have left L1. A key has one place, which a later key may take.
pub(crate) struct Ghosts {
    /// Empty until the first entry leaves.
    places: Mutex<Vec<Option<Ghost>>>,
    count: usize,
}

/// Times are in seconds.
#[derive(Clone, Copy)]
struct Ghost {
    /// Bits of the key other than those that chose the place.
    check: u32,
    last_hit: u32,
    cause: Cause,
    purged_at: u32,
    purger: Purger,
}

impl Ghosts {
    pub(super) fn new(l1_bytes: u64) -> Self {
        let count = (l1_bytes / BYTES_PER_GHOST).clamp(FEWEST_GHOSTS, MOST_GHOSTS) as usize;
        Self { places: Mutex::default(), count }
    }

    pub(super) fn add(&self, entry: &Entry, Fate { cause, purged }: Fate) {
        let seconds = |time: Millis| u32::try_from(time.div_ceil(1000)).unwrap_or(u32::MAX);
        let ((place, check), Purged { by, at }) =
            (self.locate(entry.key), purged.unwrap_or_default());
        let (last_hit, purged_at) = (seconds(last_hit(entry)), seconds(at));
        let mut places = self.places.lock();
        places.resize(self.count, None);
        places[place] = Some(Ghost { check, last_hit, cause, purged_at, purger: by });
    }

    pub(super) fn fate(&self, key: Key, now: Millis) -> Option<Fate> {
        let (place, check) = self.locate(key);
        let ghost = (*self.places.lock().get(place)?).filter(|ghost| ghost.check == check)?;
        if now >= Millis::from(ghost.last_hit) * 1000 {
            return Some(Cause::Expired.into());
        }
        let purged = Purged { by: ghost.purger, at: Millis::from(ghost.purged_at) * 1000 };
        Some(Fate { cause: ghost.cause, purged: (ghost.cause == Cause::Purged).then_some(purged) })
    }

    /// For a key whose answer is no longer stored, so that its old entry isn't blamed for ever.
    pub(crate) fn forget(&self, key: Key) {
        let (place, check) = self.locate(key);
        if let Some(ghost) = self.places.lock().get_mut(place) {
            ghost.take_if(|ghost| ghost.check == check);
        }
    }

    fn locate(&self, key: Key) -> (usize, u32) {
        (key.0 as usize % self.count, (key.0 >> 64) as u32)
    }
}
