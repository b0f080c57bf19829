//! Carries each batch of spans to the collector, on the SDK's thread.

use std::{fmt, path::PathBuf, time::Duration};

use anyhow::Context;
use bytes::Bytes;
use http::{Request, Response};
use opentelemetry_http::{HttpClient, HttpError};
use tokio::{runtime::Runtime, time::timeout};
use url::Url;

use crate::{
    message::Body,
    origin::document::Server,
    telemetry::{Again, LogOnce},
};

/// An answer only says how many spans were refused, and why.
const MAX_ANSWER: usize = 1 << 20;

pub(super) struct Collector {
    server: Server,
    timeout: Duration,
    /// Its own, so that an export takes no time from requests and can outlast their runtime.
    runtime: Runtime,
    logged: LogOnce,
}

impl Collector {
    pub(super) fn new(url: &Url, ca: Option<PathBuf>, timeout: Duration) -> anyhow::Result<Self> {
        Ok(Self {
            server: Server::new("collector", url, ca).context("OTEL_EXPORTER_OTLP_CERTIFICATE")?,
            timeout,
            runtime: tokio::runtime::Builder::new_current_thread().enable_all().build()?,
            logged: LogOnce::new(Again::AfterQuiet(Duration::from_secs(600))),
        })
    }

    async fn post(&self, request: Request<Bytes>) -> anyhow::Result<Response<Bytes>> {
        let exchange = self.server.exchange(request.map(Body::Held), async |response| {
            let (head, body) = response.into_parts();
            Ok(Response::from_parts(head, body.whole(MAX_ANSWER).await.unwrap_or_default()))
        });
        timeout(self.timeout, exchange).await.ok().context("it didn't answer in time")?
    }
}

#[async_trait::async_trait]
impl HttpClient for Collector {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let answer = self.runtime.block_on(self.post(request));
        let failure = match &answer {
            Ok(response) if response.status().is_success() => None,
            Ok(response) => Some(format!("it answered {}", response.status())),
            Err(error) => Some(format!("{error:#}")),
        };
        if let Some(cause) = failure
            && self.logged.is_new(())
        {
            tracing::warn!(cause, "the collector isn't taking spans as OTLP over HTTP");
        }
        Ok(answer?)
    }
}

impl fmt::Debug for Collector {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Collector").finish_non_exhaustive()
    }
}
