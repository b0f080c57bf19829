//! What a healthy fleet at default settings costs Redis, and how long its writes wait.

use super::{
    agenda::{MS, Micros, SECOND},
    network::Traffic,
    world::{Plan, World},
};

#[derive(Debug)]
pub(crate) struct Cost {
    /// A second: what the sidecars send.
    calls: u64,
    /// A second: those, and the commands that the script runs. `INFO stats` counts these.
    commands: u64,
    /// The share of a core that the model charges Redis for them.
    cpu_percent: u64,
    p50_ms: f64,
    p99_ms: f64,
}

/// The fleet's first second isn't counted.
pub(crate) fn measure(sidecars: usize, writes: u64, slowness: u64, seconds: u64) -> Cost {
    let mut world = World::new(Plan { reads: 1, ..Plan::calm(sidecars, writes) });
    world.outside.network.primary.slowness = slowness;
    world.run_until(SECOND);
    (world.outside.network.traffic, world.outside.waits) = (Traffic::default(), Some(Vec::new()));
    world.run_until((1 + seconds) * SECOND);
    assert_eq!(world.outside.judge.tally.old, [""; 0]);

    let Traffic { calls, commands_in_scripts, busy } = world.outside.network.traffic;
    let mut waits: Vec<Micros> = world.outside.waits.unwrap();
    assert!(waits.len() as u64 >= writes * seconds * 9 / 10, "{} writes ended", waits.len());
    waits.sort_unstable();
    let percentile = |n| waits.get(waits.len() * n / 100).map_or(0.0, |it| *it as f64 / MS as f64);
    Cost {
        calls: calls / seconds,
        commands: (calls + commands_in_scripts) / seconds,
        cpu_percent: 100 * busy / (seconds * SECOND),
        p50_ms: percentile(50),
        p99_ms: percentile(99),
    }
}

#[test]
fn two_hundred_sidecars_stay_within_their_budget() {
    let cost = measure(200, 5000, 1, 1);
    assert!(cost.commands < 60_000 && cost.p99_ms < 50.0, "{cost:?}");
}

#[test]
#[ignore = "prints the table in docs/internals/consistency.md"]
fn the_cost_of_a_fleet() {
    println!("sidecars  writes/s  slowness  calls/s  commands/s  CPU %  p50 ms  p99 ms");
    let small = [(30, 0, 1), (30, 20, 1), (30, 200, 1)];
    let large = [(200, 0, 1), (200, 200, 1), (200, 5000, 1), (200, 5000, 2)];
    for (sidecars, writes, slowness) in small.into_iter().chain(large) {
        let Cost { calls, commands, cpu_percent, p50_ms, p99_ms } =
            measure(sidecars, writes, slowness, 30);
        print!("{sidecars:8} {writes:9} {slowness:9} {calls:8} {commands:11} ");
        println!("{cpu_percent:6} {p50_ms:7.1} {p99_ms:7.1}");
    }
}
