//! One request to the origin, and what can be made of its answer.

use std::{
    sync::Arc,
    time::{Instant, SystemTime},
};

use bytes::Bytes;
use http::{
    HeaderMap, HeaderValue, Method, Request, Response, StatusCode,
    header::{
        ACCEPT_ENCODING, AGE, CONTENT_ENCODING, CONTENT_LENGTH, DATE, ETAG, IF_MODIFIED_SINCE,
        IF_NONE_MATCH, LAST_MODIFIED, VARY,
    },
    response,
};
use hyper::body::Body as _;
use serde::de::IgnoredAny;

use super::{
    Cache, Entry,
    collect::Collected,
    compress::decompress,
    entry::{Draft, Traits},
    fill::Fill,
    flight::Landing,
};
use crate::{
    fleet::{Stamp, Validity},
    origin::{Body, OriginError, Repeatable, Unframed},
    policy::{
        clock::Millis,
        coding::{self, Encoded},
        credentials, graphql,
        headers::{self, Role},
        key::{self, Audience, Keyed},
        lifetime::Freshness,
        outcome::Reason,
        storing::{self, Fetched, Terms},
        tag::Tag,
        withhold::{Withheld, remove_role, withhold},
    },
};

/// A 304 can't change these: they describe the bytes that are stored.
const DESCRIBE_BODY: [&str; 5] =
    ["content-length", "content-encoding", "content-range", "content-md5", "etag"];

/// When a fetch left, and what the sidecar knew then.
pub struct Departure {
    stamp: Stamp,
    instant: Instant,
    time: Millis,
    /// Whether the sidecar was following the log, or knew that it couldn't.
    sound: bool,
}

type Attempt = (Landing, Option<Response<Body>>);

impl Fill {
    pub(super) async fn fetch(&self, as_asked: bool) -> Attempt {
        let endpoint = &self.endpoint;
        let departure = self.depart();
        let (mut request, withheld) = self.request(as_asked);
        let confirming = self
            .held
            .as_ref()
            .filter(|held| !as_asked && self.add_validators(held, request.headers_mut()));

        let mut response = match endpoint.origin.send(&endpoint.lane, self.priority, request).await
        {
            Ok(response) => response,
            Err(error) => return (Landing::Failed(error), None),
        };
        let confirmed = confirming.filter(|_| response.status() == StatusCode::NOT_MODIFIED);
        if let Some(held) = confirmed {
            response = updated(held, response.headers());
        }
        endpoint.observe(self.admitted, response.status());
        let (landing, mut own) =
            self.take(response, departure, as_asked, confirmed.is_some()).await;
        own.iter_mut().for_each(|response| withheld.shield(response.headers_mut()));
        (landing, own)
    }

    pub(super) fn depart(&self) -> Departure {
        let Cache { fleet, clock, .. } = &*self.cache;
        let (stamp, instant) = (fleet.stamp(), Instant::now());
        Departure { stamp, instant, time: clock.now(), sound: fleet.may_serve(instant) }
    }

    fn request(&self, as_asked: bool) -> (Request<Body>, Withheld) {
        let mut head = self.head.clone();
        let withheld = withhold(&self.endpoint.route, &mut head);
        if !as_asked {
            remove_role(&self.endpoint.route, &mut head.headers, Role::Evaluated);
            head.headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        }
        if head.method == Method::HEAD {
            head.method = Method::GET;
        }
        self.peer.add_forwarded_headers(&mut head.headers);
        if head.method != Method::GET {
            head.extensions.insert(Repeatable);
        }
        (Request::from_parts(head, Body::Held(self.body.clone())), withheld)
    }

    /// Says whether a 304 would confirm the entry.
    fn add_validators(&self, held: &Entry, request: &mut HeaderMap) -> bool {
        let validity = self.cache.validity(held);
        if validity == Validity::Invalid
            || !self.head.method.is_safe()
            || !self.body.is_empty()
            || !held.status.is_success()
        {
            return false;
        }
        // A date has whole seconds, so it misses a change in the second that it names, or before a soft purge.
        let seconds = |name| storing::date_seconds(held.header(name)?.to_str().ok()?);
        let is_settled = !held.traits.has_ttl || seconds(LAST_MODIFIED) < seconds(DATE);
        let date = held.header(LAST_MODIFIED).filter(|_| validity == Validity::Valid && is_settled);
        let validators = [(IF_NONE_MATCH, held.header(ETAG)), (IF_MODIFIED_SINCE, date)];
        request.extend(
            validators.into_iter().filter_map(|(name, value)| Some((name, value?.clone()))),
        );
        date.or(held.header(ETAG)).is_some()
    }

    pub(super) async fn take(
        &self,
        response: Response<Body>,
        departure: Departure,
        as_asked: bool,
        revalidated: bool,
    ) -> Attempt {
        let (head, body) = response.into_parts();
        let failed = storing::is_failure(head.status);
        let unshared = |head, body, reason| {
            (Landing::Unshared { reason, failed }, Some(Response::from_parts(head, body)))
        };
        let received = self.cache.clock.now();
        let (terms, mut unstored) = match self.judge(&head, departure.time, received) {
            Ok(verdict) => verdict,
            Err(reason) => return unshared(head, body, reason),
        };

        let is_sized = body.size_hint().exact().is_some();
        let patience = self.endpoint.patience_for(&body);
        let sent = match self.cache.budget.collect(body, self.endpoint.max_entry, patience).await {
            Collected::Whole(bytes) => bytes,
            Collected::Unfinished(_, Reason::Streaming)
                if is_sized && !head.headers.contains_key("trailer") =>
            {
                return (Landing::Failed(OriginError::Timeout), None);
            }
            Collected::Unfinished(body, reason) => return unshared(head, body, reason),
            Collected::Broken(_) => {
                return (
                    Landing::Failed(OriginError::Broken("the body was cut short".into())),
                    None,
                );
            }
        };
        let mut headers = head.headers.clone();
        let entry =
            self.plain_body(&head, &mut headers, sent.clone(), as_asked).await.and_then(|body| {
                let draft = self.draft(head.status, &mut headers, &body, terms);
                Entry::new(self.slot, departure.stamp, received, &draft).ok_or(Reason::TooLarge)
            });
        let entry = match entry {
            Ok(entry) => Arc::new(entry),
            Err(reason) => return unshared(head, Body::Held(sent), reason),
        };
        if self.cache.validity(&entry) == Validity::Invalid {
            unstored = unstored.or(Some(Reason::Invalidated));
        } else if !departure.sound {
            unstored = unstored.or(Some(Reason::CatchingUp));
        }
        (Landing::Fetched { entry, sent: departure.instant, revalidated, unstored }, None)
    }

