//! Compares entries with the origin's answers, for shadow mode and `verify`, and keeps the findings.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use http::StatusCode;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::{sync::Semaphore, task::spawn_blocking};

use super::{
    evidence::{Diagnosis, Evidence},
    repairs::Repairs,
    suspects::{RecentWrites, Suspects},
};
use crate::{
    fleet::Validity,
    policy::{
        Credentials, Keyed, Purger, Route,
        freshness::{difference, storing},
        key::masking,
    },
    proxy::{Departure, Fill},
    store::Entry,
    telemetry::{
        Counts,
        audit::{AuditMeters, Finding},
        hits::hit_rate,
    },
};

/// How long a difference waits for a purge that explains it. A write reaches the log only when the
/// origin answers it, which is after the commit.
const WRITE_GRACE: Duration = Duration::from_secs(2);
/// While this many differences are waiting, further ones are judged at once.
const MAX_IN_GRACE: usize = 1024;
const MAX_DIFFERENCES: usize = 20;

pub(crate) struct Audit {
    /// As it was configured when the audit began.
    route: Arc<Route>,
    pub(super) meters: AuditMeters,
    pub(super) repairs: Repairs,
    differences: Mutex<Vec<Difference>>,
    evidence: Mutex<Evidence>,
    suspects: Mutex<Suspects>,
    writes: Arc<RecentWrites>,
    in_grace: Semaphore,
}

