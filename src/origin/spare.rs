//! A copy of a request, in case it has to be sent again.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http::{Request, request::Parts};
use hyper::body::{Frame, SizeHint};
use parking_lot::Mutex;

use crate::message::{
    Body, BodyError,
    budget::{Account, Reservation, SMALL_BODY},
};

/// A stream that the origin refuses gets no more than its first flow-control window, which is
/// 64 KiB unless the origin has raised it.
///
/// Limit: Size of a streaming request body that is kept to send again. 502, if the origin refuses
/// the stream after more.
const MAX_KEPT: usize = 256 << 10;

pub(crate) struct Spare {
    head: Parts,
    body: SpareBody,
}

enum SpareBody {
    Held(Bytes),
    Streaming(Arc<Mutex<Recording>>),
}

/// A streaming body, and the part of it that has been sent.
struct Recording {
    /// None once the next attempt has taken it.
    rest: Option<Body>,
    /// None once it is too much to keep, or no longer needed.
    sent: Option<Sent>,
}

struct Sent {
    pieces: Vec<Bytes>,
    account: Account,
    reservations: Vec<Reservation>,
}

impl Sent {
    /// None if it is too much to keep.
    fn with(mut self, piece: &Bytes) -> Option<Self> {
        let kept = length(&self.pieces);
        (self.pieces.len() < 256 && kept < MAX_KEPT).then_some(())?;
        if kept + piece.len() > SMALL_BODY {
            self.reservations.push(self.account.try_reserve(piece.len())?);
        }
        // A clone would count as unwritten, and hold up the next piece.
        self.pieces.push(Bytes::copy_from_slice(piece));
        Some(self)
    }
}

/// The body of one attempt: what an earlier one had sent, and then the rest.
struct Recorder {
    replay: std::vec::IntoIter<Bytes>,
    recording: Arc<Mutex<Recording>>,
}

impl Spare {
    pub(crate) fn of(request: &mut Request<Body>, account: &Account) -> Self {
        let (mut head, ()) = Request::new(()).into_parts();
        (head.method, head.uri) = (request.method().clone(), request.uri().clone());
        (head.headers, head.extensions) = (request.headers().clone(), request.extensions().clone());
        let body = match request.body_mut() {
            Body::Held(bytes) => SpareBody::Held(bytes.clone()),
            body => {
                let rest = Some(std::mem::replace(body, Body::empty()));
                let sent =
                    Sent { pieces: Vec::new(), account: account.clone(), reservations: Vec::new() };
                let recording = Arc::new(Mutex::new(Recording { rest, sent: Some(sent) }));
                *body = Body::stream(Recorder {
                    replay: Vec::new().into_iter(),
                    recording: recording.clone(),
                });
                SpareBody::Streaming(recording)
            }
        };
        Self { head, body }
    }

    /// None if too much of its body has gone.
    pub(crate) fn request(&self) -> Option<Request<Body>> {
        let body = match &self.body {
            SpareBody::Held(bytes) => Body::Held(bytes.clone()),
            SpareBody::Streaming(recording) => {
                let mut recording = recording.lock();
                let replay = recording.sent.take()?.pieces.into_iter();
                let rest = Recording { rest: recording.rest.take(), sent: None };
                Body::stream(Recorder { replay, recording: Arc::new(Mutex::new(rest)) })
            }
        };
        Some(Request::from_parts(self.head.clone(), body))
    }
}

impl Drop for Spare {
    fn drop(&mut self) {
        if let SpareBody::Streaming(recording) = &self.body {
            recording.lock().sent = None;
        }
    }
}

impl hyper::body::Body for Recorder {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        if let Some(piece) = self.replay.next() {
            return Poll::Ready(Some(Ok(Frame::data(piece))));
        }
        let Recording { rest, sent } = &mut *self.recording.lock();
        let Some(rest) = rest else { return Poll::Ready(Some(Err("it was sent again".into()))) };
        let Some(frame) = ready!(Pin::new(rest).poll_frame(cx)) else { return Poll::Ready(None) };
        let piece = frame.as_ref().ok().and_then(Frame::data_ref);
        *sent = sent.take().zip(piece).and_then(|(sent, piece)| sent.with(piece));
        Poll::Ready(Some(frame))
    }

    fn size_hint(&self) -> SizeHint {
        let replayed = length(self.replay.as_slice());
        let rest = &self.recording.lock().rest;
        rest.as_ref().map_or_else(SizeHint::new, |rest| rest.size_hint_after(replayed))
    }
}

fn length(pieces: &[Bytes]) -> usize {
    pieces.iter().map(Bytes::len).sum()
}
