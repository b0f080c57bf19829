//! A stored answer, and its bytes in Redis.
//!
//! Format 1, with numbers big-endian and each list or text after a 32-bit count:
//! `SW`, version, random id, born (epoch, seq), lifetime (4 numbers), status, traits, variant,
//! tags, Vary names, headers, body, and a CRC-32 over the key and all of that.

use std::sync::{
    OnceLock,
    atomic::{AtomicBool, AtomicU64},
};

use bytes::{Buf, BufMut, Bytes};
use http::{
    HeaderMap, HeaderName, HeaderValue, StatusCode,
    header::{ETAG, LAST_MODIFIED},
};
use parking_lot::Mutex;

use super::compress::Copies;
use crate::{
    fleet::{Position, Stamp},
    policy::{clock::Millis, key::Key, lifetime::Lifetime, storing::Terms, tag::Tag},
};

const MAGIC: &[u8; 3] = b"SW\x01";
/// The leading bytes that tell one fetch's entry from another's.
pub const ID_LENGTH: usize = MAGIC.len() + 8;
const MAX_HEADERS: usize = 1024;
const MAX_VARIANTS: usize = 128;
/// What moka and the allocator add to an entry.
const OVERHEAD: usize = 320;

#[derive(Clone, Copy, Debug, Default)]
pub struct Traits {
    pub has_ttl: bool,
    pub public: bool,
    pub compressible: bool,
}

pub struct Entry {
    /// Where it is stored.
    pub key: Key,
    pub stamp: Stamp,
    pub lifetime: Lifetime,
    pub received: Millis,
    pub status: StatusCode,
    pub traits: Traits,
    pub tags: Box<[Tag]>,
    /// The request headers that it depends on, and a hash of their values.
    pub vary: Box<[HeaderName]>,
    pub variant: u128,
    /// The values and the body are slices of `encoded`.
    pub headers: Box<[(HeaderName, HeaderValue)]>,
    pub body: Bytes,
    pub encoded: Bytes,
    pub copies: OnceLock<Box<Copies>>,
    /// No background refresh starts before this time.
    pub next_refresh: AtomicU64,
    pub is_in_l1: AtomicBool,
    siblings: Mutex<Vec<Key>>,
}

/// An answer on its way to being an entry.
pub struct Draft<'a> {
    pub terms: Terms,
    pub status: StatusCode,
    pub traits: Traits,
    pub tags: Vec<Tag>,
    pub variant: u128,
    pub headers: &'a HeaderMap,
    pub body: &'a [u8],
}

impl Entry {
    /// Copies the answer into one buffer, so that it pins none of the connection's.
    pub fn new(key: Key, stamp: Stamp, received: Millis, draft: &Draft) -> Option<Self> {
        let (born, Lifetime { since, ttl, stale, stale_if_error }) =
            (stamp.born(), draft.terms.lifetime);
        let Traits { has_ttl, public, compressible } = draft.traits;
        let mut head = MAGIC.to_vec();
        for number in [fastrand::u64(..), born.epoch, born.seq, since, ttl, stale, stale_if_error] {
            head.put_u64(number);
        }
        head.put_u16(draft.status.as_u16());
        head.put_u8(u8::from(has_ttl) | u8::from(public) << 1 | u8::from(compressible) << 2);
        head.put_u128(draft.variant);
        head.put_u32(draft.tags.len() as u32);
        draft.tags.iter().for_each(|tag| head.put_u64(tag.0));
        head.put_u32(draft.terms.vary.len() as u32);
        draft.terms.vary.iter().for_each(|name| put_text(&mut head, name.as_ref()));
        head.put_u32(draft.headers.len() as u32);
        for (name, value) in draft.headers {
            put_text(&mut head, name.as_ref());
            put_text(&mut head, value.as_bytes());
        }

        let mut encoded = Vec::with_capacity(head.len() + draft.body.len() + 8);
        encoded.put_slice(&head);
        put_text(&mut encoded, draft.body);
        encoded.put_u32(checksum(key, &encoded));
        Some(Self { stamp, ..Self::read(key, encoded.into(), received)? })
    }

    /// None for a value that is damaged, another key's, or of an unknown format.
    pub fn decode(key: Key, encoded: Bytes, received: Millis) -> Option<Self> {
        let (content, sum) = encoded.split_last_chunk()?;
        (content.starts_with(MAGIC) && checksum(key, content) == u32::from_be_bytes(*sum))
            .then_some(())?;
        Self::read(key, encoded, received)
    }

