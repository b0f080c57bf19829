//! `[auth]`: finds out who a caller is, from the origin or from a JSON Web Token.

mod jwt;
pub(crate) mod key_set;
pub(crate) mod keys;
mod origin_check;
mod signature;

use std::sync::Arc;

use moka::{policy::EvictionPolicy, sync::Cache};

use self::{jwt::JwtCheck, origin_check::OriginCheck};
use crate::{
    config::auth::{AuthMethod, AuthSettings},
    fleet::Fleet,
    message::{Caller, Peer, Reason},
    origin::Origin,
    policy::{Audience, Identity, Key, Keyed, Prehashed, invalidation::write::Writer},
    system::Clock,
};

/// Limit: Remembered results of `[auth]`, where large fields count as several. The one used longest
/// ago is checked again.
const MAX_VERDICTS: u64 = 50_000;
/// A verdict counts once more for each of these that its identity holds.
const BYTES_PER_VERDICT: usize = 512;

pub(crate) type User = Arc<Identity>;

/// Who a caller is. None is a guest, or credentials that are refused.
pub(crate) type Verdict = Result<Option<User>, NoVerdict>;

/// The check failed, so the caller may be anyone.
#[derive(Clone, Copy)]
pub(crate) struct NoVerdict;

/// What is remembered of a caller.
pub(crate) enum Remembered {
    Current(Option<User>),
    /// The origin accepted the caller, but the sidecar may have missed a purge of that verdict.
    Unconfirmed(User),
    Nothing,
}

pub(crate) enum Auth {
    Origin(Box<OriginCheck>),
    Jwt(Box<JwtCheck>),
}

impl Auth {
    pub(crate) fn new(
        AuthSettings { locators, method }: AuthSettings,
        origin: Arc<Origin>,
        fleet: Arc<Fleet>,
        clock: Clock,
    ) -> Self {
        match method {
            AuthMethod::Origin { path, ttl } => {
                Self::Origin(OriginCheck::new(path, ttl, locators, origin, fleet, clock).into())
            }
            AuthMethod::Jwt(settings) => Self::Jwt(JwtCheck::new(settings, locators, clock).into()),
        }
    }

    /// Takes over what should outlive a reload.
    pub(crate) fn inherit(&self, old: &Self) {
        if let (Self::Jwt(new), Self::Jwt(old)) = (self, old) {
            new.inherit(old);
        }
    }

    pub(crate) async fn user(&self, request: &Keyed<'_>, caller: Caller) -> Verdict {
        match self {
            Self::Origin(check) => check.user(request, caller).await,
            Self::Jwt(check) => check.user(request).await,
        }
    }

    /// `is_synced`: the sidecar has every purge from before the request arrived.
    pub(crate) fn remembered(&self, request: &Keyed, peer: Peer, is_synced: bool) -> Remembered {
        match self {
            Self::Origin(check) => check.remembered(request, peer, is_synced),
            Self::Jwt(check) => check.remembered(request),
        }
    }

    /// For a caller who isn't `remembered`.
    pub(crate) async fn ask(&self, request: &Keyed<'_>, peer: Peer, is_synced: bool) -> Verdict {
        match self {
            Self::Origin(check) => check.ask(request, peer, is_synced).await,
            Self::Jwt(check) => check.user(request).await,
        }
    }

    /// The last user that these credentials were accepted as, however long ago.
    pub(crate) fn last_user(&self, request: &Keyed, peer: Peer) -> Option<User> {
        match self {
            Self::Origin(check) => check.last_user(request, peer),
            Self::Jwt(check) => check.last_user(request),
        }
    }

    /// Whether `user` would call the origin for credentials that it has never accepted.
    pub(crate) fn is_stranger(&self, request: &Keyed, peer: Peer) -> bool {
        matches!(self, Self::Origin(check) if check.is_stranger(request, peer))
    }

    /// Who sends a write. It is asked before the write, which may end the session.
    pub(crate) async fn writer(&self, request: Keyed<'_>, caller: Caller) -> Writer {
        let verdict = match self {
            Self::Origin(check) => check.writer(request, caller).await,
            Self::Jwt(check) => Ok(check.writer(&request).await),
        };
        verdict.map_or(Writer::Unknown, |user| user.map_or(Writer::Nobody, Writer::User))
    }

    /// Where this caller's entry is, given the request's own key, or why the caller has none.
    pub(crate) fn key(
        &self,
        request: &Keyed,
        key: Key,
        user: Option<&Identity>,
    ) -> Result<Key, Reason> {
        let place = if let Self::Jwt(check) = self { Some(&check.place) } else { None };
        let has_token = || place.is_some_and(|place| place.find(request).next().is_some());
        match (request.audience(), user) {
            (Audience::OneUser, Some(_)) => Ok(key),
            (Audience::OneUser, None) if !has_token() => Ok(key.of_guest()),
            (_, Some(user)) => {
                let token = place.and_then(|place| place.only(request));
                request.member_key(key, user, token).ok_or(Reason::MissingField)
            }
            (_, None) => Err(Reason::Unauthenticated),
        }
    }
}

/// A cache of verdicts, bounded in number and in bytes. `size` gives the bytes that a verdict holds.
fn verdicts<V: Clone + Send + Sync + 'static>(size: fn(&V) -> usize) -> Cache<Key, V, Prehashed> {
    let weight = move |_: &Key, verdict: &V| 1 + (size(verdict) / BYTES_PER_VERDICT) as u32;
    Cache::builder()
        .max_capacity(MAX_VERDICTS)
        .weigher(weight)
        .eviction_policy(EvictionPolicy::lru())
        .build_with_hasher(Prehashed::default())
}
