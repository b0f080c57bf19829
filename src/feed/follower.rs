//! Takes turns at following the feed: the lease, where to start, and what to do after a failure.

use std::{
    panic::AssertUnwindSafe,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant, SystemTime},
};

use futures_util::FutureExt;
use tokio::time::sleep;

use super::{
    address::moved,
    checkpoint::{Checkpoint, Mode, Saved, Turn},
    publisher::{End, Publisher, TICK},
    source::{Failure, Opened, Position, Source},
    status::Status,
    subscription::Subscription,
    tables::Tables,
};
use crate::{policy::invalidation::signal::Era, system::clock::millis_at};

const ASK_EVERY: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
/// After this many failures from one position, what follows it is taken to be unreadable.
const ATTEMPTS: u32 = 3;
/// The longest that a new follower waits for the last one to reach its start.
const OVERLAP: Duration = Duration::from_secs(3);
/// The longest that a sidecar delays its exit for a hand-over.
const HAND_OVER: Duration = Duration::from_secs(4);

pub(super) struct Follower {
    pub subscription: Arc<Subscription>,
    pub checkpoint: Checkpoint,
    pub status: Status,
    /// The sidecar is draining, so it takes no new turn.
    pub is_retiring: AtomicBool,
    is_following: AtomicBool,
}

#[derive(Default)]
struct Setbacks {
    /// Failures of any kind since the reader last moved on or caught up.
    in_a_row: u32,
    /// Where the last attempt began, and how often the stream has failed from there.
    position: Option<Position>,
    from_position: u32,
}

impl Follower {
    pub(super) fn new(
        subscription: Arc<Subscription>,
        checkpoint: Checkpoint,
        status: Status,
    ) -> Self {
        let (is_retiring, is_following) = Default::default();
        Self { subscription, checkpoint, status, is_retiring, is_following }
    }

    pub(super) async fn run<S: Source>(&self) {
        let mut setbacks = Setbacks::default();
        // Until the first sync, a call would only find Redis not yet connected.
        self.subscription.fleet.catch_up(Instant::now()).await;
        loop {
            let turn = match self.is_retiring.load(Relaxed) {
                true => Ok(None),
                false => self.checkpoint.take_turn().await,
            };
            let pause = match turn {
                // The lease ends with the turn, so a sidecar that fails lets another try.
                Ok(Some(turn)) => self.follow::<S>(turn, &mut setbacks).await,
                Ok(None) => {
                    self.status.standby();
                    ASK_EVERY
                }
                Err(error) => {
                    self.status.failing(&error.to_string());
                    ASK_EVERY
                }
            };
            sleep(pause).await;
        }
    }

    /// Returns when another sidecar has taken over, or none is going to.
    pub(super) async fn hand_over(&self) {
        self.is_retiring.store(true, Relaxed);
        let (fleet, deadline) = (&self.subscription.fleet, Instant::now() + HAND_OVER);
        while self.is_following.load(Relaxed) && !fleet.is_alone() && Instant::now() < deadline {
            sleep(TICK / 4).await;
        }
    }

    /// Follows until the turn is over or something fails. Returns how long to pause.
    async fn follow<S: Source>(&self, turn: Turn, setbacks: &mut Setbacks) -> Duration {
        let failure = loop {
            // The binlog crate panics on some malformed events.
            let end = AssertUnwindSafe(self.read::<S>(&turn, setbacks)).catch_unwind().await;
            self.is_following.store(false, Relaxed);
            match end.unwrap_or_else(|_| Failure::Stream("an event is malformed".into()).into()) {
                End::Failed(failure) => break failure,
                End::EraIsOver if !self.is_retiring.load(Relaxed) && !turn.is_over() => {}
                End::EraIsOver | End::TurnIsOver => return Duration::ZERO,
            }
        };
        match failure {
            Failure::Server(_) => {}
            Failure::Stream(_) => setbacks.from_position += 1,
            Failure::PositionIsGone(_) | Failure::Moved => setbacks.from_position = ATTEMPTS,
        }
        self.status.failing(&failure.to_string());
        setbacks.in_a_row = setbacks.in_a_row.saturating_add(1);
        LONGEST_PAUSE.min(TICK.saturating_mul(setbacks.in_a_row))
    }