    fn read(key: Key, encoded: Bytes, received: Millis) -> Option<Self> {
        let rest = &mut encoded.get(ID_LENGTH..)?;
        let mut number = || rest.try_get_u64().ok();
        let born = Position { epoch: number()?, seq: number()? };
        let lifetime = Lifetime {
            since: number()?,
            ttl: number()?,
            stale: number()?,
            stale_if_error: number()?,
        };
        let status = StatusCode::from_u16(rest.try_get_u16().ok()?).ok()?;
        let bits = rest.try_get_u8().ok()?;
        let variant = rest.try_get_u128().ok()?;
        let tags = take_list(rest, |rest| rest.try_get_u64().ok().map(Tag))?;
        let name = |rest: &mut &[u8]| HeaderName::from_bytes(take_text(rest)?).ok();
        let vary = take_list(rest, name)?;
        let headers = take_list(rest, |rest| {
            Some((
                name(rest)?,
                HeaderValue::from_maybe_shared(encoded.slice_ref(take_text(rest)?)).ok()?,
            ))
        })?;
        let body = encoded.slice_ref(take_text(rest)?);
        (headers.len() <= MAX_HEADERS).then(|| Self {
            key,
            stamp: Stamp::born_at(born),
            lifetime,
            received,
            status,
            traits: Traits {
                has_ttl: bits & 1 != 0,
                public: bits & 2 != 0,
                compressible: bits & 4 != 0,
            },
            tags,
            vary,
            variant,
            headers,
            body,
            encoded,
            copies: OnceLock::new(),
            next_refresh: AtomicU64::new(0),
            is_in_l1: AtomicBool::new(false),
            siblings: Mutex::default(),
        })
    }

    /// Reads a byte of each part that a hit needs, so that the CPU waits for their memory once
    /// and not for one after the other.
    #[inline]
    pub fn prefetch(&self) {
        let lengths = self.headers.iter().map(|(_, value)| value.len());
        let copies = self.copies.get().map_or(0, |copies| copies.first_bytes());
        let head = self.encoded.iter().take(512).step_by(64).map(|byte| usize::from(*byte));
        std::hint::black_box(lengths.chain(head).fold(copies, usize::wrapping_add));
    }

    pub fn id(&self) -> Bytes {
        self.encoded.slice(..ID_LENGTH)
    }

    pub fn header(&self, name: HeaderName) -> Option<&HeaderValue> {
        self.headers.iter().find(|(known, _)| *known == name).map(|(_, value)| value)
    }

    pub fn has_validator(&self) -> bool {
        self.header(ETAG).or(self.header(LAST_MODIFIED)).is_some()
    }

    /// Whether there is room for another variant beside this entry.
    pub fn admits_sibling(&self, key: Key) -> bool {
        let mut siblings = self.siblings.lock();
        if !siblings.contains(&key) && siblings.len() + 1 < MAX_VARIANTS {
            siblings.push(key);
        }
        siblings.contains(&key)
    }

    /// The memory that it takes.
    pub fn weight(&self) -> usize {
        let lists =
            size_of_val(&*self.headers) + size_of_val(&*self.tags) + size_of_val(&*self.vary);
        let copies = self.copies.get().map_or(0, |copies| copies.weight());
        // Allocators round a buffer up to their next size.
        OVERHEAD + size_of::<Self>() + (lists + self.encoded.len() + copies) * 17 / 16
    }
}

fn checksum(key: Key, content: &[u8]) -> u32 {
    let mut sum = crc32fast::Hasher::new();
    sum.update(&key.0.to_be_bytes());
    sum.update(content);
    sum.finalize()
}

fn put_text(bytes: &mut Vec<u8>, text: &[u8]) {
    bytes.put_u32(text.len() as u32);
    bytes.put_slice(text);
}

fn take_text<'b>(rest: &mut &'b [u8]) -> Option<&'b [u8]> {
    let length = rest.try_get_u32().ok()? as usize;
    rest.split_off(..length)
}

fn take_list<T>(rest: &mut &[u8], item: impl Fn(&mut &[u8]) -> Option<T>) -> Option<Box<[T]>> {
    let count = rest.try_get_u32().ok()? as usize;
    let mut items = Vec::with_capacity(count.min(MAX_HEADERS));
    for _ in 0..count {
        items.push(item(rest)?);
    }
    Some(items.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_reads_back_only_whole_and_under_its_own_key() {
        let lifetime = Lifetime { since: 1, ttl: 2, stale: 3, stale_if_error: 4 };
        let draft = Draft {
            terms: Terms { lifetime, vary: vec![http::header::USER_AGENT], public: true },
            status: StatusCode::OK,
            traits: Traits { public: true, ..Traits::default() },
            tags: vec![Tag(5)],
            variant: 6,
            headers: &[(ETAG, HeaderValue::from_static("\"a\""))].into_iter().collect(),
            body: b"{\"id\":9007199254740993}",
        };
        let born = Position { epoch: 7, seq: 8 };
        let encoded = Entry::new(Key(1), Stamp::born_at(born), 0, &draft).unwrap().encoded;

        let entry = Entry::decode(Key(1), encoded.clone(), 0).unwrap();
        assert_eq!(
            (entry.stamp.born(), entry.lifetime, &*entry.tags, entry.variant),
            (born, lifetime, &[Tag(5)][..], 6)
        );
        assert_eq!((&entry.body[..], entry.header(ETAG)), (draft.body, draft.headers.get(ETAG)));
        assert!(entry.traits.public && !entry.traits.has_ttl);

        assert!(Entry::decode(Key(2), encoded.clone(), 0).is_none());
        for index in 0..encoded.len() {
            let mut damaged = encoded.to_vec();
            damaged[index] ^= 1;
            assert!(Entry::decode(Key(1), damaged.into(), 0).is_none());
            assert!(Entry::decode(Key(1), encoded.slice(..index), 0).is_none());
        }
    }
}
