//! What a trace says of a span, beyond the fields that the debug log has.
//!
//! Nothing here does any work for a span that is disabled, as all are by default.

use http::{HeaderMap, StatusCode};
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry_http::{HeaderExtractor, HeaderInjector};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

use super::CallResult;
use crate::message::{Cause, Outcome, Reason};

pub(crate) const ROUTE: &str = "http.route";
const STATUS: &str = "http.response.status_code";
pub(crate) const ERROR: &str = "error.type";

const TRACEPARENT: &str = "traceparent";
const TRACESTATE: &str = "tracestate";
/// Each span of a request keeps a copy. This is the length that W3C Trace Context asks for.
const MAX_TRACESTATE: usize = 512;

/// Makes `span` a child of the client's span. Nothing may have been started under it yet.
pub(crate) fn continue_trace(span: &Span, headers: &HeaderMap) {
    if span.is_disabled() {
        return;
    }
    let mut context = HeaderMap::new();
    for name in [TRACEPARENT, TRACESTATE] {
        if let Some(value) = headers.get(name).filter(|value| value.len() <= MAX_TRACESTATE) {
            context.insert(name, value.clone());
        }
    }
    // This fails if the span is only for the log.
    let _ = span.set_parent(TraceContextPropagator::new().extract(&HeaderExtractor(&context)));
}

/// For a request of Seawall's own, whose headers are a copy of a client's: names the current span
/// as its parent in place of the client's.
pub(crate) fn replace_parent(headers: &mut HeaderMap) {
    let mut own = HeaderMap::new();
    TraceContextPropagator::new()
        .inject_context(&Span::current().context(), &mut HeaderInjector(&mut own));
    if let Some(parent) = own.remove(TRACEPARENT) {
        headers.insert(TRACEPARENT, parent);
        headers.remove(TRACESTATE);
    }
}

/// `status` is absent if the client hung up.
pub(crate) fn end_request(
    span: &Span,
    route: &str,
    status: Option<StatusCode>,
    (outcome, reason, cause): (Outcome, Option<Reason>, Option<Cause>),
) {
    span.set_attribute(ROUTE, route.to_owned());
    span.set_attribute("seawall.outcome", outcome.name());
    if let Some(reason) = reason {
        span.set_attribute("seawall.reason", reason.name());
    }
    if let Some(cause) = cause {
        span.set_attribute("seawall.cause", cause.name());
    }
    if let Some(status) = status {
        set_status(span, status);
    }
}

/// Ends the current span, which is that of a call to the origin.
pub(crate) fn end_call(ended: Result<StatusCode, CallResult>) {
    let span = Span::current();
    match ended {
        _ if span.is_disabled() => {}
        Ok(status) => set_status(&span, status),
        Err(result) => span.set_attribute(ERROR, <&str>::from(result)),
    }
}

fn set_status(span: &Span, status: StatusCode) {
    span.set_attribute(STATUS, i64::from(status.as_u16()));
    if status.is_server_error() {
        span.set_attribute(ERROR, status.as_str().to_owned());
    }
}
