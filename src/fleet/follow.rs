//! Following the log: a sync every 100 ms, and a listener that brings events sooner.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::time::{sleep, sleep_until};

use super::{
    Fleet, Position,
    log::{Log, Report, Synced},
    pulse::Pulse,
};
use crate::policy::change::{Change, Step};

const SYNC_EVERY: Duration = Duration::from_millis(100);
const COUNT_EVERY: Duration = Duration::from_secs(1);
const RENEW_SHAPES_EVERY: Duration = Duration::from_secs(10);
/// How long the listener waits for the first sync, and for one that crosses a gap.
const AWAIT_JOIN: Duration = Duration::from_millis(50);
const AWAIT_SYNC: Duration = Duration::from_millis(10);

pub async fn sync_forever(fleet: Arc<Fleet>, log: Log) {
    let now = Instant::now();
    let mut follower = Follower {
        pulse: Pulse::new(fleet.clone()),
        fleet,
        log,
        shapes_version: 0,
        next_count: now,
        next_renewal: now,
        renewed_generation: 0,
        serves_from: None,
    };
    loop {
        let sent = Instant::now();
        let again_at_once = follower.sync().await;
        let fleet = &follower.fleet;
        let rest = async {
            if !again_at_once {
                tokio::select! {
                    () = sleep_until((sent + SYNC_EVERY).into()) => {}
                    () = fleet.roster.report_wanted.notified() => {}
                    () = fleet.shapes.changed.notified() => {}
                }
            }
            pace(fleet, sent).await;
        };
        follower.pulse.during(rest).await;
    }
}

pub async fn listen_forever(fleet: Arc<Fleet>, log: Log) {
    loop {
        let (sent, applied) = (Instant::now(), fleet.position());
        if applied.epoch == 0 {
            sleep(AWAIT_JOIN).await;
            continue;
        }
        match log.listen(applied).await {
            // The log was quiet for as long as the read blocked.
            Ok(None) if sent.elapsed() > SYNC_EVERY => {}
            Ok(Some((first, events))) => {
                fleet.apply_events(first, &events);
                fleet.roster.report_wanted.notify_one();
                if fleet.position() == applied {
                    // A gap or a new epoch: only a sync can cross it.
                    sleep(AWAIT_SYNC).await;
                }
                pace(&fleet, sent).await;
            }
            _ => sleep(SYNC_EVERY).await,
        }
    }
}

/// Keeps the fleet's calls to Redis from growing with the square of its size.
async fn pace(fleet: &Fleet, last_call: Instant) {
    let sidecars = fleet.metrics.sidecars.get().clamp(20, 1000) as u64;
    let next = last_call + Duration::from_micros(100 * sidecars);
    if Instant::now() < next {
        sleep_until(next.into()).await;
    }
}

struct Follower {
    fleet: Arc<Fleet>,
    log: Log,
    pulse: Pulse,
    shapes_version: u64,
    next_count: Instant,
    next_renewal: Instant,
    renewed_generation: u64,
    /// When every writer of this epoch knows what this sidecar caches. None until they are told.
    serves_from: Option<Instant>,
}

impl Follower {
    /// Says whether another sync should follow at once.
    async fn sync(&mut self) -> bool {
        let fleet = self.fleet.clone();
        let (generation, own_shapes) = fleet.shapes.own();
        let (applied, confirmed) = (fleet.position(), fleet.outbox.confirmed());
        let sent = Instant::now();
        let renews = self.serves_from.is_none()
            || sent >= self.next_renewal
            || generation != self.renewed_generation;
        let report = Report {
            applied,
            shapes_version: self.shapes_version,
            count_sidecars: sent >= self.next_count,
            renew_shapes: if renews { &own_shapes } else { &[] },
        };
        let Some(mut synced) = self.pulse.call(self.log.sync(report)).await else {
            return !self.pulse.is_cut_off();
        };
        self.take_in(&mut synced, applied);

        if renews {
            let known_from = Instant::now() + synced.hold;
            // A reload waits for this by itself, while the old routes go on serving.
            if self.serves_from.is_none() || !fleet.is_in_touch(sent) {
                self.serves_from = Some(known_from);
            }
            fleet.shapes.announced(generation, known_from);
            (self.renewed_generation, self.next_renewal) = (generation, sent + RENEW_SHAPES_EVERY);
        }
        if synced.reached_head {
            // What Redis had confirmed before this sync is applied now, or died with its epoch.
            fleet.ledger.forget_own(confirmed);
            match self.serves_from {
                Some(from) if from <= Instant::now() => fleet.contact.synced(sent),
                // Writers will know before the next sync is due, so that one is brought forward.
                Some(from) if from <= sent + SYNC_EVERY => {
                    self.pulse.during(sleep_until(from.into())).await;
                    return true;
                }
                _ => {}
            }
        }
        fleet.position() != applied
    }

    fn take_in(&mut self, synced: &mut Synced, reported: Position) {
        let fleet = &self.fleet;
        if synced.first.epoch != reported.epoch {
            fleet.contact.lose_touch();
            fleet.metrics.epochs.inc();
            self.serves_from = None;
            if fleet.outbox.lately_confirmed_outside(synced.first.epoch) {
                // A deposed primary may have confirmed it after this epoch began.
                fleet.announce(Change { steps: vec![Step::Lost] });
            }
            if reported.epoch != 0 {
                tracing::warn!(
                    "Redis was flushed, restarted or failed over: the cache starts cold"
                );
            }
        }
        if let Some(shapes) = synced.shapes.take() {
            fleet.shapes.set_fleets(shapes);
        }
        self.shapes_version = synced.shapes_version;
        if synced.sidecars > 0 {
            fleet.metrics.sidecars.set(synced.sidecars as i64);
            self.next_count = Instant::now() + COUNT_EVERY;
        }
        fleet.skip_to(Position { seq: synced.first.seq.saturating_sub(1), ..synced.first });
        fleet.apply_events(synced.first, &synced.events);
    }
}
