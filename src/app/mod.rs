//! Wires a sidecar together, reloads it, and drains it.

pub(crate) mod traces;

use std::{
    future::pending,
    net::SocketAddr,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use arc_swap::{ArcSwap, ArcSwapOption};
use futures_util::FutureExt;
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};
use tokio::{io::DuplexStream, time::timeout};

use crate::{
    admin::Admin,
    config::Config,
    feed::ChangeFeed,
    fleet::{Fleet, schedule::ScheduledPurges},
    guard::{Filters, RateLimiter},
    inspect::Inspector,
    layers::Layers,
    learn::Learning,
    message::budget::Budget,
    origin::Origin,
    proxy::{Foundation, InFlight, Proxy},
    redis::Redis,
    server::{Listener, Public, State},
    store::Store,
    system::{Clock, Supervisor},
    telemetry::{
        AuditMetrics, Catalogue, ChangeMetrics, FilterMetrics, FleetMetrics, LayerMetrics,
        LearnMetrics, OriginMetrics, ProcessMetrics, PurgerMetrics, RedisMetrics, RequestMetrics,
        ScheduleMetrics, TierMetrics,
    },
};

/// Limit: Connections to the admin port. The longest idle are closed, and new ones wait.
const ADMIN_CONNECTIONS: usize = 1024;
/// For each of the last steps of a drain.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

pub struct App {
    state: Arc<State>,
    public: Arc<Listener>,
    admin: Arc<Listener>,
    parts: Parts,
    /// Keys that need a restart keep the values that they have here.
    first_config: Config,
}

/// All that outlives a reload. Each configuration's proxy is built on it.
struct Parts {
    schedule: Arc<ScheduledPurges>,
    foundation: Foundation,
    inspector: Arc<Inspector>,
    changes: ChangeFeed,
    learning: Learning,
    filters: Filters,
    origin_metrics: OriginMetrics,
    request_metrics: RequestMetrics,
}

impl Parts {
    /// Connects to Redis, and follows its log once the filters are there to hear of creates.
    fn start(
        config: &Config,
        l1_bytes: u64,
        budget: Budget,
        clock: Clock,
        catalogue: &Catalogue,
        origin_metrics: OriginMetrics,
    ) -> anyhow::Result<Self> {
        let redis_metrics = RedisMetrics::new(catalogue);
        let settings = config.redis.as_ref();
        let supervisor = Supervisor::default();
        let redis = settings.map(|it| Redis::start(it, redis_metrics, &supervisor)).transpose()?;
        let consistency = settings.map(|settings| settings.consistency).unwrap_or_default();
        let metrics = FleetMetrics::new(catalogue);
        let fleet = Fleet::new(redis.clone(), consistency, clock.clone(), metrics, supervisor);
        let inspector =
            Arc::new(Inspector::new(AuditMetrics::new(catalogue), PurgerMetrics::new(catalogue)));
        let tier_metrics = TierMetrics::new(catalogue);
        let parts = Self {
            foundation: Foundation {
                store: Store::start(
                    config,
                    l1_bytes,
                    budget,
                    redis.clone(),
                    fleet.clone(),
                    clock.clone(),
                    tier_metrics,
                ),
                in_flight: Arc::new(InFlight::new(config.routes.clone())),
                layers: Layers::new(redis.clone(), LayerMetrics::new(catalogue)),
                limiter: Arc::new(RateLimiter::new(redis.clone())),
                observer: inspector.clone(),
            },
            inspector,
            schedule: ScheduledPurges::start(
                fleet.clone(),
                redis.clone(),
                clock,
                ScheduleMetrics::new(catalogue),
            ),
            changes: ChangeFeed::new(fleet.clone(), redis.clone(), ChangeMetrics::new(catalogue)),
            learning: Learning::new(LearnMetrics::new(catalogue)),
            filters: Filters::new(fleet.clone(), redis, FilterMetrics::new(catalogue)),
            origin_metrics,
            request_metrics: RequestMetrics::new(catalogue),
        };
        fleet.start(config.routes.shapes(config.auth.is_some()));
        Ok(parts)
    }

    fn proxy(&self, config: Config, origin: Arc<Origin>) -> Arc<Proxy> {
        // First, so that nothing is fetched by these routes before writes under way obey them.
        self.foundation.in_flight.newest_routes.store(config.routes.clone());
        let feed = self.changes.configure(config.changes.as_ref());
        let learner = self.learning.configure(feed.as_ref());
        self.foundation.in_flight.feed.store(feed);
        self.filters.configure(&config, &origin);
        self.foundation.layers.configure(&config, &origin);
        self.inspector.configure(&config.routes);
        let foundation = self.foundation.clone();
        Arc::new(Proxy::new(
            config,
            origin,
            foundation,
            learner,
            &self.filters,
            &self.request_metrics,
        ))
    }
}

