//! Shares `max_concurrent` among the routes, and queues what doesn't fit.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::OriginError;
use crate::telemetry::origin::LaneMetrics;

/// A route with no limit of its own stops at this many times the slots that are still free. Alone
/// it gets four fifths, and however many routes hang, each leaves a fifth of what it found.
const HELD_PER_FREE: usize = 4;
/// Limit: Requests in a route's queue for `max_concurrent`. The stale entry, or 503.
const QUEUED_USERS_PER_ROUTE: usize = 8192;
/// Limit: Requests in a route's queue that a refresh may join. The refresh is put off.
const QUEUED_BEFORE_A_REFRESH: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Priority {
    User,
    Background,
}

/// Sorts users first, then by arrival.
type Ticket = (Priority, u64);

pub(crate) struct Slots {
    state: Mutex<State>,
    longest_wait: Duration,
}

struct State {
    free: usize,
    issued: u64,
    /// Only the routes that have someone waiting.
    queues: Vec<Queue>,
}

struct Queue {
    share: Arc<Share>,
    waiters: BTreeMap<Ticket, oneshot::Sender<()>>,
}

/// One route's part of the slots.
pub(crate) struct Share {
    limit: Option<usize>,
    /// Changes only under the lock of `Slots`.
    held: AtomicUsize,
    metrics: LaneMetrics,
}

impl Share {
    pub(crate) fn new(limit: Option<usize>, metrics: LaneMetrics) -> Arc<Self> {
        Arc::new(Self { limit, held: AtomicUsize::new(0), metrics })
    }

    fn may_take_one_of(&self, free: usize) -> bool {
        match (self.limit, self.held.load(Relaxed)) {
            (Some(limit), held) => free > 0 && held < limit,
            (None, 0) => free > 0,
            (None, held) => free > 1 && held < HELD_PER_FREE * free,
        }
    }
}

/// A slot, or a place in the queue for one. Dropping it gives back whichever it is by then.
pub(crate) struct Slot<'a> {
    slots: &'a Slots,
    share: &'a Arc<Share>,
    ticket: Option<Ticket>,
}

impl Slots {
    pub(crate) fn new(total: usize, longest_wait: Duration) -> Self {
        let state = State { free: total, issued: 0, queues: Vec::new() };
        Self { state: Mutex::new(state), longest_wait }
    }

    pub(crate) fn longest_wait(&self) -> Duration {
        self.longest_wait
    }

    pub(crate) async fn take<'a>(
        &'a self,
        share: &'a Arc<Share>,
        priority: Priority,
    ) -> Result<Slot<'a>, OriginError> {
        let (ticket, granted) = {
            let mut state = self.state.lock();
            // This jumps no queue: whoever could use a free slot was given one when it came free.
            if share.may_take_one_of(state.free) {
                state.free -= 1;
                share.held.fetch_add(1, Relaxed);
                return Ok(Slot { slots: self, share, ticket: None });
            }
            state.enqueue(share, priority)?
        };
        let mut slot = Slot { slots: self, share, ticket: Some(ticket) };
        match tokio::time::timeout(self.longest_wait, granted).await {
            Ok(Ok(())) => {
                slot.ticket = None;
                Ok(slot)
            }
            _ => Err(OriginError::Overloaded),
        }
    }
}

impl State {
    fn queue_of(&self, share: &Arc<Share>) -> Option<usize> {
        self.queues.iter().position(|queue| Arc::ptr_eq(&queue.share, share))
    }

    fn enqueue(
        &mut self,
        share: &Arc<Share>,
        priority: Priority,
    ) -> Result<(Ticket, oneshot::Receiver<()>), OriginError> {
        let index = self.queue_of(share).unwrap_or_else(|| {
            self.queues.push(Queue { share: share.clone(), waiters: BTreeMap::new() });
            self.queues.len() - 1
        });
        let room = match priority {
            Priority::User => QUEUED_USERS_PER_ROUTE,
            Priority::Background => QUEUED_BEFORE_A_REFRESH,
        };
        let waiters = &mut self.queues[index].waiters;
        if waiters.len() >= room {
            return Err(OriginError::Overloaded);
        }
        self.issued += 1;
        let ticket = (priority, self.issued);
        let (grant, granted) = oneshot::channel();
        waiters.insert(ticket, grant);
        share.metrics.queued.inc();
        Ok((ticket, granted))
    }

