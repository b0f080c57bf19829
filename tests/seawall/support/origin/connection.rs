//! One connection to the mock origin: hyper speaks, unless a reply wants the bare socket.

use std::{convert::Infallible, future::pending, sync::Arc};

use bytes::Bytes;
use futures_util::stream;
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::{Request, Response, body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{io::AsyncWriteExt, net::TcpStream, sync::mpsc};

use super::{Seen, State, reply::Content};

type Body = UnsyncBoxBody<Bytes, Infallible>;

pub(super) async fn serve(mut socket: TcpStream, state: Arc<State>) {
    let connection = {
        let mut load = state.load.lock();
        load.connections += 1;
        load.connections
    };
    let (take_over, mut taken_over) = mpsc::unbounded_channel();
    let service =
        service_fn(|request| respond(request, connection, state.clone(), take_over.clone()));
    let raw = tokio::select! {
        _ = http1::Builder::new().serve_connection(TokioIo::new(&mut socket), service) => None,
        raw = taken_over.recv() => raw,
    };
    if let Some(raw) = raw {
        socket.write_all(&raw).await.ok();
        socket.shutdown().await.ok();
    }
}

async fn respond(
    request: Request<Incoming>,
    connection: usize,
    state: Arc<State>,
    take_over: mpsc::UnboundedSender<Bytes>,
) -> hyper::Result<Response<Body>> {
    let _busy = Busy::new(&state);
    let (head, body) = request.into_parts();
    let reply = state.answer(Seen::new(head, body.collect().await?.to_bytes(), connection)).await;
    let body = match reply.content {
        Content::Whole(bytes) => Full::new(bytes).boxed_unsync(),
        Content::Fed(frames) => {
            let mut frames = frames.lock().take().expect("a streamed reply is sent only once");
            let frames = stream::poll_fn(move |cx| frames.poll_recv(cx).map(|frame| frame.map(Ok)));
            StreamBody::new(frames).boxed_unsync()
        }
        Content::Raw(bytes) => {
            take_over.send(bytes).ok();
            pending().await
        }
    };
    let mut response = Response::new(body);
    *response.status_mut() = reply.status;
    *response.headers_mut() = reply.headers;
    Ok(response)
}

/// Counts a request as in flight until it is answered or its client hangs up.
struct Busy<'a>(&'a State);

impl<'a> Busy<'a> {
    fn new(state: &'a State) -> Self {
        let mut load = state.load.lock();
        load.in_flight += 1;
        load.peak = load.peak.max(load.in_flight);
        Self(state)
    }
}

impl Drop for Busy<'_> {
    fn drop(&mut self) {
        self.0.load.lock().in_flight -= 1;
    }
}
