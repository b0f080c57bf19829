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

use super::repairs::Repairs;
use crate::{
    fleet::{FetchedAt, Validity},
    policy::{
        Keyed, Route,
        freshness::{difference, storing},
        key::masking,
    },
    proxy::Fill,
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
    pub(super) meters: AuditMeters,
    pub(super) repairs: Repairs,
    differences: Mutex<Vec<Difference>>,
    in_grace: Semaphore,
}

/// How an entry compares with the origin's answer.
pub(super) enum Comparison {
    Same,
    /// In this field.
    Differs(String),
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
    pub count: u64,
    /// Where it was last seen.
    pub path: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Report {
    pub route: String,
    pub mode: String,
    /// In shadow mode, the outcomes that reads would have had, and their hit rate.
    pub would: Counts,
    pub hit_rate: Option<f64>,
    pub compared: u64,
    pub differed: u64,
    pub differed_between_users: u64,
    pub always_differs: bool,
    pub differences: Vec<Difference>,
}

impl Audit {
    pub(super) fn new(meters: AuditMeters) -> Self {
        meters.set_always_differs(false);
        Self {
            meters,
            repairs: Repairs::default(),
            differences: Mutex::default(),
            in_grace: Semaphore::new(MAX_IN_GRACE),
        }
    }

    pub(crate) fn report(&self, route: &str) -> Report {
        let would = self.meters.would_have_had();
        let found = |finding| self.meters.found(finding);
        let differed = found(Finding::Different) + found(Finding::DifferentUser);
        Report {
            route: route.to_owned(),
            mode: if would.is_empty() { "verify" } else { "shadow" }.into(),
            hit_rate: hit_rate(&would, &Counts::new()),
            would,
            compared: found(Finding::Same) + differed,
            differed,
            differed_between_users: found(Finding::DifferentUser),
            always_differs: self.repairs.always_differs(),
            differences: self.differences.lock().clone(),
        }
    }

    /// Counts a comparison. A difference first waits for a write since `before` that would explain it.
    pub(super) async fn record(
        &self,
        fill: &Fill,
        entry: &Entry,
        before: FetchedAt,
        comparison: Comparison,
    ) {
        let count = |finding| self.meters.count(finding);
        let field = match comparison {
            Comparison::Differs(field) => field,
            Comparison::Same => return count(Finding::Same),
            Comparison::Raced => return count(Finding::Raced),
            Comparison::Failed => return count(Finding::Failed),
        };
        let (fleet, route) = (&fill.proxy.store.fleet, &fill.endpoint.route);
        if let Ok(_place) = self.in_grace.try_acquire() {
            tokio::time::sleep(WRITE_GRACE).await;
            fleet.catch_up(Instant::now()).await;
        }
        // The change that explains the difference may still be on its way through the feed.
        let learner = fill.proxy.learner.as_ref().filter(|_| route.learn);
        if let Some(learner) = learner
            && !learner.feed.has_caught_up().await
        {
            return count(Finding::Raced);
        }
        // A repair purges the key's own tag, which is no write.
        let own = fill.lookup.key.tag(storing::is_not_found(entry.status));
        let mut tags = entry.packed.tags().filter(|tag| *tag != own);
        if fleet.validity(&before, tags.clone(), true) != Validity::Valid {
            return count(Finding::Raced);
        }
        learner.inspect(|learner| learner.distrust(entry));
        let fetcher = Keyed::audited_fetcher(route, &fill.head, fill.lookup.audience);
        let between_users = fetcher.is_some_and(|fetcher| tags.all(|tag| tag != fetcher));
        self.note(&route.label, masking::masked(fill.head.uri.path()), field, between_users);
    }

    fn note(&self, route: &str, path: String, field: String, between_users: bool) {
        let finding = if between_users { Finding::DifferentUser } else { Finding::Different };
        self.meters.count(finding);
        let mut differences = self.differences.lock();
        let is_same = |it: &&mut Difference| it.field == field && it.between_users == between_users;
        if let Some(known) = differences.iter_mut().find(is_same) {
            known.count += 1;
            known.path = path;
        } else if differences.len() < MAX_DIFFERENCES {
            let whose = if between_users {
                "this answer differs between users, and must not be shared"
            } else {
                "a cached answer differs from the origin's"
            };
            tracing::warn!(route, path, field, "{whose}");
            differences.push(Difference { field, between_users, count: 1, path });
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
