//! A write goes to the origin, and its answer waits until the fleet has dropped what it changed.

use std::{sync::Arc, time::Duration};

use http::Response;

use super::{Answer, Endpoint, Inbound, Problem, Site, collect::Collected, compress::decoded};
use crate::{
    origin::{Body, OriginError, Priority},
    policy::{
        change::Change,
        outcome::{Outcome, Reason},
        write::{Ending, Scope, Write},
    },
};

/// A write that got no answer may commit later, so it is purged again after each of these.
const ECHOES: [Duration; 3] =
    [Duration::from_secs(2), Duration::from_secs(10), Duration::from_secs(60)];
/// How long a create's answer may take to show its id.
const ID_PATIENCE: Duration = Duration::from_secs(2);

impl Site {
    /// Runs in its own task: a client that hangs up mustn't cancel the invalidation.
    pub(super) async fn write(
        self: &Arc<Self>,
        endpoint: &Arc<Endpoint>,
        request: &mut Inbound,
    ) -> Result<Answer, Problem> {
        let (site, endpoint) = (self.clone(), endpoint.clone());
        let (write, request) = (Write::of(&request.head), request.forward());
        let task = self.cache.writes.spawn(async move {
            let sent = endpoint.origin.send(&endpoint.lane, Priority::User, request).await;
            site.conclude(&write, sent, endpoint.max_entry).await
        });
        let response =
            task.await.map_err(|_| OriginError::Broken("the write was cancelled".into()))??;
        Ok(Answer::unstored(response, Outcome::Bypass, Reason::Write))
    }

    async fn conclude(
        &self,
        write: &Write,
        sent: Result<Response<Body>, OriginError>,
        limit: usize,
    ) -> Result<Response<Body>, OriginError> {
        // After a reload, entries and filters from before the commit may follow the new routes.
        let newest = self.cache.newest_routes.load_full();
        let mut scopes = vec![write.scope(&self.config.routes)];
        if !Arc::ptr_eq(&newest, &self.config.routes) {
            scopes.push(write.scope(&newest));
        }
        match sent {
            Ok(response) => Ok(self.answered(&scopes, response, limit).await),
            Err(error) => {
                if matches!(error, OriginError::BadRequestBody) {
                    self.invalidate(&scopes, Ending::Unfinished, &[]).await;
                } else if error.may_have_run() {
                    self.invalidate(&scopes, Ending::Unknown, &ECHOES).await;
                }
                Err(error)
            }
        }
    }

    async fn answered(
        &self,
        scopes: &[Scope<'_>],
        response: Response<Body>,
        limit: usize,
    ) -> Response<Body> {
        let (head, mut body) = response.into_parts();
        let mut plain = None;
        if scopes.iter().any(Scope::wants_body) && head.status.is_success() {
            body = match self.cache.budget.collect(body, limit, ID_PATIENCE).await {
                Collected::Whole(bytes) => {
                    plain = decoded(&head.headers, bytes.clone(), limit).await;
                    Body::Held(bytes)
                }
                Collected::Unfinished(body, _) | Collected::Broken(body) => body,
            };
        }
        let ending = Ending::Answered {
            status: head.status,
            headers: &head.headers,
            body: plain.as_deref(),
        };
        self.invalidate(scopes, ending, &[]).await;
        Response::from_parts(head, body)
    }

    async fn invalidate(&self, scopes: &[Scope<'_>], ending: Ending<'_>, echoes: &[Duration]) {
        let fleet = &self.cache.fleet;
        let (mut change, mut repeats) = (Change::default(), echoes.to_vec());
        for scope in scopes {
            change.steps.extend(scope.change(ending, |test| fleet.any_shape(test)).steps);
            repeats.extend(scope.again);
        }
        if !change.is_empty() {
            fleet.publish_and_repeat(change, repeats).await;
        }
    }
}
