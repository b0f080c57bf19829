//! Puts a finished span into the words of OpenTelemetry's HTTP conventions, and queues it.

use std::time::Duration;

use opentelemetry::{
    Context, KeyValue,
    trace::{SpanKind, Status},
};
use opentelemetry_sdk::{
    Resource,
    error::OTelSdkResult,
    trace::{BatchSpanProcessor, Span, SpanData, SpanProcessor},
};

use crate::telemetry::spans::{ERROR, ROUTE};

const METHOD: &str = "http.request.method";
const METHODS: [&str; 10] =
    ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "QUERY", "CONNECT", "TRACE"];
/// Limit: Size of the URL in an exported span. The rest is left out.
const MAX_URL: usize = 1024;

#[derive(Debug)]
pub(super) struct Conventions(pub BatchSpanProcessor);

impl SpanProcessor for Conventions {
    fn on_start(&self, _: &mut Span, _: &Context) {}

    fn on_end(&self, mut span: SpanData) {
        if span.span_context.is_sampled() {
            translate_fields(&mut span);
            classify(&mut span);
            self.0.on_end(span);
        }
    }

    fn force_flush(&self) -> OTelSdkResult {
        self.0.force_flush()
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.0.shutdown_with_timeout(timeout)
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.0.set_resource(resource);
    }
}

/// The debug log's fields have no dot in their names. Two are translated, and the rest stay out.
/// What a client chose gets a bounded size, so that the queue's length bounds its memory.
fn translate_fields(span: &mut SpanData) {
    for field in std::mem::take(&mut span.attributes) {
        let attributes = &mut span.attributes;
        match field.key.as_str() {
            "method" => {
                let known = METHODS.into_iter().find(|known| *known == field.value.as_str());
                attributes.push(KeyValue::new(METHOD, known.unwrap_or("_OTHER")));
            }
            "url" => {
                let masked = field.value.as_str();
                let url = &masked[..masked.floor_char_boundary(MAX_URL)];
                let parts = ["url.path", "url.query"].into_iter().zip(url.splitn(2, '?'));
                attributes.extend(parts.map(|(key, part)| KeyValue::new(key, part.to_owned())));
            }
            key if key.contains('.') => attributes.push(field),
            _ => {}
        }
    }
}

fn classify(span: &mut SpanData) {
    let attribute = |key: &str| {
        let found = span.attributes.iter().find(|attribute| attribute.key.as_str() == key);
        found.map(|attribute| attribute.value.as_str())
    };
    if attribute(ERROR).is_some() {
        span.status = Status::error("");
    }
    if let Some((method, route)) = attribute(METHOD).zip(attribute(ROUTE)) {
        span.name = format!("{} {route}", if method == "_OTHER" { "HTTP" } else { &method }).into();
        span.span_kind = SpanKind::Server;
    } else if span.name == "origin" {
        span.span_kind = SpanKind::Client;
    }
}
