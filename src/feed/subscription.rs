//! Every sidecar's side of a feed: whether the follower is up to date, and the wait for it.
//!
//! Only the follower talks to the database. A sidecar puts an *ask* into the log. The follower
//! reads the feed up to a fence, waits until the fleet has applied the purges, and *answers*.
//! Between asks it does the same twice a second, and sends a *pulse*.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::{Mutex, MutexGuard};
use prometheus::{Histogram, IntGauge};
use tokio::{
    sync::{Notify, oneshot},
    time::{sleep_until, timeout},
};

use super::{announced::Announced, client::Client, impact::Impact, inbox::Inbox, tables::Tables};
use crate::{
    config::changes::Feed,
    fleet::{Delivery, Fleet, Notice},
    policy::{
        Change, Step, Tag,
        invalidation::{
            row_pattern::RowPattern,
            signal::{FeedKey, Signal},
        },
    },
    system::clock::millis,
    telemetry::ChangeMetrics,
};

/// Limit: Time that a write waits for the feed. What depends on the feed becomes unconfirmed, and
/// writes stop waiting until it is back.
pub(super) const PATIENCE: Duration = Duration::from_secs(1);
/// With no pulse for this long, the feed is behind.
const LAPSE: Duration = Duration::from_secs(2);

/// How a wait for the feed ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Synced {
    /// The fleet has applied all that was committed before it.
    Applied,
    /// The same purges are in the log. Under eventual consistency, nobody waits for the readers.
    Published,
    /// The feed is behind, so the fleet has made all that depends on it unconfirmed.
    Unconfirmed,
    /// The same, but only this sidecar knows until Redis answers again.
    Queued,
}

pub(crate) struct Subscription {
    pub feed: Feed,
    pub fleet: Arc<Fleet>,
    pub client: Client,
    pub(super) key: FeedKey,
    /// Each entry that the feed can purge has one of these.
    dependents: Vec<Tag>,
    /// What stands in for the feed's purges and new ids when it doesn't answer.
    doubts: Vec<Step>,
    pub(super) inbox: Mutex<Inbox>,
    pub(super) has_asks: Notify,
    announced: Mutex<Announced>,
    waiters: Mutex<HashMap<u64, oneshot::Sender<()>>>,
    health: Mutex<Health>,
    is_up_to_date: IntGauge,
    wait: Histogram,
    timeouts: prometheus::IntCounter,
}

struct Health {
    /// Until then, writes wait for the feed. A sidecar that starts gives it the benefit of the doubt.
    awaited_until: Instant,
    /// Whether the dependents are unconfirmed.
    is_behind: bool,
    /// After a reload, only the next subscription may suspend entries.
    is_replaced: bool,
}

impl Subscription {
    pub(super) fn new(feed: &Feed, fleet: Arc<Fleet>, metrics: &ChangeMetrics) -> Self {
        let mapped = Impact::everything(&Arc::new(Tables::mapped(&feed.tables))).change().steps;
        let (mut dependents, mut doubts) = (vec![Tag::LEARNED], Vec::new());
        for step in mapped {
            match step {
                Step::Purge(_, tag, _) => dependents.push(tag),
                Step::Doubt(_) => doubts.push(step),
                _ => {}
            }
        }
        doubts.extend(dependents.iter().copied().map(Step::Unconfirm));
        let subscription = Self {
            feed: feed.clone(),
            fleet,
            client: Client::new(feed.server.clone()),
            key: feed.key(),
            dependents,
            doubts,
            inbox: Mutex::default(),
            has_asks: Notify::new(),
            announced: Mutex::default(),
            waiters: Mutex::default(),
            health: Mutex::new(Health {
                awaited_until: Instant::now() + LAPSE,
                is_behind: false,
                is_replaced: false,
            }),
            is_up_to_date: metrics.up_to_date.with_label_values::<&str>(&[]),
            wait: metrics.wait.with_label_values::<&str>(&[]),
            timeouts: metrics.wait_timeouts.with_label_values::<&str>(&[]),
        };
        subscription.set_behind(&mut subscription.health.lock(), true);
        subscription
    }

    /// Holds a write that the origin has answered. It was sent at `began`.
    pub(crate) async fn await_write(&self, began: Instant) {
        if self.fleet.is_strong() {
            self.sync(began.elapsed(), false).await;
        }
    }

    /// For a writer that didn't pass through a sidecar, at any time, and may have changed the schema.
    pub(crate) async fn await_outsider(&self) -> Synced {
        self.sync(Duration::MAX, true).await
    }

    /// Whether all that has been committed is applied, after a wait that changes nothing if it fails.
    pub(crate) async fn has_caught_up(&self) -> bool {
        self.ask(Duration::ZERO, false).await
    }

