//! Counts a port's connections, and asks them to close.

use std::{
    collections::HashMap,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use futures_util::task::AtomicWaker;
use http::HeaderMap;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use super::closing::Closing;
use crate::{origin::Pinned, policy::key::credentials};

/// A connection that has only just opened or been used isn't idle.
const LEAST_IDLE: Duration = Duration::from_millis(250);

/// What is known of one connection.
pub(crate) struct ConnState {
    opened: Instant,
    /// Milliseconds from `opened` to the last request, plus one. 0 before the first.
    last_request: AtomicU64,
    /// The client may still be sending the body of its last HTTP/1 request.
    pub may_be_sending: AtomicBool,
    /// Requests whose answers haven't been handed over in full.
    pub requests: AtomicUsize,
    /// Bytes are waiting for the client to take them.
    pub is_writing: AtomicBool,
    /// Set by each write.
    pub has_written: AtomicBool,
    /// How many requests hyper has begun.
    pub begun: AtomicU64,
    /// The same, when it last borrowed the socket.
    begun_before_loan: AtomicU64,
    /// Wakes the connection's task when another task ends or drops a request's body.
    pub body_ended: AtomicWaker,
    /// The number of the last HTTP/1 request, while its body hasn't been read to the end. Otherwise 0.
    pub unread_body: AtomicU64,
    /// That body's reader has been dropped, so hyper skips the rest if it has come.
    pub is_body_dropped: AtomicBool,
    /// hyper has been given as many bytes as the request's head announced.
    pub has_whole_request: AtomicBool,
    /// Pieces of HTTP/2 answers that have been handed over.
    pub pieces: AtomicU64,
    /// Milliseconds from `opened` to the last of them.
    last_piece: AtomicU64,
    /// hyper has begun to close it.
    pub is_closing: AtomicBool,
    /// hyper is being made to let go of the socket, which must stay open.
    pub is_returning: AtomicBool,
    /// It carries another protocol now.
    pub is_upgraded: AtomicBool,
    /// Its own connection to the origin, once a request on it has carried NTLM or Negotiate.
    pub pinned: OnceLock<Pinned>,
}

impl ConnState {
    pub(crate) fn used(&self, at: Instant) {
        self.last_request
            .store(at.saturating_duration_since(self.opened).as_millis() as u64 + 1, Relaxed);
    }

    /// Returns the piece's number.
    pub(crate) fn count_piece(&self) -> u64 {
        self.last_piece.store(self.opened.elapsed().as_millis() as u64, Relaxed);
        self.pieces.fetch_add(1, Relaxed)
    }

    pub(crate) fn last_piece(&self) -> Instant {
        self.opened + Duration::from_millis(self.last_piece.load(Relaxed))
    }

    pub(crate) fn is_busy(&self) -> bool {
        self.requests.load(Relaxed) > 0 || self.is_writing.load(Relaxed)
    }

    pub(crate) fn begin_loan(&self) {
        self.begun_before_loan.store(self.begun.load(Relaxed), Relaxed);
        self.has_whole_request.store(false, Relaxed);
    }

    fn has_begun(&self) -> bool {
        self.begun.load(Relaxed) > self.begun_before_loan.load(Relaxed)
    }

    pub(crate) fn has_answered(&self) -> bool {
        self.has_begun() && !self.is_busy()
    }

    /// Whether hyper has read a request, to the end of its body.
    pub(crate) fn has_read_request(&self) -> bool {
        self.has_begun() && self.unread_body.load(Relaxed) == 0
    }

    /// The number of hyper's last request, if it is done with all of it and has written all of its answer.
    pub(crate) fn at_rest(&self) -> Option<u64> {
        let begun = self.begun.load(Relaxed);
        let has_skipped_body =
            self.has_whole_request.load(Relaxed) && self.is_body_dropped.load(Relaxed);
        let is_over = self.is_closing.load(Relaxed) || self.is_upgraded.load(Relaxed);
        let is_done = self.has_read_request() || (self.has_begun() && has_skipped_body);
        (is_done && !self.is_busy() && !is_over).then_some(begun)
    }

    /// Whether NTLM or Negotiate has logged it in, or does so with these headers.
    pub(crate) fn has_login(&self, headers: &HeaderMap) -> bool {
        self.pinned.get().is_some() || credentials::logs_in_connection(headers)
    }

    pub(crate) fn was_used(&self) -> bool {
        self.last_request.load(Relaxed) > 0
    }

    fn idle_since(&self) -> Instant {
        self.opened + Duration::from_millis(self.last_request.load(Relaxed))
    }
}

/// Dropping a sender asks its connection to close once it has answered what it began.
type Open = Arc<Mutex<HashMap<u64, (Arc<ConnState>, oneshot::Sender<()>)>>>;

pub(crate) struct Connections {
    open: Open,
    next: AtomicU64,
    places: Arc<Semaphore>,
    limit: usize,
}

pub(crate) struct ConnPermit {
    pub state: Arc<ConnState>,
    id: u64,
    open: Open,
    _permit: OwnedSemaphorePermit,
}

impl Drop for ConnPermit {
    fn drop(&mut self) {
        self.open.lock().remove(&self.id);
    }
}

impl Connections {
    pub(crate) fn new(limit: usize) -> Self {
        Self {
            open: Open::default(),
            next: 0.into(),
            places: Arc::new(Semaphore::new(limit)),
            limit,
        }
    }

    /// At the limit, makes room by closing the longest idle.
    pub(crate) async fn admit(&self) -> (ConnPermit, Closing) {
        let permit = loop {
            if let Ok(permit) = self.places.clone().try_acquire_owned() {
                break permit;
            }
            self.close_idle(LEAST_IDLE, self.limit.div_ceil(50));
            if let Ok(Ok(permit)) =
                tokio::time::timeout(LEAST_IDLE / 2, self.places.clone().acquire_owned()).await
            {
                break permit;
            }
        };
        let state = Arc::new(ConnState {
            opened: Instant::now(),
            last_request: 0.into(),
            may_be_sending: true.into(),
            requests: 0.into(),
            is_writing: false.into(),
            has_written: false.into(),
            begun: 0.into(),
            begun_before_loan: 0.into(),
            body_ended: AtomicWaker::new(),
            unread_body: 0.into(),
            pieces: 0.into(),
            last_piece: 0.into(),
            is_body_dropped: false.into(),
            has_whole_request: false.into(),
            is_closing: false.into(),
            is_returning: false.into(),
            is_upgraded: false.into(),
            pinned: OnceLock::new(),
        });
        let (id, (close, closing)) = (self.next.fetch_add(1, Relaxed), oneshot::channel());
        self.open.lock().insert(id, (state.clone(), close));
        (
            ConnPermit { state, id, open: self.open.clone(), _permit: permit },
            Closing::NotHeard(closing),
        )
    }

    pub(crate) fn close_idle(&self, least: Duration, most: usize) {
        let (mut open, now) = (self.open.lock(), Instant::now());
        open.values().filter(|(state, _)| state.is_busy()).for_each(|(state, _)| state.used(now));
        let mut idle: Vec<_> = open
            .iter()
            .map(|(id, (state, _))| (state.idle_since(), *id))
            .filter(|(since, _)| *since + least <= now)
            .collect();
        idle.sort_unstable();
        for (_, id) in idle.into_iter().take(most) {
            open.remove(&id);
        }
    }

    /// Asks the connections of at least this age to close once they have answered what they began.
    pub(crate) fn close_older(&self, age: Duration) {
        self.open.lock().retain(|_, (state, _)| state.opened.elapsed() < age);
    }

    /// Returns when every connection has ended.
    pub(crate) async fn close_all(&self) {
        self.open.lock().clear();
        let _ = self.places.acquire_many(self.limit as u32).await;
    }

    pub(crate) fn count(&self) -> usize {
        self.limit - self.places.available_permits()
    }
}
