//! The two headers that pass between Seawall and a reporter in the application, and no further.
//!
//! Inside Seawall they travel as extensions, which are never stored, logged or sent to a client.

use http::{HeaderName, HeaderValue, Request, Response, header::Entry};

const REPORT: HeaderName = HeaderName::from_static("seawall-report");
const READS: HeaderName = HeaderName::from_static("seawall-reads");

/// Makes a request to the origin ask for a report, with this key.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ReportKey(pub HeaderValue);

/// A response's reports, still encoded.
#[derive(Clone)]
pub(crate) struct EncodedReports(pub Vec<HeaderValue>);

/// Removes what a client sent under either name, and asks for a report if the request is to.
pub(crate) fn prepare_request<B>(request: &mut Request<B>) {
    let key = request.extensions_mut().remove::<ReportKey>();
    let headers = request.headers_mut();
    // A scan of the names is cheaper than hashing these two.
    if headers.keys().any(|name| name.as_str().starts_with("seawall-re")) {
        headers.remove(REPORT);
        headers.remove(READS);
    }
    headers.extend(key.map(|ReportKey(key)| (REPORT, key)));
}

pub(crate) fn accept_response<B>(response: &mut Response<B>) {
    if !response.headers().keys().any(|name| name.as_str().starts_with("seawall-re")) {
        return;
    }
    response.headers_mut().remove(REPORT);
    if let Ok(Entry::Occupied(reads)) = response.headers_mut().try_entry(READS) {
        let reports = EncodedReports(reads.remove_entry_mult().1.collect());
        response.extensions_mut().insert(reports);
    }
}
