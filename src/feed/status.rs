//! What the metrics and the log say of the feed.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use prometheus::{Gauge, IntGauge};
use strum::VariantArray;

use super::impact::{Impact, WideCause};
use crate::{
    config::changes::Feed,
    telemetry::{Again, ChangeMetrics, LogOnce},
};

const MAX_NAMED: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq, VariantArray, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
enum State {
    Following,
    /// Another sidecar has the lease.
    Standby,
    /// This one can't read the feed, or can't ask Redis whose turn it is.
    Failing,
}

pub(crate) struct Status {
    server: String,
    states: Vec<(State, IntGauge)>,
    lag: Gauge,
    metrics: ChangeMetrics,
    logged: LogOnce<String>,
    /// The state, the lag as last measured, and when that was.
    current: Mutex<(State, Duration, Instant)>,
}

impl Status {
    pub(crate) fn clear(metrics: &ChangeMetrics) {
        metrics.state.reset();
        metrics.lag.reset();
        metrics.rows.reset();
        metrics.up_to_date.reset();
    }

    pub(crate) fn new(metrics: &ChangeMetrics, feed: &Feed) -> Self {
        let gauge =
            |state: &State| (*state, metrics.state.with_label_values::<&str>(&[state.into()]));
        for table in &feed.tables {
            metrics.rows.with_label_values(&[table.name.to_string()]);
        }
        let status = Self {
            server: format!("{:?}", feed.server),
            states: State::VARIANTS.iter().map(gauge).collect(),
            lag: metrics.lag.with_label_values::<&str>(&[]),
            metrics: metrics.clone(),
            logged: LogOnce::new(Again::After(Duration::from_secs(600))),
            current: Mutex::new((State::Standby, Duration::ZERO, Instant::now())),
        };
        status.standby();
        status
    }

    pub(crate) fn following(&self, lag: Duration) {
        if self.enter(State::Following, Some(lag)) {
            tracing::info!(server = self.server, "following the change feed");
        }
    }

    pub(crate) fn standby(&self) {
        self.enter(State::Standby, Some(Duration::ZERO));
    }

    pub(crate) fn failing(&self, cause: &str) {
        self.enter(State::Failing, None);
        self.warn(format!("the change feed has stopped, and is tried again: {cause}"));
    }

    pub(crate) fn count(&self, impact: &Impact) {
        for (index, rows) in &impact.rows {
            let table = impact.table(*index).name.to_string();
            self.metrics.rows.with_label_values(&[table]).inc_by(*rows);
        }
        for (index, cause) in &impact.causes {
            self.metrics.wide_purges.with_label_values::<&str>(&[cause.into()]).inc();
            let (table, why) = (&impact.table(*index).name, cause.explanation());
            // With learning, a purge of every table would otherwise take hundreds of lines.
            let table = if impact.causes.len() > MAX_NAMED {
                "many tables".into()
            } else {
                table.to_string()
            };
            let line = format!("purged more than single rows of {table}: {why}");
            match cause {
                WideCause::Statement | WideCause::Unreadable => self.warn(line),
                _ if self.logged.is_new(line.clone()) => tracing::info!("{line}"),
                _ => {}
            }
        }
    }

    pub(crate) fn warn(&self, line: String) {
        if self.logged.is_new(line.clone()) {
            tracing::warn!(server = self.server, "{line}");
        }
    }

    /// With no `lag`, the last one grows by the time since. Returns whether the state has changed.
    fn enter(&self, state: State, lag: Option<Duration>) -> bool {
        let mut current = self.current.lock();
        let (old_state, old_lag, measured) = *current;
        let lag = lag.unwrap_or(old_lag + measured.elapsed());
        *current = (state, lag, Instant::now());
        self.lag.set(lag.as_secs_f64());
        self.states.iter().for_each(|(own, gauge)| gauge.set((*own == state).into()));
        old_state != state
    }
}