    /// The terms of an answer that waiters may share, with the reason if it mustn't be stored.
    fn judge(
        &self,
        head: &response::Parts,
        sent: Millis,
        received: Millis,
    ) -> Result<(Terms, Option<Reason>), Reason> {
        let route = &self.endpoint.route;
        let answer = Fetched { status: head.status, headers: &head.headers, sent, received };
        if storing::is_stream(&head.headers) {
            return Err(Reason::Streaming);
        }
        let has_fallback = self
            .held
            .as_ref()
            .is_some_and(|held| self.cache.freshness(held, received) <= Freshness::Fallback);
        match head.status.is_server_error() {
            // Sharing the failure spares a struggling origin a request from every waiter.
            true if route.has_ttl() => {
                Ok((storing::sharing(route, self.audience, &answer)?, Some(Reason::Status)))
            }
            true if has_fallback => Err(Reason::Status),
            _ => Ok((storing::terms(route, self.audience, &answer, fastrand::f64())?, None)),
        }
    }

    /// The body as it is stored: decoded, and known to be whole.
    async fn plain_body(
        &self,
        head: &response::Parts,
        headers: &mut HeaderMap,
        sent: Bytes,
        as_asked: bool,
    ) -> Result<Bytes, Reason> {
        let limit = self.endpoint.max_entry;
        let body = match coding::encoded(headers) {
            Encoded::No => sent,
            Encoded::With(coding) if coding::may_transform(headers) => {
                headers.remove(CONTENT_ENCODING);
                decompress(coding, sent, limit).await.map_err(|_| Reason::Encoding)?
            }
            _ if as_asked => return Err(Reason::Encoding),
            // The fill asked for no coding, so the origin sends this one to everybody.
            _ => sent,
        };
        let is_json = || {
            matches!(body.trim_ascii_start().first(), Some(b'{' | b'['))
                && serde_json::from_slice::<IgnoredAny>(&body).is_ok()
        };
        if body.len() > limit {
            Err(Reason::TooLarge)
        } else if head.extensions.get::<Unframed>().is_some() && !is_json() {
            Err(Reason::Unframed)
        } else if self.is_graphql && graphql::has_errors(&body) {
            Err(Reason::GraphqlErrors)
        } else {
            Ok(body)
        }
    }

    fn draft<'a>(
        &self,
        status: StatusCode,
        headers: &'a mut HeaderMap,
        body: &'a [u8],
        terms: Terms,
    ) -> Draft<'a> {
        let route = &self.endpoint.route;
        let compressible = coding::encoded(headers) == Encoded::No
            && coding::may_transform(headers)
            && coding::is_worth_compressing(headers, body.len());
        if compressible
            && !headers::members(headers, VARY)
                .any(|name| name.eq_ignore_ascii_case(b"accept-encoding"))
        {
            headers.append(VARY, HeaderValue::from_static("Accept-Encoding"));
        }
        headers.remove(CONTENT_LENGTH);
        headers.remove(AGE);
        if let Ok(now) = httpdate::fmt_http_date(SystemTime::now()).try_into() {
            headers.entry(DATE).or_insert(now);
        }
        Draft {
            status,
            traits: Traits { has_ttl: route.has_ttl(), public: terms.public, compressible },
            tags: self.tags(status, headers),
            variant: if terms.vary.is_empty() {
                0
            } else {
                key::variant(route, &terms.vary, &self.head.headers, self.peer.ip)
            },
            terms,
            headers,
            body,
        }
    }

    fn tags(&self, status: StatusCode, headers: &HeaderMap) -> Vec<Tag> {
        let (route, not_found) = (&self.endpoint.route, storing::is_not_found(status));
        let mut tags = route.entry_tags(self.head.uri.path(), &self.values, not_found);
        tags.extend(storing::origins_tags(headers));
        tags.push(self.key.tag(not_found));
        tags.extend(self.fetcher());
        if self.audience == Audience::OneUser {
            tags.extend(credentials::owner_tags(&Keyed::of(route, &self.head).credentials));
        }
        tags.sort_unstable();
        tags.dedup();
        tags
    }
}

/// The stored answer with the headers of the 304 that confirmed it.
fn updated(held: &Entry, news: &HeaderMap) -> Response<Body> {
    let is_updated = |name: &http::HeaderName| {
        !DESCRIBE_BODY.contains(&name.as_str()) && (name == DATE || news.contains_key(name))
    };
    let kept = held
        .headers
        .iter()
        .map(|(name, value)| (name, value))
        .filter(|(name, _)| !is_updated(name));
    let mut response = Response::new(Body::Held(held.body.clone()));
    *response.status_mut() = held.status;
    for (name, value) in kept.chain(news.iter().filter(|(name, _)| is_updated(name))) {
        response.headers_mut().append(name, value.clone());
    }
    response
}
