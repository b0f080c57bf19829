//! The faults. Those of sidecars, Redis, the origin and the database strike independently, so they
//! overlap.

use std::{cell::Cell, ops::Range};

use fastrand::Rng;
use strum::VariantArray;
use tokio::time::sleep;

use super::{
    rows::{Health, SLOW},
    soak::Sample,
    table::Table,
    world::{Life, Strike, Time, World, other_routes},
};
use crate::support::{RedisServer, database::Kind, eventually, millis};

const FOLLOWING: &str = r#"seawall_changes_state{state="following"}"#;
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
    /// One sidecar's calls are held, for less than the second after which it counts as cut off.
    Stall,
    /// One sidecar loses its connections and can't make new ones.
    Cut,
    /// Redis stands still.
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
    OriginDown,
    OriginSlow,
    /// `Kill`, of the sidecar that follows the database.
    KillFollower,
    /// The database crashes, and starts again.
    DatabaseRestart,
    /// PostgreSQL crashes, and its synchronous standby takes its place.
    Promotion,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Target {
    Sidecar,
    Redis,
    Origin,
    Database,
}

impl Fault {
    pub const ALL: &[Self] = Self::VARIANTS;

    fn can_strike(self, database: Option<Kind>) -> bool {
        match self {
            Self::KillFollower | Self::DatabaseRestart => database.is_some(),
            Self::Promotion => database == Some(Kind::Postgres),
            _ => true,
        }
    }

    pub fn is_kill(self) -> bool {
        matches!(self, Self::Kill | Self::KillFollower)
    }

    pub fn target(self) -> Target {
        match self {
            Self::Freeze | Self::Kill | Self::KillFollower | Self::Reload => Target::Sidecar,
            Self::DatabaseRestart | Self::Promotion => Target::Database,
            Self::OriginDown | Self::OriginSlow => Target::Origin,
            _ => Target::Redis,
        }
    }

    /// In milliseconds. Outages end on both sides of the second for which writes wait.
    fn length(self) -> Range<u64> {
        match self {
            Self::Hang | Self::Restart | Self::Failover => 100..2000,
            Self::Cut => 100..1400,
            Self::Freeze | Self::Stall | Self::Delay => 50..700,
            _ => 50..500,
        }
    }
}

/// Deals each target's faults, shuffled, again and again until the check is long enough.
/// A timed check also takes a sample before each fault of Redis.
pub async fn strike(world: &World, redis: &mut RedisServer, mut random: Rng) -> Vec<Sample> {
    let (check, done, mut samples) = (&world.check, Cell::new(false), Vec::new());
    let deck = |target| -> Vec<_> {
        let faults = check.faults.iter().copied().filter(|it| it.can_strike(check.database));
        faults.filter(|fault| fault.target() == target).collect()
    };
    let warm_again = async || {
        let goal = world.hits() + check.calm;
        eventually("the cache is warm again", async || world.hits() >= goal).await;
    };
    let timed = async |target, rest: Range<u64>, mut random: Rng| {
        let mut deck = deck(target);
        for round in 0.. {
            random.shuffle(&mut deck);
            // After a kill, every entry is fetched again, and an outage ends in a long roll call.
            for fault in deck.iter().filter(|fault| !fault.is_kill() || round % 4 == 0) {
                sleep(millis(random.u64(rest.clone()))).await;
                if done.get() && round > 0 {
                    return;
                }
                match target {
                    Target::Origin => strike_origin(world, *fault, &mut random).await,
                    Target::Database => strike_database(world, *fault, &mut random).await,
                    _ => strike_sidecar(world, *fault, &mut random).await,
                }
                // Nothing hits until the feed is followed again.
                if !fault.can_strike(None) {
                    warm_again().await;
                }
            }
            if done.get() || deck.is_empty() {
                break;
            }
        }
    };
    let sidecars = timed(Target::Sidecar, 200..1500, random.fork());
    let origin = timed(Target::Origin, 1000..5000, random.fork());
    let database = timed(Target::Database, 2000..8000, random.fork());
    let server = async {
        let mut deck = deck(Target::Redis);
        while !done.get() {
            random.shuffle(&mut deck);
            for fault in &deck {
                warm_again().await;
                if !check.time.is_zero() {
                    samples.push(Sample::take(world, redis).await);
                }
                strike_redis(world, redis, *fault, &mut random).await;
            }
            done.set(world.answered() >= check.operations && world.now() >= check.time);
        }
    };
    tokio::join!(sidecars, origin, database, server);
    samples
}

fn record(world: &World, fault: Fault, victim: Option<Life>, began: Time) {
    world.history.lock().strikes.push(Strike { fault, victim, span: began..world.now() });
}

async fn strike_sidecar(world: &World, fault: Fault, random: &mut Rng) {
    let slot =
        if fault == Fault::KillFollower { follower(world).await } else { world.any_slot(random) };
    let (life, sidecar) = world.sidecar(slot);
    let (began, length) = (world.now(), millis(random.u64(fault.length())));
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

async fn follower(world: &World) -> usize {
    let mut slots = (0..world.check.sidecars).cycle().peekable();
    eventually("a sidecar follows the feed", async || {
        slots.next();
        world.sidecar(*slots.peek().unwrap()).1.metric(FOLLOWING).await == 1.0
    })
    .await;
    slots.next().unwrap()
}

async fn strike_database(world: &World, fault: Fault, random: &mut Rng) {
    let table = world.table.as_ref().unwrap();
    let mut server = table.server.lock().await;
    let standby = match fault {
        Fault::Promotion => Some(Table::synchronous_standby(&server).await),
        _ => None,
    };
    let began = world.now();
    server.kill();
    sleep(millis(random.u64(fault.length()))).await;
    match standby {
        Some(standby) => {
            standby.sql("SELECT pg_promote()").await;
            *server = standby;
        }
        None => server.restart(&[]).await,
    }
    table.turn_to(&server);
    record(world, fault, None, began);
}

async fn strike_redis(world: &World, redis: &mut RedisServer, fault: Fault, random: &mut Rng) {
    let (life, _) = world.sidecar(world.any_slot(random));
    let (relay, length) = (&world.relays[life.slot], millis(random.u64(fault.length())));
    let successor = prepare(redis, fault).await;
    if matches!(fault, Fault::Restart | Fault::Failover) {
        // What is written now will be lost.
        sleep(length / 8).await;
    }

    let began = world.now();
    match fault {
        Fault::Delay => relay.delay(millis(random.u64(20..300))),
        Fault::Stall => relay.stall(),
        Fault::Cut => relay.cut(),
        Fault::Hang => redis.pause(),
        Fault::Flush => redis.flush().await,
        Fault::Fill => fill(redis, "noeviction").await,
        Fault::Evict => fill(redis, "allkeys-random").await,
        Fault::Restart | Fault::Failover => redis.kill(),
        _ => unreachable!("{fault:?} has another target"),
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
}

async fn strike_origin(world: &World, fault: Fault, random: &mut Rng) {
    let began = world.now();
    world.origin.set(if fault == Fault::OriginDown { Health::Down } else { Health::Slow });
    sleep(millis(random.u64(fault.length()))).await;
    world.origin.set(Health::Well);
    if fault == Fault::OriginSlow {
        // The fault lasts until its last answer is out.
        sleep(SLOW).await;
    }
    record(world, fault, None, began);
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
