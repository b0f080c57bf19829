//! Decides what a request gets. The proxy executes the plan, `explain` prints it, and shadow mode
//! counts it.
//!
//! Planning is synchronous and changes nothing. Where it can't decide without a wait or a side
//! effect, it asks for a prerequisite: the caller meets that, and plans again.

use std::sync::Arc;

use http::{Method, StatusCode, header::UPGRADE, request::Parts};
use hyper::body::Body as _;

use super::{
    Known, Lookup, Matched, Miss, Mode, Prerequisite, Proxy, Read, Routed, compose, hit::Hit,
    miss::Beside, served::Served,
};
use crate::{
    guard::auth::Remembered,
    message::{Inbound, Outcome, Problem, Reason, conditions, method, path},
    policy::{Audience, Credentials, Freshness, Key, Keyed, Posted, route::health},
    store::Entry,
};

/// A waiter that can't use one flight's result joins the next. After this many it fetches alone,
/// and if that doesn't answer it either, it is forwarded.
///
/// Limit: Fetches that one request waits for in turn. It goes to the origin alone.
const MAX_FLIGHTS: u8 = 4;

#[derive(strum::Display)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum Plan {
    Refuse(Problem),
    Need(Prerequisite),
    Hit(Hit),
    Miss(Miss),
    /// To the origin and back, past the cache. A read that was keyed first has its `lookup`.
    Forward {
        reason: Reason,
        lookup: Option<Lookup>,
    },
    Write,
    Compose,
    /// Has a GraphQL client send the documents of its persisted queries.
    AskForDocuments,
}

impl Plan {
    /// Whether shadow mode counts this plan and asks the origin instead.
    pub(crate) fn is_shadowed(&self) -> bool {
        match self {
            Self::Refuse(problem) => problem.reason != Reason::Internal,
            other => other.lookup().is_some(),
        }
    }

    pub(crate) fn lookup(&self) -> Option<Lookup> {
        match self {
            Self::Hit(Hit { lookup, .. }) | Self::Miss(Miss { lookup, .. }) => Some(*lookup),
            Self::Forward { lookup, .. } => *lookup,
            _ => None,
        }
    }
}

pub(crate) fn plan(Routed { proxy, matched, request, known }: &Routed) -> Plan {
    let planner = Planner { proxy, matched, request, known };
    planner.guard().unwrap_or_else(|| planner.by_method())
}

/// Why a request can't use the cache, whatever its method and credentials.
pub(crate) fn bypass_reason(proxy: &Proxy, matched: &Matched, head: &Parts) -> Option<Reason> {
    let (route, path) = (matched.route(), head.uri.path());
    let is_health_check = || {
        health::is_probe(&head.headers) || (route.pattern.is_catch_all() && health::is_path(path))
    };
    if method::overrides(head).next().is_some() {
        Some(Reason::MethodOverride)
    } else if matched.index.is_none() {
        Some(Reason::NoRoute)
    } else if compose::is_for_page(route, head) {
        Some(Reason::Composed)
    } else if !route.cache || is_health_check() {
        Some(Reason::CacheOff)
    } else if head.headers.contains_key(UPGRADE) {
        Some(Reason::Upgrade)
    } else if route.credentials == Credentials::Authenticated
        && proxy.config.routes.readings(path, None).len() > 1
    {
        // `/users/Me` has the route `/users/{id}`, and the origin may answer it as `/users/me`.
        Some(Reason::Spelling)
    } else {
        path::has_dot_segments(path).then_some(Reason::DotSegments)
    }
}

struct Planner<'a, 'm> {
    proxy: &'a Arc<Proxy>,
    matched: &'a Matched<'m>,
    request: &'a Inbound,
    known: &'a Known,
}

/// What the tiers hold for a request.
#[derive(Default)]
struct Found {
    entry: Option<Arc<Entry>>,
    is_from_l2: bool,
    beside: Beside,
}

impl<'a, 'm> Planner<'a, 'm> {
    /// What a request must get past, whatever the cache holds.
    fn guard(&self) -> Option<Plan> {
        let (head, routes) = (&self.request.head, &self.proxy.config.routes);
        if let Some(problem) = &self.known.refusal {
            return Some(Plan::Refuse(Problem::clone(problem)));
        }
        if routes.is_internal(head.uri.path()) {
            return Some(Plan::Refuse(Problem::not_found(Reason::Internal)));
        }
        if head.method == Method::OPTIONS || self.known.is_within_limits {
            return None;
        }
        if let Err(rule) = self.matched.route().check_params(&self.matched.values) {
            let problem = Problem::new(StatusCode::BAD_REQUEST, Reason::Parameter, rule);
            return Some(Plan::Refuse(problem));
        }
        let limited = self.proxy.has_limits.then(|| {
            let plain = self.matched.graphql.as_ref().map_or(self.matched.index, |it| it.plain);
            routes.limited(head.uri.path(), plain, self.matched.selection().map(|it| &**it))
        });
        limited
            .filter(|routes| !routes.is_empty())
            .map(|routes| Plan::Need(Prerequisite::Limits(routes)))
    }

