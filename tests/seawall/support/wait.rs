//! Waits that end: each fails its test at a deadline that a loaded machine still meets.

use std::time::{Duration, Instant};

pub const DEADLINE: Duration = secs(30);

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub const fn millis(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// Polls until `holds` does: `eventually("L1 is empty", async || ...).await`.
pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let start = Instant::now();
    while !holds().await {
        assert!(start.elapsed() < DEADLINE, "gave up waiting until {what}");
        tokio::time::sleep((start.elapsed() / 8).clamp(millis(2), millis(100))).await;
    }
}

/// Awaits `future`, but not for ever.
pub async fn within<F: IntoFuture>(what: &str, future: F) -> F::Output {
    match tokio::time::timeout(DEADLINE, future).await {
        Ok(output) => output,
        Err(_) => panic!("gave up waiting for {what}"),
    }
}
