//! The headers that pass between Seawall and a reporter in the application, and no further.
//!
//! Inside Seawall they travel as extensions, which are never stored, logged or sent to a client.

use http::{HeaderName, HeaderValue, Request, Response, header::Entry};

const REPORT: HeaderName = HeaderName::from_static("seawall-report");
const REPORT_ID: HeaderName = HeaderName::from_static("seawall-report-id");
const READS: HeaderName = HeaderName::from_static("seawall-reads");

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ReportKey(pub HeaderValue);

/// Makes a request to the origin ask for a report, which repeats the id.
#[derive(Clone)]
pub(crate) struct ReportRequest {
    pub key: ReportKey,
    pub id: u64,
}

/// A response's reports, still encoded.
#[derive(Clone)]
pub(crate) struct EncodedReports(pub Vec<HeaderValue>);

/// Removes what a client sent under these names, and asks for a report if the request is to.
pub(crate) fn prepare_request<B>(request: &mut Request<B>) {
    let asked = request.extensions_mut().remove::<ReportRequest>();
    let headers = request.headers_mut();
    // A scan of the names is cheaper than hashing these.
    if headers.keys().any(|name| name.as_str().starts_with("seawall-re")) {
        headers.remove(REPORT);
        headers.remove(REPORT_ID);
        headers.remove(READS);
    }
    if let Some(ReportRequest { key: ReportKey(key), id }) = asked {
        headers.insert(REPORT, key);
        headers.extend(HeaderValue::try_from(spelt_id(id)).map(|id| (REPORT_ID, id)).ok());
    }
}

pub(crate) fn spelt_id(id: u64) -> String {
    format!("{id:016x}")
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
