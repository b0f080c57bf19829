//! Keeps the read buffer of an HTTP/1 connection small, unless the budget has room for a large one.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll, ready},
};

use tokio::io::{AsyncRead, AsyncReadExt, ReadBuf};

use super::budget::{Account, Reservation};

/// hyper starts with 8 KiB, and doubles its buffer whenever a read fills it. These never do.
pub(crate) const SHORT_READ: usize = (8 << 10) - 1;
const LONG_READ: usize = (64 << 10) - 1;

pub(crate) struct ReadSize {
    account: Account,
    /// Held for as long as the buffer, which hyper never gives back.
    long: Option<Reservation>,
}

impl ReadSize {
    pub(crate) fn new(account: Account) -> Self {
        Self { account, long: None }
    }

    /// For when the buffer has been dropped.
    pub(crate) fn reset(&mut self) {
        self.long = None;
    }

    /// Returns how many bytes it read.
    pub(crate) fn poll_read(
        &mut self,
        socket: &mut (impl AsyncRead + Unpin),
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<usize>> {
        let most = if self.long.is_some() { LONG_READ } else { SHORT_READ };
        let before = buffer.filled().len();
        ready!(Pin::new(&mut socket.take(most as u64)).poll_read(cx, buffer))?;
        let read = buffer.filled().len() - before;
        if read == SHORT_READ && self.long.is_none() {
            // One piece is being written while the next waits.
            self.long = self.account.try_reserve(2 * LONG_READ);
        }
        Poll::Ready(Ok(read))
    }
}
