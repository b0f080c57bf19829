//! What a request must get past whatever the cache holds: hidden paths, parameter rules and limits.

use http::{Method, StatusCode, request::Parts};

use super::{Caller, Problem, Site, Target};
use crate::{
    guard::{
        auth::{NoVerdict, User},
        limit::Limits,
    },
    policy::{
        digest::Digest,
        key::Keyed,
        outcome::Reason,
        route::{LimitBy, Route},
    },
};

impl Site {
    pub async fn guard(
        &self,
        target: &Target<'_>,
        head: &Parts,
        caller: Caller,
    ) -> Result<(), Problem> {
        if self.config.routes.is_internal(head.uri.path()) {
            return Err(Problem::not_found(Reason::Internal));
        }
        if head.method == Method::OPTIONS {
            return Ok(());
        }
        let checked = target.endpoint.route.check_params(&target.values);
        checked.map_err(|rule| Problem::new(StatusCode::BAD_REQUEST, Reason::Parameter, rule))?;
        if let Some(limits) = &self.limits {
            for route in self.config.routes.limited(head.uri.path(), target.index) {
                Box::pin(self.spend(limits, route, head, caller)).await?;
            }
        }
        Ok(())
    }

    /// The caller's name, if `[auth]` accepts the request's credentials.
    pub async fn user(&self, route: &Route, head: &Parts, caller: Caller) -> Option<User> {
        self.verdict(route, head, caller).await.ok().flatten()
    }

    /// As `user`, but it tells a check that failed from one that refused.
    pub async fn verdict(
        &self,
        route: &Route,
        head: &Parts,
        caller: Caller,
    ) -> Result<Option<User>, NoVerdict> {
        let Some(auth) = &self.auth else { return Ok(None) };
        auth.user(&Keyed::of(route, head), caller.peer, caller.arrived).await
    }

    async fn spend(
        &self,
        limits: &Limits,
        route: &Route,
        head: &Parts,
        caller: Caller,
    ) -> Result<(), Problem> {
        let Some(limit) = &route.limit else { return Ok(()) };
        let user =
            if limit.by == LimitBy::User { self.user(route, head, caller).await } else { None };
        let mut bucket = Digest::new(b'L');
        bucket.field(&route.path).number(limit.window.as_millis() as u64);
        match (&limit.by, user) {
            (_, Some(user)) => bucket.field("user").field(&*user),
            (LimitBy::Ip | LimitBy::User, None) => {
                bucket.field(caller.peer.client(&head.headers, &self.trusted_proxies).to_string())
            }
            (LimitBy::Route, _) => &mut bucket,
            // Origins differ in which of several lines they read, so those requests share one allowance.
            (LimitBy::Header(name), _) => {
                match head.headers.get_all(name).iter().collect::<Vec<_>>()[..] {
                    [value] => bucket.field(name).field(value),
                    _ => &mut bucket,
                }
            }
        };
        limits.take(bucket.wide(), limit.count, limit.window).await.map_err(|wait| Problem {
            retry_after: Some(wait),
            ..Problem::new(StatusCode::TOO_MANY_REQUESTS, Reason::Limit, "too many requests")
        })
    }
}
