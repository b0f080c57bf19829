//! A client's connection, as the head reader and hyper read and write it.

use std::{
    cell::RefCell,
    future::poll_fn,
    io::{self, IoSlice},
    mem::MaybeUninit,
    pin::Pin,
    sync::atomic::Ordering::Relaxed,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::{Buf, Bytes};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream, ReadBuf},
    net::TcpStream,
    time::{Instant, Sleep, sleep, timeout},
};
use tokio_rustls::server::TlsStream;

use super::{closing::LAST_CALL, connections::ConnPermit};
use crate::message::{read_size::ReadSize, wire::MAX_JOINED};

/// Enough for nearly every head.
const PEEK: usize = 4 << 10;
/// How long a closing connection waits for more of a body that nobody will read.
const LINGER_SILENCE: Duration = Duration::from_secs(2);

thread_local! {
    static JOINED: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

pub(crate) trait Stream: AsyncRead + AsyncWrite + Unpin + Send + 'static {
    /// Sends what it can of the connection's last bytes, to leave in one packet with its close.
    fn send_with_close(&self, _last: &[u8]) -> usize {
        0
    }
}

impl Stream for TcpStream {
    #[cfg(target_os = "linux")]
    fn send_with_close(&self, last: &[u8]) -> usize {
        let flags = libc::MSG_MORE | libc::MSG_NOSIGNAL;
        socket2::SockRef::from(self).send_with_flags(last, flags).unwrap_or(0)
    }
}

impl Stream for Box<TlsStream<TcpStream>> {}
impl Stream for DuplexStream {}

/// How much hyper may read of an HTTP/1 connection: one request, so that it never sees the next head.
#[derive(Clone, Copy)]
pub(crate) enum Share {
    /// The request's length, or what is left of it.
    Bytes(u64),
    /// Whatever comes until its body has ended.
    Unknown,
}

pub(crate) struct ClientIo<S> {
    stream: S,
    /// What was read ahead of hyper, from `start` on. Freed whenever it is used up.
    buffer: Vec<u8>,
    start: usize,
    /// None for HTTP/2.
    share: Option<Share>,
    /// None for HTTP/2, whose buffer doesn't grow.
    pub read_size: Option<ReadSize>,
    /// Held here, so that it lasts through an upgrade.
    permit: ConnPermit,
    stall_timeout: Duration,
    /// Runs only while the client takes no bytes.
    stall: Option<Pin<Box<Sleep>>>,
    /// Once the sending side is closed: the timer for silence, and the end of all waiting.
    linger: Option<(Pin<Box<Sleep>>, Instant)>,
}

impl<S> ClientIo<S> {
    pub(crate) fn new(
        stream: S,
        permit: ConnPermit,
        read_size: ReadSize,
        stall_timeout: Duration,
    ) -> Self {
        let (buffer, read_size) = (Vec::new(), Some(read_size));
        let (start, share, stall, linger) = (0, None, None, None);
        Self { stream, buffer, start, share, read_size, permit, stall_timeout, stall, linger }
    }

    pub(crate) fn unread(&self) -> &[u8] {
        &self.buffer[self.start..]
    }

    pub(crate) fn consume(&mut self, length: usize) {
        self.start += length;
        if self.start == self.buffer.len() {
            self.replace_unread(Vec::new());
        }
    }

    pub(crate) fn replace_unread(&mut self, bytes: Vec<u8>) {
        (self.buffer, self.start) = (bytes, 0);
    }

    /// Before hyper gets the connection for one request.
    pub(crate) fn lend(&mut self, share: Share) {
        self.share = Some(share);
        self.permit.state.begin_loan();
    }

    /// `buffered` is what hyper had read and not used. False if that is a part of its request.
    pub(crate) fn take_back(&mut self, buffered: &[u8]) -> bool {
        self.read_size.iter_mut().for_each(ReadSize::reset);
        if !buffered.is_empty() {
            self.replace_unread([buffered, self.unread()].concat());
        }
        match self.share {
            Some(Share::Bytes(left)) => left == 0 && buffered.is_empty(),
            _ => true,
        }
    }

    fn unless_stalled<T>(
        &mut self,
        cx: &mut Context<'_>,
        written: Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        if written.is_ready() {
            if self.stall.take().is_some() {
                self.permit.state.is_writing.store(false, Relaxed);
            }
            return written;
        }
        self.permit.state.is_writing.store(true, Relaxed);
        let timeout = self.stall_timeout;
        ready!(self.stall.get_or_insert_with(|| Box::pin(sleep(timeout))).as_mut().poll(cx));
        Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
    }
}

impl<S: Stream> ClientIo<S> {
    /// Reads until the unread bytes are `enough`. None if the connection ends first.
    pub(crate) fn peek(
        &mut self,
        mut enough: impl FnMut(&[u8]) -> bool,
    ) -> impl Future<Output = Option<()>> {
        poll_fn(move |cx| {
            while !enough(self.unread()) {
                if !matches!(ready!(self.poll_read_ahead(cx)), Ok(1..)) {
                    return Poll::Ready(None);
                }
            }
            Poll::Ready(Some(()))
        })
    }

    /// Holds no buffer while it waits.
    fn poll_read_ahead(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        let mut room = [MaybeUninit::uninit(); PEEK];
        let mut read = ReadBuf::uninit(&mut room);
        ready!(Pin::new(&mut self.stream).poll_read(cx, &mut read))?;
        self.buffer.drain(..std::mem::take(&mut self.start));
        self.buffer.extend_from_slice(read.filled());
        Poll::Ready(Ok(read.filled().len()))
    }

