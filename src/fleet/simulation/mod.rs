//! A seeded simulation of the shipped protocol, on a virtual clock and with a model of Redis.
//! `docs/internals/consistency.md` has the commands and the figures.
//!
//! A `world` has `sidecar`s, each with the real state machine and a small `cache`. Their calls cross
//! the `network` to a `server`, which holds the `model`. `faults` disturb all of these, and the
//! `judge` compares each read with the writes that were answered before it.

mod agenda;
mod cache;
mod cost;
mod faults;
mod judge;
mod model;
mod network;
mod removals;
mod replay;
mod server;
mod sidecar;
mod world;

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    thread,
};

use parking_lot::Mutex;

use self::{
    agenda::SECOND,
    judge::Tally,
    world::{Plan, World},
};

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect(name))
}

fn run(seed: u64, seconds: u64) -> Tally {
    let mut world = World::new(Plan::stormy(seed));
    world.run_until(seconds * SECOND);
    let recovers = world.recovers();
    let tally = world.outside.judge.tally;
    assert!(tally.old.is_empty(), "seed {seed}: {}", tally.old[0]);
    assert!(recovers, "seed {seed}: the fleet never got well");
    tally
}

/// Runs one seed after another, on all cores.
fn run_many(operations: u64, seconds_each: u64) {
    let first = setting("SIMULATION_SEED", 0);
    let (next, total) = (AtomicU64::new(first), Mutex::new(Tally::default()));
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().unwrap().get() {
            scope.spawn(|| {
                while total.lock().operations() < operations {
                    let tally = run(next.fetch_add(1, Relaxed), seconds_each);
                    total.lock().add(tally);
                }
            });
        }
    });
    let total = total.into_inner();
    println!("seeds {first}..{}, {seconds_each} s each\n{total}", next.into_inner());
    let [l1, l2, origin] = total.reads;
    assert!(l1 > origin / 4 && l2 > origin / 100, "too few reads came from the cache");
}

#[test]
fn no_read_is_old() {
    run_many(600_000, 20);
}

#[test]
#[ignore = "takes minutes; see docs/internals/consistency.md"]
fn a_hundred_million_operations() {
    run_many(setting("SIMULATION_OPERATIONS", 100_000_000), 100);
}

#[test]
fn a_seed_decides_the_whole_run() {
    assert_eq!(run(1, 10), run(1, 10));
}
