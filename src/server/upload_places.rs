//! Bounds the large uploads that hyper has at once.
//!
//! An upload holds about 50 KiB on its two connections until it is answered, however small its
//! pieces are. One that waits here holds only its first bytes, and the kernel has the rest.

use std::time::Duration;

use crate::message::budget::{Account, Reservation, SMALL_BODY};

/// Limit: Large or chunked HTTP/1 uploads at once, besides those on connections that kept their
/// buffers. A further upload waits unread.
const PLACES: usize = 768;
/// Limit: Time that such an upload waits. It goes on.
const LONGEST_WAIT: Duration = Duration::from_secs(15);

pub(crate) struct UploadPlaces(Account);

impl UploadPlaces {
    pub(crate) fn new() -> Self {
        Self(Account::with_patience(PLACES, LONGEST_WAIT))
    }

    /// `start` is what has come of a request. One that gets no place goes on without.
    pub(crate) async fn take(&self, start: &[u8]) -> Option<Reservation> {
        if announces_large_body(start) { self.0.reserve(1).await } else { None }
    }
}

/// Only a guess, which decides when a request is read. How it is framed is for hyper to say.
fn announces_large_body(start: &[u8]) -> bool {
    let lines = start.split(|byte| *byte == b'\n').take_while(|it| !it.trim_ascii().is_empty());
    lines.filter_map(|line| str::from_utf8(line).ok()?.split_once(':')).any(|(name, value)| {
        name.eq_ignore_ascii_case("transfer-encoding")
            || (name.eq_ignore_ascii_case("content-length")
                && value.trim().parse().is_ok_and(|length: u64| length > SMALL_BODY as u64))
    })
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn only_large_uploads_wait_for_a_place() {
        const LARGE: &[u8] = b"POST / HTTP/1.1\r\nContent-Length: 60000\r\n\r\n";
        let (places, mut taken) = (UploadPlaces::new(), Vec::new());
        for _ in 0..PLACES {
            taken.push(places.take(LARGE).await.unwrap());
        }
        for (start, waits) in [
            (LARGE, true),
            (b"PUT / HTTP/1.1\r\ntransfer-encoding: chunked\r\n", true),
            (b"GET / HTTP/1.1\r\nhost: a\r\n\r\n", false),
            (b"POST /login HTTP/1.1\r\ncontent-length: 40\r\n\r\ncontent-length: 60000\r\n", false),
        ] {
            assert_eq!(places.take(start).now_or_never().is_none(), waits);
        }
        taken.pop();
        assert!(places.take(LARGE).await.is_some());
    }
}
