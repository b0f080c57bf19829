//! Gates hold an answer at the origin, so that a story decides the order of events.

use std::sync::Arc;

use tokio::sync::watch;

use super::{Reply, Seen, State};
use crate::support::within;

/// Dropping a gate opens it, as [`Gate::release`] does.
#[must_use = "a gate opens when it is dropped"]
pub struct Gate(Arc<Trap>);

/// The origin's side of a gate.
pub(super) struct Trap {
    pattern: String,
    room: usize,
    state: watch::Sender<Catch>,
}

#[derive(Default)]
struct Catch {
    held: Vec<Seen>,
    open: bool,
    reply: Option<Reply>,
}

impl Gate {
    pub(super) fn new(origin: &State, pattern: &str, room: usize) -> Self {
        let state = watch::Sender::new(Catch::default());
        let trap = Arc::new(Trap { pattern: pattern.to_owned(), room, state });
        origin.traps.lock().push(trap.clone());
        Self(trap)
    }

    /// Waits for the first request, and returns it.
    pub async fn reached(&self) -> Seen {
        self.reached_by(1).await.remove(0)
    }

    /// Waits until at least `count` requests are held, and returns them.
    pub async fn reached_by(&self, count: usize) -> Vec<Seen> {
        let what = format!("{count} request(s) at the gate on {}", self.0.pattern);
        let mut state = self.0.state.subscribe();
        let catch = within(&what, state.wait_for(|catch| catch.held.len() >= count)).await;
        catch.expect("the gate holds the sender").held.clone()
    }

    pub fn held(&self) -> usize {
        self.0.state.borrow().held.len()
    }

    /// Opens, and answers the held requests with `reply`.
    pub fn reply(self, reply: impl Into<Reply>) {
        self.0.state.send_modify(|catch| catch.reply = Some(reply.into()));
    }

    /// Opens, and gives each held request the answer that was made for it when it arrived.
    pub fn release(self) {}
}

impl Drop for Gate {
    fn drop(&mut self) {
        self.0.state.send_modify(|catch| catch.open = true);
    }
}

impl Trap {
    pub(super) fn catches(&self, request: &Seen) -> bool {
        self.state.send_if_modified(|catch| {
            let caught =
                !catch.open && catch.held.len() < self.room && request.matches(&self.pattern);
            catch.held.extend(caught.then(|| request.clone()));
            caught
        })
    }

    pub(super) async fn opened(&self) -> Option<Reply> {
        let mut state = self.state.subscribe();
        let catch = state.wait_for(|catch| catch.open).await;
        catch.expect("the trap holds the sender").reply.clone()
    }
}
