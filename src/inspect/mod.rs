//! Watches the request path, and tells what it would do: `explain`, shadow mode, `verify` and the
//! sample of the traffic. Each reads a `Plan`, and none decides anything for itself.

pub(crate) mod audit;
mod dependencies;
pub(crate) mod evidence;
pub(crate) mod explain;
pub(crate) mod purgers;
mod repairs;
mod shadow;
mod suspects;
pub(crate) mod traffic;
mod verify;

use std::{collections::HashMap, sync::Arc};

use arc_swap::ArcSwap;

use self::{
    audit::{Audit, Report},
    purgers::Purgers,
    suspects::RecentWrites,
    traffic::{Rehearsal, Traffic},
};
use crate::{
    message::{Outcome, Reason},
    policy::{Purger, Route, Routes},
    proxy::{BoxedAnswer, Observer, Plan, Proxy, Read, Routed},
    store::Entry,
    telemetry::{AuditMetrics, PurgerMetrics},
};

pub(crate) struct Inspector {
    pub traffic: Traffic,
    pub purgers: Purgers,
    writes: Arc<RecentWrites>,
    /// By the route's label, for the routes with `shadow` or `verify`.
    audits: ArcSwap<HashMap<String, Arc<Audit>>>,
    metrics: AuditMetrics,
}

impl Inspector {
    pub(crate) fn new(metrics: AuditMetrics, purger_metrics: PurgerMetrics) -> Self {
        let (purgers, writes) = (Purgers::new(purger_metrics), Arc::default());
        Self { traffic: Traffic::default(), purgers, writes, audits: ArcSwap::default(), metrics }
    }

    /// A route keeps its findings unless it now stores or compares in another way.
    pub(crate) fn configure(&self, routes: &Routes) {
        let audited = routes.all().iter().filter(|route| route.is_audited());
        let start = |route: &Arc<Route>| {
            let meters = self.metrics.route(&route.label, route.shadow);
            Arc::new(Audit::new(route.clone(), meters, self.writes.clone()))
        };
        let audit = |route: &Arc<Route>| {
            let running = self.audit(route).filter(|audit| audit.holds_for(route));
            (route.label.clone(), running.unwrap_or_else(|| start(route)))
        };
        self.audits.store(Arc::new(audited.map(audit).collect()));
    }

    /// What shadow mode and `verify` have found.
    pub(crate) fn reports(&self, proxy: &Proxy) -> Vec<Report> {
        let describe = |purger| self.purgers.describe(proxy, purger);
        let routes = proxy.config.routes.all().iter();
        routes.filter_map(|route| Some(self.audit(route)?.report(route, describe))).collect()
    }

    fn audit(&self, route: &Route) -> Option<Arc<Audit>> {
        self.audits.load().get(&route.label).cloned()
    }
}

impl Observer for Inspector {
    fn answered(
        &self,
        read: &Read,
        entry: Option<&Arc<Entry>>,
        outcome: Outcome,
        reason: Option<Reason>,
    ) {
        self.traffic.note(read, entry.map(Arc::as_ref), outcome, reason);
        let route = read.matched.route();
        if (route.learn || route.verify > 0.0)
            && matches!(outcome, Outcome::L1Hit | Outcome::L2Hit)
            && let Some(entry) = entry
        {
            let check = || self.audit(route).is_some_and(|audit| verify::start(read, audit, entry));
            let learner = read.proxy.learner.as_ref().filter(|_| route.learn);
            let is_checked = learner.is_some_and(|learner| learner.probation.on_hit(entry, check));
            if !is_checked && fastrand::f64() < route.verify {
                check();
            }
        }
    }

    fn missed_by(&self, read: &Read, purger: Purger) {
        if read.head.extensions.get::<Rehearsal>().is_none() {
            self.purgers.count_miss(read.proxy, purger);
        }
    }

    fn writes(&self, routed: &Routed, purger: Purger, outline: Option<String>) {
        if let Some(outline) = outline {
            self.purgers.note_outline(purger, outline);
        }
        if !self.audits.load().is_empty() {
            self.writes.add(purger, routed.request.head.uri.path(), routed.proxy.store.clock.now());
        }
    }

    fn shadow<'a>(&'a self, routed: &'a mut Routed, plan: Plan) -> BoxedAnswer<'a> {
        Box::pin(shadow::answer(self, routed, plan))
    }
}
