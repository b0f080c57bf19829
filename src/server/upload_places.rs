//! Bounds the large uploads that hyper has at once.
//!
//! An upload holds about 50 KiB on its two connections until it is answered, however small its
//! pieces are. One that waits here holds only its first bytes, and the kernel has the rest.

use std::time::Duration;

use crate::message::budget::{Account, Reservation};

/// Limit: Large or chunked HTTP/1 uploads at once. A further upload waits unread.
const PLACES: usize = 768;
/// Limit: Time that such an upload waits. It goes on.
const LONGEST_WAIT: Duration = Duration::from_secs(15);

pub(crate) struct UploadPlaces(Account);

impl UploadPlaces {
    pub(crate) fn new() -> Self {
        Self(Account::with_patience(PLACES, LONGEST_WAIT))
    }

    /// An upload that gets no place goes on without.
    pub(crate) async fn take(&self) -> Option<Reservation> {
        self.0.reserve(1).await
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn an_upload_waits_for_a_place() {
        let (places, mut taken) = (UploadPlaces::new(), Vec::new());
        for _ in 0..PLACES {
            taken.push(places.take().await.unwrap());
        }
        assert!(places.take().now_or_never().is_none());
        taken.pop();
        assert!(places.take().await.is_some());
    }
}
