//! The request that a connection should close, and how long it then has.

use std::{pin::Pin, sync::atomic::Ordering::Relaxed, time::Duration};

use futures_util::FutureExt;
use tokio::{
    sync::oneshot::{self, error::TryRecvError},
    time::{Instant, timeout, timeout_at},
};

use super::connections::ConnState;

/// A connection that is asked to close while it is silent has this long to send a request.
pub(crate) const LAST_CALL: Duration = Duration::from_millis(100);
/// After that, it is dropped once it has been silent for this long.
const LAST_WORD: Duration = Duration::from_secs(1);

pub(crate) enum Closing {
    /// The connection is asked to close by the drop of this channel's sender.
    NotHeard(oneshot::Receiver<()>),
    HeardAt(Instant),
}

impl Closing {
    pub(crate) fn was_heard(&self) -> bool {
        matches!(self, Self::HeardAt(_))
    }

    pub(crate) fn is_asked(&mut self) -> bool {
        if let Self::NotHeard(receiver) = self
            && receiver.try_recv() != Err(TryRecvError::Empty)
        {
            *self = Self::HeardAt(Instant::now());
        }
        self.was_heard()
    }

    /// Returns when it was first heard.
    pub(crate) async fn asked(&mut self) -> Instant {
        let heard = match self {
            Self::NotHeard(receiver) => receiver.map(|_| Instant::now()).await,
            Self::HeardAt(heard) => *heard,
        };
        *self = Self::HeardAt(heard);
        heard
    }

    /// Waits for a silent connection. If it is asked to close, it gets a last call.
    pub(crate) async fn unless_asked<F: Future>(
        &mut self,
        mut input: Pin<&mut F>,
    ) -> Option<F::Output> {
        let heard = tokio::select! {
            biased;
            output = &mut input => return Some(output),
            heard = self.asked() => heard,
        };
        Box::pin(timeout_at(heard + LAST_CALL, input)).await.ok()
    }
}

/// Lets hyper's connection answer what it began.
pub(crate) async fn wind_down<C: Future>(
    mut connection: Pin<&mut C>,
    shut_down: impl FnOnce(Pin<&mut C>),
    state: &ConnState,
) {
    if !state.was_used() && timeout(LAST_CALL, &mut connection).await.is_ok() {
        return;
    }
    shut_down(connection.as_mut());
    // hyper would wait for the rest of a head that a slow client never sends.
    // An HTTP/2 answer that has been handed over may still be trickling out.
    let silence = if state.was_used() { LAST_WORD } else { LAST_CALL };
    let is_active = || state.has_written.swap(false, Relaxed) || state.is_busy();
    state.has_written.store(false, Relaxed);
    while timeout(silence, &mut connection).await.is_err() && is_active() {}
}
