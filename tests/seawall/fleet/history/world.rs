//! The processes under test, and the record of all that was done to them.

use std::{
    collections::HashMap,
    ops::Range,
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use parking_lot::Mutex;

use super::{Check, Rows, faults::Fault, table::Table};
use crate::support::{Client, Outcome, Reason, RedisServer, Relay, Sidecar};

pub const ROWS: usize = 48;

/// Entries outlive the check, so that expiry hides nothing, but for a few that keep expiring.
const ROUTES: &str = r#"
    [[routes]]
    path = "/rows/{id}"
    ttl = "1h"

    # With a database, writes go here, so that only the feed can purge their rows.
    [[routes]]
    path = "/writes/{id}"
    on_write = "none"

    [[routes]]
    path = "/brief/{id}"
    ttl = "100ms"
    stale = "10s"
    stale_if_error = "0s"
"#;

/// The routes after a reload: one has another policy, and one may be new to the fleet.
pub fn other_routes(variant: u8) -> String {
    format!("{ROUTES}jitter = '{variant}%'\n[[routes]]\npath = '/new{variant}'\nttl = '1s'")
}

pub fn is_brief(row: usize) -> bool {
    row.is_multiple_of(8)
}

pub fn path(row: usize) -> String {
    format!("/{}/{row}", if is_brief(row) { "brief" } else { "rows" })
}

/// Time since the check began.
pub type Time = Duration;

/// One process. A slot's next process has the same relay, and a new number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Life {
    pub slot: usize,
    pub number: usize,
}

#[derive(Clone, Debug)]
pub struct Operation {
    pub life: Life,
    pub row: usize,
    pub write: bool,
    pub span: Range<Time>,
    /// The version that the origin gave a write, whether or not its client heard of it.
    pub committed: Option<u64>,
    pub result: Result<Served, String>,
}

#[derive(Clone, Debug)]
pub struct Served {
    pub version: u64,
    pub outcome: Outcome,
    pub reason: Option<Reason>,
}

#[derive(Clone, Debug)]
pub struct Strike {
    pub fault: Fault,
    /// None if it struck them all.
    pub victim: Option<Life>,
    pub span: Range<Time>,
}

#[derive(Default)]
pub struct History {
    pub operations: Vec<Operation>,
    /// How many of them were answered.
    pub answered: usize,
    pub hits: usize,
    pub strikes: Vec<Strike>,
}

pub struct World {
    pub check: Check,
    /// For writes that no sidecar sees.
    pub database: Client,
    pub relays: Vec<Relay>,
    pub history: Mutex<History>,
    pub origin: Rows,
    pub table: Option<Arc<Table>>,
    sidecars: Mutex<Vec<(Life, Arc<Sidecar>)>>,
    pools: Mutex<HashMap<(Life, u64), [Client; 2]>>,
    began: Instant,
}

impl World {
    pub async fn start(check: Check) -> (Self, RedisServer) {
        let (slots, origin) = (0..check.sidecars, Rows::serve(ROWS).await);
        let redis = RedisServer::start().await;
        let mut table = None;
        if let Some(kind) = check.database {
            origin.use_table(table.insert(Arc::new(Table::start(kind, ROWS).await)).clone());
        }
        let world = Self {
            table,
            check,
            database: Client::new(origin.addr),
            relays: join_all(slots.clone().map(|_| Relay::start(redis.addr()))).await,
            history: Mutex::default(),
            sidecars: Mutex::default(),
            pools: Mutex::default(),
            origin,
            began: Instant::now(),
        };
        let sidecars = slots.map(|slot| world.launch(Life { slot, number: 0 }));
        *world.sidecars.lock() = join_all(sidecars).await;
        for slot in (0..world.check.sidecars).filter(|_| world.table.is_some()) {
            world.sidecar(slot).1.metric_is("seawall_changes_up_to_date", 1.0).await;
        }
        (world, redis)
    }

    pub fn now(&self) -> Time {
        self.began.elapsed()
    }

    pub fn answered(&self) -> usize {
        self.history.lock().answered
    }

    pub fn hits(&self) -> usize {
        self.history.lock().hits
    }

    pub fn any_slot(&self, random: &mut fastrand::Rng) -> usize {
        random.usize(..self.check.sidecars)
    }

    pub fn sidecar(&self, slot: usize) -> (Life, Arc<Sidecar>) {
        self.sidecars.lock()[slot].clone()
    }

    /// Clients of a slot's public and admin ports. Like a load balancer, they give connections up
    /// before the sidecar's idle time-out can close one under a request.
    pub fn clients(&self, slot: usize) -> (Life, [Client; 2]) {
        let ((life, sidecar), period) = (self.sidecar(slot), self.now().as_secs() / 20);
        let mut pools = self.pools.lock();
        pools.retain(|(_, made_in), _| *made_in == period);
        let new = || {
            [
                Client::new(sidecar.addr()).with("host", "api.test"),
                Client::new(sidecar.admin.addr()),
            ]
        };
        (life, pools.entry((life, period)).or_insert_with(new).clone())
    }

    /// Clients turn to the new process as soon as it listens.
    pub async fn replace(&self, Life { slot, number }: Life) {
        let next = self.launch(Life { slot, number: number + 1 }).await;
        self.sidecars.lock()[slot] = next;
    }

    async fn launch(&self, life: Life) -> (Life, Arc<Sidecar>) {
        let base = format!(
            "origin.url = {:?}
             redis = {{ url = 'redis://{}', namespace = 'test', consistency = {:?} }}
             {}",
            self.origin.url(),
            self.relays[life.slot].addr(),
            self.check.consistency,
            self.table.as_ref().map(|table| table.toml()).unwrap_or_default()
        );
        (life, Arc::new(Sidecar::spawned(&base, ROUTES).await))
    }
}
