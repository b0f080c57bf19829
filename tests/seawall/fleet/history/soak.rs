//! The soak: a long, gentle history check in which nothing may keep growing.

use super::{Check, faults::Fault::*, setting, world::World};
use crate::support::{RedisServer, millis, secs};

/// Each sidecar's gauges, with the growth that counts as noise.
const GAUGES: [(&str, f64); 3] =
    [("process_resident_memory_bytes", 2e6), ("process_open_fds", 16.0), ("seawall_tasks", 16.0)];
const KEYS_NOISE: f64 = 50.0;

/// Readings by name, with their noise.
pub struct Sample(Vec<(String, f64, f64)>);

impl Sample {
    pub async fn take(world: &World, redis: &RedisServer) -> Self {
        let keys = redis.query(&["DBSIZE"]).await;
        let mut readings = vec![("Redis keys".to_owned(), keys, KEYS_NOISE)];
        for slot in 0..world.check.sidecars {
            let metrics = world.sidecar(slot).1.metrics().await;
            readings.extend(GAUGES.map(|(name, noise)| {
                (format!("sidecar {slot} {name}"), metrics.find(name).expect(name), noise)
            }));
        }
        Self(readings)
    }
}

/// The names of the readings whose last quarter stands clearly above their second.
fn still_growing(samples: &[Sample]) -> Vec<&str> {
    assert!(samples.len() >= 8, "too short a run to see a trend");
    let mut growing = Vec::new();
    for (place, (name, _, noise)) in samples[0].0.iter().enumerate() {
        let medians = [0, 1, 2, 3].map(|quarter| {
            let span = samples.len() * quarter / 4..samples.len() * (quarter + 1) / 4;
            let mut values: Vec<_> = samples[span].iter().map(|sample| sample.0[place].1).collect();
            values.sort_by(f64::total_cmp);
            values[values.len() / 2]
        });
        println!("{name}, by quarter: {medians:?}");
        if medians[3] > medians[1] * 1.1 + noise {
            growing.push(name.as_str());
        }
    }
    growing
}

#[test]
fn a_leak_is_told_from_a_warm_up() {
    let readings = |time: f64| {
        let series = [("leak", 500.0 + 10.0 * time), ("warm-up", 100.0 * time.min(8.0))];
        Sample(series.map(|(name, value)| (name.to_owned(), value, 16.0)).into())
    };
    let samples: Vec<_> = (0..40).map(f64::from).map(readings).collect();
    assert_eq!(still_growing(&samples), ["leak"]);
}

#[tokio::test]
#[ignore = "takes half an hour; see docs/internals/history-check.md"]
async fn nothing_grows_in_a_long_run() {
    let check = Check {
        seed: setting("HISTORY_SEED", 1),
        sidecars: 3,
        // A kill, a flush or an eviction would hide a leak.
        faults: &[Freeze, Reload, Delay, Stall, Cut, Hang, Fill, Restart, Failover],
        time: secs(60 * setting("SOAK_MINUTES", 30)),
        calm: 1000,
        rest: millis(40),
        ..Check::default()
    };
    let (verdict, samples) = check.run().await;
    let growing = still_growing(&samples);
    verdict.assert_sound();
    assert!(growing.is_empty(), "still growing: {growing:?}");
}
