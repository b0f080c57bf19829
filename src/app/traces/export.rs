//! Sets up OpenTelemetry's SDK, which reads the headers, compression, resource and queue's size itself.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use opentelemetry::{Key, KeyValue, trace::TracerProvider};
use opentelemetry_otlp::{Protocol, SpanExporter, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::{
    Resource,
    trace::{BatchSpanProcessor, Sampler, SdkTracerProvider},
};
use tracing_subscriber::Layer;
use url::{Position, Url};

use super::{
    collector::Collector,
    conventions::Conventions,
    variables::{EXPORTER, Variable},
};
use crate::telemetry::log::SpanLayer;

const DEFAULT_ENDPOINT: &str = "http://localhost:4318/v1/traces";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
/// Limit: Wait for the collector to take the last spans, at exit. They are lost.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(3);

pub(super) struct Export {
    /// The endpoint without its path and query, which may hold a key.
    pub collector: String,
    provider: SdkTracerProvider,
}

impl Export {
    pub(super) fn start() -> anyhow::Result<Self> {
        check_support()?;
        let (endpoint, timeout) = (endpoint()?, timeout()?);
        let ca = Variable::of_exporter("CERTIFICATE").map(|path| path.value.into());
        let exporter = SpanExporter::builder()
            .with_http()
            .with_protocol(Protocol::HttpBinary)
            .with_endpoint(endpoint.as_str())
            .with_timeout(timeout)
            .with_http_client(Collector::new(&endpoint, ca, timeout)?)
            .build()?;
        let provider = SdkTracerProvider::builder()
            .with_sampler(sampler()?)
            .with_resource(resource())
            .with_span_processor(Conventions(BatchSpanProcessor::builder(exporter).build()))
            .build();
        Ok(Self { collector: endpoint[..Position::AfterPort].to_owned(), provider })
    }

    pub(super) fn layer(&self) -> SpanLayer {
        tracing_opentelemetry::layer()
            .with_tracer(self.provider.tracer("seawall"))
            .with_context_activation(false)
            .with_location(false)
            .with_target(false)
            .with_threads(false)
            .with_tracked_inactivity(false)
            .boxed()
    }
}

impl Drop for Export {
    fn drop(&mut self) {
        if self.provider.shutdown_with_timeout(FLUSH_TIMEOUT).is_err() {
            tracing::warn!("the collector didn't take the last spans in time");
        }
    }
}

/// The SDK would pass over these settings in silence.
fn check_support() -> anyhow::Result<()> {
    if let Some(Variable { name, value }) = Variable::get(EXPORTER) {
        let lists_otlp = value.split(',').any(|it| it.trim().eq_ignore_ascii_case("otlp"));
        ensure!(lists_otlp, "{name} is {value:?}, but Seawall has only otlp");
    }
    if let Some(protocol) = Variable::of_exporter("PROTOCOL") {
        let Variable { name, value } = &protocol;
        ensure!(
            protocol.is("http/protobuf"),
            "{name} is {value:?}, but Seawall speaks only http/protobuf, usually to port 4318"
        );
    }
    if let Some(Variable { name, .. }) = Variable::of_exporter("CLIENT_CERTIFICATE") {
        bail!("{name} is set, but Seawall can't show the collector a certificate");
    }
    Ok(())
}

/// No error repeats the URL, which may hold a key.
fn endpoint() -> anyhow::Result<Url> {
    let Some(Variable { name, value }) = Variable::of_exporter("ENDPOINT") else {
        return Ok(DEFAULT_ENDPOINT.parse()?);
    };
    let url = Url::parse(&value).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let mut url = url.with_context(|| format!("write {name} like http://collector:4318"))?;
    ensure!(
        url.username().is_empty() && url.password().is_none(),
        "{name} can't hold a user or password: put credentials in OTEL_EXPORTER_OTLP_HEADERS"
    );
    if !name.contains("TRACES") {
        url.set_path(&format!("{}/v1/traces", url.path().trim_end_matches('/')));
    }
    Ok(url)
}

fn timeout() -> anyhow::Result<Duration> {
    let Some(Variable { name, value }) = Variable::of_exporter("TIMEOUT") else {
        return Ok(DEFAULT_TIMEOUT);
    };
    let millis: u32 = value.parse().with_context(|| format!("write {name} in milliseconds"))?;
    // Zero means no limit.
    Ok(Duration::from_millis(if millis == 0 { u32::MAX } else { millis }.into()))
}

/// The SDK would take a mistake here for "sample everything".
fn sampler() -> anyhow::Result<Sampler> {
    let Some(Variable { name, value }) = Variable::get("OTEL_TRACES_SAMPLER") else {
        return Ok(Sampler::ParentBased(Box::new(Sampler::AlwaysOn)));
    };
    let value = value.to_ascii_lowercase();
    let for_roots = value.strip_prefix("parentbased_");
    let sampler = match for_roots.unwrap_or(&value) {
        "always_on" => Sampler::AlwaysOn,
        "always_off" => Sampler::AlwaysOff,
        "traceidratio" => Sampler::TraceIdRatioBased(ratio()?),
        _ => bail!(
            "{name} is {value:?}, but Seawall has only always_on, always_off and traceidratio, \
             each also after parentbased_"
        ),
    };
    Ok(if for_roots.is_some() { Sampler::ParentBased(Box::new(sampler)) } else { sampler })
}

fn ratio() -> anyhow::Result<f64> {
    let Some(Variable { name, value }) = Variable::get("OTEL_TRACES_SAMPLER_ARG") else {
        return Ok(1.0);
    };
    let ratio = value.parse().ok().filter(|ratio| (0.0..=1.0).contains(ratio));
    ratio.with_context(|| format!("{name} is {value:?}, but must be a number from 0 to 1"))
}

fn resource() -> Resource {
    let name = Variable::get("OTEL_SERVICE_NAME").map(|name| name.value).or_else(|| {
        let listed = Resource::builder().build().get(&Key::new("service.name"))?.to_string();
        (!listed.starts_with("unknown_service")).then_some(listed)
    });
    Resource::builder()
        .with_service_name(name.unwrap_or_else(|| "seawall".into()))
        .with_attribute(KeyValue::new("seawall.version", env!("CARGO_PKG_VERSION")))
        .build()
}
