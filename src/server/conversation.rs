//! One client's connection, from its first byte to its last.
//!
//! An idle HTTP/1 connection is parked: the socket is taken back from hyper, whose buffers are
//! freed, and hyper gets it anew when the next request begins to arrive.

use std::{
    convert::Infallible,
    future::poll_fn,
    ops::ControlFlow::{Break, Continue},
    pin::{Pin, pin},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    task::{Context, Poll},
    time::{Duration, Instant},
};

use futures_util::FutureExt;
use http::{Request, Response};
use hyper::{
    body::Incoming,
    server::conn::{http1, http2},
    service::{Service, service_fn},
};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt},
    sync::oneshot,
    time::timeout,
};

use super::{
    client_io::ClientIo,
    connections::{ConnPermit, ConnState},
    exchange::{Exchange, Reply},
    intake::MAX_HEAD,
    listener::Port,
    stream_tasks::{MAX_STREAMS, StreamTasks},
    upload_places::UploadPlaces,
};
use crate::{
    config::Config,
    message::{
        Body, Caller, Inbound, Peer,
        budget::{Account, Reservation, SMALL_BODY},
        read_size::ReadSize,
    },
    telemetry::{Again, LogOnce},
};

const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
/// Limit: HTTP/1 connections that keep their buffers. Further ones are parked as soon as they are
/// idle: they stay open, without buffers.
const MAX_AWAKE: usize = 1024;
/// A connection that is asked to close while it is silent has this long to send a request.
const LAST_CALL: Duration = Duration::from_millis(100);
/// After that, it is dropped once it has been silent for this long.
const LAST_WORD: Duration = Duration::from_secs(1);

/// What a port's connections have in common.
pub(crate) struct Protocols {
    http1: http1::Builder,
    /// The HTTP/1 connections that hyper has.
    awake: AtomicUsize,
    uploads: UploadPlaces,
    /// For read buffers.
    account: Account,
    large_heads: LogOnce,
    idle_timeout: Duration,
    stall_timeout: Duration,
}

impl Protocols {
    pub(crate) fn new(Config { server, origin, .. }: &Config, account: Account) -> Self {
        let mut http1 = http1::Builder::new();
        // The sweep closes idle connections. hyper's own time-out would set a timer for each request.
        http1.header_read_timeout(None).max_buf_size(MAX_HEAD);
        http1.preserve_header_case(origin.preserve_header_case);
        let (idle_timeout, stall_timeout) = (server.idle_timeout.0, server.stall_timeout.0);
        Self {
            http1,
            awake: 0.into(),
            uploads: UploadPlaces::new(),
            account,
            large_heads: LogOnce::new(Again::After(Duration::from_secs(600))),
            idle_timeout,
            stall_timeout,
        }
    }

    pub(crate) fn awake(&self) -> usize {
        self.awake.load(Relaxed)
    }
}

pub(crate) struct Conversation<'a, P> {
    protocols: &'a Protocols,
    shared: Arc<(P, Arc<ConnState>)>,
    peer: Peer,
    closing: oneshot::Receiver<()>,
}

impl<'a, P: Port> Conversation<'a, P> {
    pub(crate) async fn hold(
        protocols: &'a Protocols,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        peer: Peer,
        permit: ConnPermit,
        closing: oneshot::Receiver<()>,
        port: P,
    ) {
        let shared = Arc::new((port, permit.state.clone()));
        let mut this = Self { protocols, shared, peer, closing };
        let read_size = ReadSize::new(protocols.account.clone());
        let mut io = ClientIo::new(stream, permit, read_size, protocols.stall_timeout);
        let tells = |it: &[u8]| it.len() >= HTTP2_PREFACE.len() || !HTTP2_PREFACE.starts_with(it);
        let first = unless_closed(pin!(io.peek(tells)), &mut this.closing).await.flatten();
        if first.is_some_and(|first| first.starts_with(HTTP2_PREFACE)) {
            return Box::pin(this.speak_http2(io)).await;
        }
        let mut has_request = first.is_some();
        while has_request {
            let place = protocols.uploads.take(io.unread());
            let place = unless_closed(Box::pin(place).as_mut(), &mut this.closing).await.flatten();
            let Some(parked) = Box::pin(this.speak_http1(io, place)).await else { return };
            io = parked;
            let next = pin!(io.peek(|unread| !unread.is_empty()));
            has_request = unless_closed(next, &mut this.closing).await.flatten().is_some();
        }
        let _ = Box::pin(timeout(LAST_CALL, io.shutdown())).await;
    }

    /// Returns the connection if it was parked, and None if it has ended.
    /// `place` is held until the first request has been answered.
    async fn speak_http1<S>(
        &mut self,
        io: ClientIo<S>,
        mut place: Option<Reservation>,
    ) -> Option<ClientIo<S>>
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let (protocols, state) = (self.protocols, self.shared.1.clone());
        protocols.awake.fetch_add(1, Relaxed);
        scopeguard::defer! { protocols.awake.fetch_sub(1, Relaxed); }
        let mut connection = protocols
            .http1
            .serve_connection(TokioIo::new(io), service(self.shared.clone(), self.peer))
            .with_upgrades();

