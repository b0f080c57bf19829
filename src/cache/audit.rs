//! Compares entries with the origin's answers, for shadow mode and `verify`, and keeps the findings.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use http::StatusCode;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

use super::{Entry, fill::Fill, verify::Repairs};
use crate::{
    fleet::{Stamp, Validity},
    policy::{
        credentials, difference,
        key::{Audience, Keyed},
        outcome::Outcome,
        storing,
        tag::Tag,
    },
    telemetry::audit::{AuditMeters, Finding},
};

/// A write that the origin has committed shows in the log only once it is answered.
const WRITE_GRACE: Duration = Duration::from_secs(2);
const MAX_IN_GRACE: usize = 1024;
const MAX_DIFFERENCES: usize = 20;

pub struct Audit {
    pub(super) meters: AuditMeters,
    pub(super) repairs: Repairs,
    differences: Mutex<Vec<Difference>>,
    in_grace: Semaphore,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Difference {
    /// A JSON pointer, `body` or `status`.
    pub field: String,
    /// The entry was fetched with other credentials than the answer.
    pub between_users: bool,
    pub count: u64,
    /// Where it was last seen.
    pub path: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Report {
    pub route: String,
    pub mode: String,
    /// In shadow mode, the outcomes that reads would have had, and their hit rate.
    pub would: BTreeMap<String, u64>,
    pub hit_rate: Option<f64>,
    pub compared: u64,
    pub differed: u64,
    pub differed_between_users: u64,
    pub always_differs: bool,
    pub differences: Vec<Difference>,
}

impl Audit {
    pub(super) fn new(meters: AuditMeters) -> Self {
        meters.always_differs.set(0);
        Self {
            meters,
            repairs: Repairs::default(),
            differences: Mutex::default(),
            in_grace: Semaphore::new(MAX_IN_GRACE),
        }
    }

    pub(super) fn would(&self, outcome: Outcome) {
        self.meters
            .would
            .iter()
            .filter(|(known, _)| *known == outcome)
            .for_each(|(_, counter)| counter.inc());
    }

    pub fn report(&self, route: &str) -> Report {
        let counts: Vec<_> =
            self.meters.would.iter().map(|(outcome, counter)| (*outcome, counter.get())).collect();
        let first =
            |outcomes| counts.iter().take(outcomes).map(|(_, count)| *count as f64).sum::<f64>();
        let found = |finding| self.meters.found(finding).get();
        let differed = found(Finding::Different) + found(Finding::DifferentUser);
        Report {
            route: route.to_owned(),
            mode: if counts.is_empty() { "verify" } else { "shadow" }.into(),
            would: counts.iter().map(|(outcome, count)| (outcome.to_string(), *count)).collect(),
            hit_rate: (first(6) > 0.0).then(|| first(4) / first(6)),
            compared: found(Finding::Same) + differed,
            differed,
            differed_between_users: found(Finding::DifferentUser),
            always_differs: self.meters.always_differs.get() > 0,
            differences: self.differences.lock().clone(),
        }
    }

    fn note(&self, route: &str, path: String, field: String, between_users: bool) {
        self.meters
            .found(if between_users { Finding::DifferentUser } else { Finding::Different })
            .inc();
        let mut differences = self.differences.lock();
        if let Some(known) = differences
            .iter_mut()
            .find(|known| known.field == field && known.between_users == between_users)
        {
            (known.count, known.path) = (known.count + 1, path);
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

impl Fill {
    /// Where the origin's answer differs from the entry. A body that couldn't be read isn't compared.
    pub(super) async fn difference(
        &self,
        entry: &Arc<Entry>,
        status: StatusCode,
        body: Option<Bytes>,
    ) -> Option<String> {
        if status != entry.status {
            return Some("status".into());
        }
        let (new, old, route) = (
            body.filter(|body| body != entry.packed.body())?,
            entry.body(),
            self.endpoint.route.clone(),
        );
        tokio::task::spawn_blocking(move || difference::find(&old, &new, &route.ignore_fields))
            .await
            .ok()?
    }

    /// Counts a difference, unless a write since `before` turns out to explain it.
    pub(super) async fn record_difference(
        &self,
        audit: &Audit,
        entry: &Entry,
        before: Stamp,
        field: String,
    ) {
        let (fleet, route) = (&self.cache.fleet, &self.endpoint.route);
        if let Ok(_place) = audit.in_grace.try_acquire() {
            tokio::time::sleep(WRITE_GRACE).await;
            fleet.catch_up(Instant::now()).await;
        }
        // A repair purges the key's own tag, which is no write.
        let own = self.key.tag(storing::is_not_found(entry.status));
        let mut tags = entry.packed.tags().filter(|tag| *tag != own);
        if fleet.validity(&before, tags.clone(), true) != Validity::Valid {
            return audit.meters.found(Finding::Raced).inc();
        }
        let between_users = self.fetcher().is_some_and(|fetcher| tags.all(|tag| tag != fetcher));
        audit.note(&route.label, credentials::masked(self.head.uri.path()), field, between_users);
    }

    /// Marks an entry with whose credentials fetched it, where that may explain a difference.
    pub(super) fn fetcher(&self) -> Option<Tag> {
        let route = &self.endpoint.route;
        let sends_credentials = route.shadow || self.audience == Audience::Members;
        (sends_credentials && self.endpoint.audit.is_some())
            .then(|| Keyed::of(route, &self.head).fetcher())
    }
}
