//! Tells a Redis that doesn't answer from a process that wasn't running.

use std::{
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use super::Fleet;

const HEARTBEAT: Duration = Duration::from_millis(50);
/// A longer silence between heartbeats means that the process wasn't running.
const PAUSE: Duration = Duration::from_millis(200);

pub struct Pulse {
    fleet: Arc<Fleet>,
    last_beat: Instant,
    is_cut_off: bool,
    /// Since the last call to Redis began.
    has_paused: bool,
}

impl Pulse {
    pub fn new(fleet: Arc<Fleet>) -> Self {
        Self { fleet, last_beat: Instant::now(), is_cut_off: false, has_paused: false }
    }

    /// Makes a call to Redis. A failure cuts the sidecar off, unless it spans a pause.
    pub async fn call<T, E>(&mut self, call: impl Future<Output = Result<T, E>>) -> Option<T> {
        self.has_paused = false;
        let reply = self.during(call).await.ok();
        self.is_cut_off = reply.is_none() && !self.has_paused;
        if self.is_cut_off {
            self.fleet.contact.cut_off(self.last_beat);
        } else {
            self.fleet.contact.end_cut_off();
        }
        reply
    }

    pub fn is_cut_off(&self) -> bool {
        self.is_cut_off
    }

    /// Beats while it waits. Being cut off lapses unless a beat renews it, and a pause ends it.
    pub async fn during<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        loop {
            let done = tokio::time::timeout(HEARTBEAT, &mut work).await;
            let now = Instant::now();
            if now - self.last_beat > PAUSE {
                (self.has_paused, self.is_cut_off) = (true, false);
                self.fleet.contact.end_cut_off();
            }
            self.last_beat = now;
            if self.is_cut_off {
                self.fleet.contact.cut_off(now);
            }
            if let Ok(result) = done {
                return result;
            }
        }
    }
}
