//! One configuration at work. It routes a request, applies the guards, and sorts reads from writes.

use std::sync::Arc;

use http::{Method, StatusCode, header::UPGRADE, request::Parts};
use hyper::body::Body as _;
use ipnet::IpNet;

use super::{
    Answer, Cache, Caller, Endpoint, Inbound, Problem, Target, audit::Report, collect::Collected,
};
use crate::{
    config::Config,
    guard::{
        auth::{Auth, NoVerdict, User},
        filter::Filters,
        limit::Limits,
    },
    origin::{Body, Origin, OriginError},
    policy::{
        digest::Digest,
        graphql::{self, Posted},
        key::Keyed,
        outcome::Reason,
        params::Values,
        path,
        route::{Credentials, LimitBy, Route},
    },
    telemetry::requests::RequestMetrics,
};

/// A larger POST is passed on as a write.
const MAX_KEYED_BODY: usize = 256 << 10;

pub struct Site {
    pub config: Config,
    pub cache: Arc<Cache>,
    pub origin: Arc<Origin>,
    endpoints: Vec<Arc<Endpoint>>,
    unrouted: Arc<Endpoint>,
    auth: Option<Auth>,
    /// None if no route has a limit.
    limits: Option<Arc<Limits>>,
    trusted_proxies: Vec<IpNet>,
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

    pub async fn answer(
        self: &Arc<Self>,
        target: &Target<'_>,
        request: &mut Inbound,
    ) -> Result<Answer, Problem> {
        let (endpoint, head) = (target.endpoint, &request.head);
        match self.guard(target, head, request.caller).await {
            Err(problem) if endpoint.route.shadow && problem.reason != Reason::Internal => {
                return Box::pin(self.wave_through(endpoint, request)).await;
            }
            guarded => guarded?,
        }
        let reads = matches!(head.method, Method::GET | Method::HEAD);
        let caches = |method| endpoint.route.cache_methods.contains(method);
        let reason = match self.bypass_reason(target, head) {
            _ if !reads && caches(&head.method) => {
                return Box::pin(self.query(target, request)).await;
            }
            _ if !head.method.is_safe() => return Box::pin(self.write(endpoint, request)).await,
            Some(reason) => reason,
            None if !reads || !caches(&Method::GET) => Reason::Method,
            None if !request.body.is_end_stream() => Reason::RequestBody,
            None => return self.read(target, request, false).await,
        };
        let admitted = if reads { target.admit(request.caller)? } else { None };
        Box::pin(endpoint.pass(request, reason, admitted)).await
    }

    /// What turns a request away whatever the cache holds.
    pub async fn guard(
        &self,
        target: &Target<'_>,
        head: &Parts,
        caller: Caller,
    ) -> Result<(), Problem> {
        if self.config.routes.is_internal(head.uri.path()) {
            return Err(Problem::not_found(Reason::Internal));
        }
        if head.method == Method::OPTIONS {
            return Ok(());
        }
        let checked = target.endpoint.route.check_params(&target.values);
        checked.map_err(|rule| Problem::new(StatusCode::BAD_REQUEST, Reason::Parameter, rule))?;
        if let Some(limits) = &self.limits {
            for route in self.config.routes.limited(head.uri.path(), target.index) {
                Box::pin(self.spend(limits, route, head, caller)).await?;
            }
        }
        Ok(())
    }

    /// The caller's name, if `[auth]` accepts the request's credentials.
    pub async fn user(&self, route: &Route, head: &Parts, caller: Caller) -> Option<User> {
        self.verdict(route, head, caller).await.ok().flatten()
    }

    /// As `user`, but it tells a check that failed from one that refused.
    pub async fn verdict(
        &self,
        route: &Route,
        head: &Parts,
        caller: Caller,
    ) -> Result<Option<User>, NoVerdict> {
        let Some(auth) = &self.auth else { return Ok(None) };
        auth.user(&Keyed::of(route, head), caller.peer, caller.arrived).await
    }

    pub fn bypass_reason(&self, target: &Target, head: &Parts) -> Option<Reason> {
        if target.index.is_none() {
            Some(Reason::NoRoute)
        } else if !target.endpoint.route.cache {
            let is_page = target.endpoint.route.page.is_some()
                && matches!(head.method, Method::GET | Method::HEAD);
            Some(if is_page { Reason::Composed } else { Reason::CacheOff })
        } else if head.headers.contains_key(UPGRADE) {
            Some(Reason::Upgrade)
        } else if target.endpoint.route.credentials == Credentials::Authenticated
            && self.config.routes.readings(head.uri.path(), None).len() > 1
        {
            // `/users/Me` has the route `/users/{id}`, and the origin may answer it as `/users/me`.
            Some(Reason::Spelling)
        } else {
            path::has_dot_segments(head.uri.path()).then_some(Reason::DotSegments)
        }
    }

    /// A method with a body that the route lists in `cache_methods`.
    async fn query(
        self: &Arc<Self>,
        target: &Target<'_>,
        request: &mut Inbound,
    ) -> Result<Answer, Problem> {
        let patience = self.config.server.stall_timeout.0;
        let posted;
        (posted, request.body) =
            match self.cache.queries.collect(request.take_body(), MAX_KEYED_BODY, patience).await {
                Collected::Whole(bytes) => {
                    (graphql::classify(&request.head, &bytes), Body::Held(bytes))
                }
                Collected::Unfinished(_, Reason::Buffers) => {
                    return Err(OriginError::Overloaded.into());
                }
                Collected::Unfinished(body, _) => (Posted::Write, body),
                Collected::Broken(_) => {
                    return Err(Problem::bad_request("the request's body was cut short"));
                }
            };
        match (posted, self.bypass_reason(target, &request.head)) {
            (Posted::Write, _) => self.write(target.endpoint, request).await,
            (_, Some(reason)) => {
                target.endpoint.pass(request, reason, target.admit(request.caller)?).await
            }
            (_, None) => self.read(target, request, posted == Posted::Queries).await,
        }
    }

    async fn spend(
        &self,
        limits: &Limits,
        route: &Route,
        head: &Parts,
        caller: Caller,
    ) -> Result<(), Problem> {
        let Some(limit) = &route.limit else { return Ok(()) };
        let user =
            if limit.by == LimitBy::User { self.user(route, head, caller).await } else { None };
        let mut bucket = Digest::new(b'L');
        bucket.field(&route.path).number(limit.window.as_millis() as u64);
        match (&limit.by, user) {
            (_, Some(user)) => bucket.field("user").field(&*user),
            (LimitBy::Ip | LimitBy::User, None) => {
                bucket.field(caller.peer.client(&head.headers, &self.trusted_proxies).to_string())
            }
            (LimitBy::Route, _) => &mut bucket,
            // Origins differ in which of several lines they read, so those requests share one allowance.
            (LimitBy::Header(name), _) => {
                match head.headers.get_all(name).iter().collect::<Vec<_>>()[..] {
                    [value] => bucket.field(name).field(value),
                    _ => &mut bucket,
                }
            }
        };
        limits.take(bucket.wide(), limit.count, limit.window).await.map_err(|wait| Problem {
            retry_after: Some(wait),
            ..Problem::new(StatusCode::TOO_MANY_REQUESTS, Reason::Limit, "too many requests")
        })
    }
}
