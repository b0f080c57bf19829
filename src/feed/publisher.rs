//! The follower at work: it purges what each commit changed, answers asks, adopts patterns, and
//! saves the checkpoint.

use std::{
    collections::HashMap,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant, SystemTime},
};

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::{sleep, timeout},
};

use super::{
    checkpoint::{Mode, Saved, Turn},
    follower::Follower,
    impact::{Impact, WideCause},
    repeats::Repeats,
    source::{Failure, Position, Probe, Source, Update},
    subscription::{PATIENCE, Subscription},
    tables::{Adoption, Tables},
    unproven::Unproven,
};
use crate::{
    config::Database,
    fleet::{Delivery, Receipt},
    policy::{
        Change, PurgerKind, Strength, Tag,
        invalidation::{
            row_pattern::RowPattern,
            signal::{Era, Signal},
        },
    },
    system::clock::millis_at,
};

pub(super) const TICK: Duration = Duration::from_millis(100);
const PULSE_EVERY: Duration = Duration::from_millis(500);
const REPLICAS_EVERY: Duration = Duration::from_secs(1);
/// The pauses between looks at MySQL's catalog after DDL. Together they outlast the 10 s for which
/// semi-synchronous replication holds a commit by default.
const CATALOG_PAUSES_MS: [u64; 6] = [250, 500, 1000, 2000, 4000, 8000];
const ADOPTIONS_PER_TICK: usize = 256;
/// An era this old ends when a table has no room for a pattern, which drops those that are unused.
const CROWDED_ERA: Duration = Duration::from_secs(24 * 3600);

pub(super) enum End {
    Failed(Failure),
    /// The catalog has changed, or the patterns are to be dropped.
    EraIsOver,
    TurnIsOver,
}

impl From<Failure> for End {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

pub(super) struct Publisher<'a> {
    follower: &'a Follower,
    subscription: &'a Subscription,
    turn: &'a Turn,
    tables: Arc<Tables>,
    era: Era,
    repeats: Mutex<Repeats>,
    unproven: Mutex<Unproven>,
    /// The purges of everything up to here have been sent. `receipt` is for the last of them.
    reached: watch::Sender<Position>,
    receipt: Mutex<Option<Receipt>>,
    schema_changed: Notify,
}

impl<'a> Publisher<'a> {
    pub(super) fn new(
        follower: &'a Follower,
        turn: &'a Turn,
        tables: Arc<Tables>,
        era: Era,
    ) -> Self {
        let subscription = &*follower.subscription;
        subscription.inbox.lock().rewind();
        Self {
            follower,
            subscription,
            turn,
            repeats: Mutex::new(Repeats::new(subscription.feed.again, &tables)),
            tables,
            era,
            unproven: Mutex::default(),
            reached: watch::Sender::default(),
            receipt: Mutex::default(),
            schema_changed: Notify::new(),
        }
    }

    /// `has_gap`: commits before `start` may have been missed.
    pub(super) fn begin(&self, start: Position, has_gap: bool, is_new_era: bool) {
        let mut change = Change::default();
        if is_new_era && self.subscription.feed.learns {
            let begin = self.subscription.signals([Signal::Begin(self.era)]);
            change = begin.purge(Strength::Hard, [Tag::LEARNED]).by(PurgerKind::Schema);
        }
        if has_gap {
            let mut impact = Impact::new(&self.tables);
            impact.widen_all(WideCause::Position);
            self.follower.status.count(&impact);
            change = [change, impact.change()].into_iter().collect();
        }
        self.repeats.lock().add(&change, start, false);
        self.send(change);
    }

    pub(super) async fn run<S: Source>(
        &self,
        reader: S,
        probe: S::Probe,
        caught_up: impl FnMut(),
    ) -> End {
        let Err(end) = tokio::select! {
            end = self.read(reader, caught_up) => end,
            end = self.answer(probe) => end,
            end = self.repeat_and_save() => end,
            end = self.compare_catalog_later() => end,
        };
        end
    }

