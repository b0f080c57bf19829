//! The request that a connection should close, and how long it then has.

use std::{pin::Pin, sync::atomic::Ordering::Relaxed, time::Duration};

use tokio::{sync::oneshot, time::timeout};

use super::connections::ConnState;

/// A connection that is asked to close while it is silent has this long to send a request.
pub(crate) const LAST_CALL: Duration = Duration::from_millis(100);
/// After that, it is dropped once it has been silent for this long.
const LAST_WORD: Duration = Duration::from_secs(1);

/// Dropping the channel's sender asks. None once that has been heard.
pub(crate) struct Closing(Option<oneshot::Receiver<()>>);

impl Closing {
    pub(crate) fn new(receiver: oneshot::Receiver<()>) -> Self {
        Self(Some(receiver))
    }

    pub(crate) fn was_heard(&self) -> bool {
        self.0.is_none()
    }

    pub(crate) async fn asked(&mut self) {
        if let Some(receiver) = &mut self.0 {
            let _ = receiver.await;
        }
        self.0 = None;
    }

    /// Waits for a silent connection. If it is asked to close, it gets a last call.
    pub(crate) async fn unless_asked<F: Future>(
        &mut self,
        mut input: Pin<&mut F>,
    ) -> Option<F::Output> {
        tokio::select! {
            biased;
            output = &mut input => return Some(output),
            () = self.asked() => {}
        }
        Box::pin(timeout(LAST_CALL, input)).await.ok()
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
