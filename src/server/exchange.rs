//! Counts a connection as busy from a request's head to the end of its answer.

use std::{
    pin::Pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http::{Response, StatusCode, Version, header::UPGRADE};
use hyper::body::{Body as _, Frame, SizeHint};

use super::{connections::ConnState, stream_tasks};
use crate::message::{Body, BodyError, Inbound, budget::SMALL_BODY, pace::Pace};

type Polled = Poll<Option<Result<Frame<Bytes>, BodyError>>>;

pub(crate) struct Exchange<P> {
    connection: Arc<(P, Arc<ConnState>)>,
    is_http2: bool,
}

impl<P> Exchange<P> {
    pub(crate) fn begin(connection: Arc<(P, Arc<ConnState>)>, request: &mut Inbound) -> Self {
        let (_, state) = &*connection;
        state.used(request.caller.arrived);
        state.requests.fetch_add(1, Relaxed);
        // Only the connection's own task counts.
        let number = state.begun.load(Relaxed) + 1;
        state.begun.store(number, Relaxed);
        let is_http2 = request.head.version == Version::HTTP_2;
        let has_body = !request.body.is_end_stream() && !is_http2;
        state
            .may_be_sending
            .store(has_body && !request.head.headers.contains_key(UPGRADE), Relaxed);
        state.unread_body.store(if has_body { number } else { 0 }, Relaxed);
        state.is_body_dropped.store(false, Relaxed);
        if has_body {
            let (body, state) = (request.take_body(), Some(state.clone()));
            request.body = Body::stream(RequestBody { body, number, state });
        }
        Self { connection, is_http2 }
    }

    pub(crate) fn parts(&self) -> (&P, &ConnState) {
        let (port, state) = &*self.connection;
        (port, state)
    }

    pub(crate) fn reply(self, response: Response<Body>) -> Response<Reply<P>> {
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            self.parts().1.is_upgraded.store(true, Relaxed);
        }
        response.map(|body| Reply {
            body,
            rest: Bytes::new(),
            pace: Pace::default(),
            exchange: self,
        })
    }
}

impl<P> Drop for Exchange<P> {
    fn drop(&mut self) {
        let (_, state) = self.parts();
        state.requests.fetch_sub(1, Relaxed);
    }
}

/// Tells its connection when it has been read to the end.
struct RequestBody {
    body: Body,
    number: u64,
    /// None once it has ended or broken.
    state: Option<Arc<ConnState>>,
}

impl Drop for RequestBody {
    fn drop(&mut self) {
        if let Some(state) =
            self.state.take().filter(|it| it.unread_body.load(Relaxed) == self.number)
        {
            state.is_body_dropped.store(true, Relaxed);
            state.body_ended.wake();
        }
    }
}

impl hyper::body::Body for RequestBody {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        let goes_on = matches!(&frame, Some(Ok(it)) if it.is_data()) && !self.body.is_end_stream();
        if let Some(state) = self.state.take_if(|_| !goes_on)
            && !matches!(frame, Some(Err(_)))
        {
            // The next request may have begun already.
            let _ = state.unread_body.compare_exchange(self.number, 0, Relaxed, Relaxed);
            state.body_ended.wake();
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

pub(crate) struct Reply<P> {
    body: Body,
    /// What is left of a frame that goes to an HTTP/2 client in pieces.
    rest: Bytes,
    pace: Pace,
    exchange: Exchange<P>,
}

impl<P> Reply<P> {
    /// Pieces are small, so that the time between two shows whether the client is reading.
    fn poll_http2_piece(&mut self, cx: &mut Context<'_>) -> Polled {
        let is_small = self.rest.is_empty()
            && matches!(&self.body, Body::Held(bytes) if bytes.len() <= SMALL_BODY);
        if self.rest.is_empty() {
            stream_tasks::awaits_client(None);
            match ready!(Pin::new(&mut self.body).poll_frame(cx)) {
                Some(Ok(frame)) if frame.is_data() => {
                    self.rest = frame.into_data().unwrap_or_default();
                }
                other => return Poll::Ready(other),
            }
        }
        stream_tasks::awaits_client(Some(self.exchange.parts().1.count_piece()));
        // The last two are of even size, so that neither is too short to be paced.
        let piece = self.rest.split_to(match self.rest.len() {
            left @ ..=SMALL_BODY => left,
            left => SMALL_BODY.min(left / 2),
        });
        Poll::Ready(Some(Ok(Frame::data(if is_small { piece } else { self.pace.track(piece) }))))
    }
}

impl<P> hyper::body::Body for Reply<P> {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        let this = &mut *self;
        ready!(this.pace.poll_written(cx));
        match &mut this.body {
            _ if this.exchange.is_http2 => this.poll_http2_piece(cx),
            held @ Body::Held(_) => Pin::new(held).poll_frame(cx),
            stream => Pin::new(stream)
                .poll_frame(cx)
                .map_ok(|frame| frame.map_data(|piece| this.pace.track(piece))),
        }
    }

    /// An HTTP/2 stream's task must outlive the last piece, or nothing could time it out.
    fn is_end_stream(&self) -> bool {
        let is_watched = self.exchange.is_http2 && self.pace.is_waiting();
        self.body.is_end_stream() && self.rest.is_empty() && !is_watched
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