    fn dequeue(&mut self, index: usize, ticket: Ticket) -> Option<oneshot::Sender<()>> {
        let queue = &mut self.queues[index];
        let grant = queue.waiters.remove(&ticket)?;
        queue.share.metrics.queued.dec();
        if queue.waiters.is_empty() {
            self.queues.swap_remove(index);
        }
        Some(grant)
    }

    /// Users go before refreshes, and among equals the route that holds least.
    fn next_in_line(&self) -> Option<(usize, Ticket)> {
        let queues = self.queues.iter().enumerate();
        queues
            .filter(|(_, queue)| queue.share.may_take_one_of(self.free))
            .filter_map(|(index, queue)| Some((index, *queue.waiters.first_key_value()?.0)))
            .min_by_key(|&(index, (priority, arrival))| {
                (priority, self.queues[index].share.held.load(Relaxed), arrival)
            })
    }

    fn release(&mut self, share: &Share) {
        self.free += 1;
        share.held.fetch_sub(1, Relaxed);
        while let Some((index, ticket)) = self.next_in_line() {
            self.free -= 1;
            self.queues[index].share.held.fetch_add(1, Relaxed);
            if let Some(grant) = self.dequeue(index, ticket) {
                // A waiter that is just leaving will miss its ticket, and release the slot.
                let _ = grant.send(());
            }
        }
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        let mut state = self.slots.state.lock();
        let place = self.ticket.and_then(|ticket| Some((state.queue_of(self.share)?, ticket)));
        if place.and_then(|(index, ticket)| state.dequeue(index, ticket)).is_none() {
            state.release(self.share);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::{Priority::*, *};
    use crate::telemetry::{Catalogue, origin::OriginMetrics};

    fn slots(total: usize) -> Slots {
        Slots::new(total, Duration::from_secs(60))
    }

    fn share(limit: Option<usize>) -> Arc<Share> {
        Share::new(limit, OriginMetrics::new(&Catalogue::default()).lane("/"))
    }

    fn take_all<'a>(slots: &'a Slots, share: &'a Arc<Share>) -> Vec<Slot<'a>> {
        std::iter::from_fn(|| slots.take(share, User).now_or_never()?.ok()).collect()
    }

    #[tokio::test]
    async fn each_greedy_route_leaves_room_for_the_next() {
        let (slots, shares) =
            (slots(256), [share(None), share(Some(10)), share(None), share(None)]);
        let held: Vec<_> = shares.iter().map(|share| take_all(&slots, share)).collect();
        assert_eq!(held.iter().map(Vec::len).collect::<Vec<_>>(), [205, 10, 33, 7]);
    }

    #[tokio::test]
    async fn a_refresh_gives_way_to_a_later_user() {
        let (slots, share) = (slots(1), share(None));
        let held = take_all(&slots, &share);
        let mut refresh = Box::pin(slots.take(&share, Background));
        let mut user = Box::pin(slots.take(&share, User));
        assert!((&mut refresh).now_or_never().is_none() && (&mut user).now_or_never().is_none());

        drop(held);
        assert!((&mut refresh).now_or_never().is_none());
        drop(user.await.unwrap());
        assert!(refresh.await.is_ok());
    }

    #[tokio::test]
    async fn a_waiter_that_leaves_as_its_turn_comes_loses_no_slot() {
        let (slots, share) = (slots(1), share(None));
        let held = take_all(&slots, &share);
        let mut waiter = Box::pin(slots.take(&share, User));
        assert!((&mut waiter).now_or_never().is_none());
        drop(held);
        drop(waiter);
        assert_eq!((take_all(&slots, &share).len(), share.metrics.queued.get()), (1, 0));
    }

    #[tokio::test]
    async fn a_full_queue_refuses_at_once() {
        let (slots, share) = (slots(1), share(None));
        let _held = take_all(&slots, &share);
        let mut waiters: Vec<_> =
            (0..QUEUED_USERS_PER_ROUTE).map(|_| Box::pin(slots.take(&share, User))).collect();
        assert!(waiters.iter_mut().all(|waiter| waiter.now_or_never().is_none()));
        let refused = slots.take(&share, User).now_or_never();
        assert!(matches!(refused, Some(Err(OriginError::Overloaded))));
    }
}