/// How an entry compares with the origin's answer.
pub(super) enum Comparison {
    Same,
    /// In this field.
    Differs(String),
    /// The origin's answer may no longer be stored, as when it sets a cookie. It has `headers` or `status`.
    Unstorable(String),
    /// A write came in between.
    Raced,
    /// The origin gave nothing to compare with.
    Failed,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Difference {
    /// A JSON pointer, `body`, `status`, or `headers` if the answer may no longer be stored.
    pub field: String,
    /// The entry was fetched with other credentials than the answer.
    pub between_users: bool,
    pub diagnosis: Diagnosis,
    pub count: u64,
    /// Where it was last seen.
    pub path: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Report {
    pub route: String,
    pub mode: String,
    pub learns: bool,
    /// In shadow mode, the outcomes that reads would have had, and their hit rate.
    pub would: Counts,
    pub hit_rate: Option<f64>,
    pub compared: u64,
    /// Those whose entry was fetched with other credentials. None if the route shares no such entry.
    pub compared_across_users: Option<u64>,
    pub differed: u64,
    pub differed_between_users: u64,
    pub always_differs: bool,
    pub differences: Vec<Difference>,
    /// The write that most likely made entries stale.
    pub likely_write: Option<String>,
}

impl Audit {
    pub(super) fn new(route: Arc<Route>, meters: AuditMeters, writes: Arc<RecentWrites>) -> Self {
        meters.set_always_differs(false);
        Self {
            route,
            meters,
            repairs: Repairs::default(),
            differences: Mutex::default(),
            evidence: Mutex::default(),
            suspects: Mutex::default(),
            writes,
            in_grace: Semaphore::new(MAX_IN_GRACE),
        }
    }

    /// Whether its findings are still true of the route after a reload.
    pub(super) fn holds_for(&self, route: &Route) -> bool {
        self.route.fingerprint == route.fingerprint
            && self.route.ignore_fields == route.ignore_fields
    }

    pub(crate) fn report(&self, route: &Route, describe: impl Fn(Purger) -> String) -> Report {
        let would = self.meters.would_have_had();
        let found = |finding| self.meters.found(finding);
        let differed = found(Finding::Different) + found(Finding::DifferentUser);
        let mut differences = self.differences.lock().clone();
        for difference in differences.iter_mut().filter(|it| it.between_users) {
            difference.diagnosis = self.evidence.lock().diagnose(&difference.field);
        }
        let may_be_stale = differences.iter().any(|it| it.diagnosis != Diagnosis::Personal);
        let suspect = self.suspects.lock().likeliest().filter(|_| may_be_stale && !route.learn);
        let across_users = self.meters.compared_across_users();
        let shares = matches!(route.credentials, Credentials::Strip | Credentials::Authenticated);
        Report {
            route: route.label.clone(),
            compared_across_users: (shares || across_users > 0).then_some(across_users),
            likely_write: suspect.map(describe),
            mode: if would.is_empty() { "verify" } else { "shadow" }.into(),
            learns: route.learn,
            hit_rate: hit_rate(&would, &Counts::new()),
            would,
            compared: found(Finding::Same) + differed,
            differed,
            differed_between_users: found(Finding::DifferentUser),
            always_differs: self.repairs.always_differs(),
            differences,
        }
    }

    /// Counts a comparison. A difference first waits for a write since `before` that would explain it.
    pub(super) async fn record(
        &self,
        fill: &Fill,
        entry: &Entry,
        before: Departure,
        comparison: Comparison,
    ) {
        let count = |finding| self.meters.count(finding);
        let (fleet, route) = (&fill.proxy.store.fleet, &fill.endpoint.route);
        let fetcher = Keyed::audited_fetcher(route, &fill.head, fill.lookup.audience);
        let between_users = fetcher.is_some_and(|it| entry.packed.tags().all(|tag| tag != it));
        let lineup = || self.writes.since(entry.lifetime.since, fill.head.uri.path());
        let has_other_content = matches!(comparison, Comparison::Differs(_));
        let field = match comparison {
            Comparison::Differs(field) | Comparison::Unstorable(field) => field,
            Comparison::Same => {
                self.evidence.lock().agrees(entry, between_users, before.instant);
                let lineup = lineup();
                self.suspects.lock().add(&lineup, false);
                return self.meters.count_compared(Finding::Same, between_users);
            }
            Comparison::Raced => return count(Finding::Raced),
            Comparison::Failed => return count(Finding::Failed),
        };
        let is_first = self.evidence.lock().differs(entry, between_users, &field);
        let lineup = is_first.then(lineup);
        let raced = || {
            self.evidence.lock().dismiss(entry);
            count(Finding::Raced);
        };
        if let Ok(_place) = self.in_grace.try_acquire() {
            tokio::time::sleep(WRITE_GRACE).await;
            fleet.catch_up(Instant::now()).await;
        }
        // The change that explains the difference may still be on its way through the feed.
        let learner = fill.proxy.learner.as_ref().filter(|_| route.learn);
        if let Some(learner) = learner
            && !learner.feed.has_caught_up().await
        {
            return raced();
        }
        // A repair purges the key's own tag, which is no write.
        let own = fill.lookup.key.tag(storing::is_not_found(entry.status));
        let tags = entry.packed.tags().filter(|tag| *tag != own);
        if fleet.validity(&before.fetched_at, tags, true) != Validity::Valid {
            return raced();
        }
        learner.filter(|_| has_other_content).inspect(|learner| learner.distrust(entry));
        lineup.inspect(|lineup| self.suspects.lock().add(lineup, true));
        self.note(&route.label, masking::masked(fill.head.uri.path()), field, between_users);
    }

    fn note(&self, route: &str, path: String, field: String, between_users: bool) {
        let finding = if between_users { Finding::DifferentUser } else { Finding::Different };
        self.meters.count_compared(finding, between_users);
        let mut differences = self.differences.lock();
        let is_same = |it: &&mut Difference| it.field == field && it.between_users == between_users;
        if let Some(known) = differences.iter_mut().find(is_same) {
            known.count += 1;
            known.path = path;
        } else if differences.len() < MAX_DIFFERENCES {
            let whose = if between_users {
                "this response differs between users; `seawall shadow` says whether it is personal or stale"
            } else {
                "a cached response differs from the origin's"
            };
            tracing::warn!(route, path, field, "{whose}");
            // `report` diagnoses a difference between users.
            let diagnosis = Diagnosis::Stale;
            differences.push(Difference { field, between_users, diagnosis, count: 1, path });
        }
    }
}

impl Comparison {
    /// `body` is None if it couldn't be read, and then only the status can tell a difference.
    pub(super) async fn of(
        route: &Arc<Route>,
        entry: &Arc<Entry>,
        status: StatusCode,
        body: Option<Bytes>,
    ) -> Self {
        if status != entry.status {
            return Self::Differs("status".into());
        }
        let Some(new) = body else { return Self::Failed };
        if new == entry.packed.body() {
            return Self::Same;
        }
        let (old, route) = (entry.body(), route.clone());
        match spawn_blocking(move || difference::find(&old, &new, &route.ignore_fields)).await {
            Ok(field) => field.map_or(Self::Same, Self::Differs),
            Err(_) => Self::Failed,
        }
    }
}
