//! The way of one request to the origin: a slot, a connection, a deadline.

use std::{
    error::Error as _,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use http::{
    HeaderName, HeaderValue, Request, Response,
    header::{EXPECT, HOST, UPGRADE},
};
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::{timeout, timeout_at},
};

use super::{
    Lane, Limits, OriginError, Priority,
    dial::Dialler,
    hop,
    open_calls::OpenCalls,
    pinned::Pinned,
    pool::{Connection, Need, Pool},
    slots::Slots,
    spare::Spare,
    upload::{self, Progress},
};
#[cfg(feature = "otlp")]
use crate::telemetry::spans;
use crate::{
    config::{self, origin::Address},
    message::{
        Body,
        budget::{Account, Budget},
    },
    policy::{Route, freshness::storing::is_failure},
    telemetry::{Again, CallResult, LogOnce, OriginMetrics},
};

/// Marks Seawall's own calls.
pub(crate) const SEAWALL_INTERNAL: HeaderName = HeaderName::from_static("seawall-internal");

/// A request extension: whether this may be sent a second time, whatever its method.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Repeatable {
    Yes,
    No,
}

/// A request extension: both limits apply, whatever the lane says.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Guarded;

/// Limit: Attempts to send a request that the origin has certainly not acted on. 502.
const MAX_ATTEMPTS: u32 = 4;
const FOR_EVER: Duration = Duration::from_secs(365 * 24 * 3600);

type Answer = Result<Response<Body>, OriginError>;
type UploadPermits<'a> = [SemaphorePermit<'a>; 2];

pub(crate) struct Origin {
    pool: Arc<Pool>,
    /// What the file of `origin.ca` held when the pool was made.
    ca: Option<Vec<u8>>,
    slots: Slots,
    uploads: Semaphore,
    /// Calls that take a slot and those that don't count apart, so that long polls can't shut out a named route.
    slotted_calls: OpenCalls,
    other_calls: OpenCalls,
    /// For the request bodies that it keeps.
    account: Account,
    host: Option<HeaderValue>,
    authority: HeaderValue,
    timeout: Duration,
    max_concurrent: usize,
    /// The limits that the file sets, rather than leaves at their defaults.
    written: Limits,
    logged: LogOnce<String>,
    metrics: OriginMetrics,
}

impl Origin {
    pub(crate) fn new(
        config: &config::origin::OriginTable,
        max_connections: usize,
        budget: &Budget,
        metrics: OriginMetrics,
    ) -> anyhow::Result<Self> {
        config.validate()?;
        let max_concurrent = config.max_concurrent();
        Ok(Self {
            ca: read_ca(config),
            pool: Pool::new(Dialler::new("origin", config)?, config, budget.streams.clone()),
            account: budget.uploads.clone(),
            slots: Slots::new(max_concurrent, config.queue_timeout.0),
            uploads: upload::permits(max_concurrent),
            slotted_calls: OpenCalls::new(max_connections.max(max_concurrent)),
            other_calls: OpenCalls::new(max_connections),
            host: config.host.as_deref().map(HeaderValue::from_str).transpose()?,
            authority: match config.address()? {
                Address::Tcp { authority, .. } => authority.try_into()?,
                Address::Unix(_) => HeaderValue::from_static("localhost"),
            },
            timeout: config.timeout().0,
            written: Limits {
                timeout: config.timeout.is_some(),
                max_concurrent: config.max_concurrent.is_some(),
            },
            max_concurrent,
            logged: LogOnce::new(Again::AfterQuiet(Duration::from_secs(600))),
            metrics,
        })
    }

    pub(crate) fn has_current_ca(&self, config: &config::origin::OriginTable) -> bool {
        self.ca == read_ca(config)
    }

    pub(crate) fn lane(
        &self,
        route: &str,
        timeout: Option<Duration>,
        max_concurrent: Option<usize>,
    ) -> Lane {
        let timeout = timeout.unwrap_or(self.timeout);
        Lane::new(route, timeout, max_concurrent, self.max_concurrent, self.metrics.lane(route))
    }

    /// Nobody has said what to expect of a request outside the named routes. It may be a long
    /// poll or a slow report, so it has only the limits that the file sets.
    pub(crate) fn route_lane(&self, route: &Route) -> Lane {
        let mut lane = self.lane(&route.label, route.timeout, route.max_concurrent);
        if !route.is_named() {
            lane.limits = Limits {
                timeout: route.timeout.is_some() || self.written.timeout,
                max_concurrent: route.max_concurrent.is_some() || self.written.max_concurrent,
            };
        }
        lane
    }