    async fn read(&self, mut reader: impl Source, mut caught_up: impl FnMut()) -> Ending {
        let status = &self.follower.status;
        // The catalog was read before the source was opened, and may have changed in between.
        self.compare_catalog().await?;
        loop {
            match reader.next().await? {
                Update::Commit { impact, position, age, is_visible } => {
                    let change = impact.change();
                    if !is_visible {
                        self.unproven.lock().add(&change);
                    }
                    self.repeats.lock().add(&change, position.clone(), is_visible);
                    self.send(change);
                    self.reached.send_replace(position);
                    status.count(&impact);
                    status.following(age);
                }
                Update::CaughtUp => {
                    caught_up();
                    status.following(Duration::ZERO);
                }
                Update::Behind(age) => status.following(age),
                Update::SchemaChanged => {
                    self.schema_changed.notify_one();
                    self.compare_catalog().await?;
                }
                Update::Warning(line) => status.warn(line),
            }
        }
    }

    async fn compare_catalog(&self) -> Result<(), End> {
        let Subscription { feed, client, .. } = self.subscription;
        let has_changed = feed.learns && client.catalog().await?.fingerprint() != self.era.catalog;
        if has_changed { Err(End::EraIsOver) } else { Ok(()) }
    }

    /// MySQL streams DDL before its catalog shows it, so the first look may find nothing. The
    /// stream may also begin just after such DDL.
    async fn compare_catalog_later(&self) -> Ending {
        let is_mysql = matches!(self.subscription.feed.server, Database::Mysql(_));
        let all = if is_mysql { &CATALOG_PAUSES_MS[..] } else { &[] };
        let mut pauses = all.iter();
        loop {
            let pause = pauses.next().map_or(Duration::MAX, |it| Duration::from_millis(*it));
            match timeout(pause, self.schema_changed.notified()).await {
                Ok(()) => pauses = all.iter(),
                Err(_) => self.compare_catalog().await?,
            }
        }
    }

    /// One fence serves all the asks that came before it.
    async fn answer(&self, mut probe: impl Probe) -> Ending {
        let Subscription { feed, fleet, inbox, has_asks, .. } = self.subscription;
        let (mut reached, mut pulsed) = (self.reached.subscribe(), None::<Instant>);
        let (mut known_patterns, mut asked_for_replicas) = (0, Instant::now());
        loop {
            if !feed.always_repeats && asked_for_replicas.elapsed() > REPLICAS_EVERY {
                // A server that refuses to say can still be followed.
                let may_have_replicas = probe.may_have_replicas().await.unwrap_or(true);
                self.repeats.lock().may_have_replicas = may_have_replicas;
                asked_for_replicas = Instant::now();
            }
            let asks = inbox.lock().take_asks();
            let rest = pulsed.and_then(|pulsed| PULSE_EVERY.checked_sub(pulsed.elapsed()));
            if let Some(rest) = rest.filter(|_| asks.is_empty()) {
                let _ = timeout(rest, has_asks.notified()).await;
                continue;
            }
            self.check_for_successor(&mut known_patterns)?;
            let began = *pulsed.insert(Instant::now());
            let fence = probe.fence(asks.iter().any(|ask| ask.is_thorough)).await?;
            // It fails only without a sender, and `self` has that.
            let _ = reached.wait_for(|position| position.has_reached(&fence)).await;
            let covered = self.unproven.lock().covered_by(&asks);
            self.send(covered);
            let receipt = *self.receipt.lock();
            if let Some(receipt) = receipt
                && fleet.delivery(receipt).await == Delivery::Queued
            {
                // Redis is away. A new receipt will show when the queued purges have been applied.
                self.send(self.subscription.signals([Signal::Answer { token: 0 }]));
                continue;
            }
            let answers = asks.iter().map(|ask| Signal::Answer { token: ask.token });
            let pulse = (began.elapsed() < PATIENCE).then_some(Signal::Pulse(self.era));
            if !fleet.is_cut_off() {
                fleet.announce(self.subscription.signals(answers.chain(pulse)));
            }
        }
    }

