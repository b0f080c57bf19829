//! What a GraphQL reply says of its request.

use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::{Value, json};

const NOT_FOUND: &str = "PersistedQueryNotFound";
const NOT_FOUND_CODE: &str = "PERSISTED_QUERY_NOT_FOUND";

/// What a server answers to a persisted query for whose hash it has no document.
pub(super) fn not_found() -> Value {
    json!({ "errors": [{ "message": NOT_FOUND, "extensions": { "code": NOT_FOUND_CODE } }] })
}

/// Also true of a reply that isn't GraphQL's JSON.
pub(crate) fn has_errors(body: &[u8]) -> bool {
    #[derive(Deserialize)]
    struct Reply {
        errors: Option<Vec<IgnoredAny>>,
    }
    let failed = |reply: &Reply| reply.errors.as_ref().is_some_and(|list| !list.is_empty());
    replies(body).is_none_or(|replies| replies.iter().any(failed))
}

/// Whether the origin ran nothing, because it has no document for a persisted query's hash.
pub(crate) fn asks_for_document(body: &[u8]) -> bool {
    let is_asking = |error: &Value| {
        let message = error["message"].as_str();
        matches!(message, Some(NOT_FOUND | "PersistedQueryNotSupported"))
            || error["extensions"]["code"] == NOT_FOUND_CODE
    };
    // An error with a path was raised by a field, so the operation has run.
    let ran_nothing = |reply: &Value| match reply["errors"].as_array().map(Vec::as_slice) {
        Some([error]) => is_asking(error) && error["path"].is_null() && reply["data"].is_null(),
        _ => false,
    };
    memchr::memmem::find(body, b"errors").is_some()
        && replies(body).is_some_and(|replies| replies.iter().all(ran_nothing))
}

/// Those of a batch, or the only one.
fn replies<T: DeserializeOwned>(body: &[u8]) -> Option<Vec<T>> {
    match body.trim_ascii_start().first() {
        Some(b'[') => serde_json::from_slice(body).ok(),
        _ => serde_json::from_slice(body).map(|single| vec![single]).ok(),
    }
}
