//! The memory that traffic may make a sidecar hold outside L1.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::{
    sync::{Mutex, Notify},
    time::timeout,
};

/// A body up to this size is part of its request's fixed cost, which `max_connections` bounds.
/// It takes nothing from the budget, so it never waits.
pub(crate) const SMALL_BODY: usize = 16 << 10;
/// Limit: Time that a large body waits for room in the memory budget. It goes on without.
const LONGEST_WAIT: Duration = Duration::from_secs(1);

/// Each use has a fixed share, so that none can starve another.
#[derive(Clone)]
pub(crate) struct Budget {
    /// Answers being read from the origin, and large entries that are in use outside L1.
    pub answers: Account,
    /// Bodies of queries by POST, which must be held to make a key.
    pub queries: Account,
    /// Request bodies that are kept while they queue, or so that they can be sent again.
    pub uploads: Account,
    /// The Redis client's copies of entries on their way to L2.
    pub redis: Account,
    /// Large read buffers.
    pub streams: Account,
}

impl Budget {
    pub(crate) fn new(bytes: usize, max_entry: usize) -> Self {
        Self {
            answers: Account::new((bytes / 2).max(4 * max_entry)),
            queries: Account::new(bytes / 8),
            uploads: Account::new(bytes / 8),
            redis: Account::new(bytes / 8),
            streams: Account::new(bytes / 8),
        }
    }

    pub(crate) fn accounts(&self) -> [(&'static str, &Account); 5] {
        let Self { answers, queries, uploads, redis, streams } = self;
        [
            ("answers", answers),
            ("queries", queries),
            ("uploads", uploads),
            ("redis", redis),
            ("streams", streams),
        ]
    }
}

/// One share of the budget.
#[derive(Clone)]
pub(crate) struct Account(Arc<Balance>);

#[derive(Default)]
struct Balance {
    limit: usize,
    patience: Duration,
    used: AtomicUsize,
    /// Those who wait for room, in order. Only the first listens to `freed`.
    queue: Mutex<()>,
    freed: Notify,
    /// The last wait was in vain, so nobody waits until there has been room again.
    is_stuck: AtomicBool,
}

impl Account {
    fn new(limit: usize) -> Self {
        Self::with_patience(limit, LONGEST_WAIT)
    }

    pub(crate) fn with_patience(limit: usize, patience: Duration) -> Self {
        Self(Arc::new(Balance { limit, patience, ..Balance::default() }))
    }

    pub(crate) fn limit(&self) -> usize {
        self.0.limit
    }

    pub(crate) fn used(&self) -> usize {
        self.0.used.load(Relaxed)
    }

    /// For memory that is taken already. It may overdraw the account.
    pub(crate) fn charge(&self, bytes: usize) -> Reservation {
        self.0.used.fetch_add(bytes, Relaxed);
        Reservation { account: self.clone(), bytes }
    }

    /// An unused account grants any size, so that the largest entry can always pass alone.
    pub(crate) fn try_reserve(&self, bytes: usize) -> Option<Reservation> {
        let Balance { limit, used, is_stuck, .. } = &*self.0;
        let add = |used: usize| Some(used + bytes).filter(|sum| used == 0 || sum <= limit);
        used.fetch_update(Relaxed, Relaxed, add).ok()?;
        is_stuck.store(false, Relaxed);
        Some(Reservation { account: self.clone(), bytes })
    }

    pub(crate) fn has_room_for(&self, body: usize) -> bool {
        body <= SMALL_BODY || self.try_reserve(body).is_some()
    }

    /// Waits for room, but not for long.
    pub(crate) async fn reserve(&self, bytes: usize) -> Option<Reservation> {
        let Balance { patience, queue, freed, is_stuck, .. } = &*self.0;
        if is_stuck.load(Relaxed) {
            return self.try_reserve(bytes);
        }
        let room = async {
            let _turn = queue.lock().await;
            loop {
                match self.try_reserve(bytes) {
                    Some(reservation) => return reservation,
                    None => freed.notified().await,
                }
            }
        };
        Box::pin(timeout(*patience, room)).await.inspect_err(|_| is_stuck.store(true, Relaxed)).ok()
    }
}

/// Bytes that count against an account until this is dropped.
pub(crate) struct Reservation {
    account: Account,
    bytes: usize,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.account.0.used.fetch_sub(self.bytes, Relaxed);
        self.account.0.freed.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn room_goes_to_the_first_who_waits_though_a_later_one_would_fit() {
        let account = Account::new(10);
        let held = account.charge(8);
        let (mut large, mut small) = (account.reserve(9).boxed(), account.reserve(2).boxed());
        assert!((&mut large).now_or_never().is_none() && (&mut small).now_or_never().is_none());
        drop(held);
        let large = large.await.unwrap();
        assert_eq!(account.used(), 9);
        drop(large);
        assert!(small.await.is_some());
    }

    #[tokio::test]
    async fn after_a_wait_in_vain_nobody_waits_until_there_has_been_room() {
        let account = Account::new(10);
        let held = account.charge(11);
        assert!(account.reserve(1).await.is_none());
        assert!(matches!(account.reserve(1).now_or_never(), Some(None)));
        drop(held);
        let _oversized = account.reserve(50).await.unwrap();
        assert!(account.reserve(1).now_or_never().is_none());
    }
}
