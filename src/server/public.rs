//! The public port: every client request starts and ends here.

use std::{
    cell::Cell,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use http::{
    HeaderValue, Request, Response, StatusCode, Version,
    header::{CONNECTION, ORIGIN},
};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tracing::{Instrument, Level};

use super::{
    State, cache_status, connections::ConnState, head::Head, intake, listener::Port,
    record::RequestRecord,
};
use crate::{
    message::{Answer, Body, Caller, Inbound, Outcome, Peer, Reason, WireResponse, path},
    policy::key::masking,
    proxy::graphql::{self, Learning},
};

thread_local! {
    /// The last request that this thread planned ahead of hyper. The next one reuses its headers.
    static SPARE: Cell<Option<Box<Inbound>>> = const { Cell::new(None) };
}

#[derive(Clone)]
pub(crate) struct Public(pub Arc<State>);

impl Port for Public {
    fn tls(&self) -> Option<Arc<rustls::ServerConfig>> {
        self.0.tls.load_full()
    }

    fn count_unreadable(&self) {
        let proxy = self.0.proxy.load();
        proxy.unrouted.meters.record(Outcome::Refused, Some(Reason::BadRequest), Duration::ZERO);
    }

    fn answer_hit(&self, head: &Head, peer: Peer, state: &ConnState) -> Option<WireResponse> {
        let (path, query) = head.whole_get()?;
        if self.0.draining.load(Relaxed) || tracing::span_enabled!(Level::DEBUG) {
            return None;
        }
        let (proxy, normal) = (self.0.proxy.load(), path::normal(path));
        let matched = proxy.route(&normal, query);
        if matched.index.is_none() || !matched.route().cache || matched.reads_graphql(path) {
            return None;
        }
        let caller = Caller { peer, arrived: Instant::now() };
        let blank = || Box::new(Inbound::new(Request::new(()).into_parts().0, caller));
        let mut request =
            scopeguard::guard(SPARE.take().unwrap_or_else(blank), |it| SPARE.set(Some(it)));
        request.caller = caller;
        head.write_to(&mut request.head)?;
        if state.has_login(&request.head.headers) {
            return None;
        }
        intake::admit(&mut request.head).ok()?;
        let mut answer = proxy.hit(&matched, &mut request)?;

        state.used(caller.arrived);
        cache_status::explain_on_wire(&mut answer);
        let logged = proxy.config.log.access.then_some((&request.head.method, &request.head.uri));
        RequestRecord::begin(matched.endpoint, caller, logged)
            .end(&answer, answer.response.0.status);
        Some(answer.response)
    }

    async fn respond(&self, request: &mut Inbound, state: &ConnState) -> Response<Body> {
        let (proxy, head) = (self.0.proxy.load(), &mut request.head);
        // The head may go to the origin, so what is needed afterwards is set aside.
        let (method, uri, version) = (head.method.clone(), head.uri.clone(), head.version);
        let sites = &proxy.config.server.cors_origins;
        let from = if sites.is_empty() { None } else { head.headers.get(ORIGIN).cloned() };
        let upgrade = head.extensions.remove();
        if state.has_login(&head.headers) {
            state.pinned.get_or_init(Default::default).attach(&mut head.extensions);
        }

        let url = || masking::masked(uri.path_and_query().map_or("", |target| target.as_str()));
        let span = tracing::debug_span!("request", id = fastrand::u32(..), %method, url = url());
        #[cfg(feature = "otlp")]
        crate::telemetry::spans::continue_trace(&span, &head.headers);

        let normal = path::normal(uri.path());
        let mut matched = proxy.route(&normal, uri.query());
        let logged = proxy.config.log.access.then_some((&method, &uri));
        let mut record = RequestRecord::begin(matched.endpoint, request.caller, logged);
        record.span = (!span.is_disabled()).then_some(&span);

        let answered = match intake::admit(head) {
            Ok(()) => {
                if matched.reads_graphql(uri.path()) {
                    Box::pin(graphql::select(&proxy, &mut matched, request, Learning::On)).await;
                    record.endpoint = matched.endpoint;
                }
                proxy.answer(&matched, request).instrument(span.clone()).await
            }
            Err(problem) => Err(problem),
        };
        let _entered = span.enter();
        let mut answer = answered.unwrap_or_else(|problem| problem.answer(&method, from, sites));
        let (outcome, reason) = (answer.outcome, answer.reason);
        tracing::debug!(%outcome, reason = reason.map(Reason::name), "answered");
        cache_status::explain(&mut answer);
        record.end(&answer, answer.response.status());
        self.hand_over(answer, version, upgrade)
    }
}

impl Public {
    /// Settles what becomes of the connection after this answer.
    fn hand_over(
        &self,
        Answer { mut response, reason, .. }: Answer,
        asked_in: Version,
        upgrade: Option<OnUpgrade>,
    ) -> Response<Body> {
        *response.version_mut() = Version::HTTP_11;
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            if let Some((client, origin)) = upgrade.zip(response.extensions_mut().remove()) {
                tokio::spawn(tunnel(client, origin));
            }
        } else if asked_in < Version::HTTP_2
            && (self.0.draining.load(Relaxed) || reason == Some(Reason::BadRequest))
        {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        response
    }
}

async fn tunnel(client: OnUpgrade, origin: OnUpgrade) {
    if let (Ok(client), Ok(origin)) = tokio::join!(client, origin) {
        let _ = tokio::io::copy_bidirectional(&mut TokioIo::new(client), &mut TokioIo::new(origin))
            .await;
    }
}