    /// A follower that has been replaced may not know it yet, and mustn't answer:
    ///
    /// 1. The successor adopts a pattern, and a fill relies on it.
    /// 2. This follower purges a write's row without the pattern, and answers first.
    ///
    /// The adoption is before that write's ask in the log, so it has been heard by now.
    fn check_for_successor(&self, known_patterns: &mut usize) -> Result<(), End> {
        let announced = self.subscription.announced();
        if announced.era.number > self.era.number {
            return Err(End::TurnIsOver);
        }
        let count = announced.patterns().len();
        let may_have_news =
            announced.era == self.era && std::mem::replace(known_patterns, count) != count;
        match may_have_news && !announced.patterns().all(|pattern| self.tables.has(pattern)) {
            true => Err(End::TurnIsOver),
            false => Ok(()),
        }
    }

    fn send(&self, change: Change) {
        if let Some(receipt) = self.subscription.fleet.send(change) {
            *self.receipt.lock() = Some(receipt);
        }
    }

    async fn repeat_and_save(&self) -> Ending {
        let (Follower { checkpoint, .. }, fleet) = (self.follower, &self.subscription.fleet);
        let (mut position, mut adopted) = (None, HashMap::new());
        loop {
            sleep(TICK).await;
            if self.turn.is_over() {
                return Err(End::TurnIsOver);
            }
            let is_retiring = self.follower.is_retiring.load(Relaxed);
            if !is_retiring && !self.adopt(&mut adopted) {
                let _ = checkpoint.write(self.turn, Mode::Reset, &Saved::default()).await;
                return Err(End::EraIsOver);
            }
            let now = Instant::now();
            let (change, reached) = self.repeats.lock().take_due(now);
            fleet.announce(change);
            position = reached.or(position);
            let due = adopted.iter().filter(|(_, due)| **due <= now && !is_retiring);
            let saved = Saved {
                position: position.clone(),
                patterns: due.map(|(pattern, _)| *pattern).take(ADOPTIONS_PER_TICK).collect(),
                farewell: is_retiring.then(|| fastrand::u64(..)),
                era: None,
            };
            let has_news = saved.position.is_some() || !saved.patterns.is_empty() || is_retiring;
            if !has_news || fleet.confirm().await == Delivery::Queued {
                continue;
            }
            match checkpoint.write(self.turn, Mode::Save, &saved).await {
                Ok(true) => position = None,
                Ok(false) => return Err(End::TurnIsOver),
                Err(_) => continue,
            }
            adopted.retain(|pattern, _| !saved.patterns.contains(pattern));
            let signals = saved.patterns.iter().map(|it| Signal::Adopted(self.era.number, *it));
            fleet.announce(self.subscription.signals(signals));
            if is_retiring {
                self.turn.release_lease();
            }
        }
    }

    /// Tags rows by the wanted patterns from now on, and notes when each may be announced: after
    /// the last repeat of a purge that was made without it. False if the era should end.
    fn adopt(&self, adopted: &mut HashMap<RowPattern, Instant>) -> bool {
        let wants = self.subscription.inbox.lock().take_wants();
        for pattern in wants {
            let due = match self.tables.adopt(pattern) {
                Adoption::New => self.repeats.lock().last_due(),
                Adoption::Known => Instant::now(),
                Adoption::NoRoom if self.era_age() > CROWDED_ERA => return false,
                Adoption::NoRoom | Adoption::NotFollowed => continue,
            };
            adopted.entry(pattern).or_insert(due);
        }
        true
    }

    fn era_age(&self) -> Duration {
        Duration::from_millis(millis_at(SystemTime::now()).saturating_sub(self.era.number))
    }
}

/// Each of the publisher's loops ends only with a reason.
type Ending = Result<std::convert::Infallible, End>;
