//! An entry's bytes, which are the same in memory and in Redis.
//!
//! Format 3, with numbers big-endian and each list or text after a 32-bit count: `SW`, version,
//! random id, born (epoch, seq), lifetime (4 numbers), status, traits, Vary names, the variant's two
//! hashes if the traits say that it has any, tags, headers, body, and a CRC-32 over the key and all of that.

use std::ops::Range;

use bytes::{Buf, BufMut};
use http::{HeaderMap, HeaderName, StatusCode, header::*};
use smallvec::SmallVec;

use crate::{
    fleet::Position,
    policy::{Key, Lifetime, Tag, Terms, Variant, key::ENTRY_FORMAT},
};

const MAGIC: &[u8; 3] = &[b'S', b'W', ENTRY_FORMAT];
/// The leading bytes that tell one fetch's entry from another's.
pub(crate) const ID_LENGTH: usize = MAGIC.len() + 8;
pub(crate) type ValueId = SmallVec<[u8; ID_LENGTH]>;
const CHECKSUM_LENGTH: usize = 4;
const MAX_HEADERS: usize = 1024;

/// A name here is stored as its index, so a change to the list is a new format.
static COMMON_NAMES: [HeaderName; 20] = [
    CONTENT_TYPE,
    DATE,
    CACHE_CONTROL,
    VARY,
    ETAG,
    LAST_MODIFIED,
    EXPIRES,
    SERVER,
    LINK,
    CONTENT_LANGUAGE,
    ACCEPT_RANGES,
    ACCESS_CONTROL_ALLOW_ORIGIN,
    ACCESS_CONTROL_ALLOW_CREDENTIALS,
    ACCESS_CONTROL_EXPOSE_HEADERS,
    STRICT_TRANSPORT_SECURITY,
    CONTENT_SECURITY_POLICY,
    REFERRER_POLICY,
    X_CONTENT_TYPE_OPTIONS,
    X_FRAME_OPTIONS,
    X_XSS_PROTECTION,
];
/// Any other name follows this as text.
const SPELT_OUT: u8 = u8::MAX;

#[derive(Clone, Copy, Debug, Default)]
pub struct Traits {
    pub has_ttl: bool,
    pub public: bool,
    pub compressible: bool,
}

/// The parts of an answer from which an entry is written.
pub struct Draft<'a> {
    pub terms: Terms,
    pub status: StatusCode,
    pub traits: Traits,
    pub tags: Vec<Tag>,
    pub variant: Variant,
    pub headers: &'a HeaderMap,
    pub body: &'a [u8],
}

/// What precedes the tags.
pub struct Preamble {
    pub born: Position,
    pub lifetime: Lifetime,
    pub status: StatusCode,
    pub traits: Traits,
    pub vary: Box<[HeaderName]>,
    pub variant: Variant,
}

/// The bytes. Tags, headers and body are read in place, so an entry takes little other memory.
pub struct Packed {
    bytes: Box<[u8]>,
    tags_start: u32,
    headers_start: u32,
    body_start: u32,
}

impl Packed {
    /// None if the answer has too many headers.
    pub fn write(key: Key, born: Position, draft: &Draft) -> Option<(Preamble, Self)> {
        let Lifetime { since, ttl, stale, stale_if_error } = draft.terms.lifetime;
        let Traits { has_ttl, public, compressible } = draft.traits;
        let mut head = Vec::with_capacity(512);
        head.put_slice(MAGIC);
        for number in [fastrand::u64(..), born.epoch, born.seq, since, ttl, stale, stale_if_error] {
            head.put_u64(number);
        }
        head.put_u16(draft.status.as_u16());
        let has_variant = draft.variant != Variant::default();
        let bits = [has_ttl, public, compressible, has_variant].into_iter().enumerate();
        head.put_u8(bits.map(|(place, bit)| u8::from(bit) << place).sum());
        head.put_u32(draft.terms.vary.len() as u32);
        draft.terms.vary.iter().for_each(|name| put_name(&mut head, name));
        if has_variant {
            head.put_u128(draft.variant.named);
            head.put_u128(draft.variant.unknown);
        }
        head.put_u32(draft.tags.len() as u32);
        draft.tags.iter().for_each(|tag| head.put_u64(tag.0));
        head.put_u32(draft.headers.len() as u32);
        for (name, value) in draft.headers {
            put_name(&mut head, name);
            put_text(&mut head, value.as_bytes());
        }
        let sum = checksum(key, &[&head, draft.body]);
        Self::parse([&head, draft.body, &sum].concat().into())
    }

