//! The public port: every client request starts and ends here.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use http::{
    HeaderValue, Method, Response, StatusCode, Uri, Version,
    header::{CONNECTION, CONTENT_LENGTH, ORIGIN},
};
use hyper::{body::Body as _, upgrade::OnUpgrade};
use hyper_util::rt::TokioIo;

use super::{State, connections::Line, intake, listener::Port, problem, status};
use crate::{
    cache::{Answer, Caller, Endpoint, Inbound},
    origin::Body,
    policy::{
        credentials,
        outcome::{Outcome, Reason},
        path,
    },
};

#[derive(Clone)]
pub struct Public(pub Arc<State>);

impl Port for Public {
    fn tls(&self) -> Option<Arc<rustls::ServerConfig>> {
        self.0.tls.load_full()
    }

    async fn respond(&self, request: &mut Inbound, line: &Line) -> Response<Body> {
        let (site, caller, head) = (self.0.site.load(), request.caller, &mut request.head);
        let (method, uri, version) = (head.method.clone(), head.uri.clone(), head.version);
        let normal = path::normal(uri.path());
        let target = site.target(&normal, uri.query());
        let mut record = Record {
            endpoint: target.endpoint,
            caller,
            method: &method,
            uri: &uri,
            logs: site.config.log.access,
            ending: None,
        };

        let sites = &site.config.server.cors_origins;
        let page = if sites.is_empty() { None } else { head.headers.get(ORIGIN).cloned() };
        let upgrade = head.extensions.remove::<OnUpgrade>();
        let answered = match intake::admit(head, line.ambiguous.load(Relaxed)) {
            Ok(()) if let Some(parts) = &target.endpoint.route.page => {
                let layers = &self.0.layers;
                Box::pin(super::page::answer(&site, layers, parts, &target, request)).await
            }
            Ok(()) => site.answer(&target, request).await,
            Err(problem) => Err(problem),
        };
        let mut answer = answered.unwrap_or_else(|problem| {
            let mut response = problem::render(&problem);
            problem::allow_site(response.headers_mut(), page, sites);
            if method == Method::HEAD {
                let length =
                    std::mem::replace(response.body_mut(), Body::empty()).size_hint().lower();
                response.headers_mut().insert(CONTENT_LENGTH, length.into());
            }
            Answer::unstored(response, problem.outcome(), problem.reason)
        });
        status::explain(&mut answer);
        record.ending = Some((answer.outcome, answer.reason, answer.response.status()));

        let mut response = answer.response;
        *response.version_mut() = Version::HTTP_11;
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            upgrade
                .zip(response.extensions_mut().remove())
                .map(|(client, origin)| tokio::spawn(tunnel(client, origin)));
        } else if version < Version::HTTP_2
            && (self.0.draining.load(Relaxed) || answer.reason == Some(Reason::BadRequest))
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

/// Counts and logs a request when it is dropped, so also if its client hangs up.
struct Record<'a> {
    endpoint: &'a Endpoint,
    caller: Caller,
    method: &'a Method,
    uri: &'a Uri,
    logs: bool,
    ending: Option<(Outcome, Option<Reason>, StatusCode)>,
}

impl Drop for Record<'_> {
    fn drop(&mut self) {
        let (outcome, reason) = self
            .ending
            .map_or((Outcome::Error, Some(Reason::ClientGone)), |(outcome, reason, _)| {
                (outcome, reason)
            });
        let took = self.caller.arrived.elapsed();
        self.endpoint.meters.record(outcome, reason, took);
        if self.logs {
            tracing::info!(
                peer = %self.caller.peer.ip,
                method = %self.method,
                url = %credentials::masked(self.uri.path_and_query().map_or("", |target| target.as_str())),
                status = self.ending.map(|(.., status)| status.as_u16()),
                route = self.endpoint.route.label,
                outcome = outcome.name(),
                reason = reason.map(Reason::name),
                micros = took.as_micros() as u64,
                "request"
            );
        }
    }
}
