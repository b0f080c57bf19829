//! Fetches a sample of hits again, and repairs the entries that have gone wrong.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::{Entry, audit::Audit, fill::Fill, flight::Landing, read::Read};
use crate::{
    fleet::Validity,
    origin::Priority,
    policy::{
        change::{Change, Strength},
        key::{Audience, Key},
        outcome::Reason,
        storing,
    },
    telemetry::audit::Finding,
};

const MAX_CHECKS_AT_ONCE: usize = 4;
/// After this many differences in a row, the fault is more likely in a field that always changes.
const ALWAYS: u32 = 10;
const HELD_BACK_FOR: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Repairs {
    checking: Mutex<Vec<Key>>,
    streak: Mutex<Streak>,
}

#[derive(Default)]
struct Streak {
    differences: u32,
    last_repair: Option<Instant>,
}

impl Repairs {
    fn begin(&self, key: Key) -> bool {
        let mut checking = self.checking.lock();
        let has_room = checking.len() < MAX_CHECKS_AT_ONCE && !checking.contains(&key);
        checking.extend(has_room.then_some(key));
        has_room
    }

    fn end(&self, key: Key) {
        self.checking.lock().retain(|other| *other != key);
    }
}

impl Read<'_, '_> {
    /// For a fresh hit that fell into the route's sample.
    pub(super) fn verify(&self, entry: &Arc<Entry>) {
        let endpoint = self.target.endpoint;
        // With credentials that the entry wasn't fetched with, the origin may well say something else.
        if self.audience != Audience::IfPublic
            && !endpoint.lane.is_failing()
            && let Some(audit) =
                endpoint.audit.clone().filter(|audit| audit.repairs.begin(entry.key))
        {
            tokio::spawn(self.fill(None, Priority::Background).check(audit, entry.clone()));
        }
    }
}

impl Fill {
    async fn check(self, audit: Arc<Audit>, entry: Arc<Entry>) {
        let before = self.cache.fleet.stamp();
        let difference = match self.fetch(false).await {
            _ if self.cache.validity(&entry) != Validity::Valid => Err(Finding::Raced),
            (Landing::Fetched { entry: new, .. }, _) if !storing::is_failure(new.status) => self
                .difference(&entry, new.status, Some(new.body()))
                .await
                .ok_or(Finding::Same),
            (Landing::Unshared { reason, failed: false }, Some(response))
                if reason != Reason::Buffers =>
            {
                Ok(self
                    .difference(&entry, response.status(), None)
                    .await
                    .unwrap_or_else(|| "headers".into()))
            }
            _ => Err(Finding::Failed),
        };
        if difference == Err(Finding::Same) {
            *audit.repairs.streak.lock() = Streak::default();
            audit.meters.always_differs.set(0);
        } else if let Ok(field) = &difference {
            self.repair(&audit, &entry, field);
        }
        audit.repairs.end(entry.key);
        match difference {
            Ok(field) => self.record_difference(&audit, &entry, before, field).await,
            Err(finding) => audit.meters.found(finding).inc(),
        }
    }

    fn repair(&self, audit: &Audit, entry: &Entry, field: &str) {
        let mut streak = audit.repairs.streak.lock();
        streak.differences = streak.differences.saturating_add(1);
        if streak.differences == ALWAYS {
            audit.meters.always_differs.set(1);
            let route = &self.endpoint.route.label;
            tracing::warn!(
                route,
                field,
                "every check differs, so repairs are held back; if this field always changes, list it in ignore_fields"
            );
        }
        if streak.differences < ALWAYS
            || streak.last_repair.is_none_or(|last| last.elapsed() > HELD_BACK_FOR)
        {
            streak.last_repair = Some(Instant::now());
            self.cache.fleet.announce(
                Change::default()
                    .purge(Strength::Hard, [self.key.tag(storing::is_not_found(entry.status))]),
            );
        }
    }
}