        let (begun_before, mut is_registered) = (state.begun.load(Relaxed), false);
        state.should_park.store(false, Relaxed);
        // The number of the last request, if all of it has been read and all of its answer written.
        let at_rest = || {
            let is_quiet = !state.is_busy() && state.unread_body.load(Relaxed) == 0;
            Some(state.begun.load(Relaxed))
                .filter(|begun| is_quiet && *begun > begun_before && state.may_park.load(Relaxed))
        };
        let until_idle = |cx: &mut Context<'_>| loop {
            if let Poll::Ready(ended) = connection.poll_unpin(cx) {
                return Poll::Ready(Break(ended));
            }
            place.take_if(|_| state.begun.load(Relaxed) > begun_before && !state.is_busy());
            let is_asked =
                state.should_park.load(Relaxed) && state.should_park.swap(false, Relaxed);
            if is_asked || !is_registered {
                state.task.register(cx.waker());
                is_registered = true;
            }
            let is_wanted = is_asked || protocols.awake() > MAX_AWAKE;
            let Some(last) = is_wanted.then(at_rest).flatten() else { return Poll::Pending };
            // hyper may have yielded just before closing. One more poll lets it show that.
            if let Poll::Ready(ended) = connection.poll_unpin(cx) {
                return Poll::Ready(Break(ended));
            }
            if at_rest() == Some(last) {
                return Poll::Ready(Continue(()));
            }
        };
        let is_idle = tokio::select! {
            biased;
            flow = poll_fn(until_idle) => match flow {
                Continue(()) => true,
                Break(ended) => {
                    self.report_end(ended);
                    return None;
                }
            },
            _ = &mut self.closing => false,
        };
        if is_idle {
            // Between two requests, this ends hyper's part at once.
            Pin::new(&mut connection).graceful_shutdown();
            state.is_parking.store(true, Relaxed);
            let ended = (&mut connection).now_or_never();
            state.is_parking.store(false, Relaxed);
            if let Some(ended) = ended {
                let parts = ended.ok().and(connection.into_parts())?;
                let mut io = parts.io.into_inner();
                io.rewind(&parts.read_buf);
                return Some(io);
            }
        }
        wind_down(Pin::new(&mut connection), |it| it.graceful_shutdown(), &state).await;
        None
    }

    /// A head that hyper can't parse never reaches the port. Only the connection's error tells of it.
    fn report_end(&self, ended: hyper::Result<()>) {
        let Some(error) = ended.err().filter(hyper::Error::is_parse) else { return };
        self.shared.0.count_unreadable();
        let peer = self.peer.ip;
        if error.is_parse_too_large() && self.protocols.large_heads.is_new(()) {
            tracing::warn!(%peer, "refused a request with over 100 headers, or a head of over 64 KiB");
        } else {
            tracing::debug!(%peer, %error, "refused a request's head");
        }
    }

    async fn speak_http2<S>(self, mut io: ClientIo<S>)
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let Self { protocols, shared, peer, closing } = self;
        let (state, stall_timeout) = (shared.1.clone(), protocols.stall_timeout);
        io.read_size = None;
        let mut connection = pin!(
            http2::Builder::new(StreamTasks { state: state.clone(), stall_timeout })
                .timer(TokioTimer::new())
                .max_concurrent_streams(MAX_STREAMS)
                .max_header_list_size(MAX_HEAD as u32)
                .max_send_buf_size(2 * SMALL_BODY)
                .keep_alive_interval(protocols.idle_timeout)
                .serve_connection(TokioIo::new(io), service(shared, peer))
        );
        tokio::select! {
            biased;
            _ = &mut connection => {}
            _ = closing => wind_down(connection, |it| it.graceful_shutdown(), &state).await,
        }
    }
}

fn service<P: Port>(
    shared: Arc<(P, Arc<ConnState>)>,
    peer: Peer,
) -> impl Service<
    Request<Incoming>,
    Response = Response<Reply<P>>,
    Error = Infallible,
    Future: Send + 'static,
> {
    service_fn(move |request: Request<Incoming>| {
        let (head, body) = request.into_parts();
        let caller = Caller { peer, arrived: Instant::now() };
        let mut request = Inbound { head, body: Body::Incoming(body), caller };
        let exchange = Exchange::begin(shared.clone(), &mut request);
        async move {
            let (port, state) = exchange.parts();
            let response = port.respond(&mut request, state).await;
            Ok(response.map(|body| exchange.reply(body)))
        }
    })
}

/// Waits for a silent connection. If it is asked to close, it gets a last call, and stays asked.
pub(crate) async fn unless_closed<F: Future>(
    mut input: Pin<&mut F>,
    closing: &mut oneshot::Receiver<()>,
) -> Option<F::Output> {
    tokio::select! {
        biased;
        output = &mut input => return Some(output),
        _ = &mut *closing => {}
    }
    *closing = oneshot::channel().1;
    Box::pin(timeout(LAST_CALL, input)).await.ok()
}

/// Lets a connection answer what it began.
async fn wind_down<C: Future>(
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