    /// Makes one of Seawall's own calls.
    pub(crate) async fn call(&self, lane: &Lane, mut request: Request<Body>) -> Answer {
        hop::strip_hop_by_hop(request.headers_mut());
        request.headers_mut().insert(SEAWALL_INTERNAL, HeaderValue::from_static("1"));
        self.send(lane, Priority::User, request).await
    }

    /// Forwards a request. Its slot is free again when the response head has come.
    #[tracing::instrument(name = "origin", level = "debug", skip_all, fields(method = %request.method()))]
    pub(crate) async fn send(
        &self,
        lane: &Lane,
        priority: Priority,
        mut request: Request<Body>,
    ) -> Answer {
        #[cfg(feature = "otlp")]
        if priority == Priority::Background {
            spans::replace_parent(request.headers_mut());
        }
        let count = |error: &OriginError| {
            lane.metrics.count(error.result());
            #[cfg(feature = "otlp")]
            spans::end_call(Err(error.result()));
        };
        upload::hold_if_small(&mut request, &self.account).await.inspect_err(count)?;
        hop::prepare_request(&mut request);
        self.set_host(&mut request);
        let need = need_of(&request);

        let is_guarded =
            priority == Priority::Background || request.extensions().get::<Guarded>().is_some();
        let limits = if is_guarded { Limits::BOTH } else { lane.limits };
        let is_held = matches!(request.body(), Body::Held(_));

        let (mut permits, mut _slot) = (None, None);
        if limits.max_concurrent {
            if !is_held {
                permits = Some(Box::pin(self.upload_permits(lane)).await.inspect_err(count)?);
            }
            _slot = Some(self.slots.take(&lane.share, priority).await.inspect_err(count)?);
        }

        let calls = if limits.max_concurrent { &self.slotted_calls } else { &self.other_calls };
        let open = calls.begin().inspect_err(count).inspect_err(|error| self.log(error))?;

        let mut call = lane.begin();
        let patience = limits.timeout.then(|| lane.timeout());
        let mut answer = match is_held {
            true => self.send_held(request, need, call.began, patience).await,
            false => Box::pin(self.send_streaming(request, need, permits, patience)).await,
        };
        if let Ok(response) = &mut answer
            && let Err(garbled) = hop::accept_response(response, need == Need::Upgrade)
        {
            answer = Err(garbled);
        }
        call.result = match &answer {
            Ok(response) if is_failure(response.status()) => CallResult::Failed,
            Ok(_) => CallResult::Ok,
            Err(error) => error.result(),
        };
        #[cfg(feature = "otlp")]
        spans::end_call(answer.as_ref().map(Response::status).map_err(OriginError::result));
        match &answer {
            Ok(response) => tracing::debug!(status = response.status().as_u16(), "answered"),
            Err(error) => self.log(error),
        }
        answer.map(|response| response.map(|body| open.until_end_of(body)))
    }

    fn log(&self, error: &OriginError) {
        let is_fault = matches!(
            error,
            OriginError::Unreachable(_)
                | OriginError::Broken(_)
                | OriginError::HeadTooLarge
                | OriginError::TooManyCalls
        );
        // A cause may hold a time or a port, which would make each occurrence a new one.
        if is_fault && self.logged.is_new(error.to_string().replace(char::is_numeric, "")) {
            tracing::warn!("{error}");
        } else {
            tracing::debug!("{error}");
        }
    }

    fn set_host(&self, request: &mut Request<Body>) {
        let headers = request.headers_mut();
        if let Some(host) = &self.host {
            headers.insert(HOST, host.clone());
        } else if !headers.contains_key(HOST) {
            headers.insert(HOST, self.authority.clone());
        }
    }

