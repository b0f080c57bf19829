//! The outlines of GraphQL documents by their hash, in this sidecar and in Redis.
//!
//! An outline follows from its hash, so none is ever invalidated.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use moka::sync::Cache;

use crate::{
    policy::{
        Digest, Posted, Prehashed,
        graphql::{Document, DocumentHash},
        key::graphql::read_body,
    },
    redis::Redis,
    system::{Clock, Millis},
};

/// Limit: Memory for persisted GraphQL queries. A hash is unknown until its document comes again.
const LOCAL_BYTES: u64 = 8 << 20;
/// An outline's maps take a fixed amount of memory, and a multiple of its length as JSON.
const OVERHEAD: usize = 1024;
const BYTES_PER_JSON_BYTE: usize = 16;
/// Hashes share this many keys in Redis, which bounds what clients can make it hold.
///
/// Limit: Persisted GraphQL queries in Redis. A hash is unknown until its document comes again.
const SLOTS: u64 = 1 << 15;
/// Limit: Size of what Redis keeps of a persisted query. Other sidecars learn the hash only from
/// its document.
const LONGEST_SHARED: usize = 1024;
const STAY: Millis = 24 * 3600 * 1000;
/// An outline in use is written again this often, since Redis may have lost it.
const SHARE_EVERY: Millis = 60_000;
/// Limit: Bodies of POSTs that are remembered as queries or as writes. The body is parsed again.
const MAX_BODIES: u64 = 10_000;

struct Held {
    document: Arc<Document>,
    weight: u32,
    share_at: AtomicU64,
}

pub(crate) struct Documents {
    local: Cache<DocumentHash, Arc<Held>>,
    /// By the digest of a body.
    bodies: Cache<u128, Posted, Prehashed>,
    redis: Option<Arc<Redis>>,
    clock: Clock,
}

impl Documents {
    pub(super) fn new(redis: Option<Arc<Redis>>, clock: Clock) -> Self {
        let local = Cache::builder().max_capacity(LOCAL_BYTES);
        let bodies =
            Cache::builder().max_capacity(MAX_BODIES).build_with_hasher(Prehashed::default());
        Self {
            local: local.weigher(|_, held: &Arc<Held>| held.weight).build(),
            bodies,
            redis,
            clock,
        }
    }

    /// As `read_body`, which takes far longer than the rest of a hit.
    pub(crate) fn posted(&self, body: &[u8], is_document: bool) -> Posted {
        let digest = Digest::new(b'B').number(is_document.into()).field(body).wide();
        self.bodies.get_with(digest, || read_body(body, is_document))
    }

    pub(crate) fn get(&self, hash: &DocumentHash) -> Option<Arc<Document>> {
        self.local.get(hash).map(|held| held.document.clone())
    }

    /// The caller vouches that the document has this hash.
    pub(crate) fn insert(&self, hash: &DocumentHash, document: Arc<Document>) {
        let bytes = OVERHEAD + BYTES_PER_JSON_BYTE * encode(hash, &document).len();
        let weight = bytes.try_into().unwrap_or(u32::MAX);
        self.local.insert(hash.clone(), Arc::new(Held { document, weight, share_at: 0.into() }));
    }

    /// What another sidecar has learned.
    pub(crate) async fn fetch(&self, hash: &DocumentHash) -> Option<Document> {
        let redis = self.redis.as_ref()?;
        let mut get = ::redis::cmd("GET");
        get.arg(slot(redis, hash));
        let value: Option<Vec<u8>> = redis.query("document", &get).await.ok()?;
        let (stored, document): (DocumentHash, _) = serde_json::from_slice(&value?).ok()?;
        (stored == *hash).then_some(document)
    }

    /// Writes an outline to Redis if that is due. Only the first write is awaited, so that the
    /// client's next request finds it on any sidecar.
    pub(crate) async fn share(&self, hash: &DocumentHash) {
        let Some((redis, held)) = self.redis.clone().zip(self.local.get(hash)) else { return };
        let now = self.clock.now();
        let next = |due| (due <= now).then_some(now + SHARE_EVERY);
        let Ok(was_due) = held.share_at.fetch_update(Relaxed, Relaxed, next) else { return };
        let value = encode(hash, &held.document);
        if value.len() > LONGEST_SHARED {
            return;
        }
        let mut set = ::redis::cmd("SET");
        set.arg(slot(&redis, hash)).arg(value).arg("PX").arg(STAY);
        let writing =
            tokio::spawn(async move { redis.query::<()>("document", &set).await.is_ok() });
        if was_due == 0 {
            let _ = writing.await;
        }
    }
}

fn encode(hash: &DocumentHash, document: &Document) -> Vec<u8> {
    serde_json::to_vec(&(hash, document)).unwrap_or_default()
}

fn slot(redis: &Redis, hash: &DocumentHash) -> String {
    let number = Digest::new(b'D').field(hash.as_str()).narrow() % SLOTS;
    redis.key(format_args!("document:{number}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_remembered_body_is_not_taken_for_another_or_for_one_of_another_type() {
        let documents = Documents::new(None, Clock::default());
        let bodies = [
            (r#"{"query": "{ a }"}"#, false, Posted::Queries),
            (r#"{"query": "{ a }"}"#, true, Posted::Write),
            (r#"{"query": "mutation { a }"}"#, false, Posted::Write),
            ("{ a }", true, Posted::Queries),
            ("{ a }", false, Posted::Other),
        ];
        for (body, is_document, expected) in [bodies, bodies].concat() {
            assert_eq!(documents.posted(body.as_bytes(), is_document), expected, "{body}");
        }
    }
}
