//! Knows the primaries, by asking Sentinel or the Cluster, and notices when they change.

use std::{collections::HashMap, sync::Arc, time::Duration};

use ::redis::{Cmd, FromRedisValue, Value, cluster_routing::Slot, cmd};
use anyhow::Context;
use arc_swap::ArcSwap;
use tokio::{
    sync::{Mutex, Notify},
    time::{Instant, sleep, timeout_at},
};

use super::{
    Error, LinkKind,
    connection::Connection,
    dialer::Dialer,
    link::{Primary, RETRY},
    slots::{Layout, Redirect},
};
use crate::config::{Location, Topology, redis::Address};

/// After a planned failover the old primary still takes writes for some seconds, and only Sentinel
/// names the new one. At this rate every sidecar switches while a write's barrier waits.
const ASK_SENTINEL: Duration = Duration::from_millis(100);
/// Rarely, because a node that has lost a slot answers MOVED, which starts a refresh.
const ASK_CLUSTER: Duration = Duration::from_secs(2);
/// The most `importers` that stay connected.
const MAX_IMPORTERS: usize = 16;

pub(crate) struct Directory {
    location: Location,
    dialer: Arc<Dialer>,
    shards: ArcSwap<Shards>,
    /// Nodes that are importing their first slot. They have keys, but aren't in the layout yet.
    importers: parking_lot::Mutex<Vec<Arc<Primary>>>,
    informant: Mutex<Informant>,
    moved: Notify,
}

#[derive(Default)]
struct Shards {
    layout: Layout,
    primaries: Vec<Arc<Primary>>,
    /// Each slot's index in `primaries`. Empty if there is only one.
    owners: HashMap<Slot, usize>,
}

/// The Sentinel or node that is being asked. Keeping to one avoids going back and forth between
/// two that disagree during a failover.
#[derive(Default)]
struct Informant {
    current: Option<(Address, Connection)>,
    turn: usize,
}

impl Directory {
    pub(crate) fn new(location: Location, dialer: Arc<Dialer>) -> Self {
        let directory = Self {
            location,
            dialer,
            shards: ArcSwap::default(),
            importers: parking_lot::Mutex::default(),
            informant: Mutex::default(),
            moved: Notify::new(),
        };
        if let (Topology::Node, [node]) = (&directory.location.topology, &*directory.location.seeds)
        {
            directory.adopt(Layout::single(node.clone()));
        }
        directory
    }

    pub(crate) fn primary_of(&self, key: &[u8]) -> Option<Arc<Primary>> {
        let shards = self.shards.load();
        match &*shards.primaries {
            [only] => Some(only.clone()),
            all => all.get(*shards.owners.get(&Slot::for_key(key))?).cloned(),
        }
    }

    /// In the order of their slots.
    pub(crate) fn primaries(&self) -> Vec<Arc<Primary>> {
        self.shards.load().primaries.clone()
    }

    /// Sends a command to the primary of `key`, and follows one redirect.
    pub(crate) async fn call(&self, kind: LinkKind, key: &[u8], cmd: &Cmd) -> Result<Value, Error> {
        let primary = self.primary_of(key).ok_or(Error::Disconnected)?;
        if self.location.topology != Topology::Cluster {
            return primary.link(kind).call(cmd, false).await;
        }
        let call = async |primary: &Primary, asking| match primary.link(kind) {
            link if link.is_new() => Err(Error::Moving),
            link => link.call(cmd, asking).await,
        };
        let mut reply = call(&primary, false).await;
        let redirect = reply.as_ref().err().and_then(|error| Redirect::of(error, &primary.address));
        if let Some(redirect) = redirect {
            let target = self.follow(&redirect).ok_or(Error::Moving)?;
            reply = call(&target, redirect.asking).await;
        }
        // TRYAGAIN: while a slot moves, neither node runs a call unless it has all of the keys.
        reply.map_err(|error| match error.code() {
            Some("TRYAGAIN" | "MOVED" | "ASK") => Error::Moving,
            _ => error,
        })
    }

    /// The node that a redirect names. None if it is unknown until the layout is refreshed.
    fn follow(&self, Redirect { to, asking }: &Redirect) -> Option<Arc<Primary>> {
        if !asking {
            self.moved.notify_one();
            return self.primary_at(to);
        }
        let mut importers = self.importers.lock();
        let importer = || importers.iter().find(|importer| importer.address == *to).cloned();
        self.primary_at(to).or_else(importer).or_else(|| {
            if importers.len() >= MAX_IMPORTERS {
                importers.remove(0);
            }
            Some(importers.push_mut(Arc::new(Primary::new(to.clone(), &self.dialer))).clone())
        })
    }

