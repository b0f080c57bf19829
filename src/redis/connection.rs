//! One multiplexed connection. It closes itself if its server hangs or is no longer the primary.

use std::{
    pin::pin,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
    time::{Duration, Instant},
};

use ::redis::{
    AsyncConnectionConfig, Cmd, RedisConnectionInfo, RedisResult, Value, aio::MultiplexedConnection,
};
use futures_util::FutureExt;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::sync::CancellationToken;

use super::{Error, replid::Replid};

/// Time-outs in a row after which the server counts as hung.
const MAX_TIMEOUTS: u32 = 2;

pub(crate) struct Connection {
    /// The `run_id` that the server gave, which is new at each of its starts. Empty if unknown.
    pub server: String,
    wire: MultiplexedConnection,
    closed: CancellationToken,
    timeouts: AtomicU32,
    pub replid: Replid,
}

impl Connection {
    /// Logs in and selects the database.
    pub(crate) async fn over(
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        login: &RedisConnectionInfo,
    ) -> Result<Self, Error> {
        let config = AsyncConnectionConfig::new().set_response_timeout(None);
        let (wire, driver) = MultiplexedConnection::new_with_config(login, stream, config).await?;
        let closed = CancellationToken::new();
        let (token, close_at_end) = (closed.clone(), closed.clone().drop_guard());
        tokio::spawn(token.run_until_cancelled_owned(driver).map(|_| drop(close_at_end)));
        Ok(Self {
            server: String::new(),
            wire,
            closed,
            timeouts: AtomicU32::new(0),
            replid: Replid::default(),
        })
    }

    pub(crate) fn is_open(&self) -> bool {
        !self.closed.is_cancelled()
    }

    pub(crate) async fn closed(&self) {
        self.closed.cancelled().await;
    }

    /// `asking` is for a key whose Cluster slot is on its way to this server.
    pub(crate) async fn call(
        &self,
        cmd: &Cmd,
        asking: bool,
        limit: Duration,
    ) -> Result<Value, Error> {
        let sent = Instant::now();
        let Ok(reply) = tokio::time::timeout(limit, pin!(self.exchange(cmd, asking))).await else {
            // If the timer fired late, this process was paused, and the server isn't to blame.
            let on_time = sent.elapsed() < limit + limit / 2;
            if on_time && self.timeouts.fetch_add(1, Relaxed) + 1 >= MAX_TIMEOUTS {
                self.closed.cancel();
            }
            return Err(Error::Timeout);
        };
        self.timeouts.store(0, Relaxed);
        reply.map_err(Error::from).inspect_err(|error| {
            if matches!(error.code(), None | Some("READONLY" | "MASTERDOWN" | "NOAUTH")) {
                self.closed.cancel();
            }
        })
    }

    async fn exchange(&self, cmd: &Cmd, asking: bool) -> RedisResult<Value> {
        let mut wire = self.wire.clone();
        let reply = if asking {
            let mut both = ::redis::pipe();
            both.cmd("ASKING").add_command(cmd.clone());
            Box::pin(wire.send_packed_commands(&both, 0, 2)).await?.pop().unwrap_or(Value::Nil)
        } else {
            wire.send_packed_command(cmd).await?
        };
        match reply {
            Value::ServerError(error) => Err(error.into()),
            value => Ok(value),
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.closed.cancel();
    }
}
