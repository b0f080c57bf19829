//! The tier in Redis, with the lease that makes a fill the fleet's only one.

use std::{sync::Arc, time::Duration};

use prometheus::IntGauge;

use super::{
    Entry,
    format::ID_LENGTH,
    room::{Admission, Room},
    usage::{Usage, footprint},
};
use crate::{
    message::budget::{Budget, SMALL_BODY},
    policy::Key,
    redis::{Lease, Redis, Script, script},
    system::Millis,
};

/// The longest TTL in Redis. It applies to "forever" entries too, so that unused ones go.
///
/// Limit: Time that an entry stays in Redis, even with `"forever"`. It expires there, and L1 keeps
/// its copy.
const LONGEST_STAY: Millis = 24 * 3600 * 1000;
/// A fill's lease isn't renewed. What is left of this time tells a waiter how old the lease is.
const LEASE_LIFE: Millis = 60_000;

/// On its way out, a value is copied into a command, its wire form and the write buffer.
const COPIES: usize = 3;

pub(crate) static CLAIM: Script =
    script!("claim.lua", "entry lease", ("seen", 4, "token", 3000, 1000));
pub(crate) static FINISH: Script =
    script!("finish.lua", "entry lease", ("token", "v", 3000, 0, 1, 0));

/// The right to make the fleet's one fetch of a key. Unlike a `Lease` it is never renewed: a waiter
/// takes it over once it is too old, so a holder that is alive but stuck delays nobody for long.
#[derive(Default)]
pub(crate) struct FillLease {
    pub token: String,
    /// Free the lease even if nothing is stored, so that waiters share one more fetch. Otherwise it
    /// is marked open, and each of them fetches.
    pub is_passed_on: bool,
}

pub(crate) enum Claim {
    /// A value that the caller hasn't seen.
    Value(Vec<u8>),
    Leased(FillLease),
    /// Another sidecar is fetching.
    Busy {
        holder: Vec<u8>,
    },
    /// Fetch without a lease: the answer can't be shared, or Redis can't help.
    Open,
}

/// Redis didn't answer in time, or the budget has no room for the value.
pub(crate) struct Unavailable;

pub(crate) struct L2 {
    redis: Arc<Redis>,
    usage: Arc<Usage>,
    room: Room,
    budget: Budget,
}

impl L2 {
    pub(crate) fn start(redis: Arc<Redis>, size: u64, budget: Budget, used: IntGauge) -> Arc<Self> {
        Arc::new(Self {
            usage: Usage::start(redis.clone(), size, used),
            room: Room::new(redis.clone()),
            redis,
            budget,
        })
    }

    /// An error tells the request not to wait for L2 a second time.
    pub(crate) async fn get(&self, key: Key) -> Result<Option<Vec<u8>>, Unavailable> {
        match self.read(key).await? {
            Some(value) => self.within_budget(key, value).await,
            None => Ok(None),
        }
    }

    async fn read(&self, key: Key) -> Result<Option<Vec<u8>>, Unavailable> {
        let mut get = ::redis::Cmd::with_capacity(2, 128);
        get.arg("GET").arg(self.entry_key(key));
        match self.redis.query("get", &get).await {
            Err(error) if error.code() == Some("WRONGTYPE") => Ok(None),
            value => value.map_err(|_| Unavailable),
        }
    }

    /// A value's size is known only once it has come. If it doesn't fit, it is dropped for the
    /// wait and read again. The caller makes an entry of it at once, which is then charged.
    async fn within_budget(
        &self,
        key: Key,
        value: Vec<u8>,
    ) -> Result<Option<Vec<u8>>, Unavailable> {
        let (account, size) = (&self.budget.answers, value.len());
        if account.has_room_for(size) {
            return Ok(Some(value));
        }
        drop(value);
        let _room = account.reserve(size).await.ok_or(Unavailable)?;
        Box::pin(self.read(key)).await
    }

    /// `seen` is the id of the value that the caller already has, if any.
    /// A lease that is older than `patience` is taken from its holder.
    pub(crate) async fn claim(&self, key: Key, seen: &[u8], patience: Duration) -> Claim {
        let (entry, lease) = (self.entry_key(key), self.lease_key(key));
        let token = Lease::new_token();
        let args = (seen, ID_LENGTH, &token, LEASE_LIFE, patience.as_millis() as u64);
        let reply = self.redis.run("claim", &CLAIM, &[&entry, &lease], args).await;
        let (state, value): (String, Vec<u8>) = match reply {
            Ok(None) => return Claim::Leased(FillLease { token, is_passed_on: false }),
            other => other.ok().flatten().unwrap_or_default(),
        };
        match state.as_str() {
            "entry" => match self.within_budget(key, value).await {
                Ok(Some(value)) => Claim::Value(value),
                _ => Claim::Open,
            },
            "busy" => Claim::Busy { holder: value },
            _ => Claim::Open,
        }
    }

    /// Ends a fill: stores its entry, if there is one, and gives up its lease.
    pub(crate) async fn finish(
        &self,
        key: Key,
        lease: Option<FillLease>,
        entry: Option<&Entry>,
        now: Millis,
    ) {
        let stay = entry.map_or(0, |entry| entry.lifetime.remaining(now).min(LONGEST_STAY));
        let value = entry.filter(|_| stay > 0).map_or(&[][..], |entry| entry.packed.bytes());
        if lease.is_none() && value.is_empty() {
            return;
        }
        let keys = [self.entry_key(key), self.lease_key(key)];
        let copies = match value.len() {
            ..=SMALL_BODY => Ok(None),
            size => self.budget.redis.reserve(COPIES * size).await.map(Some).ok_or(Unavailable),
        };
        let value = if copies.is_ok() { value } else { &[] };
        let (value, must_drop) = match self.admit(&keys[0], value.len() as u64).await {
            Admission::Store => (value, false),
            refusal => (&[][..], refusal == Admission::Drop),
        };
        let FillLease { token, is_passed_on } = lease.unwrap_or_default();
        let args = (token, value, stay, self.usage.is_full(), must_drop, is_passed_on);
        let reply = self.redis.run("store", &FINISH, &[&keys[0], &keys[1]], args).await;
        if let Ok((true, old_size, old_stay)) =
            reply.map(|it: Option<_>| it.unwrap_or((true, 0, 0)))
        {
            self.usage.replaced((old_size, old_stay), (value.len() as u64, stay));
        }
    }

    /// Decided before the entry is sent, since Redis's input buffers count against `maxmemory` too.
    async fn admit(&self, key: &str, size: u64) -> Admission {
        if size == 0 {
            return Admission::Store;
        }
        let admission = self.room.admit(key, footprint(size), self.usage.bytes()).await;
        if admission != Admission::Fit {
            return admission;
        }
        let old = Box::pin(self.redis.query::<u64>("room", ::redis::cmd("STRLEN").arg(key))).await;
        // Each fetch of an answer compresses to a slightly different size.
        if old.is_ok_and(|old| size <= old + old / 8) { Admission::Store } else { admission }
    }

    /// The braces keep an entry and its lease in one Cluster slot.
    fn entry_key(&self, key: Key) -> String {
        self.redis.key(format_args!("e:{{{key}}}"))
    }

    fn lease_key(&self, key: Key) -> String {
        self.redis.key(format_args!("lease:{{{key}}}"))
    }
}
