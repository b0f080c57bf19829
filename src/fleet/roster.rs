//! Writers wait for readers. All waiting writers share one look at the roster.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::{Notify, watch},
    time::{sleep, timeout_at},
};

use super::{Fleet, Position, WINDOW, log::Log, outbox::Receipt};

/// For clocks that run at slightly different speeds.
const MARGIN: Duration = Duration::from_millis(5);
const LONGEST_REST: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct Roster {
    /// This sidecar has applied events that it hasn't reported.
    pub report_wanted: Notify,
    look_wanted: Notify,
    /// What every live sidecar has applied. Each waiting writer holds a receiver.
    slowest: watch::Sender<Position>,
}

impl Roster {
    /// After one window, a sidecar that lacks the event has stopped serving by itself.
    pub async fn wait_for_readers(&self, receipt: Receipt) {
        let mut slowest = self.slowest.subscribe();
        self.look_wanted.notify_one();
        let applied = slowest.wait_for(|slowest| slowest.has_reached(receipt.position));
        let _ = timeout_at((receipt.at + WINDOW + MARGIN).into(), applied).await;
    }
}

pub async fn look_forever(fleet: Arc<Fleet>, log: Log) {
    let roster = &fleet.roster;
    loop {
        roster.look_wanted.notified().await;
        let (mut rest, mut last) = (Duration::ZERO, Position::default());
        loop {
            // Timers round up to a millisecond, which is about what readers need.
            sleep(rest).await;
            if roster.slowest.receiver_count() == 0 {
                break;
            }
            let slowest = log.slowest_reader().await.unwrap_or_default();
            roster.slowest.send_replace(slowest);
            // While a reader holds everyone up, Redis is asked less and less often.
            let stuck = std::mem::replace(&mut last, slowest) == slowest;
            rest = if stuck {
                LONGEST_REST.min(rest * 5 / 4 + Duration::from_micros(200))
            } else {
                Duration::ZERO
            };
        }
    }
}
