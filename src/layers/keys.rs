//! The names of the keys, in version 1 of the format: `PREFIX:live:v1:{BUCKET}:KIND:NAME:ROLE[:ID]`.
//!
//! These keys are users' data. Roles and fields may be added. None may change its meaning, unless
//! it comes with a new version that also opens this one.

use crate::{config::Spec, redis::Redis};

pub(crate) const BUCKETS: usize = 64;

/// A group of ids in one Cluster slot, which lets a script change an id and mark it as unflushed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Bucket(u8);

impl Bucket {
    pub(crate) fn of(id: &str) -> Self {
        Self((crc32fast::hash(id.as_bytes()) % BUCKETS as u32) as u8)
    }

    pub(crate) fn all() -> impl Iterator<Item = Self> {
        (0..BUCKETS as u8).map(Self)
    }

    pub(crate) fn index(self) -> usize {
        self.0.into()
    }
}

/// The key that lists a bucket's records of Idempotency-Keys, for all layers.
pub(crate) fn expiries(redis: &Redis, Bucket(number): Bucket) -> String {
    redis.key(format_args!("live:v1:{{{number}}}:expiries"))
}

/// A sequence's only key. Its name picks the bucket.
pub(crate) fn sequence(redis: &Redis, name: &str) -> String {
    let Bucket(number) = Bucket::of(name);
    redis.key(format_args!("live:v1:{{{number}}}:sequences:{name}:head"))
}

/// The keys of one layer.
pub(crate) struct Keys {
    /// For each bucket, the part of a key before the role.
    stems: Vec<String>,
    expiries: Vec<String>,
    pub flush_lease: String,
}

impl Keys {
    pub(crate) fn new(redis: &Redis, spec: &Spec) -> Self {
        let layer = format!("{}:{}", spec.kind.plural(), spec.name);
        let stem = |Bucket(number)| redis.key(format_args!("live:v1:{{{number}}}:{layer}:"));
        Self {
            stems: Bucket::all().map(stem).collect(),
            expiries: Bucket::all().map(|bucket| expiries(redis, bucket)).collect(),
            flush_lease: redis.key(format_args!("live:v1:flusher:{layer}")),
        }
    }

    /// The id comes last, so no text in it can pass for another key or a hash tag.
    pub(crate) fn one(&self, id: &str, role: &str) -> String {
        [&*self.stems[Bucket::of(id).index()], role, ":", id].concat()
    }

    pub(crate) fn of_id(&self, id: &str, roles: &[&str]) -> Vec<String> {
        roles.iter().map(|role| self.one(id, role)).collect()
    }

    pub(crate) fn of_bucket(&self, bucket: Bucket, roles: &[&str]) -> Vec<String> {
        roles.iter().map(|role| [&*self.stems[bucket.index()], role].concat()).collect()
    }

    pub(crate) fn of_id_and_bucket(&self, id: &str, own: &[&str], shared: &[&str]) -> Vec<String> {
        [self.of_id(id, own), self.of_bucket(Bucket::of(id), shared)].concat()
    }

    /// Where the outcome of a call with this Idempotency-Key is kept, and the key that lists it.
    /// Ids and members have no line breaks.
    pub(crate) fn once(&self, id: &str, member: &str, key: &[u8]) -> [String; 2] {
        let hash = blake3::hash(&[id.as_bytes(), member.as_bytes(), key].join(&b'\n'));
        let bucket = Bucket::of(id).index();
        [
            format!("{}once:{}", self.stems[bucket], &hash.to_hex()[..32]),
            self.expiries[bucket].clone(),
        ]
    }
}
