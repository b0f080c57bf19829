//! What `POST /v1/explain` answers.

use serde::{Deserialize, Serialize};

use crate::inspect::traffic::Split;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Explanation {
    pub method: String,
    pub url: String,
    pub route: Option<String>,
    /// What the request would get now.
    pub outcome: String,
    pub reason: Option<String>,
    /// What the reason means, and the setting that changes it.
    pub advice: Option<String>,
    /// Why it would miss.
    pub cause: Option<MissCause>,
    /// Present for a write.
    pub purges: Option<Vec<String>>,
    /// None if the request never comes near the cache.
    pub key: Option<KeyParts>,
    pub entry: Option<Held>,
    /// The rows and columns that a learned entry was made from.
    pub depends_on: Vec<String>,
    pub tags: Vec<String>,
    pub splits: Vec<Split>,
    pub notes: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct MissCause {
    pub name: String,
    pub advice: String,
    pub purged_by: Option<String>,
    pub purged_seconds_ago: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct KeyParts {
    /// None if the request's credentials keep it from the cache, or the caller's fields aren't known.
    pub hash: Option<String>,
    pub host: String,
    pub path: String,
    pub query: Vec<String>,
    pub headers: Vec<String>,
    /// Where each was sent and its name, such as "cookie sid".
    pub credentials: Vec<String>,
    pub shared_with: String,
    /// The names of what was sent and isn't keyed.
    pub left_out: Vec<String>,
}

/// The entry that is stored for a request.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Held {
    pub tier: String,
    pub state: String,
    pub status: u16,
    pub bytes: usize,
    pub age_seconds: u64,
    /// Negative once it has expired.
    pub ttl_seconds: i64,
    pub vary: Vec<String>,
    /// From the origin's Surrogate-Key, Cache-Tag and Cache-Groups.
    #[serde(skip)]
    pub(super) tags: Vec<String>,
}