    /// None for a value that is damaged, another key's, or of an unknown format.
    pub fn read(key: Key, bytes: Box<[u8]>) -> Option<(Preamble, Self)> {
        let (content, sum) = bytes.split_last_chunk()?;
        (content.starts_with(MAGIC) && checksum(key, &[content]) == *sum).then_some(())?;
        Self::parse(bytes)
    }

    fn parse(bytes: Box<[u8]>) -> Option<(Preamble, Self)> {
        let end = bytes.len().checked_sub(CHECKSUM_LENGTH)?;
        let rest = &mut bytes.get(ID_LENGTH..end)?;
        let offset = |rest: &[u8]| u32::try_from(end - rest.len()).ok();
        let preamble = take_preamble(rest)?;

        let tags = take_count(rest)?;
        let tags_start = offset(rest)?;
        rest.split_off(..tags.checked_mul(size_of::<Tag>())?)?;

        let headers = take_count(rest).filter(|count| *count <= MAX_HEADERS)?;
        let headers_start = offset(rest)?;
        for _ in 0..headers {
            let is_allowed = |byte: &u8| *byte == b'\t' || !byte.is_ascii_control();
            take_header(rest)?.1.iter().all(is_allowed).then_some(())?;
        }
        let body_start = offset(rest)?;
        Some((preamble, Self { bytes, tags_start, headers_start, body_start }))
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn tags(&self) -> impl Iterator<Item = Tag> + Clone {
        let end = self.headers_start as usize - size_of::<u32>();
        let (tags, _) = self.bytes[self.tags_start as usize..end].as_chunks();
        tags.iter().map(|tag| Tag(u64::from_be_bytes(*tag)))
    }

    /// Where the headers and the body lie in `bytes`.
    pub fn spans(&self) -> (Range<usize>, Range<usize>) {
        let (headers_start, body_start) = (self.headers_start as usize, self.body_start as usize);
        (headers_start..body_start, body_start..self.bytes.len() - CHECKSUM_LENGTH)
    }

    pub fn headers(&self) -> impl Iterator<Item = (HeaderName, &[u8])> {
        headers(&self.bytes[self.spans().0])
    }

    /// As `headers`, without making a `HeaderName` of each name.
    pub(crate) fn header_lines(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        let mut rest = &self.bytes[self.spans().0];
        std::iter::from_fn(move || {
            let name = match *rest.split_off_first()? {
                SPELT_OUT => take_text(&mut rest)?,
                index => COMMON_NAMES.get(usize::from(index))?.as_ref(),
            };
            Some((name, take_text(&mut rest)?))
        })
    }

    pub fn body(&self) -> &[u8] {
        &self.bytes[self.spans().1]
    }
}

pub(crate) fn headers(mut span: &[u8]) -> impl Iterator<Item = (HeaderName, &[u8])> {
    std::iter::from_fn(move || take_header(&mut span))
}

/// The id of a value in Redis, whatever its format.
pub(crate) fn id(value: &[u8]) -> ValueId {
    ValueId::from_slice(value.get(..ID_LENGTH).unwrap_or(value))
}

fn checksum(key: Key, content: &[&[u8]]) -> [u8; CHECKSUM_LENGTH] {
    let mut sum = crc32fast::Hasher::new();
    sum.update(&key.0.to_be_bytes());
    content.iter().for_each(|part| sum.update(part));
    sum.finalize().to_be_bytes()
}

fn put_name(bytes: &mut Vec<u8>, name: &HeaderName) {
    match COMMON_NAMES.iter().position(|common| common == name) {
        Some(index) => bytes.put_u8(index as u8),
        None => {
            bytes.put_u8(SPELT_OUT);
            put_text(bytes, name.as_ref());
        }
    }
}

fn put_text(bytes: &mut Vec<u8>, text: &[u8]) {
    bytes.put_u32(text.len() as u32);
    bytes.put_slice(text);
}

fn take_preamble(rest: &mut &[u8]) -> Option<Preamble> {
    let mut number = || rest.try_get_u64().ok();
    let born = Position { epoch: number()?, seq: number()? };
    let lifetime =
        Lifetime { since: number()?, ttl: number()?, stale: number()?, stale_if_error: number()? };
    let status = StatusCode::from_u16(rest.try_get_u16().ok()?).ok()?;
    let bits = rest.try_get_u8().ok()?;
    let traits =
        Traits { has_ttl: bits & 1 != 0, public: bits & 2 != 0, compressible: bits & 4 != 0 };
    let vary: Box<[_]> = (0..take_count(rest)?).map(|_| take_name(rest)).collect::<Option<_>>()?;
    let mut hash = || if bits & 8 == 0 { Some(0) } else { rest.try_get_u128().ok() };
    let variant = Variant { named: hash()?, unknown: hash()? };
    Some(Preamble { born, lifetime, status, traits, vary, variant })
}

#[inline]
fn take_header<'b>(rest: &mut &'b [u8]) -> Option<(HeaderName, &'b [u8])> {
    Some((take_name(rest)?, take_text(rest)?))
}

