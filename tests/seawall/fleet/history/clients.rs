//! The clients, which write down what they asked, when, and what they got.

use std::sync::Arc;

use fastrand::Rng;
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::world::{Operation, ROWS, Served, World, is_brief, path};
use crate::support::{Answer, Client, Outcome, json, millis};

const CLIENTS: usize = 12;

#[derive(Clone, Copy, PartialEq)]
enum Action {
    Read,
    /// With a query of its own, and so a key that is never used again.
    ReadOnce(u64),
    Write,
    /// A write straight to the origin, which is answered when its purge is. With a database,
    /// the purge is a sync.
    WriteAndPurge,
}

impl Action {
    fn choose(row: usize, random: &mut Rng) -> Self {
        match random.u8(..64) {
            0..3 => Self::Write,
            3 => Self::WriteAndPurge,
            32.. if is_brief(row) => Self::ReadOnce(random.u64(..)),
            _ => Self::Read,
        }
    }

    fn is_write(self) -> bool {
        matches!(self, Self::Write | Self::WriteAndPurge)
    }
}

pub fn start(world: &Arc<World>, random: &mut Rng, stop: &CancellationToken) -> JoinSet<()> {
    let slots = (0..world.check.sidecars).cycle().take(CLIENTS);
    slots.map(|slot| client(world.clone(), slot, random.fork(), stop.clone())).collect()
}

/// Once faults have ended, every sidecar must know of every write.
pub async fn read_everything(world: &World) {
    for slot in 0..world.check.sidecars {
        world.sidecar(slot).1.connected().await;
    }
    for slot in 0..world.check.sidecars {
        for row in 0..ROWS {
            operate(world, slot, row, Action::Read).await;
        }
    }
}

async fn client(world: Arc<World>, slot: usize, mut random: Rng, stop: CancellationToken) {
    let mut under_way = JoinSet::new();
    while !stop.is_cancelled() {
        let row = random.usize(..ROWS);
        let (action, witness) = (Action::choose(row, &mut random), world.any_slot(&mut random));
        let shared = world.clone();
        under_way.spawn(async move {
            let answered = operate(&shared, slot, row, action).await;
            // The read most likely to be old is the one right after a write.
            if action.is_write() && answered {
                operate(&shared, witness, row, Action::Read).await;
            }
            answered
        });
        // A client doesn't wait long, so that a frozen sidecar has reads waiting when it wakes.
        let answered = timeout(millis(30), under_way.join_next()).await;
        let refused = answered.is_ok_and(|done| !done.unwrap().unwrap());
        while let Some(done) = under_way.try_join_next() {
            done.unwrap();
        }
        if refused {
            sleep(millis(80)).await;
        } else if !world.check.rest.is_zero() {
            sleep(world.check.rest).await;
        }
    }
    under_way.join_all().await;
}

/// Says whether it was answered.
async fn operate(world: &World, slot: usize, row: usize, action: Action) -> bool {
    let (life, clients) = world.clients(slot);
    let (began, id) = (world.now(), fastrand::u64(..));
    let result = perform(world, &clients, row, action, id).await;
    let (span, write) = (began..world.now(), action.is_write());
    let result = result.map_err(|error| format!("{error:#}"));
    let (answered, committed) = (result.is_ok(), world.origin.take_commit(id));
    let mut history = world.history.lock();
    history.answered += usize::from(answered);
    history.hits += usize::from(result.as_ref().is_ok_and(|it| it.outcome == Outcome::L1Hit));
    history.operations.push(Operation { life, row, write, span, committed, result });
    answered
}

async fn perform(
    world: &World,
    [sidecar, admin]: &[Client; 2],
    row: usize,
    action: Action,
    id: u64,
) -> anyhow::Result<Served> {
    let (path, has_feed) = (&path(row), world.table.is_some());
    let target = if has_feed { &format!("/writes/{row}") } else { path };
    let write = |client: &Client| client.put(target, "").header("x-write", id);
    let call = match action {
        Action::Read => sidecar.get(path),
        Action::ReadOnce(query) => sidecar.get(&format!("{path}?{query}")),
        Action::Write => write(sidecar),
        Action::WriteAndPurge => {
            let version = version_of(&write(&world.database).await)?;
            let purge = match has_feed {
                true => admin.post("/v1/changes/sync", ""),
                false => admin.request("POST", "/v1/purge").json(json!({ "paths": [path] })),
            };
            let answer = purge.attempt().await?;
            anyhow::ensure!(matches!(answer.code, 200 | 202), "{answer:?}");
            return Ok(Served { version, outcome: Outcome::Bypass, reason: None });
        }
    };
    let answer = call.attempt().await?;
    Ok(Served { version: version_of(&answer)?, outcome: answer.served(), reason: answer.why() })
}

fn version_of(answer: &Answer) -> anyhow::Result<u64> {
    anyhow::ensure!(answer.code == 200, "{answer:?}");
    Ok(answer.text().parse()?)
}
