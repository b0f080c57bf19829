//! Counts, logs and traces each request on the public port.

use http::{Method, StatusCode, Uri};

use crate::{
    message::{Answer, Caller, Cause, Outcome, Reason},
    policy::key::masking,
    proxy::Endpoint,
};

/// Takes effect when it is dropped, so also if the client hangs up.
pub(crate) struct RequestRecord<'a> {
    pub endpoint: &'a Endpoint,
    /// Present if the request has a span.
    pub span: Option<&'a tracing::Span>,
    caller: Caller,
    /// Present if there is an access log.
    logged: Option<(&'a Method, &'a Uri)>,
    outcome: Outcome,
    reason: Option<Reason>,
    cause: Option<Cause>,
    status: Option<StatusCode>,
}

impl<'a> RequestRecord<'a> {
    pub(crate) fn begin(
        endpoint: &'a Endpoint,
        caller: Caller,
        logged: Option<(&'a Method, &'a Uri)>,
    ) -> Self {
        let (outcome, reason) = (Outcome::Error, Some(Reason::ClientGone));
        Self { endpoint, span: None, caller, logged, outcome, reason, cause: None, status: None }
    }

    pub(crate) fn end<R>(mut self, answer: &Answer<R>, status: StatusCode) {
        (self.outcome, self.reason, self.cause) = (answer.outcome, answer.reason, answer.cause);
        self.status = Some(status);
    }
}

impl Drop for RequestRecord<'_> {
    fn drop(&mut self) {
        let took = self.caller.arrived.elapsed();
        self.endpoint.meters.record(self.outcome, self.reason, took);
        if let Some(cause) = self.cause {
            self.endpoint.meters.record_miss(cause);
        }
        #[cfg(feature = "otlp")]
        if let Some(span) = self.span {
            let (route, why) =
                (&self.endpoint.route.label, (self.outcome, self.reason, self.cause));
            crate::telemetry::spans::end_request(span, route, self.status, why);
        }
        let Some((method, uri)) = self.logged else { return };
        tracing::info!(
            peer = %self.caller.peer.ip,
            method = %method,
            url = %masking::masked(uri.path_and_query().map_or("", |target| target.as_str())),
            status = self.status.map(|status| status.as_u16()),
            route = self.endpoint.route.label,
            outcome = self.outcome.name(),
            reason = self.reason.map(Reason::name),
            cause = self.cause.map(Cause::name),
            micros = took.as_micros() as u64,
            "request"
        );
    }
}
