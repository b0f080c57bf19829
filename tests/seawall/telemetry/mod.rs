//! Metrics, logs, traces, alerts and the dashboard.

mod logs;
mod metrics;
mod monitoring;
mod traces;
