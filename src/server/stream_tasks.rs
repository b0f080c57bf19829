//! Runs the streams of an HTTP/2 connection, and resets one whose client takes none of its answer.
//!
//! hyper doesn't poll a body while it waits for the client's window, so the timer can't be in the
//! body. It is in the stream's task, whose end makes hyper reset the stream.

use std::{
    cell::Cell,
    future::poll_fn,
    sync::{Arc, atomic::Ordering::Relaxed},
    task::{Poll, ready},
    time::Duration,
};

use futures_util::FutureExt;
use hyper::rt::Executor;
use tokio::time::{Instant, sleep};

use super::connections::ConnState;

/// Limit: Streams on an HTTP/2 connection. The client waits, or the stream is refused.
pub(crate) const MAX_STREAMS: u32 = 200;
/// Streams take turns on a slow connection. One that has seen this many pieces of others go by
/// isn't waiting for its turn.
const PASSED_OVER: u64 = 2 * MAX_STREAMS as u64;

tokio::task_local! {
    static AWAITED_PIECE: Cell<Option<u64>>;
}

/// Says which of the connection's pieces this task's client has yet to take, if any.
pub(crate) fn awaits_client(piece: Option<u64>) {
    let _ = AWAITED_PIECE.try_with(|awaited| awaited.set(piece));
}

#[derive(Clone)]
pub(crate) struct StreamTasks {
    pub state: Arc<ConnState>,
    pub stall_timeout: Duration,
}

impl<F: Future<Output = ()> + Send + 'static> Executor<F> for StreamTasks {
    fn execute(&self, stream: F) {
        let Self { state, stall_timeout } = self.clone();
        let (mut stream, mut timer, mut timed_piece) = (Box::pin(stream), None, None);
        let watched = poll_fn(move |cx| {
            if stream.as_mut().poll(cx).is_ready() {
                return Poll::Ready(());
            }
            let Some(piece) = AWAITED_PIECE.with(Cell::get) else { return Poll::Pending };
            let timer = timer.get_or_insert_with(|| Box::pin(sleep(stall_timeout)));
            if timed_piece.replace(piece) != Some(piece) {
                timer.as_mut().reset(Instant::now() + stall_timeout);
            }
            loop {
                ready!(timer.as_mut().poll(cx));
                let end = Instant::from(state.last_piece() + stall_timeout);
                if end <= Instant::now() || state.pieces.load(Relaxed) - piece > PASSED_OVER {
                    return Poll::Ready(());
                }
                timer.as_mut().reset(end);
            }
        });
        // A hit is done after one poll, and needs no task.
        let mut stream = Box::pin(AWAITED_PIECE.scope(Cell::new(None), watched));
        if stream.as_mut().now_or_never().is_none() {
            tokio::spawn(stream);
        }
    }
}
