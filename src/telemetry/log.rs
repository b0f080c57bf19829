//! Logs, written to standard error.

use std::io::{IsTerminal, stderr};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::{
    Layer, Registry,
    filter::{Targets, filter_fn},
    prelude::*,
};

use crate::config::log::{Format, Level};

pub(crate) type SpanLayer = Box<dyn Layer<Registry> + Send + Sync>;

/// `traces` gets all of Seawall's spans, whatever the level, and no event.
pub(crate) fn start(level: Level, format: Format, traces: Option<SpanLayer>) {
    let level = match level {
        Level::Error => LevelFilter::ERROR,
        Level::Warn => LevelFilter::WARN,
        Level::Info => LevelFilter::INFO,
        Level::Debug => LevelFilter::DEBUG,
    };
    // Libraries may log headers at the lower levels.
    let up_to = |level: LevelFilter| {
        Targets::new().with_target("seawall", level).with_default(LevelFilter::ERROR)
    };
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(stderr)
        .with_target(false)
        .log_internal_errors(false);
    let lines = match format {
        Format::Text => lines.with_ansi(stderr().is_terminal()).boxed(),
        Format::Json => lines.json().flatten_event(true).boxed(),
    };
    let (layers, level) = match traces {
        None => (lines, level),
        Some(traces) => {
            let spans = traces.with_filter(filter_fn(|callsite| callsite.is_span()));
            (spans.and_then(lines.with_filter(up_to(level))).boxed(), LevelFilter::DEBUG)
        }
    };
    tracing_subscriber::registry().with(layers).with(up_to(level)).init();
}
