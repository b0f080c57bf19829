//! The public and admin listeners.

mod batched;
mod cache_status;
mod client_io;
mod closing;
pub(crate) mod connections;
mod conversation;
mod exchange;
mod head;
mod http1;
mod http2;
pub(crate) mod intake;
pub(crate) mod listener;
mod public;
mod record;
mod stream_tasks;
mod upload_places;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use arc_swap::{ArcSwap, ArcSwapOption};

pub(crate) use self::{listener::Listener, public::Public};
use crate::{
    fleet::schedule::ScheduledPurges,
    inspect::Inspector,
    layers::Layers,
    proxy::Proxy,
    telemetry::{Catalogue, ProcessMetrics},
};

const DRAINING_CONNECTION_AGE: Duration = Duration::from_secs(1);

/// What both ports serve from. A reload swaps the proxy and the certificate.
pub struct State {
    pub proxy: ArcSwap<Proxy>,
    pub(crate) inspector: Arc<Inspector>,
    pub(crate) layers: Arc<Layers>,
    pub(crate) tls: ArcSwapOption<rustls::ServerConfig>,
    pub(crate) schedule: Arc<ScheduledPurges>,
    pub(crate) draining: AtomicBool,
    pub catalogue: Arc<Catalogue>,
    pub(crate) metrics: ProcessMetrics,
}

impl State {
    /// Fails readiness, and makes clients open a new connection for each request. The port stays
    /// open, so that nothing is refused before the load balancers have noticed.
    pub(crate) fn begin_drain(&self, public: &Arc<Listener>) {
        if self.draining.swap(true, Relaxed) {
            return;
        }
        let (public, delay) = (public.clone(), self.proxy.load().config.server.drain_delay.0);
        tokio::spawn(async move {
            // Until then, busy connections end with an answer that says so, which no request can cross.
            tokio::time::sleep(delay).await;
            loop {
                public.connections.close_older(DRAINING_CONNECTION_AGE);
                tokio::time::sleep(DRAINING_CONNECTION_AGE).await;
            }
        });
    }
}
