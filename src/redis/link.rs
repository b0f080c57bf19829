//! The connections to one primary, each of which is made again whenever it breaks.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use ::redis::{Cmd, Value};
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};
use tokio_util::task::AbortOnDropHandle;

use super::{Error, connection::Connection, dialer::Dialer};
use crate::config::redis::Address;

pub(crate) const RETRY: Duration = Duration::from_millis(200);
/// Limit: Calls under way on one connection to Redis. The request goes on without Redis.
const MAX_IN_FLIGHT: usize = 2048;
/// How long a command on the blocking link may block.
const MAX_BLOCK: Duration = Duration::from_secs(2);
/// The least timeout on the control link. If a sidecar gave up on a Redis that is only slow, its
/// purges wouldn't reach the other sidecars.
const CONTROL_PATIENCE: Duration = Duration::from_secs(1);

/// Redis answers a connection's calls in order, so each kind of traffic has its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkKind {
    /// Entries, and whatever else a request waits for.
    Data,
    /// The invalidation log, which a large value must never delay.
    Control,
    /// Commands that block for up to two seconds.
    Blocking,
}

/// A primary's links. Dropping it closes them.
pub(crate) struct Primary {
    pub address: Address,
    links: [Arc<Link>; 3],
    _tasks: [AbortOnDropHandle<()>; 3],
}

impl Primary {
    pub(crate) fn new(address: Address, dialer: &Arc<Dialer>) -> Self {
        let connected = Arc::new(Notify::new());
        let links = [LinkKind::Data, LinkKind::Control, LinkKind::Blocking].map(|kind| {
            let (timeout, block) = match kind {
                LinkKind::Data => (dialer.timeout, Duration::ZERO),
                LinkKind::Control => (dialer.timeout.max(CONTROL_PATIENCE), Duration::ZERO),
                LinkKind::Blocking => (dialer.timeout, MAX_BLOCK),
            };
            Arc::new(Link {
                address: address.clone(),
                dialer: dialer.clone(),
                timeout,
                block,
                connection: Mutex::default(),
                is_new: true.into(),
                room: Semaphore::new(MAX_IN_FLIGHT),
                connected: connected.clone(),
            })
        });
        let spawn = |link: Arc<Link>| dialer.supervisor.spawn("redis link", link.stay_connected());
        let _tasks = links.clone().map(spawn).map(AbortOnDropHandle::new);
        Self { address, links, _tasks }
    }

    pub(crate) fn link(&self, kind: LinkKind) -> &Link {
        &self.links[kind as usize]
    }

    pub(crate) fn is_connected(&self) -> bool {
        self.links.iter().all(|link| link.open_connection().is_some())
    }
}

pub(crate) struct Link {
    address: Address,
    dialer: Arc<Dialer>,
    timeout: Duration,
    /// How much longer a command may take, by blocking.
    block: Duration,
    connection: Mutex<Option<Arc<Connection>>>,
    is_new: AtomicBool,
    room: Semaphore,
    /// Shared by a primary's links: when one gets through, the others stop backing off.
    connected: Arc<Notify>,
}

impl Link {
    pub(crate) async fn call(&self, cmd: &Cmd, asking: bool) -> Result<Value, Error> {
        let connection = self.open_connection().ok_or(Error::Disconnected)?;
        let _permit = self.room.try_acquire().map_err(|_| Error::Busy)?;
        self.dialer.metrics.in_flight.inc();
        scopeguard::defer!(self.dialer.metrics.in_flight.dec());
        let cmd = connection.replid.fill(cmd, &connection, self.timeout).await?;
        connection.call(&cmd, asking, self.timeout + self.block).await
    }

    /// Dials now, unless the link is connected.
    pub(crate) async fn reach(&self) -> Result<Arc<Connection>, Error> {
        if let Some(connection) = self.open_connection() {
            return Ok(connection);
        }
        let dialed = self.dialer.primary(&self.address, self.timeout).await;
        let mut current = self.connection.lock();
        self.is_new.store(false, Relaxed);
        match (current.clone().filter(|connection| connection.is_open()), dialed) {
            // Another attempt got through meanwhile.
            (Some(connection), _) => Ok(connection),
            (None, Ok(connection)) => {
                self.dialer.metrics.connects.inc();
                self.dialer.warnings.reached(&self.address);
                self.connected.notify_waiters();
                Ok(current.insert(Arc::new(connection)).clone())
            }
            (None, Err(cause)) => {
                self.dialer.on_unusable(&self.address, &cause);
                Err(cause.downcast().unwrap_or(Error::Disconnected))
            }
        }
    }

    /// Whether its first attempt to connect is still under way.
    pub(crate) fn is_new(&self) -> bool {
        self.is_new.load(Relaxed)
    }

    /// The server of the latest connection, even if that has closed.
    pub(crate) fn server(&self) -> Option<String> {
        self.connection.lock().as_ref().map(|connection| connection.server.clone())
    }

    fn open_connection(&self) -> Option<Arc<Connection>> {
        self.connection.lock().clone().filter(|connection| connection.is_open())
    }

    async fn stay_connected(self: Arc<Self>) {
        loop {
            let another_connected = self.connected.notified();
            match self.reach().await {
                Ok(connection) => {
                    // The pause keeps a server that hangs up at once from causing a busy loop.
                    tokio::join!(connection.closed(), tokio::time::sleep(RETRY));
                }
                Err(_) => _ = tokio::time::timeout(RETRY, another_connected).await,
            }
        }
    }
}
