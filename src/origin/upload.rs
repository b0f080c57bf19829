//! Request bodies on their way to the origin, and whose fault it is when one stalls.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use futures_util::{FutureExt, future::BoxFuture};
use http::{
    Request, StatusCode,
    header::{EXPECT, TRAILER},
};
use hyper::body::{Body as _, Frame, SizeHint};
use tokio::{
    sync::{Notify, Semaphore, watch},
    time::{Instant, timeout, timeout_at},
};

use super::OriginError;
use crate::message::{
    Body, BodyError,
    budget::Account,
    collect::{Collected, Reserve, collect},
    pace::Pace,
};

/// A body up to this size is read before it takes a slot, so that a slow sender holds none.
const MAX_HELD: usize = 64 * 1024;
/// Limit: Time for a client to send a small body, or the next part of a large one. 400.
const CLIENT_PATIENCE: Duration = Duration::from_secs(60);
/// An origin that ignores `Expect` waits for the body, so it is sent after this long anyway.
const CONTINUE_PATIENCE: Duration = Duration::from_secs(1);

/// Bodies that are still arriving may hold half of the slots.
pub(crate) fn permits(slots: usize) -> Semaphore {
    Semaphore::new((slots / 2).max(1))
}

/// Turns an empty or small body into `Body::Held`. Any other is left to stream, as is one for
/// which the budget has no room.
pub(crate) async fn hold_if_small(
    request: &mut Request<Body>,
    account: &Account,
) -> Result<(), OriginError> {
    let is_small = |request: &Request<Body>| {
        request.body().size_hint().exact().is_some_and(|length| length <= MAX_HELD as u64)
            && !request.headers().contains_key(EXPECT)
            && !request.headers().contains_key(TRAILER)
    };
    if request.body().is_end_stream() {
        *request.body_mut() = Body::empty();
    } else if !matches!(request.body(), Body::Held(_)) && is_small(request) {
        let body = std::mem::replace(request.body_mut(), Body::empty());
        let read = collect(body, account, Reserve::Ahead, MAX_HELD, 2 * CLIENT_PATIENCE);
        *request.body_mut() = match Box::pin(timeout(CLIENT_PATIENCE, read)).await {
            Ok(Collected::Whole(bytes)) => Body::Held(bytes),
            Ok(Collected::Unfinished(body, _)) => body,
            Ok(Collected::Broken(_)) | Err(_) => return Err(OriginError::BadRequestBody),
        };
    }
    Ok(())
}

#[derive(Clone, Copy, PartialEq)]
enum Turn {
    Origin,
    Client,
    Sent,
    Broke,
}

/// Whose turn it is to move a streaming body on, and since when.
pub(crate) struct Progress(watch::Receiver<(Turn, Instant)>);

impl Progress {
    /// Wraps the request's body. With `Expect`, it isn't read before the origin asks for it, and
    /// it is that first read which makes hyper send the client its `100 Continue`.
    pub(crate) fn track(request: &mut Request<Body>) -> Self {
        let go_ahead = request.headers().contains_key(EXPECT).then(|| go_ahead(request));
        let (turn, progress) = watch::channel((Turn::Origin, Instant::now()));
        let body = std::mem::replace(request.body_mut(), Body::empty());
        *request.body_mut() = Body::stream(Upload { body, go_ahead, turn, pace: Pace::default() });
        Self(progress)
    }

    pub(crate) fn broke(&self) -> bool {
        self.0.borrow().0 == Turn::Broke
    }

    /// Ends when the whole body is sent. The origin has `patience` to take each part.
    pub(crate) async fn sent(&mut self, patience: Duration) -> Result<(), OriginError> {
        loop {
            let (turn, since) = *self.0.borrow_and_update();
            let (patience, stalled) = match turn {
                Turn::Sent => return Ok(()),
                Turn::Broke => return Err(OriginError::BadRequestBody),
                Turn::Origin => (patience + CONTINUE_PATIENCE, OriginError::Timeout),
                Turn::Client => (CLIENT_PATIENCE, OriginError::BadRequestBody),
            };
            match timeout_at(since + patience, self.0.changed()).await {
                Ok(Ok(())) => {}
                // hyper drops a body as soon as it has sent the stated length.
                Ok(Err(_dropped)) => return Ok(()),
                Err(_elapsed) => return Err(stalled),
            }
        }
    }
}

/// A request extension that lets its body go.
#[derive(Clone)]
struct GoAhead(Arc<Notify>);

/// Over HTTP/2, hyper doesn't report the origin's `100 Continue`, so Seawall gives its own.
pub(crate) fn continue_at_once(request: &mut Request<Body>) {
    request.headers_mut().remove(EXPECT);
    if let Some(GoAhead(ask)) = request.extensions().get() {
        ask.notify_one();
    }
}

fn go_ahead(request: &mut Request<Body>) -> BoxFuture<'static, ()> {
    let asked = Arc::new(Notify::new());
    let ask = asked.clone();
    request.extensions_mut().insert(GoAhead(asked.clone()));
    hyper::ext::on_informational(request, move |response| {
        if response.status() == StatusCode::CONTINUE {
            ask.notify_one();
        }
    });
    async move { timeout(CONTINUE_PATIENCE, asked.notified()).await.unwrap_or(()) }.boxed()
}

struct Upload {
    body: Body,
    go_ahead: Option<BoxFuture<'static, ()>>,
    turn: watch::Sender<(Turn, Instant)>,
    pace: Pace,
}

impl hyper::body::Body for Upload {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        if let Some(go_ahead) = &mut self.go_ahead {
            std::task::ready!(go_ahead.poll_unpin(cx));
            self.go_ahead = None;
        }
        std::task::ready!(self.pace.poll_written(cx));
        let polled = Pin::new(&mut self.body).poll_frame(cx);
        let turn = match &polled {
            Poll::Pending if self.turn.borrow().0 == Turn::Client => return polled,
            Poll::Pending => Turn::Client,
            Poll::Ready(Some(Ok(_))) => Turn::Origin,
            Poll::Ready(Some(Err(_))) => Turn::Broke,
            Poll::Ready(None) => Turn::Sent,
        };
        self.turn.send_replace((turn, Instant::now()));
        polled.map_ok(|frame| frame.map_data(|piece| self.pace.track(piece)))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