#[inline]
fn take_name(rest: &mut &[u8]) -> Option<HeaderName> {
    match *rest.split_off_first()? {
        SPELT_OUT => HeaderName::from_bytes(take_text(rest)?).ok(),
        index => COMMON_NAMES.get(usize::from(index)).cloned(),
    }
}

fn take_text<'b>(rest: &mut &'b [u8]) -> Option<&'b [u8]> {
    let length = take_count(rest)?;
    rest.split_off(..length)
}

fn take_count(rest: &mut &[u8]) -> Option<usize> {
    Some(rest.try_get_u32().ok()? as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    const BORN: Position = Position { epoch: 7, seq: 8 };
    const LIFETIME: Lifetime = Lifetime { since: 1, ttl: 2, stale: 3, stale_if_error: 4 };
    const VARIANT: Variant = Variant { named: 6, unknown: 10 };
    const BODY: &[u8] = b"{\"id\":9007199254740993}";
    const HEADERS: [(&str, &str); 3] = [("etag", "\"a\""), ("x-own", "1"), ("x-own", "")];

    fn written() -> Box<[u8]> {
        let headers = HEADERS.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
        let draft = Draft {
            terms: Terms { lifetime: LIFETIME, vary: vec![USER_AGENT], public: true },
            status: StatusCode::OK,
            traits: Traits { public: true, ..Traits::default() },
            tags: vec![Tag(5), Tag(9)],
            variant: VARIANT,
            headers: &headers.into_iter().collect(),
            body: BODY,
        };
        Packed::write(Key(1), BORN, &draft).unwrap().1.bytes
    }

    #[test]
    fn an_entry_reads_back_as_it_was_written() {
        let (preamble, packed) = Packed::read(Key(1), written()).unwrap();
        assert_eq!((preamble.born, preamble.lifetime), (BORN, LIFETIME));
        assert_eq!((&*preamble.vary, preamble.variant), (&[USER_AGENT][..], VARIANT));
        assert!(preamble.traits.public && !preamble.traits.has_ttl);
        assert_eq!(packed.tags().collect::<Vec<_>>(), [Tag(5), Tag(9)]);
        let headers = HEADERS.map(|(name, value)| (name.parse().unwrap(), value.as_bytes()));
        assert_eq!(packed.headers().collect::<Vec<(HeaderName, _)>>(), headers);
        assert_eq!(packed.body(), BODY);
    }

    #[test]
    fn an_entry_reads_back_only_whole_and_under_its_own_key() {
        let bytes = written();
        assert!(Packed::read(Key(2), bytes.clone()).is_none());
        for index in 0..bytes.len() {
            let mut damaged = bytes.clone();
            damaged[index] ^= 1;
            assert!(Packed::read(Key(1), damaged).is_none());
            assert!(Packed::read(Key(1), bytes[..index].into()).is_none());
        }
    }

    #[test]
    fn another_version_is_not_read_even_with_the_right_checksum() {
        let mut bytes = written();
        let (content, sum) = bytes.split_last_chunk_mut().unwrap();
        content[2] = 1;
        *sum = checksum(Key(1), &[content]);
        assert!(Packed::read(Key(1), bytes).is_none());
    }
}
