//! What belongs to one connection and must not cross to the next: hop-by-hop headers and framing.

use http::{
    HeaderMap, HeaderName, HeaderValue, Request, Response, StatusCode, Uri, Version,
    header::{CONNECTION, CONTENT_LENGTH, COOKIE, HOST, TE, TRANSFER_ENCODING, UPGRADE},
    uri::{Authority, Scheme},
};
use hyper::body::Body as _;
use smallvec::SmallVec;

use super::OriginError;
use crate::message::{
    Body,
    headers::{lists, members},
    report,
};

/// Marks a response whose body ends only by the connection closing, so that a cut looks whole.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Unframed;

/// Removes a request's hop-by-hop headers, but for `TE: trailers` and a wish to upgrade.
///
/// An upgrade to h2c is dropped: Java's client asks for it on every request, and a tunnel that
/// carries HTTP would lead past every guard.
pub(crate) fn strip_hop_by_hop(headers: &mut HeaderMap) {
    if !headers.keys().any(is_hop_by_hop) {
        return;
    }
    let takes_trailers = lists(headers, TE, "trailers");
    let upgrades = lists(headers, CONNECTION, "upgrade") && !lists(headers, UPGRADE, "h2c");
    strip(headers, upgrades);
    if takes_trailers {
        headers.insert(TE, HeaderValue::from_static("trailers"));
    }
}

/// Makes a client's request, of any version, fit to be sent as HTTP/1.1.
pub(crate) fn prepare_request(request: &mut Request<Body>) {
    *request.version_mut() = Version::HTTP_11;
    let length_is_unknown = request.body().size_hint().exact().is_none();
    let headers = request.headers_mut();
    strip_hop_by_hop(headers);
    join_cookies(headers);
    if length_is_unknown && !headers.contains_key(CONTENT_LENGTH) {
        // Without this, hyper drops the body of a GET.
        headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    }
    report::prepare_request(request);
}

/// HTTP/2 carries the host in the target, and does its own framing.
pub(crate) fn convert_to_http2(
    request: &mut Request<Body>,
    scheme: Scheme,
) -> Result<(), http::Error> {
    let mut target = Uri::builder().scheme(scheme);
    if let Some(host) = request.headers_mut().remove(HOST) {
        target = target.authority(Authority::try_from(host.as_bytes())?);
    }
    if let Some(path) = request.uri().path_and_query() {
        target = target.path_and_query(path.clone());
    }
    *request.uri_mut() = target.build()?;
    *request.version_mut() = Version::HTTP_2;
    request.headers_mut().remove(TRANSFER_ENCODING);
    Ok(())
}

/// Makes the origin's response fit to be passed on, or finds it garbled.
pub(crate) fn accept_response(
    response: &mut Response<Body>,
    asked_to_upgrade: bool,
) -> Result<(), OriginError> {
    let upgrades = response.status() == StatusCode::SWITCHING_PROTOCOLS;
    if upgrades && !asked_to_upgrade {
        return Err(OriginError::Broken("it switched protocols unasked".into()));
    }
    let codings = members(response.headers(), TRANSFER_ENCODING).count();
    if codings > 1 || codings == 1 && !lists(response.headers(), TRANSFER_ENCODING, "chunked") {
        return Err(OriginError::Broken("it used a transfer coding other than chunked".into()));
    }
    match response.body().size_hint().exact() {
        None if codings == 0 && response.version() != Version::HTTP_2 => {
            response.extensions_mut().insert(Unframed);
        }
        // hyper reads "5, 5" as 5, but many clients don't.
        Some(length @ 1..) if members(response.headers(), CONTENT_LENGTH).count() > 1 => {
            response.headers_mut().insert(CONTENT_LENGTH, length.into());
        }
        _ => {}
    }
    *response.version_mut() = Version::HTTP_11;
    strip(response.headers_mut(), upgrades);
    report::accept_response(response);
    Ok(())
}

fn strip(headers: &mut HeaderMap, keep_upgrade: bool) {
    let is_nominated =
        |name: &HeaderName| name != HOST && lists(headers, CONNECTION, name.as_str());
    let nominates = members(headers, CONNECTION).any(|it| !it.eq_ignore_ascii_case(b"keep-alive"));
    let doomed: SmallVec<[HeaderName; 4]> = headers
        .keys()
        .filter(|name| is_hop_by_hop(name) || nominates && is_nominated(name))
        .filter(|name| !(keep_upgrade && *name == UPGRADE))
        .cloned()
        .collect();
    for name in doomed {
        headers.remove(name);
    }
    if keep_upgrade && headers.contains_key(UPGRADE) {
        headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
    }
}

fn is_hop_by_hop(name: &HeaderName) -> bool {
    matches!(
        name.as_str(),
        "connection"
            | "keep-alive"
            | "proxy-authenticate"
            | "proxy-authentication-info"
            | "proxy-authorization"
            | "proxy-connection"
            | "te"
            | "transfer-encoding"
            | "upgrade"
    )
}

/// HTTP/2 clients send a line per cookie, and HTTP/1.1 servers read only one line.
fn join_cookies(headers: &mut HeaderMap) {
    if headers.get_all(COOKIE).iter().nth(1).is_none() {
        return;
    }
    let lines: Vec<_> = headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes).collect();
    if let Ok(joined) = HeaderValue::from_bytes(&lines.join(&b"; "[..])) {
        headers.insert(COOKIE, joined);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn headers(lines: &str) -> HeaderMap {
        let pairs = lines.split('|').filter_map(|line| line.split_once(": "));
        pairs.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
    }

    #[test]
    fn only_end_to_end_headers_remain() {
        for (sent, kept) in [
            ("accept: */*|keep-alive: 5|proxy-authorization: x", "accept: */*"),
            ("connection: close, X-Hop|x-hop: 1|x-end: 2", "x-end: 2"),
            ("connection: host|host: a", "host: a"),
            ("connection: te|te: gzip, Trailers", "te: trailers"),
            ("connection: a, Upgrade|upgrade: websocket", "connection: upgrade|upgrade: websocket"),
            ("upgrade: websocket", ""),
            ("connection: upgrade", ""),
            ("connection: Upgrade, HTTP2-Settings|upgrade: h2c|http2-settings: AA", ""),
        ] {
            let mut stripped = headers(sent);
            strip_hop_by_hop(&mut stripped);
            assert_eq!(stripped, headers(kept), "{sent}");
        }
    }
}
