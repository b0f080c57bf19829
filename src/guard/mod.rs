//! What may turn a request away before it costs the origin anything.

pub(crate) mod auth;
pub(crate) mod filter;
pub(crate) mod limit;
mod window;

use std::{sync::Arc, time::Duration};

use http::{StatusCode, request::Parts};
use ipnet::IpNet;

use self::auth::Auth;
pub(crate) use self::{
    auth::{NoVerdict, User, Verdict},
    filter::Filters,
    limit::RateLimiter,
};
use crate::{
    config::Config,
    message::{Caller, Problem, Reason},
    policy::{Digest, Keyed, Limit, LimitBy, Route},
};

pub(crate) static SCRIPTS: &[&crate::redis::Script] = &[&limit::COUNT, &filter::LOOK];

/// One configuration's `[auth]` and rate limits. A limit by user needs both.
pub(crate) struct Guards {
    pub auth: Option<Auth>,
    limiter: Arc<RateLimiter>,
    trusted_proxies: Option<Vec<IpNet>>,
}

impl Guards {
    pub(crate) fn new(config: &Config, auth: Option<Auth>, limiter: Arc<RateLimiter>) -> Self {
        let trusted = config.server.trusted_proxies.as_ref();
        let trusted_proxies = trusted.map(|networks| networks.iter().map(|it| it.0).collect());
        Self { auth, limiter, trusted_proxies }
    }

    /// Who the caller is, if `[auth]` accepts the request's credentials.
    pub(crate) async fn verdict(&self, route: &Route, head: &Parts, caller: Caller) -> Verdict {
        let Some(auth) = &self.auth else { return Ok(None) };
        auth.user(&Keyed::of(route, head), caller).await
    }

    /// Counts a request against a route's limit.
    pub(crate) async fn spend(
        &self,
        route: &Route,
        head: &Parts,
        caller: Caller,
    ) -> Result<(), Problem> {
        let Some(limit) = &route.limit else { return Ok(()) };
        let mut bucket = Digest::new(b'L');
        bucket.field(&route.label).number(limit.window.as_millis() as u64);
        let user = match limit.by {
            LimitBy::User => {
                let check = self.limited_user(route, limit, bucket.clone(), head, caller);
                check.await.map_err(too_many)?
            }
            _ => None,
        };
        match (&limit.by, user) {
            (_, Some(user)) => bucket.field("user").field(user.name()),
            (LimitBy::Ip | LimitBy::User, None) => {
                let trusted = self.trusted_proxies.as_deref().unwrap_or_default();
                bucket.field(caller.peer.client(&head.headers, trusted).to_string())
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
        self.limiter.take(bucket.wide(), limit.count, limit.window).await.map_err(too_many)
    }

    /// Finding the user costs the origin a call, so an address gets only so many that find nobody.
    /// They have a count of their own, or anonymous neighbours could keep a user from being checked.
    async fn limited_user(
        &self,
        route: &Route,
        limit: &Limit,
        mut bucket: Digest,
        head: &Parts,
        caller: Caller,
    ) -> Result<Option<User>, Duration> {
        let check = self.verdict(route, head, caller);
        let is_stranger = |auth: &Auth| auth.is_stranger(&Keyed::of(route, head), caller.peer);
        if !self.auth.as_ref().is_some_and(is_stranger) {
            return Ok(check.await.ok().flatten());
        }
        let address = match &self.trusted_proxies {
            Some(trusted) => caller.peer.client(&head.headers, trusted),
            None => caller.peer.likely_client(&head.headers),
        };
        let bucket = bucket.field("refused").field(address.to_string()).wide();
        // A failed check counts too: many origins answer a malformed token with a 500.
        let is_refused = |verdict: &Result<_, _>| !matches!(verdict, Ok(Some(_)));
        let verdict =
            self.limiter.attempt(bucket, limit.count, limit.window, check, is_refused).await?;
        Ok(verdict.ok().flatten())
    }
}

fn too_many(wait: Duration) -> Problem {
    Problem {
        retry_after: Some(wait),
        ..Problem::new(StatusCode::TOO_MANY_REQUESTS, Reason::Limit, "too many requests")
    }
}
