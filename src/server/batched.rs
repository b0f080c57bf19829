//! Gathers an HTTP/2 connection's frames, so that many answers leave in one send.
//!
//! h2 flushes after each answer's body. Here a flush does nothing, and the connection's task calls
//! `poll_send` before it sleeps.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

const BATCH: usize = 32 << 10;

/// hyper has one handle, and the connection's task the other.
pub(crate) struct Batched<S>(Arc<Mutex<Batch<S>>>);

struct Batch<S> {
    stream: S,
    /// Freed once it is sent, so an idle connection has none.
    bytes: Vec<u8>,
    sent: usize,
    /// Whether hyper is waiting for room.
    is_full: bool,
}

impl<S> Clone for Batched<S> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<S: AsyncWrite + Unpin> Batched<S> {
    pub(crate) fn new(stream: S) -> Self {
        Self(Arc::new(Mutex::new(Batch { stream, bytes: Vec::new(), sent: 0, is_full: false })))
    }

    pub(crate) fn poll_send(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut batch = self.0.lock();
        ready!(batch.poll_empty(cx))?;
        // The socket took the batch just after it had refused it, and so won't wake hyper.
        if std::mem::take(&mut batch.is_full) {
            cx.waker().wake_by_ref();
        }
        Pin::new(&mut batch.stream).poll_flush(cx)
    }
}

impl<S: AsyncWrite + Unpin> Batch<S> {
    fn poll_empty(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while self.sent < self.bytes.len() {
            match ready!(Pin::new(&mut self.stream).poll_write(cx, &self.bytes[self.sent..]))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                sent => self.sent += sent,
            }
        }
        (self.bytes, self.sent) = (Vec::new(), 0);
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Batched<S> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0.lock().stream).poll_read(cx, buffer)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Batched<S> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let mut batch = self.0.lock();
        if batch.bytes.len() == BATCH {
            batch.is_full = true;
            ready!(batch.poll_empty(cx))?;
            batch.is_full = false;
        }
        let before = batch.bytes.len();
        batch.bytes.reserve_exact(BATCH - before);
        for part in parts {
            let room = BATCH - batch.bytes.len();
            batch.bytes.extend_from_slice(&part[..part.len().min(room)]);
        }
        Poll::Ready(Ok(batch.bytes.len() - before))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut batch = self.0.lock();
        ready!(batch.poll_empty(cx))?;
        Pin::new(&mut batch.stream).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;

    use futures_util::FutureExt;
    use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

    use super::*;

    #[tokio::test]
    async fn bytes_wait_for_the_send_and_arrive_in_order_through_a_narrow_socket() {
        let (near, mut far) = duplex(1000);
        let (mut writer, bytes) =
            (Batched::new(near), Vec::from_iter((0..3 * BATCH).map(|n| (n % 251) as u8)));
        let (sender, mut got) = (writer.clone(), vec![0; bytes.len()]);
        writer.write_all(&bytes[..10]).await.unwrap();
        writer.flush().await.unwrap();
        assert!(far.read_u8().now_or_never().is_none());

        let rest = bytes[10..].to_vec();
        tokio::spawn(async move {
            writer.write_all(&rest).await?;
            poll_fn(|cx| sender.poll_send(cx)).await
        });
        far.read_exact(&mut got).await.unwrap();
        assert_eq!(got, bytes);
    }
}
