//! The history check: clients read and write versioned rows through real processes while faults
//! strike, and a judge then looks for a read that was older than an answered write.
//!
//! The seed fixes the order and length of the faults and each client's choices. How they
//! interleave is up to the machine.

mod clients;
mod faults;
mod judge;
mod rows;
mod soak;
mod table;
mod world;

use std::{str::FromStr, sync::Arc, time::Duration};

use tokio_util::sync::CancellationToken;

pub use self::rows::Rows;
use self::{faults::Fault, judge::Verdict, soak::Sample, world::World};
use crate::support::database::Kind;

struct Check {
    seed: u64,
    consistency: String,
    sidecars: usize,
    /// The origin keeps its rows there, and only the feed purges them.
    database: Option<Kind>,
    /// Those of a database strike only if there is one.
    faults: &'static [Fault],
    /// It ends once each fault has struck, this many operations were answered, and `time` is up.
    operations: usize,
    time: Duration,
    /// L1 hits between two faults of Redis, so that the cache warms up again.
    calm: usize,
    /// A client's rest between two operations.
    rest: Duration,
}

impl Default for Check {
    fn default() -> Self {
        Self {
            seed: 1,
            consistency: "strong".into(),
            sidecars: 4,
            database: None,
            faults: Fault::ALL,
            operations: 0,
            time: Duration::ZERO,
            calm: 400,
            rest: Duration::ZERO,
        }
    }
}

impl Check {
    /// The clients rest, because the database shares the machine.
    fn with_feed(kind: Kind) -> Self {
        let rest = Duration::from_millis(50);
        Self { database: Some(kind), sidecars: 3, calm: 150, rest, ..Self::default() }
    }

    async fn run(self) -> (Verdict, Vec<Sample>) {
        let mut random = fastrand::Rng::with_seed(self.seed);
        let (world, mut redis) = World::start(self).await;
        let world = Arc::new(world);
        let stop = CancellationToken::new();
        let clients = clients::start(&world, &mut random, &stop);
        let samples = faults::strike(&world, &mut redis, random).await;
        stop.cancel();
        clients.join_all().await;
        clients::read_everything(&world).await;

        let verdict = judge::judge(&world.history.lock());
        println!("seed {}, consistency {}\n{verdict}", world.check.seed, world.check.consistency);
        (verdict, samples)
    }
}

fn setting<T: FromStr>(name: &str, default: T) -> T {
    let Ok(text) = std::env::var(name) else { return default };
    text.parse().unwrap_or_else(|_| panic!("{name} can't be {text:?}"))
}

#[tokio::test]
async fn a_short_history_holds_no_old_read() {
    let (verdict, _) = Check::default().run().await;
    verdict.assert_sound();
}

#[tokio::test]
async fn without_the_writers_wait_the_check_finds_old_reads() {
    let (consistency, faults) = ("eventual".into(), &[Fault::Delay, Fault::Stall]);
    let check = Check { consistency, faults, operations: 3000, ..Check::default() };
    let (verdict, _) = check.run().await;
    assert!(!verdict.old.is_empty());
}

async fn a_short_history_with_a_feed_holds_no_old_read(kind: Kind) {
    use Fault::*;
    let faults = &[KillFollower, DatabaseRestart, Promotion, Freeze, Stall, Flush];
    let (verdict, _) = Check { faults, ..Check::with_feed(kind) }.run().await;
    verdict.assert_sound();
}

crate::feed::on_each_database!(a_short_history_with_a_feed_holds_no_old_read);

#[tokio::test]
async fn without_the_wait_for_the_feed_the_check_finds_old_reads() {
    let (consistency, faults) = ("eventual".into(), &[Fault::Delay]);
    let check = Check { consistency, faults, operations: 1500, ..Check::with_feed(Kind::Postgres) };
    let (verdict, _) = check.run().await;
    assert!(!verdict.old.is_empty());
}

#[tokio::test]
#[ignore = "takes minutes; see docs/internals/history-check.md"]
async fn a_million_operations() {
    let check = Check {
        seed: setting("HISTORY_SEED", 1),
        consistency: setting("HISTORY_CONSISTENCY", "strong".into()),
        database: std::env::var("HISTORY_DATABASE").ok().map(|kind| kind.parse().unwrap()),
        operations: setting("HISTORY_OPERATIONS", 1_000_000),
        calm: 4000,
        ..Check::default()
    };
    let (verdict, _) = check.run().await;
    verdict.assert_sound();
    assert!(verdict.excused_share() < 0.001, "too many old reads were excused");
}
