//! One configuration at work: its routes, each with what it needs at run time.

use std::sync::Arc;

use ipnet::IpNet;

use super::{Cache, Endpoint, Target, audit::Report};
use crate::{
    config::Config,
    guard::{auth::Auth, filter::Filters, limit::Limits},
    origin::Origin,
    policy::{params::Values, route::Route},
    telemetry::requests::RequestMetrics,
};

pub struct Site {
    pub config: Config,
    pub cache: Arc<Cache>,
    pub origin: Arc<Origin>,
    endpoints: Vec<Arc<Endpoint>>,
    unrouted: Arc<Endpoint>,
    pub(super) auth: Option<Auth>,
    /// None if no route has a limit.
    pub(super) limits: Option<Arc<Limits>>,
    pub(super) trusted_proxies: Vec<IpNet>,
}

impl Site {
    pub fn new(
        config: Config,
        cache: Arc<Cache>,
        origin: Arc<Origin>,
        filters: &Filters,
        limits: &Arc<Limits>,
        metrics: &RequestMetrics,
    ) -> Self {
        let endpoint = |route: &Arc<Route>| {
            let filter = route.exists.as_ref().and_then(|exists| filters.get(&exists.filter));
            let max_entry = config.l1.max_entry.0 as usize;
            Arc::new(Endpoint::new(route.clone(), metrics, origin.clone(), filter, max_entry))
        };
        let auth =
            |check| Auth::new(check, origin.clone(), cache.fleet.clone(), cache.clock.clone());
        Self {
            endpoints: config.routes.all().iter().map(endpoint).collect(),
            unrouted: endpoint(&Arc::new(Route { label: "unrouted".into(), ..Route::default() })),
            auth: config.auth.clone().map(auth),
            limits: config
                .routes
                .all()
                .iter()
                .any(|route| route.limit.is_some())
                .then(|| limits.clone()),
            trusted_proxies: config
                .server
                .trusted_proxies
                .iter()
                .flatten()
                .map(|network| network.0)
                .collect(),
            config,
            cache,
            origin,
        }
    }

    /// What shadow mode and `verify` have found.
    pub fn audits(&self) -> Vec<Report> {
        let audited = self
            .endpoints
            .iter()
            .filter_map(|endpoint| Some(endpoint.audit.as_ref()?.report(&endpoint.route.label)));
        audited.collect()
    }

    /// `normal` comes from `path::normal`.
    pub fn target<'a>(&'a self, normal: &'a str, query: Option<&'a str>) -> Target<'a> {
        match self.config.routes.find(normal, query) {
            Some((index, values)) => {
                Target { endpoint: &self.endpoints[index], values, index: Some(index) }
            }
            None => Target { endpoint: &self.unrouted, values: Values::default(), index: None },
        }
    }
}