    pub(crate) async fn reach(&self, kind: LinkKind, key: &[u8]) -> Result<(), Error> {
        let known = self.primary_of(key);
        let failure = match &known {
            Some(primary) => match primary.link(kind).reach().await {
                Ok(_) => return Ok(()),
                Err(error) => error,
            },
            None => Error::Disconnected,
        };
        self.refresh().await;
        match self.primary_of(key) {
            Some(primary) if known.is_none_or(|known| known.address != primary.address) => {
                primary.link(kind).reach().await.map(drop)
            }
            _ => Err(failure),
        }
    }

    pub(crate) async fn watch(self: Arc<Self>) {
        let period = match self.location.topology {
            Topology::Node => return std::future::pending().await,
            Topology::Sentinel { .. } => ASK_SENTINEL,
            Topology::Cluster => ASK_CLUSTER,
        };
        loop {
            self.refresh().await;
            let due = Instant::now() + period;
            sleep(period.min(RETRY)).await;
            if self.is_connected() {
                _ = timeout_at(due, self.moved.notified()).await;
            } else {
                // Ask another Sentinel or node next: this one may still name a dead primary.
                self.informant.lock().await.current = None;
            }
        }
    }

    fn is_connected(&self) -> bool {
        let primaries = &self.shards.load().primaries;
        !primaries.is_empty() && primaries.iter().all(|primary| primary.is_connected())
    }

    fn primary_at(&self, address: &Address) -> Option<Arc<Primary>> {
        self.shards.load().primaries.iter().find(|primary| primary.address == *address).cloned()
    }

    /// Asks each candidate in turn until one answers. If none does, what is known stays in use.
    pub(crate) async fn refresh(&self) {
        let mut candidates = self.location.seeds.clone();
        match self.location.topology {
            Topology::Node => return,
            Topology::Sentinel { .. } => {}
            Topology::Cluster => {
                candidates.extend(self.shards.load().layout.addresses().into_iter().cloned());
            }
        }
        let mut informant = self.informant.lock().await;
        for _ in 0..candidates.len() {
            let (address, connection) = match informant.current.take() {
                Some((address, connection)) if connection.is_open() => (address, Some(connection)),
                _ => {
                    informant.turn += 1;
                    (candidates[informant.turn % candidates.len()].clone(), None)
                }
            };
            match self.ask(&address, connection).await {
                Ok((layout, connection)) => {
                    informant.current = Some((address, connection));
                    return self.adopt(layout);
                }
                Err(cause) => self.dialer.on_unusable(&address, &cause),
            }
        }
    }

    async fn ask(
        &self,
        address: &Address,
        open: Option<Connection>,
    ) -> anyhow::Result<(Layout, Connection)> {
        let connection = match open {
            Some(connection) => connection,
            None => self.dialer.informant(address).await?,
        };
        let timeout = self.dialer.timeout;
        let layout = if let Topology::Sentinel { name } = &self.location.topology {
            let question = cmd("SENTINEL").arg("get-master-addr-by-name").arg(name).take();
            let reply = connection.call(&question, false, timeout).await?;
            let (host, port) = Option::from_redis_value(reply)?
                .with_context(|| format!("this Sentinel watches no primary named {name}"))?;
            Layout::single(Address { host, port })
        } else {
            let reply = connection.call(cmd("CLUSTER").arg("SLOTS"), false, timeout).await?;
            Layout::parse(reply, address).context("this node knows of no Cluster slots")?
        };
        Ok((layout, connection))
    }

    /// Primaries that stay keep their connections.
    fn adopt(&self, layout: Layout) {
        if layout == self.shards.load().layout {
            return;
        }
        // Any node that is still importing is connected again by the next redirect to it.
        let importers = std::mem::take(&mut *self.importers.lock());
        let primary = |address: &Address| {
            self.primary_at(address).unwrap_or_else(|| {
                tracing::info!(%address, "using a Redis primary");
                let importer = importers.iter().find(|importer| importer.address == *address);
                let dial = || Arc::new(Primary::new(address.clone(), &self.dialer));
                importer.cloned().unwrap_or_else(dial)
            })
        };
        let primaries: Vec<_> = layout.addresses().into_iter().map(primary).collect();
        let owners = if primaries.len() > 1 { layout.owners() } else { HashMap::new() };
        self.shards.store(Arc::new(Shards { layout, primaries, owners }));
    }
}
