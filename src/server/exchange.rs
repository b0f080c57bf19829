//! Counts a connection as busy from a request's head to the end of its answer.

use std::{
    pin::Pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    task::{Context, Poll},
    time::Instant,
};

use bytes::Bytes;
use hyper::body::{Frame, SizeHint};

use super::connections::Line;
use crate::origin::{Body, BodyError};

pub struct Exchange<P>(Arc<(P, Arc<Line>)>);

impl<P> Exchange<P> {
    pub fn begin(connection: Arc<(P, Arc<Line>)>, at: Instant) -> Self {
        connection.1.used(at);
        connection.1.requests.fetch_add(1, Relaxed);
        Self(connection)
    }

    pub fn parts(&self) -> (&P, &Line) {
        (&self.0.0, &self.0.1)
    }

    pub fn reply(self, body: Body) -> Reply<P> {
        Reply { body, _exchange: self }
    }
}

impl<P> Drop for Exchange<P> {
    fn drop(&mut self) {
        self.0.1.requests.fetch_sub(1, Relaxed);
    }
}

pub struct Reply<P> {
    body: Body,
    _exchange: Exchange<P>,
}

impl<P> hyper::body::Body for Reply<P> {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        Pin::new(&mut self.body).poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