    /// The caller mustn't use the fleet while it holds this.
    pub(crate) fn announced(&self) -> MutexGuard<'_, Announced> {
        self.announced.lock()
    }

    /// Asks the follower for those of the patterns that it isn't known to have.
    pub(crate) fn want(&self, patterns: impl IntoIterator<Item = RowPattern>) {
        let (mut announced, now) = (self.announced(), Instant::now());
        let new = patterns.into_iter().filter(|pattern| announced.want(*pattern, now));
        let change = self.signals(new.map(Signal::Want));
        drop(announced);
        self.fleet.announce(change);
    }

    pub(crate) fn signals(&self, signals: impl IntoIterator<Item = Signal>) -> Change {
        signals.into_iter().fold(Change::default(), |change, it| change.signal(self.key, it))
    }

    /// Without an answer, the dependents are made unconfirmed through the log, by each write again.
    /// Their suspension here wouldn't do:
    ///
    /// 1. The follower stalls. A's write gives up, and A suspends the dependents.
    /// 2. B's last pulse hasn't lapsed yet, so B serves the old entry.
    async fn sync(&self, span: Duration, is_thorough: bool) -> Synced {
        let _timer = self.wait.start_timer();
        if Instant::now() < self.health.lock().awaited_until && !self.fleet.is_cut_off() {
            if self.ask(span, is_thorough).await {
                return if self.fleet.is_strong() { Synced::Applied } else { Synced::Published };
            }
            self.timeouts.inc();
            let mut health = self.health.lock();
            health.awaited_until = Instant::now();
            self.set_behind(&mut health, true);
        }
        match self.fleet.publish(self.doubts.clone().into()).await {
            Delivery::Queued => Synced::Queued,
            Delivery::Applied | Delivery::Published => Synced::Unconfirmed,
        }
    }

    /// Whether the answer came in time.
    async fn ask(&self, span: Duration, is_thorough: bool) -> bool {
        let (token, (answer, answered)) = (fastrand::u64(..), oneshot::channel());
        self.waiters.lock().insert(token, answer);
        scopeguard::defer! { self.waiters.lock().remove(&token); }
        let span = millis(span);
        self.fleet.announce(self.signals([Signal::Ask { token, span, is_thorough }]));
        timeout(PATIENCE, answered).await.is_ok()
    }

    pub(super) fn hear(&self, notice: &Notice) {
        let now = Instant::now();
        let signal = match *notice {
            Notice::Signal(key, signal) if key == self.key => signal,
            Notice::Gap => return self.announced().forget(),
            _ => return,
        };
        // A sidecar that is catching up reads signals that may be hours old.
        let is_recent = self.fleet.is_in_touch(now);
        if is_recent || !matches!(signal, Signal::Distrust(_)) {
            self.announced().hear(signal, now);
        }
        self.inbox.lock().hear(signal, now);
        match signal {
            Signal::Ask { .. } => self.has_asks.notify_one(),
            Signal::Answer { token } => {
                if let Some(waiter) = self.waiters.lock().remove(&token) {
                    self.note_pulse(now);
                    let _ = waiter.send(());
                }
            }
            Signal::Pulse(_) if is_recent => self.note_pulse(now),
            _ => {}
        }
    }

    /// Suspends the dependents whenever the pulses stop.
    pub(super) async fn watch(&self) {
        // This saves a new sidecar the wait for the next pulse.
        self.fleet.catch_up(Instant::now()).await;
        self.has_caught_up().await;
        loop {
            let next_look = {
                let (mut health, now) = (self.health.lock(), Instant::now());
                let has_lapsed = health.awaited_until <= now;
                if has_lapsed {
                    self.set_behind(&mut health, true);
                }
                if has_lapsed { now + LAPSE } else { health.awaited_until }
            };
            sleep_until(next_look.into()).await;
        }
    }

    /// It hears nothing from now on, so fills that are under way mustn't rely on what it has heard.
    pub(super) fn end(&self) {
        self.health.lock().is_replaced = true;
        self.announced().forget();
    }

    fn note_pulse(&self, now: Instant) {
        let mut health = self.health.lock();
        health.awaited_until = now + LAPSE;
        self.set_behind(&mut health, false);
    }

    fn set_behind(&self, health: &mut Health, is_behind: bool) {
        if std::mem::replace(&mut health.is_behind, is_behind) != is_behind && !health.is_replaced {
            self.is_up_to_date.set((!is_behind).into());
            self.fleet.suspend(match is_behind {
                false => &[],
                true if self.fleet.is_strong() => &self.dependents,
                true => &[Tag::LEARNED],
            });
        }
    }
}
