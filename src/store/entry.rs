//! A stored answer.

use std::{
    hint::black_box,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
};

use bytes::Bytes;
use http::{
    HeaderMap, HeaderName, HeaderValue, StatusCode,
    header::{ETAG, LAST_MODIFIED},
};
use parking_lot::Mutex;

use super::{
    copies::Copies,
    format::{self, Draft, Packed, Preamble, Traits},
};
use crate::{
    fleet::FetchedAt,
    message::{
        Coding,
        budget::{Account, Reservation, SMALL_BODY},
    },
    policy::{Key, Lifetime, Variant},
    system::Millis,
};

/// Limit: Variants of a key, by Vary. A further one is passed through (`variants`), and stored if
/// it comes again soon.
const MAX_VARIANTS: usize = 128;
/// What moka and the `Arc` add to an entry, as `benches/run entry` measures it.
const OVERHEAD: usize = 300;

/// The first 48 bytes share a cache line with the `Arc`'s counts, which other threads keep writing.
/// So the fields that a hit goes on reading come after them.
#[repr(C)]
pub struct Entry {
    /// Where it is stored.
    pub key: Key,
    pub received: Millis,
    /// No background refresh starts before this time.
    pub next_refresh: AtomicU64,
    pub vary: Option<Box<Vary>>,
    pub is_in_l1: AtomicBool,
    /// `next_refresh` is the origin's Retry-After.
    pub obeys_retry_after: AtomicBool,
    /// For a learned entry: its set of patterns has had its first checks.
    pub is_past_probation: AtomicBool,
    /// The origin has given the same answer to another user than its fetcher.
    pub is_same_for_others: AtomicBool,
    pub fetched_at: FetchedAt,
    pub lifetime: Lifetime,
    pub packed: Packed,
    pub copies: OnceLock<Box<Copies>>,
    pub status: StatusCode,
    pub traits: Traits,
    /// Only a large entry has one.
    charge: Option<Box<Charge>>,
}

/// What an entry takes from the budget while it is in use outside L1: before it gets in, after
/// it was turned away, or after it was evicted with clients still reading it.
struct Charge {
    account: Account,
    reservation: Mutex<Option<Reservation>>,
}

/// The request headers that an entry depends on.
pub struct Vary {
    pub names: Box<[HeaderName]>,
    variant: Variant,
    /// The other values of `Variant::named` that may be stored, the latest last.
    siblings: Mutex<Vec<u128>>,
}

impl Entry {
    /// Copies the answer into one buffer, so that it keeps no connection's read buffer alive.
    pub fn new(key: Key, fetched_at: FetchedAt, received: Millis, draft: &Draft) -> Option<Self> {
        let written = Packed::write(key, fetched_at.born(), draft)?;
        Some(Self { fetched_at, ..Self::of(key, written, received) })
    }

    /// None for a value that is damaged, another key's, or of an unknown format.
    pub fn decode(key: Key, value: Vec<u8>, received: Millis) -> Option<Self> {
        Some(Self::of(key, Packed::read(key, value.into())?, received))
    }

    fn of(key: Key, (preamble, packed): (Preamble, Packed), received: Millis) -> Self {
        let Preamble { born, lifetime, status, traits, vary: names, variant } = preamble;
        Self {
            key,
            fetched_at: FetchedAt::born_at(born),
            lifetime,
            received,
            status,
            traits,
            packed,
            vary: (variant != Variant::default())
                .then(|| Box::new(Vary { names, variant, siblings: Mutex::default() })),
            copies: OnceLock::new(),
            charge: None,
            next_refresh: AtomicU64::new(0),
            is_in_l1: AtomicBool::new(false),
            obeys_retry_after: AtomicBool::new(false),
            is_past_probation: AtomicBool::new(false),
            is_same_for_others: AtomicBool::new(false),
        }
    }

    pub(super) fn charged_to(mut self, account: &Account) -> Self {
        if self.packed.body().len() > SMALL_BODY {
            let reservation = Mutex::new(Some(account.charge(self.weight())));
            self.charge = Some(Box::new(Charge { account: account.clone(), reservation }));
        }
        self
    }

    /// Starts or ends its charge to the budget.
    pub(super) fn set_charged(&self, is_charged: bool) {
        if let Some(Charge { account, reservation }) = self.charge.as_deref() {
            *reservation.lock() = is_charged.then(|| account.charge(self.weight()));
        }
    }

    /// Reads a byte of each cache line that a hit begins with, so that the CPU waits for them all at once.
    #[inline]
    pub fn prefetch(&self) {
        let touch = |bytes: &[u8]| {
            black_box(bytes.iter().take(2048).step_by(64).fold(0, |sum, byte| sum ^ byte));
        };
        match self.copies.get() {
            None => touch(self.packed.bytes()),
            Some(copies) => {
                touch(&self.packed.bytes()[self.packed.spans().0]);
                copies.bodies().for_each(|body| touch(body));
            }
        }
    }

