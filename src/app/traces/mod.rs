//! Exports spans over OTLP, if the `OTEL_` variables ask for it.
//!
//! A finished span joins a bounded queue, or is dropped if that is full. The SDK's own thread
//! empties the queue, so no request waits for the collector.

#[cfg(feature = "otlp")]
mod collector;
#[cfg(feature = "otlp")]
mod conventions;
#[cfg(feature = "otlp")]
mod export;
mod variables;

use crate::{
    config::log::{Format, Level},
    telemetry::log,
};

/// Dropping it sends the spans that are still queued.
pub(crate) struct Traces {
    #[cfg(feature = "otlp")]
    _export: Option<export::Export>,
}

impl Traces {
    /// Also starts the log, since one subscriber serves both.
    ///
    /// Platforms set these variables for a whole pod, with the application in mind. So a value
    /// that Seawall can't use turns traces off, and doesn't keep it from serving.
    #[cfg(feature = "otlp")]
    pub(crate) fn start_with_log(level: Level, format: Format) -> Self {
        let started = variables::are_traces_wanted().then(export::Export::start).transpose();
        let export = started.as_ref().ok().and_then(Option::as_ref);
        log::start(level, format, export.map(export::Export::layer));
        match &started {
            Ok(None) => {}
            Ok(Some(export)) => tracing::info!(collector = export.collector, "exporting traces"),
            Err(error) => tracing::error!(cause = format!("{error:#}"), "traces are off"),
        }
        Self { _export: started.ok().flatten() }
    }

    #[cfg(not(feature = "otlp"))]
    pub(crate) fn start_with_log(level: Level, format: Format) -> Self {
        log::start(level, format, None);
        if variables::are_traces_wanted() {
            tracing::error!(cause = "this build lacks the Cargo feature otlp", "traces are off");
        }
        Self {}
    }
}
