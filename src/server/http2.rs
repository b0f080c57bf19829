//! An HTTP/2 connection.

use std::{
    future::poll_fn,
    pin::{Pin, pin},
    task::{Context, Poll},
};

use hyper::server::conn::http2::Builder;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{io::AsyncWrite, time::timeout};

use super::{
    batched::Batched,
    client_io::{ClientIo, Stream},
    closing::{LAST_CALL, wind_down},
    conversation::Conversation,
    intake::MAX_HEAD,
    listener::Port,
    stream_tasks::{MAX_STREAMS, StreamTasks},
};
use crate::message::budget::SMALL_BODY;

pub(super) async fn speak<P: Port>(
    mut this: Conversation<'_, P>,
    mut io: Box<ClientIo<impl Stream>>,
) {
    let (state, stall_timeout) = (this.shared.1.clone(), this.protocols.stall_timeout);
    io.read_size = None;
    let io = Batched::new(io);
    let connection = Builder::new(StreamTasks { state: state.clone(), stall_timeout })
        .timer(TokioTimer::new())
        .max_concurrent_streams(MAX_STREAMS)
        .max_header_list_size(MAX_HEAD as u32)
        .max_send_buf_size(2 * SMALL_BODY)
        .keep_alive_interval(this.protocols.idle_timeout)
        .serve_connection(TokioIo::new(io.clone()), this.service(None));
    let mut sending = pin!(Sending { connection: Box::pin(connection), io: &io });
    tokio::select! {
        biased;
        () = &mut sending => {}
        _ = this.closing.asked() => {
            wind_down(sending, |mut it| it.connection.as_mut().graceful_shutdown(), &state).await
        }
    }
    // After an error, the batch has the GOAWAY that tells of it.
    let _ = timeout(LAST_CALL, poll_fn(|cx| io.poll_send(cx))).await;
}

/// Sends the batch whenever hyper has nothing more to add to it.
struct Sending<'a, C, S> {
    connection: Pin<Box<C>>,
    io: &'a Batched<S>,
}

impl<C: Future, S: AsyncWrite + Unpin> Future for Sending<'_, C, S> {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let has_ended = self.connection.as_mut().poll(cx).is_ready()
            || matches!(self.io.poll_send(cx), Poll::Ready(Err(_)));
        if has_ended { Poll::Ready(()) } else { Poll::Pending }
    }
}