    /// Adds the stored headers to a map, and returns the body. Neither is copied.
    pub fn unpack(self: Arc<Self>, headers: &mut HeaderMap) -> Bytes {
        let (head, body) = self.packed.spans();
        // The slices share this new reference count, and not the entry's, which all threads use.
        let whole = Bytes::from_owner(Lent(self));
        for (name, value) in format::headers(&whole[head]) {
            if let Ok(value) = HeaderValue::from_maybe_shared(whole.slice_ref(value)) {
                headers.append(name, value);
            }
        }
        whole.slice(body)
    }

    pub fn headers(self: &Arc<Self>) -> HeaderMap {
        let mut headers = HeaderMap::new();
        self.clone().unpack(&mut headers);
        headers
    }

    pub fn body(self: &Arc<Self>) -> Bytes {
        Bytes::from_owner(Lent(self.clone())).slice_ref(self.packed.body())
    }

    pub fn vary_names(&self) -> &[HeaderName] {
        self.vary.as_ref().map_or(&[], |vary| &vary.names)
    }

    pub fn variant(&self) -> Variant {
        self.vary.as_ref().map(|vary| vary.variant).unwrap_or_default()
    }

    /// Puts off the next refresh.
    pub fn rest_until(&self, time: Millis) {
        self.next_refresh.fetch_max(time, Relaxed);
    }

    /// Whether the origin's Retry-After still forbids a fetch.
    pub fn awaits_retry(&self, now: Millis) -> bool {
        self.obeys_retry_after.load(Relaxed) && now < self.next_refresh.load(Relaxed)
    }

    pub fn has_validator(&self) -> bool {
        self.packed.headers().any(|(name, _)| matches!(name, ETAG | LAST_MODIFIED))
    }

    /// Whether there is room for another variant beside this entry. Only Vary's are counted:
    /// unknown headers make keys of their own, as they do on a route with a `ttl`.
    pub fn has_room_for(&self, Variant { named, .. }: Variant) -> bool {
        self.vary.as_ref().filter(|vary| vary.variant.named != named).is_none_or(|vary| {
            let siblings = vary.siblings.lock();
            siblings.len() + 1 < MAX_VARIANTS || siblings.contains(&named)
        })
    }

    /// Counts a variant that was asked for and had no entry. If there is no room, it displaces the
    /// one that was counted longest ago, so its next request is stored. A displaced variant's entry
    /// is still served.
    pub fn add_sibling(&self, Variant { named, .. }: Variant) {
        if let Some(vary) = self.vary.as_ref().filter(|vary| vary.variant.named != named) {
            let mut siblings = vary.siblings.lock();
            siblings.retain(|sibling| *sibling != named);
            if siblings.len() + 1 == MAX_VARIANTS {
                siblings.remove(0);
            }
            siblings.push(named);
        }
    }

    /// The compressed body, if it has been made.
    pub fn copy(&self, coding: Coding) -> Option<&Bytes> {
        self.copies.get()?.get(coding)
    }

    /// As `copy`, for a client. A large entry stays alive, and so charged, while its copy is read.
    pub fn compressed_body(self: &Arc<Self>, coding: Coding) -> Option<Bytes> {
        let body = self.copy(coding)?.clone();
        Some(match self.charge.is_some() && body.len() > SMALL_BODY {
            true => Bytes::from_owner(LentCopy { body, _entry: self.clone() }),
            false => body,
        })
    }

    /// The memory that it takes.
    pub fn weight(&self) -> usize {
        let vary =
            self.vary.as_ref().map_or(0, |vary| size_of::<Vary>() + size_of_val(&*vary.names));
        let copies = self.copies.get().map_or(0, |copies| copies.weight());
        OVERHEAD + size_of::<Self>() + allocated(self.packed.bytes().len()) + vary + copies
    }
}

/// What a buffer really takes: the allocator rounds up to one of four sizes for each doubling, but
/// pages past the buffer's end are never touched.
pub(super) fn allocated(length: usize) -> usize {
    length.next_multiple_of((length.next_power_of_two() / 8).clamp(16, 4096))
}

struct Lent(Arc<Entry>);

impl AsRef<[u8]> for Lent {
    fn as_ref(&self) -> &[u8] {
        self.0.packed.bytes()
    }
}

struct LentCopy {
    body: Bytes,
    _entry: Arc<Entry>,
}

impl AsRef<[u8]> for LentCopy {
    fn as_ref(&self) -> &[u8] {
        &self.body
    }
}
