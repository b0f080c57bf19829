//! Tells queries sent by POST from writes that look like them.

use apollo_parser::{
    Parser,
    cst::{self, Definition},
};
use http::{header::CONTENT_ENCODING, request::Parts};
use serde_json::Value;

use crate::{
    message::{FieldScan, headers, method},
    system::text::without_bom,
};

/// Limit: Levels of a GraphQL document. It is passed on as a write.
const MAX_DEPTH: usize = 100;
/// Limit: Tokens of a GraphQL document. It is passed on as a write.
const MAX_TOKENS: usize = 30_000;
/// Fields by which a client names a stored document instead of sending it.
const STORED_DOCUMENT: [&str; 5] =
    ["/extensions/persistedQuery", "/documentId", "/doc_id", "/queryId", "/operationName"];

/// What a POST holds. Of several operations, the greatest in this order counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Posted {
    /// Not GraphQL. It is cached because the route lists POST in `cache_methods`.
    Other,
    Queries,
    Write,
}

pub(crate) fn is_graphql_path(path: &str) -> bool {
    path.split('/').any(|segment| segment.eq_ignore_ascii_case("gql"))
        || path.as_bytes().windows(7).any(|word| word.eq_ignore_ascii_case(b"graphql"))
}

/// Whether the body can't be read as it is, or the request names an unsafe method.
pub(crate) fn may_hide_a_write(head: &Parts, body: &[u8]) -> bool {
    let media_type = headers::media_type(&head.headers);
    let is_opaque =
        head.headers.contains_key(CONTENT_ENCODING) || media_type.starts_with("multipart/");
    let names_a_write = method::overrides(head).any(|other| method::is_write(&other))
        || (FieldScan::applies_to(head) && FieldScan::of(body).found());
    is_opaque || names_a_write
}

/// `in_body` gives what `read_body` does, and may remember it.
pub(crate) fn classify(head: &Parts, body: &[u8], in_body: impl FnOnce(bool) -> Posted) -> Posted {
    if may_hide_a_write(head, body) {
        return Posted::Write;
    }
    let in_body = in_body(headers::media_type(&head.headers) == "application/graphql");
    match in_body.max(form(head.uri.query().unwrap_or_default().as_bytes())) {
        Posted::Other if is_graphql_path(head.uri.path()) => Posted::Write,
        posted => posted,
    }
}

/// `is_document`: its media type says that it is GraphQL's own text.
pub(crate) fn read_body(body: &[u8], is_document: bool) -> Posted {
    let text = String::from_utf8_lossy(without_bom(body));
    if is_document {
        return document(&text, true);
    }
    match serde_json::from_str(&text) {
        Ok(Value::Array(batch)) => batch.iter().map(operation).max().unwrap_or(Posted::Other),
        Ok(single) => operation(&single),
        Err(_) if text.contains("mutation") => Posted::Write,
        Err(_) => form(body),
    }
}

fn operation(json: &Value) -> Posted {
    match json.get("query") {
        Some(Value::String(query)) if !query.is_empty() => document(query, false),
        _ if STORED_DOCUMENT.iter().any(|field| json.pointer(field).is_some()) => Posted::Write,
        _ if json.get("id").and(json.get("variables")).is_some() => Posted::Write,
        _ => Posted::Other,
    }
}

fn form(pairs: &[u8]) -> Posted {
    let queries = form_urlencoded::parse(pairs).filter(|(name, _)| name == "query");
    queries.map(|(_, query)| document(&query, false)).max().unwrap_or(Posted::Other)
}

/// Search APIs have a `query` field too, so text without `{` counts as GraphQL only if `known`.
fn document(text: &str, known: bool) -> Posted {
    if !known && !text.contains('{') {
        return Posted::Other;
    }
    let Some(document) = parse(text) else { return Posted::Write };
    let only_reads = document.definitions().all(|definition| match definition {
        Definition::OperationDefinition(operation) => {
            operation.operation_type().is_none_or(|kind| kind.query_token().is_some())
        }
        other => matches!(other, Definition::FragmentDefinition(_)),
    });
    if only_reads { Posted::Queries } else { Posted::Write }
}

/// None if the text has an error, or is past a limit.
pub(crate) fn parse(text: &str) -> Option<cst::Document> {
    let tree = Parser::new(text).recursion_limit(MAX_DEPTH).token_limit(MAX_TOKENS).parse();
    tree.errors().next().is_none().then(|| tree.document())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::Posted::*;

    fn classify(head: &Parts, body: &[u8]) -> Posted {
        super::classify(head, body, |is_document| read_body(body, is_document))
    }

    #[test]
    fn only_what_parses_as_queries_is_a_read() {
        let deep = format!(r#"{{"query": "{}"}}"#, "{a".repeat(5000) + &"}".repeat(5000));
        for (target, body, expected) in [
            ("/api", r#"{"query": "{ mutation }"}"#, Queries),
            ("/api", r#"[{"query": "query A { ...f } fragment f on Q { a }"}]"#, Queries),
            ("/api", r#"{"query": "query A { a } \u006dutation B { b }"}"#, Write),
            ("/api", r#"[{"query": "{ a }"}, {"query": "subscription { b }"}]"#, Write),
            ("/api", r#"{"extensions": {"persistedQuery": {"sha256Hash": "1"}}}"#, Write),
            ("/api?query=mutation%7Bb%7D", r#"{"query": "{ a }"}"#, Write),
            ("/api", r#"{"query": "{ a "}"#, Write),
            ("/api", &deep, Write),
            ("/query", r#"{"id": "hash", "variables": {}}"#, Write),
            ("/graphql", r#"{"id": "1"}"#, Write),
            ("/search", r#"{"query": "red shoes"}"#, Other),
            ("/search", r#"{"query": {"match": {"name": "a"}}}"#, Other),
        ] {
            let head = http::Request::post(target).body(()).unwrap().into_parts().0;
            assert_eq!(classify(&head, body.as_bytes()), expected, "{body:.80}");
        }
    }

    #[test]
    fn any_line_that_names_an_unsafe_method_makes_a_write() {
        for (lines, expected) in [
            (&["get"][..], Other),
            (&["POST"], Write),
            (&["GET, delete"], Write),
            (&["GET", "DELETE"], Write),
        ] {
            let mut head = http::Request::post("/search").body(()).unwrap().into_parts().0;
            for line in lines {
                head.headers.append("x-http-method-override", line.parse().unwrap());
            }
            assert_eq!(classify(&head, b"{}"), expected, "{lines:?}");
        }
    }
}
