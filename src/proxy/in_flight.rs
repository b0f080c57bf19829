//! The fills and writes under way. A reload leaves them running.

use std::sync::Arc;

use arc_swap::{ArcSwap, ArcSwapOption};
use tokio_util::task::TaskTracker;

use super::flight::Flights;
use crate::{feed::Subscription, policy::Routes};

pub(crate) struct InFlight {
    /// Writes go on when their client hangs up.
    pub writes: TaskTracker,
    /// Those of the last reload, for the writes that were sent before it.
    pub newest_routes: ArcSwap<Routes>,
    /// The last reload's too, since an earlier one no longer hears the follower.
    pub feed: ArcSwapOption<Subscription>,
    pub(super) flights: Flights,
}

impl InFlight {
    pub(crate) fn new(routes: Arc<Routes>) -> Self {
        Self {
            writes: TaskTracker::new(),
            newest_routes: ArcSwap::new(routes),
            feed: ArcSwapOption::default(),
            flights: Flights::default(),
        }
    }
}
