//! The faults. Those of sidecars and those of Redis strike independently, so they overlap.

use std::cell::Cell;

use fastrand::Rng;
use strum::VariantArray;
use tokio::time::sleep;

use super::{
    judge::GRACE,
    soak::Sample,
    world::{Life, Strike, Time, World, other_routes},
};
use crate::support::{RedisServer, eventually, millis};

const RELOADS: &str = "seawall_config_reloads_total";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, VariantArray)]
pub enum Fault {
    /// SIGSTOP, then SIGCONT.
    Freeze,
    /// SIGKILL, then a new process.
    Kill,
    /// A changed file, then SIGHUP.
    Reload,
    /// One sidecar's calls to Redis take up to 300 ms longer.
    Delay,
    /// One sidecar's calls are held, for less than their time-out.
    Stall,
    /// One sidecar loses its connections and can't make new ones.
    Cut,
    /// Redis stands still, for less than the time-out.
    Hang,
    Flush,
    /// Redis runs out of memory, and refuses writes.
    Fill,
    /// Redis runs out of memory, and evicts keys of any kind.
    Evict,
    /// Redis is killed, and returns with an older snapshot.
    Restart,
    /// Redis is killed, and a replica that lacks the last writes takes its place.
    Failover,
}

impl Fault {
    pub const ALL: &[Self] = Self::VARIANTS;

    /// Only these put Redis out of reach.
    pub fn cuts_off(self) -> bool {
        matches!(self, Self::Cut | Self::Restart | Self::Failover)
    }
}

/// Deals the faults, shuffled, again and again until the check is long enough.
/// A timed check also takes a sample before each fault of Redis.
pub async fn strike(world: &World, redis: &mut RedisServer, mut random: Rng) -> Vec<Sample> {
    let (check, mut samples) = (&world.check, Vec::new());
    let (mut of_sidecars, mut of_redis): (Vec<_>, Vec<_>) = check
        .faults
        .iter()
        .partition(|fault| matches!(fault, Fault::Freeze | Fault::Kill | Fault::Reload));
    let (done, mut other_random) = (Cell::new(false), random.fork());
    let sidecars = async {
        while !done.get() && !of_sidecars.is_empty() {
            other_random.shuffle(&mut of_sidecars);
            for fault in &of_sidecars {
                sleep(millis(other_random.u64(100..700))).await;
                strike_sidecar(world, *fault, &mut other_random).await;
            }
        }
    };
    let server = async {
        while !done.get() {
            random.shuffle(&mut of_redis);
            for fault in &of_redis {
                let goal = world.answered() + check.calm;
                eventually("clients make progress", async || world.answered() >= goal).await;
                if !check.time.is_zero() {
                    samples.push(Sample::take(world, redis).await);
                }
                strike_redis(world, redis, *fault, &mut random).await;
            }
            done.set(world.answered() >= check.operations && world.now() >= check.time);
        }
    };
    tokio::join!(sidecars, server);
    samples
}

fn record(world: &World, fault: Fault, victim: Option<Life>, began: Time) {
    world.history.lock().strikes.push(Strike { fault, victim, span: began..world.now() });
}

async fn strike_sidecar(world: &World, fault: Fault, random: &mut Rng) {
    let (life, sidecar) = world.sidecar(world.any_slot(random));
    let (began, length) = (world.now(), millis(random.u64(50..700)));
    if fault == Fault::Freeze {
        sidecar.process().freeze();
        sleep(length).await;
        sidecar.process().thaw();
    } else if fault == Fault::Reload {
        let reloads = sidecar.metric(RELOADS).await;
        sidecar.rewrite(&other_routes(random.u8(..3)));
        sidecar.process().sighup();
        sidecar.metric_reaches(RELOADS, reloads + 1.0).await;
    } else {
        sidecar.kill();
        sleep(length / 4).await;
        world.replace(life).await;
    }
    record(world, fault, Some(life), began);
}

async fn strike_redis(world: &World, redis: &mut RedisServer, fault: Fault, random: &mut Rng) {
    let (life, _) = world.sidecar(world.any_slot(random));
    let (relay, length) = (&world.relays[life.slot], millis(random.u64(100..500)));
    let successor = prepare(redis, fault).await;
    if matches!(fault, Fault::Restart | Fault::Failover) {
        // What is written now will be lost.
        sleep(length / 2).await;
    }

    let began = world.now();
    *world.in_outage.lock() = fault.cuts_off();
    match fault {
        Fault::Delay => relay.delay(millis(random.u64(20..300))),
        Fault::Stall => relay.stall(),
        Fault::Cut => relay.cut(),
        Fault::Hang => redis.pause(),
        Fault::Flush => redis.flush().await,
        Fault::Fill => fill(redis, "noeviction").await,
        Fault::Evict => fill(redis, "allkeys-random").await,
        Fault::Restart | Fault::Failover => redis.kill(),
        Fault::Freeze | Fault::Kill | Fault::Reload => unreachable!("these strike sidecars"),
    }
    sleep(length).await;
    match (fault, successor) {
        (Fault::Hang, _) => redis.resume(),
        (Fault::Fill | Fault::Evict, _) => empty(redis).await,
        (Fault::Restart, _) => redis.restart().await,
        (_, Some(successor)) => {
            *redis = successor;
            world.relays.iter().for_each(|relay| relay.retarget(redis.addr()));
        }
        _ => relay.restore(),
    }
    let alone = matches!(fault, Fault::Delay | Fault::Stall | Fault::Cut);
    record(world, fault, alone.then_some(life), began);
    if fault.cuts_off() {
        sleep(GRACE).await;
        *world.in_outage.lock() = false;
    }
}

/// Takes the copy of Redis's data that the fault will bring back.
async fn prepare(redis: &RedisServer, fault: Fault) -> Option<RedisServer> {
    if fault == Fault::Restart {
        redis.run(&["SAVE"]).await;
    }
    if fault != Fault::Failover {
        return None;
    }
    let replica = RedisServer::start().await;
    replica.replicate(redis).await;
    replica.run(&["REPLICAOF", "NO", "ONE"]).await;
    Some(replica)
}

async fn fill(redis: &RedisServer, policy: &str) {
    let used: u64 = redis.info("used_memory").await.unwrap().parse().unwrap();
    let limit = (used + 500_000).to_string();
    redis.run(&["CONFIG", "SET", "maxmemory", &limit, "maxmemory-policy", policy]).await;
    // A script that has begun to write may go past the limit.
    let junk = "for key = 1, 10 do redis.call('SETRANGE', 'junk' .. key, 100000, 'x') end";
    redis.run(&["EVAL", junk, "0"]).await;
}

async fn empty(redis: &RedisServer) {
    redis.run(&["CONFIG", "SET", "maxmemory", "0"]).await;
    redis.run(&["EVAL", "for key = 1, 10 do redis.call('DEL', 'junk' .. key) end", "0"]).await;
}
