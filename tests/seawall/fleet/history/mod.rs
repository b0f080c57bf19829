//! The history check: clients read and write versioned rows through real processes while faults
//! strike, and a judge then looks for a read that was older than an answered write.
//!
//! The seed fixes the order and length of the faults and each client's choices. How they
//! interleave is up to the machine.

mod clients;
mod faults;
mod judge;
mod rows;
mod world;

use std::{str::FromStr, sync::Arc};

use tokio_util::sync::CancellationToken;

pub use self::rows::Rows;
use self::{faults::Fault, judge::Verdict, world::World};

struct Check {
    seed: u64,
    consistency: String,
    /// It ends when it has made this many, and each fault has struck.
    operations: usize,
    faults: &'static [Fault],
}

impl Check {
    async fn run(self) -> Verdict {
        let mut random = fastrand::Rng::with_seed(self.seed);
        let (world, redis) = World::start(&self.consistency).await;
        let world = Arc::new(world);
        let stop = CancellationToken::new();
        let clients = clients::start(&world, &mut random, &stop);
        let _redis = faults::strike(&world, redis, self.faults, self.operations, random).await;
        stop.cancel();
        clients.join_all().await;
        clients::read_everything(&world).await;

        let verdict = judge::judge(&world.history.lock());
        println!("seed {}, consistency {}\n{verdict}", self.seed, self.consistency);
        verdict
    }
}

fn setting<T: FromStr>(name: &str, default: T) -> T {
    let Ok(text) = std::env::var(name) else { return default };
    text.parse().unwrap_or_else(|_| panic!("{name} can't be {text:?}"))
}

#[tokio::test]
async fn a_short_history_holds_no_old_read() {
    let check =
        Check { seed: 1, consistency: "strong".into(), operations: 3000, faults: Fault::ALL };
    check.run().await.assert_sound();
}

#[tokio::test]
async fn without_the_writers_wait_the_check_finds_old_reads() {
    let faults = &[Fault::Delay, Fault::Stall];
    let check = Check { seed: 1, consistency: "eventual".into(), operations: 2000, faults };
    assert!(!check.run().await.old.is_empty());
}

#[tokio::test]
#[ignore = "takes minutes; see docs/redis.md"]
async fn a_million_operations() {
    let check = Check {
        seed: setting("HISTORY_SEED", 1),
        consistency: setting("HISTORY_CONSISTENCY", "strong".into()),
        operations: setting("HISTORY_OPERATIONS", 1_000_000),
        faults: Fault::ALL,
    };
    check.run().await.assert_sound();
}
