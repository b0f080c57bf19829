//! What a sample of the reads says about the traffic, in bounded memory.
//!
//! It holds keyed headers' values, which may be sensitive: only names may reach a log.

mod largest;
mod sampler;
mod splits;
mod tally;
mod typical_headers;

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use http::{HeaderValue, Uri, header::HOST, request::Parts};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

pub(crate) use self::{
    largest::LargeEntry,
    splits::{RequestPart, Split},
    tally::Tally,
    typical_headers::TypicalHeaders,
};
use self::{
    largest::Largest,
    splits::{KeyFragmentation, Sightings},
};
use crate::{
    message::{Outcome, Peer, Reason},
    policy::{Audience, Key, Keyed, Route, key::masking},
    proxy::Read,
    store::{Entry, L1},
};

/// How many of the hottest keys and of the largest entries are reported.
const REPORTED: usize = 20;
const HALF_LIFE: Duration = Duration::from_secs(30);
/// The counts of hosts and typical headers halve at this many reads. They don't fade with time,
/// so that a quiet night doesn't erase them.
const TYPICAL_MEMORY: f64 = 2000.0;
const MAX_URL: usize = 256;

/// Marks a request of `seawall warm`, which the sample leaves out.
#[derive(Clone, Copy)]
pub(crate) struct Rehearsal;

#[derive(Default)]
pub(crate) struct Traffic {
    samples: Mutex<Samples>,
    largest: Largest,
}

#[derive(Default)]
struct Samples {
    hot: Tally<Key, RouteUrl, 128>,
    faded: Option<Instant>,
    hosts: Tally<HeaderValue, (), 8>,
    /// By label, so that a reload keeps them.
    routes: HashMap<String, RouteSamples>,
    sightings: Sightings,
}

#[derive(Default)]
struct RouteSamples {
    typical_headers: Tally<TypicalHeaders, (), 8>,
    splits: KeyFragmentation,
    /// Why the last answer that was fetched wasn't stored.
    unstored: Option<Reason>,
}

/// A key's route and masked URL, for display.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct RouteUrl {
    pub route: String,
    pub url: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct HotKey {
    #[serde(flatten)]
    pub name: RouteUrl,
    /// Its share of recent reads.
    pub share: f64,
}

/// A read that was picked, and what became of it.
struct Sample<'a> {
    route: &'a Route,
    head: &'a Parts,
    body: &'a [u8],
    keyed: Keyed<'a>,
    peer: Peer,
    entry: Option<&'a Entry>,
    outcome: Outcome,
    reason: Option<Reason>,
}

fn name(read: &Read) -> RouteUrl {
    RouteUrl { route: read.matched.route().label.clone(), url: shown(&read.head.uri) }
}

fn shown(uri: &Uri) -> String {
    let target = uri.path_and_query().map_or("", |target| target.as_str());
    let (start, rest) = target.split_at(target.floor_char_boundary(MAX_URL));
    masking::masked(start) + if rest.is_empty() { "" } else { "…" }
}

impl Traffic {
    /// An L1 hit that isn't picked touches nothing that threads share.
    #[inline]
    pub(super) fn note(
        &self,
        read: &Read,
        entry: Option<&Entry>,
        outcome: Outcome,
        reason: Option<Reason>,
    ) {
        let Read { head, body, caller, .. } = *read;
        let weight = sampler::pick(caller.arrived);
        if let Some(entry) = entry.filter(|_| weight.is_some() || outcome != Outcome::L1Hit) {
            self.largest.offer(entry, &read.proxy.store.l1, || name(read));
        }
        if let Some(weight) = weight.filter(|_| head.extensions.get::<Rehearsal>().is_none()) {
            let (route, peer) = (read.matched.route(), caller.peer);
            let keyed = Keyed::of(route, head);
            let sample = Sample { route, head, body, keyed, peer, entry, outcome, reason };
            self.add(read, &sample, weight.into());
        }
    }

    #[cold]
    fn add(&self, read: &Read, sample: &Sample, weight: f64) {
        let typical = TypicalHeaders::of(sample);
        let mut samples = self.samples.lock();
        if samples.fade(read.caller.arrived) {
            self.largest.forget_evicted(&read.proxy.store.l1);
        }
        let Samples { hot, hosts, routes, sightings, .. } = &mut *samples;
        if read.lookup.audience != Audience::Nobody {
            hot.add(read.lookup.slot, weight, || name(read));
        }
        if let Some(host) = sample.head.headers.get(HOST).and_then(typical_headers::copied) {
            hosts.add(host, 1.0, || ());
            hosts.halve_at(TYPICAL_MEMORY);
        }
        let route = routes.entry(sample.route.label.clone()).or_default();
        if let Some(typical) = typical {
            route.typical_headers.add(typical, 1.0, || ());
            route.typical_headers.halve_at(TYPICAL_MEMORY);
        }
        if sample.outcome == Outcome::Miss && sample.reason != Some(Reason::Partial) {
            route.unstored = sample.reason.filter(|reason| *reason != Reason::Unconfirmed);
        }
        let news = route.splits.add(sample, sightings);
        drop(samples);
        if let Some(split) = news {
            tracing::warn!(route = sample.route.label, "{}", split.advice);
        }
    }

    pub(crate) fn largest(&self, l1: &L1) -> Vec<LargeEntry> {
        self.largest.forget_evicted(l1);
        self.largest.list()
    }

    pub(crate) fn hottest(&self) -> Vec<HotKey> {
        let mut samples = self.samples.lock();
        samples.fade(Instant::now());
        let ranked = samples.hot.ranked().take(REPORTED);
        ranked.map(|(_, name, share)| HotKey { name: name.clone(), share }).collect()
    }

    /// The Host and keyed headers that the route's clients send most, with this Host if any do.
    pub(crate) fn typical(
        &self,
        route: &Route,
        host: Option<&HeaderValue>,
    ) -> Option<TypicalHeaders> {
        let samples = self.samples.lock();
        let typical_headers = || {
            samples.routes.get(&route.label).into_iter().flat_map(|r| r.typical_headers.ranked())
        };
        let on_host = typical_headers().find(|(typical, ..)| typical.host() == host);
        on_host.or_else(|| typical_headers().next()).map(|(typical, ..)| typical.clone())
    }

    /// The commonest Host on any route.
    pub(crate) fn usual_host(&self) -> Option<HeaderValue> {
        self.samples.lock().hosts.ranked().next().map(|(host, ..)| host.clone())
    }

    /// What keeps the route's hit rate down, the worst first.
    pub(crate) fn splits(&self, route: &Route) -> Vec<Split> {
        let samples = self.samples.lock();
        samples.routes.get(&route.label).map(|known| known.splits.of(route)).unwrap_or_default()
    }

    pub(super) fn unstored(&self, route: &Route) -> Option<Reason> {
        let samples = self.samples.lock();
        samples.routes.get(&route.label).filter(|known| known.splits.are_of(route))?.unstored
    }
}

impl Samples {
    /// Scales the hot keys' counts down by the time passed, at most once a second. Says whether it did.
    fn fade(&mut self, now: Instant) -> bool {
        let passed = now.saturating_duration_since(*self.faded.get_or_insert(now));
        let is_due = passed >= Duration::from_secs(1);
        if is_due {
            self.hot.scale(0.5f64.powf(passed.div_duration_f64(HALF_LIFE)));
            self.faded = Some(now);
        }
        is_due
    }
}