impl App {
    /// Listens at once, whether or not Redis and the origin are there. The runtime owns its tasks.
    pub async fn start(config: Config, clock: Clock) -> anyhow::Result<Self> {
        let server = &config.server;
        let l1_bytes = config.l1.bytes(memory_limit());
        let budget = config.l1.budget(l1_bytes);
        let (public, public_socket) = Listener::bind(
            "server.listen",
            server.address(),
            server.max_connections,
            &config,
            &budget,
        )?;
        let (admin, admin_socket) = Listener::bind(
            "admin.listen",
            config.admin.address(),
            ADMIN_CONNECTIONS,
            &config,
            &budget,
        )?;
        let tls = server.load_tls()?;

        let catalogue = Arc::new(Catalogue::default());
        let origin_metrics = OriginMetrics::new(&catalogue);
        let origin = Arc::new(Origin::new(
            &config.origin,
            server.max_connections,
            &budget,
            origin_metrics.clone(),
        )?);
        let parts = Parts::start(&config, l1_bytes, budget, clock, &catalogue, origin_metrics)?;
        let state = Arc::new(State {
            proxy: ArcSwap::new(parts.proxy(config.clone(), origin)),
            layers: parts.foundation.layers.clone(),
            inspector: parts.inspector.clone(),
            tls: ArcSwapOption::new(tls),
            schedule: parts.schedule.clone(),
            draining: false.into(),
            metrics: ProcessMetrics::new(&catalogue),
            catalogue,
        });
        let is_loopback = admin.address.ip().is_loopback();
        let admin_port = Admin { state: state.clone(), public: public.clone(), is_loopback };
        let supervisor = &parts.foundation.store.fleet.supervisor;
        // `serve` returns only when a drain has closed its port, which is no failure.
        let serve = public.clone().serve(public_socket, Public(state.clone()));
        supervisor.spawn("public listener", serve.then(|()| pending()));
        let serve = admin.clone().serve(admin_socket, admin_port);
        supervisor.spawn("admin listener", serve.then(|()| pending()));
        Ok(Self { state, public, admin, parts, first_config: config })
    }

    pub fn public_addr(&self) -> SocketAddr {
        self.public.address
    }

    pub fn admin_addr(&self) -> SocketAddr {
        self.admin.address
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    /// For this repository's tests and fuzzers: serves one connection of the public port in memory.
    #[doc(hidden)]
    pub async fn converse(&self, stream: DuplexStream, has_head_reader: bool) -> u64 {
        self.public.converse(stream, Public(self.state.clone()), has_head_reader).await
    }

    /// Keeps the cache and the connections. On an error nothing has changed.
    pub async fn reload(&self, config: Config) -> anyhow::Result<()> {
        let running = self.state.proxy.load_full();
        let tls = config.server.load_tls()?;
        let is_unchanged =
            config.origin == running.config.origin && running.origin.has_current_ca(&config.origin);
        let origin = match is_unchanged {
            true => running.origin.clone(),
            false => Arc::new(Origin::new(
                &config.origin,
                self.first_config.server.max_connections,
                &running.store.budget,
                self.parts.origin_metrics.clone(),
            )?),
        };
        for key in config.restart_keys(&self.first_config) {
            tracing::warn!("{key} has changed, and takes effect only after a restart");
        }
        running.store.fleet.watch_shapes(config.routes.shapes(config.auth.is_some())).await;
        if tls.is_some() && self.first_config.server.tls.is_some() {
            self.state.tls.store(tls);
        }
        let proxy = self.parts.proxy(config, origin);
        if let (Some(new), Some(old)) = (&proxy.guards.auth, &running.guards.auth) {
            new.inherit(old);
        }
        self.state.proxy.store(proxy);
        self.state.metrics.reloads.inc();
        Ok(())
    }

    /// Fails readiness, lets requests in flight finish, and sends the invalidations still queued.
    pub async fn drain(&self) {
        let proxy = self.state.proxy.load_full();
        let (writes, fleet) = (&proxy.in_flight.writes, &proxy.store.fleet);
        self.state.draining.store(true, Relaxed);
        self.parts.changes.retire();
        tokio::time::sleep(proxy.config.server.drain_delay.0).await;
        let finish = async {
            self.public.close().await;
            writes.close();
            writes.wait().await;
        };
        if timeout(proxy.config.server.drain_timeout.0, finish).await.is_err() {
            tracing::warn!("requests were still under way at the end of server.drain_timeout");
        }
        let _ = timeout(FLUSH_TIMEOUT, self.admin.close()).await;
        self.parts.changes.stop().await;
        let _ = timeout(FLUSH_TIMEOUT, self.state.schedule.hand_over()).await;
        if timeout(FLUSH_TIMEOUT, fleet.flush()).await.is_err() {
            tracing::warn!(
                "Redis didn't take the last invalidations: other sidecars will find this one vanished, and confirm every entry again; if it was cut off for over 8 s they have done so already, so run `seawall purge --all`"
            );
        } else if writes.is_empty() {
            // A write that is still under way may commit, and then nobody would purge for it.
            let _ = timeout(FLUSH_TIMEOUT, fleet.leave()).await;
        }
    }
}

fn memory_limit() -> Option<u64> {
    let (mut system, pid) = (System::new().ok()?, sysinfo::get_current_pid().ok()?);
    system.refresh_processes_specifics(
        ProcessesToUpdate::Some(&[pid]),
        false,
        ProcessRefreshKind::nothing(),
    );
    Some(system.process(pid)?.cgroup_limits()?.total_memory)
}
