//! Finds purgers' names, and counts the misses that each has caused.

use std::collections::{HashMap, hash_map::Entry};

use parking_lot::Mutex;
use prometheus::IntCounter;
use serde::{Deserialize, Serialize};
use strum::EnumMessage;

use super::{dependencies, traffic::Tally};
use crate::{
    policy::{Purger, PurgerKind},
    proxy::Proxy,
    telemetry::PurgerMetrics,
};

/// When there are more, all are forgotten, and the common ones come back with their next write.
const MAX_OUTLINES: usize = 1024;
/// The counts of a purger's details halve at this many misses.
const DETAILS_MEMORY: f64 = 2000.0;
/// Stands for a route or a table that only another sidecar's configuration has.
const UNKNOWN: &str = "(unknown here)";

pub(crate) struct Purgers {
    /// Of the writes that this sidecar has taken. Other sidecars get only the hash.
    outlines: Mutex<HashMap<Purger, String>>,
    /// By the purger without its detail.
    accounts: Mutex<HashMap<Purger, Account>>,
    metrics: PurgerMetrics,
}

struct Account {
    name: String,
    misses: IntCounter,
    details: Tally<u16, (), 8>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Cost {
    /// It completes "purged by".
    pub by: String,
    pub misses: u64,
    /// The paths or rows that caused the most of them lately.
    pub mostly: Option<String>,
}

impl Purgers {
    pub(super) fn new(metrics: PurgerMetrics) -> Self {
        Self { outlines: Mutex::default(), accounts: Mutex::default(), metrics }
    }

    pub(super) fn note_outline(&self, purger: Purger, outline: String) {
        let mut outlines = self.outlines.lock();
        if outlines.len() >= MAX_OUTLINES {
            outlines.clear();
        }
        outlines.insert(purger, outline);
    }

    pub(super) fn count_miss(&self, proxy: &Proxy, purger: Purger) {
        let mut accounts = self.accounts.lock();
        let account = match accounts.entry(purger.without_detail()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => {
                let subject = subject(proxy, purger);
                let misses = self.counter(purger, subject.as_deref().unwrap_or(UNKNOWN));
                let Some(subject) = subject else { return misses.inc() };
                place.insert(Account {
                    name: phrase(purger, &subject),
                    misses,
                    details: Tally::default(),
                })
            }
        };
        account.misses.inc();
        account.details.add(purger.detail, 1.0, || ());
        account.details.halve_at(DETAILS_MEMORY);
    }

    fn counter(&self, purger: Purger, subject: &str) -> IntCounter {
        let (kind, by) = match purger.kind {
            _ if purger.is_write() => ("write", phrase(purger, subject)),
            PurgerKind::Table => ("table", subject.to_owned()),
            other => ("other", <&str>::from(other).to_owned()),
        };
        self.metrics.misses.with_label_values(&[kind, &by])
    }

    /// Since the sidecar started.
    pub(crate) fn costs(&self, proxy: &Proxy) -> Vec<Cost> {
        let read = |(whole, account): (&Purger, &Account)| {
            let mut commonest = *whole;
            commonest.detail = account.details.ranked().next().map_or(0, |(detail, ..)| *detail);
            (account.name.clone(), account.misses.get(), commonest)
        };
        let accounts: Vec<_> = self.accounts.lock().iter().map(read).collect();
        let cost =
            |(by, misses, commonest)| Cost { by, misses, mostly: self.detail(proxy, commonest) };
        accounts.into_iter().map(cost).collect()
    }

    /// It completes "purged by".
    pub(super) fn describe(&self, proxy: &Proxy, purger: Purger) -> String {
        let name = phrase(purger, subject(proxy, purger).as_deref().unwrap_or(UNKNOWN));
        self.detail(proxy, purger).map(|detail| format!("{name} {detail}")).unwrap_or(name)
    }

    /// Such as `at /shops/*/likes` or `where post = …`.
    fn detail(&self, proxy: &Proxy, purger: Purger) -> Option<String> {
        if purger.is_write() {
            return self.outlines.lock().get(&purger).map(|outline| format!("at {outline}"));
        }
        let learner = proxy.learner.as_ref()?;
        let catalog = learner.catalog()?;
        let table =
            catalog.followed().find(|it| Purger::table(&it.name) == purger.without_detail())?;
        dependencies::marked_rows(learner, table, purger.detail)
    }
}

fn phrase(purger: Purger, subject: &str) -> String {
    format!("{} {subject}", purger.kind.get_documentation().unwrap_or_default()).trim_end().into()
}

/// The write's route or the table's name, and nothing for other purgers.
fn subject(proxy: &Proxy, purger: Purger) -> Option<String> {
    if purger.is_write() {
        let mut routes = proxy.config.routes.all().iter().chain([&proxy.unrouted.route]);
        return routes.find(|route| purger.is_on(route)).map(|route| route.label.clone());
    }
    if purger.kind != PurgerKind::Table {
        return Some(String::new());
    }
    let catalog = proxy.learner.as_ref().and_then(|learner| learner.catalog());
    let learned = catalog.iter().flat_map(|catalog| catalog.followed()).map(|table| &table.name);
    let mapped = proxy.config.changes.iter().flat_map(|feed| &feed.tables).map(|table| &table.name);
    let name = learned.chain(mapped).find(|name| Purger::table(name) == purger.without_detail());
    name.map(ToString::to_string)
}
