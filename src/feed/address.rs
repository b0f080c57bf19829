//! Notices that the feed's address has come to lead to another server.
//!
//! When a DNS record, a proxy or a virtual address moves, open connections may stay with the old
//! server, whose stream then just falls quiet. Only a new connection shows the move.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::source::{Failure, Source};
use crate::config::Database;

const ASK_EVERY: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_secs(3);
/// An address may balance over several servers. The followed one has left it once this many
/// connections in a row have reached others, or as many as fit in `ASK_EVERY`.
const MISSES: u32 = 20;

/// Returns once the server with this identity is no longer behind the address. If no new connection
/// can be made, `warn` gets the cause and the feed stays on its open connection.
pub(crate) async fn moved<S: Source>(
    server: &Database,
    followed: &str,
    warn: impl Fn(String),
) -> Failure {
    loop {
        sleep(ASK_EVERY).await;
        match has_left::<S>(server, followed).await {
            Ok(true) => return Failure::Moved,
            Ok(false) => {}
            Err(cause) => warn(format!("can't tell which server is behind the address: {cause}")),
        }
    }
}

async fn has_left<S: Source>(server: &Database, followed: &str) -> Result<bool, String> {
    let began = Instant::now();
    for _ in 0..MISSES {
        let answer = timeout(PATIENCE, S::identity(server)).await;
        if answer.map_err(|_| "it did not answer in time")?.map_err(|it| it.to_string())?
            == followed
        {
            return Ok(false);
        }
        if began.elapsed() > ASK_EVERY {
            break;
        }
    }
    Ok(true)
}
