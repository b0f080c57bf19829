//! Makes one client's response from an entry.

use std::sync::Arc;

use bytes::Bytes;
use http::{
    HeaderMap, HeaderValue, Method, Response, StatusCode,
    header::{
        AGE, CACHE_CONTROL, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE, ETAG,
        EXPIRES, RANGE,
    },
    request::Parts,
};

use crate::{
    message::{
        Answer, Body, Coding, Outcome, Reason, Selection, WireHead, WireResponse,
        budget::SMALL_BODY, conditions,
    },
    store::Entry,
    system::Millis,
};

/// An entry that a request is to get, with the outcome to report.
pub(crate) struct Served {
    pub entry: Arc<Entry>,
    pub outcome: Outcome,
    pub reason: Option<Reason>,
    pub now: Millis,
    /// Those of the origin's headers that belong to this request's own fetch.
    pub own_headers: Option<Arc<HeaderMap>>,
}

impl Served {
    pub(crate) fn new(
        entry: Arc<Entry>,
        outcome: Outcome,
        reason: Option<Reason>,
        now: Millis,
    ) -> Self {
        Self { entry, outcome, reason, now, own_headers: None }
    }

    /// The coding in which a client with these headers is to get the entry.
    pub(crate) fn coding_for(&self, request: &HeaderMap) -> Option<Coding> {
        // Ranges count the plain body's bytes.
        let may_compress = self.entry.traits.compressible && !request.contains_key(RANGE);
        may_compress.then(|| Coding::accepted(request)).flatten()
    }

    /// The body is plain unless the entry has a copy in `coding`. The request's headers are used up.
    pub(crate) fn respond(self, request: &mut Parts, coding: Option<Coding>) -> Answer {
        self.answer(coding, |Self { entry, now, own_headers, .. }, copy| {
            let mut response = respond(entry, request, copy, now);
            if let Some(own) = own_headers {
                response.headers_mut().extend(Arc::unwrap_or_clone(own));
            }
            response
        })
    }

    /// As `respond` to a GET without conditions, but from the stored bytes, with no header map between.
    pub(crate) fn encode(self, coding: Option<Coding>) -> Answer<WireResponse> {
        self.answer(coding, |Self { entry, now, .. }, copy| {
            let (coding, body) = copy.unzip();
            let body = body.unwrap_or_else(|| entry.body());
            let mut head = WireHead::new(entry.status, body.len() as u64);
            for (name, value) in entry.packed.header_lines() {
                match coding.filter(|_| name == b"etag").and_then(|it| it.mark_entity_tag(value)) {
                    Some(marked) => head.add(name, marked),
                    None => head.add(name, value),
                }
            }
            head.add("age", itoa::Buffer::new().format(entry.lifetime.age(now) / 1000));
            coding.inspect(|coding| head.add("content-encoding", coding.name()));
            (head, body)
        })
    }

    #[inline]
    fn answer<R>(
        self,
        coding: Option<Coding>,
        make: impl FnOnce(Self, Option<(Coding, Bytes)>) -> R,
    ) -> Answer<R> {
        let Self { entry, outcome, reason, now, .. } = &self;
        let (outcome, reason) = (*outcome, *reason);
        let copy = coding.and_then(|coding| Some((coding, entry.compressed_body(coding)?)));
        let is_stored =
            reason.is_none_or(|reason| reason == Reason::Unconfirmed) || outcome == Outcome::Stale;
        let ttl = is_stored.then(|| entry.lifetime.seconds_left(*now));
        Answer { response: make(self, copy), outcome, reason, cause: None, ttl }
    }
}

fn respond(
    entry: Arc<Entry>,
    request: &mut Parts,
    copy: Option<(Coding, Bytes)>,
    now: Millis,
) -> Response<Body> {
    let (method, status, age) = (&request.method, entry.status, entry.lifetime.age(now) / 1000);
    let is_conditional = status == StatusCode::OK
        && matches!(*method, Method::GET | Method::HEAD)
        && conditions::is_conditional(&request.headers);
    // The response reuses the request's header map, so a plain hit doesn't allocate one.
    let mut headers = HeaderMap::new();
    if !is_conditional {
        std::mem::swap(&mut headers, &mut request.headers);
        headers.clear();
    }
    let plain = entry.unpack(&mut headers);
    let selection = match is_conditional {
        true => conditions::select(&request.headers, &headers, plain.len()),
        false => Selection::Whole,
    };
    headers.insert(AGE, age.into());
    let body = match copy {
        Some((coding, body)) => {
            headers.insert(CONTENT_ENCODING, HeaderValue::from_static(coding.name()));
            if let Some(tag) = headers.get_mut(ETAG) {
                *tag = coding.entity_tag(tag);
            }
            body
        }
        None => plain,
    };
    let (status, mut body) = match selection {
        Selection::Whole => (status, body),
        other => select(other, &mut headers, body),
    };
    if method == Method::HEAD
        && !matches!(status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED)
    {
        headers.insert(CONTENT_LENGTH, std::mem::take(&mut body).len().into());
    }
    let mut response = Response::new(Body::Held(body));
    *response.status_mut() = status;
    *response.headers_mut() = headers;
    response
}

pub(super) fn select(
    selection: Selection,
    headers: &mut HeaderMap,
    body: Bytes,
) -> (StatusCode, Bytes) {
    let mut content_range = |part: String| {
        if let Ok(value) = format!("bytes {part}/{}", body.len()).try_into() {
            headers.insert(CONTENT_RANGE, value);
        }
    };
    let status = match selection {
        Selection::Whole => return (StatusCode::OK, body),
        Selection::Part(range) => {
            content_range(format!("{}-{}", range.start, range.end - 1));
            // A slice would keep all of a large entry alive for a few bytes.
            let part = match range.len() {
                ..=SMALL_BODY => Bytes::copy_from_slice(&body[range]),
                _ => body.slice(range),
            };
            return (StatusCode::PARTIAL_CONTENT, part);
        }
        Selection::Unsatisfiable => {
            content_range("*".into());
            StatusCode::RANGE_NOT_SATISFIABLE
        }
        Selection::NotModified => StatusCode::NOT_MODIFIED,
        Selection::PreconditionFailed => StatusCode::PRECONDITION_FAILED,
    };
    headers.remove(CONTENT_TYPE);
    headers.remove(CONTENT_ENCODING);
    if status.is_client_error() {
        headers.remove(CACHE_CONTROL);
        headers.remove(EXPIRES);
    }
    (status, Bytes::new())
}