    /// Ready if the client has closed. Bytes past the `own` that belong to the current request are
    /// kept for the next one, and end the watching: only the request's progress then wakes the task.
    fn poll_left(&mut self, own: usize, cx: &mut Context<'_>) -> Poll<()> {
        let has_left =
            self.unread().len() <= own && !matches!(ready!(self.poll_read_ahead(cx)), Ok(1..));
        if has_left { Poll::Ready(()) } else { Poll::Pending }
    }

    /// Gives up the work if the client leaves first.
    pub(crate) fn unless_left<F: Future>(
        &mut self,
        own: usize,
        mut work: Pin<&mut F>,
    ) -> impl Future<Output = io::Result<F::Output>> {
        poll_fn(move |cx| match work.as_mut().poll(cx) {
            Poll::Ready(output) => Poll::Ready(Ok(output)),
            Poll::Pending => {
                self.poll_left(own, cx).map(|()| Err(io::ErrorKind::ConnectionReset.into()))
            }
        })
    }

    /// Sends bytes of a response that hyper has no part in. After the last, it closes.
    pub(crate) async fn send(
        &mut self,
        mut head: Vec<u8>,
        body: Bytes,
        is_last: bool,
    ) -> io::Result<()> {
        self.permit.state.may_be_sending.store(!self.unread().is_empty(), Relaxed);
        if body.len() <= MAX_JOINED && !head.is_empty() {
            head.extend_from_slice(&body);
            let sent = if is_last { self.stream.send_with_close(&head) } else { 0 };
            self.write_all(&head[sent..]).await?;
        } else {
            self.write_all_buf(&mut Buf::chain(&head[..], body)).await?;
        }
        if is_last { self.shutdown().await } else { self.flush().await }
    }

    pub(crate) async fn close(&mut self) {
        let _ = Box::pin(timeout(LAST_CALL, self.shutdown())).await;
    }
}

impl<S: Stream> AsyncRead for ClientIo<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = &mut *self;
        let most = match this.share {
            _ if this.permit.state.is_upgraded.load(Relaxed) => usize::MAX,
            Some(Share::Bytes(left)) => left.try_into().unwrap_or(usize::MAX),
            Some(Share::Unknown) if this.permit.state.has_read_request() => 0,
            _ => usize::MAX,
        };
        if most == 0 {
            // hyper reads on only to hear whether the client has left.
            return this.poll_left(0, cx).map(Ok);
        }
        let read =
            match (this.unread().len().min(most).min(buffer.remaining()), &mut this.read_size) {
                (0, Some(size)) => {
                    ready!(size.poll_read(&mut (&mut this.stream).take(most as u64), cx, buffer))?
                }
                (0, None) => return Pin::new(&mut this.stream).poll_read(cx, buffer),
                (length, _) => {
                    buffer.put_slice(&this.unread()[..length]);
                    this.consume(length);
                    length
                }
            };
        if let Some(Share::Bytes(left)) = &mut this.share {
            *left = left.saturating_sub(read as u64);
            this.permit.state.has_whole_request.store(*left == 0, Relaxed);
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncWrite for ClientIo<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.permit.state.has_written.store(true, Relaxed);
        let written = Pin::new(&mut self.stream).poll_write(cx, bytes);
        self.unless_stalled(cx, written)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.permit.state.has_written.store(true, Relaxed);
        if parts.iter().map(|part| part.len()).sum::<usize>() > MAX_JOINED {
            let written = Pin::new(&mut self.stream).poll_write_vectored(cx, parts);
            return self.unless_stalled(cx, written);
        }
        JOINED.with_borrow_mut(|joined| {
            joined.clear();
            parts.iter().for_each(|part| joined.extend_from_slice(part));
            self.poll_write(cx, joined)
        })
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let flushed = Pin::new(&mut self.stream).poll_flush(cx);
        self.unless_stalled(cx, flushed)
    }

    /// Closing a socket with unread bytes resets it, and the client may then lose the answer. So
    /// after an early answer to an upload, the rest of the body is read and thrown away.
    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.permit.state.is_returning.load(Relaxed) {
            return Poll::Ready(Ok(()));
        }
        self.permit.state.is_closing.store(true, Relaxed);
        if self.linger.is_none() {
            let closed = Pin::new(&mut self.stream).poll_shutdown(cx);
            ready!(self.unless_stalled(cx, closed))?;
            if !self.permit.state.may_be_sending.load(Relaxed) {
                return Poll::Ready(Ok(()));
            }
        }
        let Self { stream, linger, stall_timeout, .. } = &mut *self;
        let (silence, end) = linger.get_or_insert_with(|| {
            (Box::pin(sleep(LINGER_SILENCE)), Instant::now() + *stall_timeout)
        });
        let mut waste = [0; 8 << 10];
        while Instant::now() < *end {
            let mut waste = ReadBuf::new(&mut waste);
            match Pin::new(&mut *stream).poll_read(cx, &mut waste) {
                Poll::Pending => return silence.as_mut().poll(cx).map(Ok),
                Poll::Ready(Ok(())) if !waste.filled().is_empty() => {
                    silence.as_mut().reset(Instant::now() + LINGER_SILENCE);
                }
                Poll::Ready(_) => break,
            }
        }
        Poll::Ready(Ok(()))
    }
}