    async fn read<S: Source>(&self, turn: &Turn, setbacks: &mut Setbacks) -> End {
        let (publisher, Opened { reader, probe, start }) =
            match self.begin::<S>(turn, setbacks).await {
                Ok(begun) => begun,
                Err(failure) => return failure.into(),
            };
        self.is_following.store(true, Relaxed);
        let database = &self.subscription.feed.server;
        let caught_up = || (setbacks.in_a_row, setbacks.from_position) = (0, 0);
        tokio::select! {
            end = publisher.run(reader, probe, caught_up) => end,
            failure = moved::<S>(database, &start.server, |line| self.status.warn(line)) => failure.into(),
        }
    }

    /// Opens the source, claims the checkpoint, and purges whatever may have been missed.
    async fn begin<'a, S: Source>(
        &'a self,
        turn: &'a Turn,
        setbacks: &mut Setbacks,
    ) -> Result<(Publisher<'a>, Opened<S>), Failure> {
        let Subscription { feed, client, .. } = &*self.subscription;
        let in_redis = |error: crate::redis::Error| Failure::Server(error.to_string());
        let before = self.checkpoint.read().await.map_err(in_redis)?;
        if setbacks.position != before.position {
            *setbacks = Setbacks { position: before.position.clone(), ..Setbacks::default() };
        }
        let saved = before.position.clone().filter(|_| setbacks.from_position < ATTEMPTS);
        let catalog = if feed.learns { Some(client.catalog().await?) } else { None };
        let tables = Arc::new(Tables::new(&feed.tables, catalog.as_ref()));
        let opened = S::open(&feed.server, &tables, saved.clone()).await?;
        let has_gap =
            saved.as_ref() != Some(&opened.start) && !self.overlaps(before, &opened.start).await;

        self.checkpoint.write(turn, Mode::Claim, &Saved::default()).await.map_err(in_redis)?;
        let claimed = self.checkpoint.read().await.map_err(in_redis)?;
        let catalog = catalog.map_or(0, |catalog| catalog.fingerprint());
        let heard = self.subscription.announced().era.number;
        let kept = claimed.era.filter(|era| era.catalog == catalog && era.number >= heard);
        let era = match kept {
            Some(era) => era,
            None => {
                let last = heard.max(claimed.era.unwrap_or_default().number);
                self.new_era(turn, last, catalog).await.map_err(in_redis)?
            }
        };
        for pattern in claimed.patterns.into_iter().filter(|_| kept.is_some()) {
            tables.adopt(pattern);
        }
        let publisher = Publisher::new(self, turn, tables, era);
        publisher.begin(opened.start.clone(), has_gap, kept.is_none());
        Ok((publisher, opened))
    }

    /// Whether a follower that is leaving publishes everything up to `start`. A source that can't
    /// resume needs that, or a deploy would purge every table.
    async fn overlaps(&self, mut last: Saved, start: &Position) -> bool {
        // A position that is already past the start is from a database that has been rolled back.
        if last.position.as_ref().is_none_or(|position| position.has_reached(start)) {
            return false;
        }
        let (began, mut heard) = (Instant::now(), Instant::now());
        while last.farewell.is_some() && began.elapsed() < OVERLAP && heard.elapsed() < 5 * TICK {
            sleep(TICK / 2).await;
            let Ok(now) = self.checkpoint.read().await else { return false };
            if now.position.as_ref().is_some_and(|position| position.has_reached(start)) {
                return true;
            }
            if now.farewell != last.farewell {
                (last, heard) = (now, Instant::now());
            }
        }
        false
    }

    /// The position goes too. It is saved again once the era's first purge is in the log, so if this
    /// sidecar dies before, the next follower purges in its place.
    async fn new_era(
        &self,
        turn: &Turn,
        last: u64,
        catalog: u64,
    ) -> Result<Era, crate::redis::Error> {
        let now = millis_at(SystemTime::now());
        let era = Era { number: last.saturating_add(1).max(now), catalog };
        let saved = Saved { era: Some(era), ..Saved::default() };
        self.checkpoint.write(turn, Mode::Reset, &saved).await.map(|_| era)
    }
}
