//! The clients, which write down what they asked, when, and what they got.

use std::sync::Arc;

use fastrand::Rng;
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    judge::GRACE,
    world::{Operation, ROWS, SIDECARS, World, path},
};
use crate::support::millis;

const CLIENTS: usize = 12;
const ONE_WRITE_IN: u8 = 16;

pub fn start(world: &Arc<World>, random: &mut Rng, stop: &CancellationToken) -> JoinSet<()> {
    (0..CLIENTS).map(|n| client(world.clone(), n % SIDECARS, random.fork(), stop.clone())).collect()
}

/// Once faults have ended, every sidecar must know of every write.
pub async fn read_everything(world: &World) {
    sleep(GRACE).await;
    world.history.lock().settled = world.now();
    for slot in 0..SIDECARS {
        for row in 0..ROWS {
            operate(world, slot, row, false).await;
        }
    }
}

async fn client(world: Arc<World>, slot: usize, mut random: Rng, stop: CancellationToken) {
    let mut under_way = JoinSet::new();
    while !stop.is_cancelled() {
        let (row, write) = (random.usize(..ROWS), random.u8(..ONE_WRITE_IN) == 0);
        let witness = random.usize(..SIDECARS);
        let shared = world.clone();
        under_way.spawn(async move {
            let answered = operate(&shared, slot, row, write).await;
            // The read most likely to be old is the one right after a write.
            if write && answered {
                operate(&shared, witness, row, false).await;
            }
            answered
        });
        // A client doesn't wait long, so that a frozen sidecar has reads waiting when it wakes.
        let answered = timeout(millis(30), under_way.join_next()).await;
        let refused = answered.is_ok_and(|done| !done.unwrap().unwrap());
        while let Some(done) = under_way.try_join_next() {
            done.unwrap();
        }
        if refused || *world.in_outage.lock() {
            sleep(millis(80)).await;
        }
    }
    under_way.join_all().await;
}

/// Says whether it was answered.
async fn operate(world: &World, slot: usize, row: usize, write: bool) -> bool {
    let (life, sidecar) = world.sidecar(slot);
    let began = world.now();
    let answer = sidecar.request(if write { "PUT" } else { "GET" }, &path(row)).attempt().await;
    let span = began..world.now();
    let result = answer.map_err(|error| format!("{error:#}")).and_then(|answer| {
        let version = answer.text().parse().ok().filter(|_| answer.code == 200);
        Ok((version.ok_or_else(|| format!("{answer:?}"))?, answer.served()))
    });
    let answered = result.is_ok();
    let mut history = world.history.lock();
    history.answered += usize::from(answered);
    history.operations.push(Operation { life, row, write, span, result });
    answered
}
