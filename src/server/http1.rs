//! An HTTP/1 connection: each head is read here, and a plain hit is answered here.
//!
//! hyper borrows the socket for any other request, and gives it back when that has been answered.
//! So an idle connection holds no buffers. The socket comes back only once hyper has taken the
//! request's whole body, so no byte of a body can be read as a head.

use std::{
    future::poll_fn,
    ops::ControlFlow::{Break, Continue},
    pin::{Pin, pin},
    sync::atomic::Ordering::Relaxed,
    task::{Context, Poll},
};

use bytes::Bytes;
use futures_util::FutureExt;
use hyper_util::rt::TokioIo;

use super::{
    client_io::{ClientIo, Share, Stream},
    closing::wind_down,
    conversation::Conversation,
    head::{self, Head, Parsed, Room},
    listener::Port,
};
use crate::message::budget::SMALL_BODY;

/// What the bytes at the start of a request call for.
enum Step {
    Read,
    Mend(Vec<u8>),
    Send { response: (Vec<u8>, Bytes), head_length: usize, is_last: bool },
    Lend { share: Share, is_upload: bool },
}

pub(super) async fn speak<P: Port>(
    mut this: Conversation<'_, P>,
    mut io: Box<ClientIo<impl Stream>>,
) {
    let mut seen = 0;
    loop {
        let has_news =
            |bytes: &[u8]| bytes.len() > seen && (seen == 0 || head::may_be_whole(bytes, seen));
        if this.closing.unless_asked(pin!(io.peek(has_news))).await.flatten().is_none() {
            return io.close().await;
        }
        seen = 0;
        match next_step(&this, io.unread()) {
            Step::Read => seen = io.unread().len(),
            Step::Mend(bytes) => io.replace_unread(bytes),
            Step::Send { response, head_length, is_last } => {
                io.consume(head_length);
                if io.send(response, is_last).await.is_err() || is_last {
                    return;
                }
            }
            Step::Lend { share, is_upload } => {
                let Some(back) = Box::pin(lend(&mut this, io, share, is_upload)).await else {
                    return;
                };
                io = back;
            }
        }
    }
}

fn next_step<P: Port>(this: &Conversation<'_, P>, bytes: &[u8]) -> Step {
    let mut room = Room::new();
    let head = match Head::parse(bytes, &mut room) {
        Parsed::Whole(head) => head,
        Parsed::Partial => return Step::Read,
        Parsed::Mended(bytes) => return Step::Mend(bytes),
        Parsed::Garbled => return Step::Lend { share: Share::Unknown, is_upload: false },
    };
    let (port, state) = &*this.shared;
    // A hit may start a refresh, which needs the spelling of names that only hyper keeps.
    let may_answer = !this.closing.was_heard() && !this.protocols.preserves_header_case;
    if may_answer && let Some(mut response) = port.answer_hit(&head, this.peer, state) {
        let is_last = head.is_last == Some(true);
        match (head.is_http11, is_last) {
            (true, true) => response.add("connection", "close"),
            (false, false) => response.add("connection", "keep-alive"),
            _ => {}
        }
        if !head.is_http11 {
            response.downgrade_to_http10();
        }
        return Step::Send { response: response.finish(), head_length: head.length, is_last };
    }
    let length = head.body_length.and_then(|body| body.checked_add(head.length as u64));
    let is_upload = head.body_length.is_none_or(|length| length > SMALL_BODY as u64);
    Step::Lend { share: length.map_or(Share::Unknown, Share::Bytes), is_upload }
}

/// Has hyper answer the next request. None if the connection ends with that.
async fn lend<P: Port, S: Stream>(
    this: &mut Conversation<'_, P>,
    mut io: Box<ClientIo<S>>,
    share: Share,
    is_upload: bool,
) -> Option<Box<ClientIo<S>>> {
    let (protocols, state) = (this.protocols, this.shared.1.clone());
    let _place = match is_upload {
        true => this.closing.unless_asked(Box::pin(protocols.uploads.take()).as_mut()).await,
        false => None,
    };
    io.lend(share);
    let is_last = this.closing.was_heard();
    let mut connection = (protocols.http1.clone().keep_alive(!is_last))
        .serve_connection(TokioIo::new(io), this.service())
        .with_upgrades();

    let until_at_rest = |cx: &mut Context<'_>| loop {
        if let Poll::Ready(ended) = connection.poll_unpin(cx) {
            return Poll::Ready(Break(ended));
        }
        let Some(last) = state.at_rest() else { return Poll::Pending };
        // hyper may have yielded just before closing. One more poll lets it show that.
        if let Poll::Ready(ended) = connection.poll_unpin(cx) {
            return Poll::Ready(Break(ended));
        }
        if state.at_rest() == Some(last) {
            return Poll::Ready(Continue(()));
        }
    };
    let flow = tokio::select! {
        biased;
        flow = poll_fn(until_at_rest) => Some(flow),
        () = this.closing.asked() => None,
    };
    if let Some(Break(ended)) = flow {
        report_end(this, ended);
        return None;
    }
    if flow.is_some() {
        // Between two requests, this ends hyper's part at once.
        Pin::new(&mut connection).graceful_shutdown();
        state.is_returning.store(true, Relaxed);
        let ended = (&mut connection).now_or_never();
        state.is_returning.store(false, Relaxed);
        if let Some(ended) = ended {
            let parts = ended.ok().and(connection.into_parts())?;
            let mut io = parts.io.into_inner();
            if io.take_back(&parts.read_buf) && !is_last {
                return Some(io);
            }
            io.close().await;
            return None;
        }
    }
    Box::pin(wind_down(Pin::new(&mut connection), |it| it.graceful_shutdown(), &state)).await;
    None
}

/// A head that hyper can't parse never reaches the port. Only the connection's error tells of it.
pub(super) fn report_end<P: Port>(this: &Conversation<'_, P>, ended: hyper::Result<()>) {
    let Some(error) = ended.err().filter(hyper::Error::is_parse) else { return };
    this.shared.0.count_unreadable();
    let peer = this.peer.ip;
    if error.is_parse_too_large() && this.protocols.large_heads.is_new(()) {
        tracing::warn!(%peer, "refused a request with over 100 headers, or a head of over 64 KiB");
    } else {
        tracing::debug!(%peer, %error, "refused a request's head");
    }
}