    async fn upload_permits<'a>(
        &'a self,
        lane: &'a Lane,
    ) -> Result<UploadPermits<'a>, OriginError> {
        let both = async {
            Some([lane.uploads.acquire().await.ok()?, self.uploads.acquire().await.ok()?])
        };
        timeout(self.slots.longest_wait(), both).await.ok().flatten().ok_or(OriginError::Overloaded)
    }

    async fn send_held(
        &self,
        mut request: Request<Body>,
        need: Need,
        now: Instant,
        patience: Option<Duration>,
    ) -> Answer {
        request.headers_mut().remove(EXPECT);
        let connected = AtomicBool::new(false);
        let answer = self.deliver(request, need, now, &connected);
        let Some(patience) = patience else { return answer.await };
        let answer = timeout_at((now + patience).into(), answer).await;
        answer.unwrap_or_else(|_| Err(blame(OriginError::Timeout, &connected)))
    }

    async fn send_streaming(
        &self,
        mut request: Request<Body>,
        need: Need,
        permits: Option<UploadPermits<'_>>,
        patience: Option<Duration>,
    ) -> Answer {
        let mut progress = Progress::track(&mut request);
        let connected = AtomicBool::new(false);
        let mut answer = pin!(self.deliver(request, need, Instant::now(), &connected));
        let patience = patience.unwrap_or(FOR_EVER);
        let overdue = async {
            progress.sent(patience).await?;
            drop(permits);
            tokio::time::sleep(patience).await;
            Err(OriginError::Timeout)
        };
        let answer = tokio::select! {
            biased;
            answer = &mut answer => answer,
            overdue = overdue => overdue.map_err(|error| blame(error, &connected)),
        };
        answer.map_err(|error| if progress.broke() { OriginError::BadRequestBody } else { error })
    }

    /// The origin may close a pooled connection just as a request sets out on it. That request
    /// goes again on a new connection: if it never left, if an HTTP/2 origin says that it didn't
    /// begin it, or, once, if it only reads.
    async fn deliver(
        &self,
        mut request: Request<Body>,
        mut need: Need,
        now: Instant,
        connected: &AtomicBool,
    ) -> Answer {
        let pinned = Pinned::of(request.extensions(), request.headers());
        let mut attempts = 0;
        loop {
            attempts += 1;
            let pooled = match &pinned {
                Some(pinned) => Box::pin(pinned.take()).await,
                None => self.pool.reuse(need, now),
            };
            let is_pooled = pooled.is_some();
            let connection = match pooled {
                Some(connection) => connection,
                None => {
                    let is_pinned = pinned.is_some() && need != Need::Upgrade;
                    let opening = self.pool.open(if is_pinned { Need::Pinned } else { need });
                    let late =
                        |_| OriginError::Unreachable("no connection within the time-out".into());
                    Box::pin(timeout(self.timeout, opening)).await.map_err(late)??
                }
            };
            connected.store(true, Relaxed);
            let (may_repeat, is_http2) =
                (is_pooled && need == Need::Any, matches!(connection, Connection::Http2(_)));
            let spare = (may_repeat || is_http2).then(|| Spare::of(&mut request, &self.account));
            if is_http2 {
                upload::continue_at_once(&mut request);
                hop::convert_to_http2(&mut request, self.pool.scheme())
                    .map_err(OriginError::unreachable)?;
            }
            let mut failure = match self.pool.exchange(connection, request, pinned.as_ref()).await {
                Ok(response) => return Ok(response),
                Err(failure) => failure,
            };
            let (unsent, error) = (failure.take_message(), failure.into_error());
            let is_untouched = unsent.is_some() || is_refused_stream(&error);
            let goes_again = match is_untouched {
                true => (is_pooled || is_http2) && attempts < MAX_ATTEMPTS,
                false => may_repeat && !error.is_parse(),
            };
            let again = || spare.map_or(unsent, |spare| spare.request());
            request = match goes_again.then(again).flatten() {
                Some(request) => request,
                None if is_untouched => return Err(OriginError::unreachable(error)),
                None if error.is_parse_too_large() => return Err(OriginError::HeadTooLarge),
                None => return Err(OriginError::broken(error)),
            };
            need = Need::New;
        }
    }
}

fn read_ca(config: &config::origin::OriginTable) -> Option<Vec<u8>> {
    std::fs::read(config.ca.as_ref()?).ok()
}

fn need_of(request: &Request<Body>) -> Need {
    let is_repeatable = request
        .extensions()
        .get::<Repeatable>()
        .map_or(request.method().is_safe(), |it| *it == Repeatable::Yes);
    if request.headers().contains_key(UPGRADE) {
        Need::Upgrade
    } else if is_repeatable && matches!(request.body(), Body::Held(_)) {
        Need::Any
    } else {
        Need::RecentlyUsed
    }
}

/// GOAWAY fails only the streams that the origin hasn't begun, and REFUSED_STREAM says the same
/// of one stream (RFC 9113, section 8.7).
fn is_refused_stream(error: &hyper::Error) -> bool {
    error.source().and_then(|cause| cause.downcast_ref::<h2::Error>()).is_some_and(|error| {
        error.is_remote()
            && (error.is_go_away() || error.reason() == Some(h2::Reason::REFUSED_STREAM))
    })
}

/// A request that ran out of time before it had a connection was never sent.
fn blame(error: OriginError, connected: &AtomicBool) -> OriginError {
    match connected.load(Relaxed) {
        true => error,
        false => OriginError::Unreachable("no connection within the time-out".into()),
    }
}
