//! The tier in this process's memory.

use std::{
    cell::RefCell,
    sync::{
        Arc, OnceLock, Weak,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
};

use crossbeam_utils::CachePadded;
use moka::{notification::RemovalCause, ops::compute::Op, sync::Cache};
use prometheus::IntCounter;
use thread_local::ThreadLocal;

use super::Entry;
use crate::policy::{Key, Prehashed};

const SHORTCUTS: usize = 8192;
/// moka's frequency count stops at 15. After that, it only needs to see some of a key's hits.
const COUNTED_USES: u32 = 16;
const USES_PER_REMINDER: u32 = 64;

/// A thread's own pointer to a hot entry, which spares a hit moka's shared bookkeeping.
#[derive(Clone, Default)]
struct Shortcut {
    entry: Weak<Entry>,
    /// Bits of the key other than those that chose this slot, to tell keys apart.
    check: u32,
    uses: u32,
}

/// Told of each entry that L1 drops or turns away, but not of one that is replaced.
type OnLoss = Arc<dyn Fn(&Entry) + Send + Sync>;

/// When it is full, it admits a key only on its second offer, and only if moka finds it used more
/// than what it would evict. That keeps one-off URLs from pushing out the hot set.
pub(crate) struct L1 {
    entries: Cache<Key, Arc<Entry>, Prehashed>,
    shortcuts: ThreadLocal<CachePadded<RefCell<Vec<Shortcut>>>>,
    evictions: IntCounter,
    on_loss: OnLoss,
    capacity: u64,
    /// Bits of the keys that were lately turned away.
    turned_away: OnceLock<Box<[AtomicU32]>>,
}

impl L1 {
    pub(crate) fn new(bytes: u64, evictions: IntCounter, on_loss: OnLoss) -> Self {
        let (evicted, lost) = (evictions.clone(), on_loss.clone());
        let entries = Cache::builder()
            .max_capacity(bytes)
            .weigher(|_, entry: &Arc<Entry>| entry.weight().try_into().unwrap_or(u32::MAX))
            .eviction_listener(move |_, entry: Arc<Entry>, cause| {
                entry.is_in_l1.store(false, Relaxed);
                // Two references are moka's and this one. Any other is a reader's.
                entry.set_charged(Arc::strong_count(&entry) > 2);
                evicted.inc_by((cause == RemovalCause::Size).into());
                if cause != RemovalCause::Replaced {
                    lost(&entry);
                }
            })
            .build_with_hasher(Prehashed::default());
        Self {
            entries,
            shortcuts: ThreadLocal::new(),
            evictions,
            on_loss,
            capacity: bytes,
            turned_away: OnceLock::new(),
        }
    }

    pub(crate) fn get(&self, key: Key) -> Option<Arc<Entry>> {
        let shortcuts =
            self.shortcuts.get_or(|| RefCell::new(vec![Shortcut::default(); SHORTCUTS]).into());
        let shortcut = &mut shortcuts.borrow_mut()[key.0 as usize % SHORTCUTS];
        let check = (key.0 >> 64) as u32;
        shortcut.uses = if shortcut.check == check { shortcut.uses.wrapping_add(1) } else { 0 };
        shortcut.check = check;
        if shortcut.uses > COUNTED_USES
            && !shortcut.uses.is_multiple_of(USES_PER_REMINDER)
            && let Some(entry) = shortcut.entry.upgrade()
            && entry.key == key
            && entry.is_in_l1.load(Relaxed)
        {
            return Some(entry);
        }
        let entry = self.entries.get(&key)?;
        if shortcut.uses >= COUNTED_USES {
            shortcut.entry = Arc::downgrade(&entry);
        }
        Some(entry)
    }

    /// For a request that has already missed, so an absent key isn't counted as wanted twice.
    pub(crate) fn get_again(&self, key: Key) -> Option<Arc<Entry>> {
        self.contains(key).then(|| self.get(key)).flatten()
    }

    /// Unlike `get`, doesn't count as a use.
    pub(crate) fn contains(&self, key: Key) -> bool {
        self.entries.contains_key(&key)
    }

    pub(crate) fn insert(&self, entry: Arc<Entry>) {
        let weight = entry.weight() as u64;
        let is_full = self.entries.weighted_size() + weight > self.capacity - self.capacity / 32;
        if is_full && !self.contains(entry.key) && self.is_first_sight(entry.key) {
            self.evictions.inc();
            return (self.on_loss)(&entry);
        }
        entry.is_in_l1.store(true, Relaxed);
        entry.set_charged(false);
        self.entries.insert(entry.key, entry);
        // moka evicts in batches, and a batch of large entries would overshoot by far.
        if weight > 64 << 10 {
            self.entries.run_pending_tasks();
        }
    }

    /// Under a flood of new keys moka's counts decay to zero, so they alone can't protect hot keys.
    fn is_first_sight(&self, key: Key) -> bool {
        let places =
            || (0..(self.capacity >> 10).clamp(1, 1 << 22)).map(|_| AtomicU32::new(0)).collect();
        let (seen, check) = (self.turned_away.get_or_init(places), (key.0 >> 64) as u32);
        seen[key.0 as usize % seen.len()].swap(check, Relaxed) != check
    }

    /// Inserts a grown entry again. moka reports the old one as evicted, which clears `is_in_l1`.
    pub(crate) fn weigh_again(&self, entry: &Arc<Entry>) {
        let is_in_l1 = self.if_current(entry, Op::Put(entry.clone()));
        if is_in_l1 {
            entry.is_in_l1.store(true, Relaxed);
        }
        entry.set_charged(!is_in_l1);
    }

    pub(crate) fn retain(&self, keep: impl Fn(&Entry) -> bool) {
        for (_, entry) in self.entries.iter().filter(|(_, entry)| !keep(entry)) {
            self.if_current(&entry, Op::Remove);
            // The listener took this loop's reference for a reader's.
            if Arc::strong_count(&entry) <= 2 {
                entry.set_charged(false);
            }
        }
        self.entries.run_pending_tasks();
    }

    /// Entries and bytes.
    pub(crate) fn size(&self) -> (u64, u64) {
        self.entries.run_pending_tasks();
        (self.entries.entry_count(), self.entries.weighted_size())
    }

    /// Applies the change only if the entry hasn't been replaced, and returns whether it did.
    fn if_current(&self, entry: &Arc<Entry>, change: Op<Arc<Entry>>) -> bool {
        let mut is_current = false;
        self.entries.entry(entry.key).and_compute_with(|current| {
            is_current = current.is_some_and(|current| Arc::ptr_eq(current.value(), entry));
            if is_current { change } else { Op::Nop }
        });
        is_current
    }
}