    fn by_method(&self) -> Plan {
        let (head, route) = (&self.request.head, self.matched.route());
        let caches = |method| route.cache_methods.contains(method);
        let graphql = self.matched.graphql.as_deref();
        match (&head.method, bypass_reason(self.proxy, self.matched, head)) {
            (&Method::OPTIONS, Some(Reason::Composed)) => Plan::Compose,
            (_, Some(Reason::Composed)) => self.past_filter(Plan::Compose),
            _ if graphql.is_some_and(|it| it.asking.is_some()) => Plan::AskForDocuments,
            _ if self.known.posted == Some(Posted::Write) => Plan::Write,
            (&Method::GET | &Method::HEAD, bypass) => match bypass {
                Some(Reason::MethodOverride) if method::may_write(head) => Plan::Write,
                Some(reason) => self.bypass(reason, None),
                None if !caches(&Method::GET) => self.bypass(Reason::Method, None),
                None if !self.request.body.is_end_stream() => {
                    self.bypass(Reason::RequestBody, None)
                }
                None => {
                    self.read(graphql.is_some_and(|it| it.has_bare_hash || it.selection.is_some()))
                }
            },
            (method, bypass) if caches(method) => match (self.known.posted, bypass) {
                (None, _) => Plan::Need(Prerequisite::Body),
                (_, Some(reason)) => self.bypass(reason, None),
                (Some(posted), None) => self.read(posted == Posted::Queries),
            },
            _ if method::may_write(head) && self.known.posted != Some(Posted::Queries) => {
                Plan::Write
            }
            (_, bypass) => Plan::Forward { reason: bypass.unwrap_or(Reason::Method), lookup: None },
        }
    }

    /// Finds the read's key, and whose entries it may see.
    fn read(&self, is_graphql: bool) -> Plan {
        let (Inbound { head, caller, .. }, route) = (self.request, self.matched.route());
        let keyed = Keyed::of(route, head);
        let audience = keyed.audience();
        let mut lookup =
            Lookup { key: Key(0), slot: Key(0), audience, is_graphql, is_synced: true };
        if audience == Audience::Nobody {
            let reason = match route.credentials {
                Credentials::Authenticated => Reason::Unauthenticated,
                _ => Reason::Credentials,
            };
            return self.bypass(reason, Some(lookup));
        }
        lookup.is_synced = self.proxy.store.fleet.may_serve(caller.arrived);
        if !lookup.is_synced && !self.known.has_awaited_log {
            return Plan::Need(Prerequisite::Log);
        }
        let selection = self.matched.selection().map(|it| &**it);
        lookup.set_key(keyed.read_key(caller.peer, self.request.held_body(), selection));

        let needs_verdict = matches!(audience, Audience::Members | Audience::OneUser);
        if let Some(auth) = self.proxy.guards.auth.as_ref().filter(|_| needs_verdict) {
            let remembered = match &self.known.verdict {
                Some(Ok(user)) => Remembered::Current(user.clone()),
                _ => auth.remembered(&keyed, caller.peer, lookup.is_synced),
            };
            let (user, is_current) = match remembered {
                Remembered::Current(user) => (user, true),
                Remembered::Unconfirmed(user) => (Some(user), false),
                Remembered::Nothing => return self.without_verdict(lookup, false),
            };
            match auth.key(&keyed, lookup.key, user.as_deref()) {
                Ok(key) => lookup.set_key(key),
                Err(reason) if is_current => return self.bypass(reason, Some(lookup)),
                Err(_) => return self.without_verdict(lookup, false),
            }
            if !is_current {
                return self.without_verdict(lookup, true);
            }
        }
        self.hit_or_miss(lookup)
    }

    /// Asks for a verdict of `[auth]`. If the origin has failed to give one, a caller whom it
    /// accepted before gets a stand-in, and any other is forwarded.
    fn without_verdict(&self, mut lookup: Lookup, was_accepted: bool) -> Plan {
        let entry = was_accepted.then(|| self.find(&mut lookup).entry).flatten();
        if self.known.verdict.is_none() {
            return Plan::Need(Prerequisite::Verdict {
                stand_in: entry,
                is_synced: lookup.is_synced,
            });
        }
        lookup.is_synced = false;
        match self.as_read(lookup).stand_in(entry).for_failure() {
            Some(served) => self.hit(lookup, served, false),
            None => self.bypass(Reason::Unauthenticated, Some(lookup)),
        }
    }

