//! Hashes that every sidecar computes alike, whatever built it.

use std::hash::{BuildHasherDefault, Hasher};

use smallvec::SmallVec;

/// A BLAKE3 hash over fields. Each field carries its length, so no two lists of fields run together.
#[derive(Clone)]
pub struct Digest(SmallVec<[u8; 512]>);

impl Digest {
    /// `domain` keeps hashes with different purposes apart.
    pub fn new(domain: u8) -> Self {
        let mut bytes = SmallVec::new();
        bytes.push(domain);
        Self(bytes)
    }

    pub fn field(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        let bytes = bytes.as_ref();
        match u8::try_from(bytes.len()) {
            Ok(short) if short < u8::MAX => self.0.push(short),
            _ => {
                self.0.push(u8::MAX);
                self.0.extend_from_slice(&(bytes.len() as u64).to_le_bytes());
            }
        }
        self.0.extend_from_slice(bytes);
        self
    }

    pub fn number(&mut self, number: u64) -> &mut Self {
        self.field(number.to_le_bytes())
    }

    pub fn wide(&self) -> u128 {
        let hash = blake3::hash(&self.0);
        u128::from_le_bytes(std::array::from_fn(|index| hash.as_bytes()[index]))
    }

    /// For uses where a collision costs only a miss.
    pub fn narrow(&self) -> u64 {
        self.wide() as u64
    }
}

/// Hashes map keys that are digests already.
pub type Prehashed = BuildHasherDefault<LowBits>;

#[derive(Default)]
pub struct LowBits(u64);

impl Hasher for LowBits {
    fn write(&mut self, bytes: &[u8]) {
        self.0 = bytes.iter().fold(self.0, |sum, byte| sum.rotate_left(8) ^ u64::from(*byte));
    }

    fn write_u64(&mut self, digest: u64) {
        self.0 ^= digest;
    }

    fn write_u128(&mut self, digest: u128) {
        self.0 ^= digest as u64;
    }

    fn finish(&self) -> u64 {
        self.0
    }
}