    /// An entry that can be served without a wait for the origin is a hit. All else is a miss.
    fn hit_or_miss(&self, mut lookup: Lookup) -> Plan {
        let Found { entry, is_from_l2, beside } = self.find(&mut lookup);
        let (store, now) = (&self.proxy.store, self.proxy.store.clock.now());
        let Some(entry) = entry else { return self.miss(lookup, None, beside) };
        let freshness = store.freshness_for(&entry, now, lookup.is_synced);
        let tier = if is_from_l2 { Outcome::L2Hit } else { Outcome::L1Hit };
        match Hit::outcome(self.matched.endpoint, &entry, freshness, now, tier) {
            Some((outcome, reason)) => {
                let served = Served::new(entry, outcome, reason, now);
                self.hit(lookup, served, outcome == Outcome::Stale)
            }
            None => self.miss(lookup, Some((entry, freshness)), beside),
        }
    }

    /// The request's entry, however old. The one at its key says which headers pick a variant,
    /// and each other variant has a slot of its own.
    fn find(&self, lookup: &mut Lookup) -> Found {
        let (l1, read) = (&self.proxy.store.l1, self.as_read(*lookup));
        if let Some(entry) = &self.known.from_l2 {
            lookup.slot = entry.key;
            return Found { entry: Some(entry.clone()), is_from_l2: true, beside: None };
        }
        let first = self.known.other_variant.clone().or_else(|| l1.get(lookup.key));
        let Some(first) = first else { return Found::default() };
        first.prefetch();
        let Some(variant) = read.other_variant(&first) else {
            let may_see = lookup.audience != Audience::IfPublic || first.traits.public;
            return Found { entry: may_see.then_some(first), ..Found::default() };
        };
        lookup.slot = lookup.key.variant(variant);
        let entry = l1.get(lookup.slot).filter(|entry| read.fits(entry));
        Found { entry, is_from_l2: false, beside: Some((first, variant)) }
    }

    fn hit(&self, lookup: Lookup, served: Served, refresh: bool) -> Plan {
        let coding = served.coding_for(&self.request.head.headers);
        match coding.filter(|coding| served.entry.copy(*coding).is_none()) {
            Some(coding) if !self.known.has_compressed && !self.matched.route().shadow => {
                Plan::Need(Prerequisite::Compressed(served.entry, coding))
            }
            _ => Plan::Hit(Hit { lookup, served, coding, refresh }),
        }
    }

    fn miss(&self, lookup: Lookup, old: Option<(Arc<Entry>, Freshness)>, beside: Beside) -> Plan {
        let has_room = beside.as_ref().is_none_or(|(first, variant)| first.has_room_for(*variant));
        if !has_room || self.known.fills > MAX_FLIGHTS {
            return self.bypass(Reason::Variants, Some(lookup));
        }
        let (flights, now) = (&self.proxy.in_flight.flights, self.proxy.store.clock.now());
        let unshared = flights.unshared(&lookup, now);
        let (entry, freshness) = old.unzip();
        let stale = entry.as_ref().filter(|_| freshness != Some(Freshness::Invalidated));
        let is_likely_personal = unshared.is_some()
            || self.known.has_waited_in_vain
            || lookup.audience == Audience::IfPublic;
        // With `max-age=0` every request must revalidate, so nobody gains by waiting for another.
        let must_revalidate = stale.is_some_and(|stale| stale.lifetime.ttl == 0);
        let mode = match unshared {
            _ if !conditions::may_fill(&self.request.head) => Mode::Partial,
            Some(reason @ (Reason::Streaming | Reason::TooLarge)) => {
                return self.bypass(reason, Some(lookup));
            }
            _ if is_likely_personal && stale.is_none() => Mode::AsAsked,
            _ if is_likely_personal || must_revalidate || self.known.fills == MAX_FLIGHTS => {
                Mode::Alone
            }
            _ if self.matched.route().has_ttl()
                || entry.is_some()
                || flights.is_worth_waiting_for(&lookup) =>
            {
                Mode::Shared
            }
            _ => Mode::SharedBriefly,
        };
        let fate = self.proxy.store.fate(lookup.slot, entry.as_deref(), now);
        let miss = Plan::Miss(Miss { lookup, entry, freshness, fate, mode, unshared, beside });
        // Joining a flight costs the origin nothing, so it needs no probe from the filter.
        let has_filter = self.matched.endpoint.filter.is_some();
        let joins = has_filter
            && matches!(mode, Mode::Shared | Mode::SharedBriefly)
            && flights.fills.contains(&lookup.slot);
        if joins { miss } else { self.past_filter(miss) }
    }

    /// For a read that can't use the cache. The filter still applies.
    fn bypass(&self, reason: Reason, lookup: Option<Lookup>) -> Plan {
        self.past_filter(Plan::Forward { reason, lookup })
    }

    fn past_filter(&self, plan: Plan) -> Plan {
        let must_ask = self.matched.endpoint.filter.is_some() && !self.known.has_asked_filter;
        if must_ask { Plan::Need(Prerequisite::Filter) } else { plan }
    }

    fn as_read(&self, lookup: Lookup) -> Read<'a, 'm> {
        Read::new(self.proxy, self.matched, self.request, lookup)
    }
}
