//! Asks the origin who a caller is, and remembers the answer briefly.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{
    HeaderValue, Request, Response,
    header::{ACCEPT, COOKIE, HOST},
    uri::PathAndQuery,
};
use moka::{ops::compute::Op, sync::Cache};
use tokio::{sync::OnceCell, time::timeout};

use super::{NoVerdict, Remembered, User, Verdict, verdicts};
use crate::{
    fleet::{FetchedAt, Fleet, Validity},
    message::{Body, Caller, Peer},
    origin::{Lane, Origin},
    policy::{
        Credential, Key, Keyed, Prehashed, Tag,
        freshness::storing,
        key::{credentials, identity::Locators, token},
    },
    system::{Clock, Millis},
    telemetry::{Again, LogOnce},
};

/// Limit: Size of a response from `auth.path`. The caller isn't accepted.
const MAX_ANSWER: usize = 1 << 20;
/// Limit: Time that a write waits to learn its user from `auth.path`. It is sent, and invalidates
/// the per-user entries of all users.
const WRITER_PATIENCE: Duration = Duration::from_secs(2);

/// One call to the origin, which all requests of that caller share.
struct Inquiry {
    fetched_at: FetchedAt,
    owners: Vec<Tag>,
    /// A 401 elsewhere ends the inquiry, unless it has already found the caller to be nobody.
    accepted: Vec<Tag>,
    verdict: OnceCell<TimedVerdict>,
}

struct TimedVerdict {
    user: Verdict,
    expires: Millis,
    /// The inquiry's own position moves on while the user isn't known, past purges of that user.
    fetched_at: FetchedAt,
}

impl Inquiry {
    /// A stranger's has tags too, one for each of its cookies.
    fn size(&self) -> usize {
        let tags = self.owners.capacity() + self.accepted.capacity();
        tags * size_of::<Tag>() + self.user().map_or(0, |user| user.size())
    }

    fn user(&self) -> Option<&User> {
        self.verdict.get()?.user.as_ref().ok()?.as_ref()
    }
}

pub(crate) struct OriginCheck {
    path: PathAndQuery,
    ttl: Millis,
    locators: Locators,
    origin: Arc<Origin>,
    lane: Lane,
    fleet: Arc<Fleet>,
    clock: Clock,
    inquiries: Cache<Key, Arc<Inquiry>, Prehashed>,
    logged: LogOnce,
}

impl OriginCheck {
    pub(super) fn new(
        path: PathAndQuery,
        ttl: Millis,
        locators: Locators,
        origin: Arc<Origin>,
        fleet: Arc<Fleet>,
        clock: Clock,
    ) -> Self {
        let (lane, inquiries) =
            (origin.lane("auth", None, None), verdicts(|it: &Arc<Inquiry>| it.size()));
        let logged = LogOnce::new(Again::After(Duration::from_secs(600)));
        Self { path, ttl, locators, origin, lane, fleet, clock, inquiries, logged }
    }

    /// None unless the origin names a user.
    pub(super) async fn user(
        &self,
        request: &Keyed<'_>,
        Caller { peer, arrived }: Caller,
    ) -> Verdict {
        let is_synced = self.fleet.may_serve(arrived) || self.fleet.catch_up(arrived).await;
        match self.remembered(request, peer, is_synced) {
            Remembered::Current(user) => Ok(user),
            _ => self.ask(request, peer, is_synced).await,
        }
    }

    /// `is_synced`: the sidecar has every purge from before the request arrived.
    pub(super) fn remembered(&self, request: &Keyed, peer: Peer, is_synced: bool) -> Remembered {
        // Asking with a step of a connection's login would use that step up.
        if request.credentials.is_empty() || request.has_connection_login {
            return Remembered::Current(None);
        }
        let Some(inquiry) = self.inquiries.get(&request.caller(peer)) else {
            return Remembered::Nothing;
        };
        match (inquiry.verdict.get().map(|verdict| &verdict.user), self.validity(&inquiry)) {
            (Some(Ok(user)), Validity::Valid) if is_synced => Remembered::Current(user.clone()),
            (Some(Ok(Some(user))), Validity::Valid | Validity::Unconfirmed) => {
                Remembered::Unconfirmed(user.clone())
            }
            _ => Remembered::Nothing,
        }
    }

    /// For a caller who isn't `remembered`.
    pub(super) async fn ask(&self, request: &Keyed<'_>, peer: Peer, is_synced: bool) -> Verdict {
        if is_synced && !matches!(self.remembered(request, peer, true), Remembered::Unconfirmed(_))
        {
            let inquiry = self.inquiry(request, peer);
            let verdict = inquiry.verdict.get_or_init(|| self.verdict(request, peer)).await;
            self.weigh_again(request.caller(peer), &inquiry);
            // The call may have begun before the user's write on another device.
            if inquiry.user().is_none() || self.purges(&inquiry) != Validity::Invalid {
                return verdict.user.clone();
            }
        }
        // A call that is already under way may be older than a purge that was missed, so this
        // request makes its own. The last verdict is kept until the origin gives another.
        let inquiry = self.open(request);
        let user =
            inquiry.verdict.get_or_init(|| self.verdict(request, peer)).await.user.clone()?;
        self.inquiries.insert(request.caller(peer), inquiry);
        Ok(user)
    }

    /// A write ends its sender's verdict, so a new one isn't kept. `NoVerdict` costs all users their
    /// entries, so it is given only if nothing else shows who writes.
    pub(super) async fn writer(
        &self,
        request: Keyed<'_>,
        Caller { peer, arrived }: Caller,
    ) -> Verdict {
        let is_synced = self.fleet.may_serve(arrived);
        if let Remembered::Current(user) = self.remembered(&request, peer, is_synced) {
            return Ok(user);
        }
        let last = self.inquiries.get(&request.caller(peer)).filter(|_| is_synced);
        if let Ok(Ok(user)) = timeout(WRITER_PATIENCE, self.ask_for_writer(request, peer)).await {
            return Ok(user);
        }
        // A verdict that has only aged still names the user, though their fields may have changed.
        let aged = last.filter(|last| self.purges(last) == Validity::Valid);
        if let Some(user) = aged.as_ref().and_then(|aged| aged.user()) {
            return Ok(Some(user.doubted()));
        }
        if self.logged.is_new(()) {
            tracing::warn!(
                "auth.path failed to say who sent a write, which may then purge every user's entries; it must answer bad credentials with a 4xx"
            );
        }
        Err(NoVerdict)
    }

    /// After a failure it asks once more, with only the logins, since another credential may be the cause.
    async fn ask_for_writer(&self, request: Keyed<'_>, peer: Peer) -> Verdict {
        let mut request = request.without_single_use();
        if let Ok(user) = self.verdict(&request, peer).await.user {
            return Ok(user);
        }
        let logins = request.credentials.iter().filter(|it| it.is_login()).count();
        if logins == 0 || logins == request.credentials.len() {
            return self.verdict(&request, peer).await.user;
        }
        request.credentials.retain(|it| it.is_login());
        // If the logins name nobody, one of the other credentials may.
        let user = self.verdict(&request, peer).await.user?.ok_or(NoVerdict)?;
        Ok(Some(user.doubted()))
    }

    pub(super) fn last_user(&self, request: &Keyed, peer: Peer) -> Option<User> {
        self.inquiries.get(&request.caller(peer))?.user().cloned()
    }

    pub(super) fn is_stranger(&self, request: &Keyed, peer: Peer) -> bool {
        let is_known = |inquiry: Arc<Inquiry>| self.holds(&inquiry) || inquiry.user().is_some();
        !request.credentials.is_empty()
            && !self.inquiries.get(&request.caller(peer)).is_some_and(is_known)
    }

    /// The caller's inquiry, or a new one in place of one that no longer holds.
    fn inquiry(&self, request: &Keyed, peer: Peer) -> Arc<Inquiry> {
        let key = request.caller(peer);
        let open = || self.open(request);
        self.inquiries.entry(key).or_insert_with_if(open, |known| !self.holds(known)).into_value()
    }

    /// An inquiry enters the cache before its identity's size is known.
    fn weigh_again(&self, key: Key, inquiry: &Arc<Inquiry>) {
        self.inquiries.entry(key).and_compute_with(|known| match known {
            Some(known) if Arc::ptr_eq(known.value(), inquiry) => Op::Put(inquiry.clone()),
            _ => Op::Nop,
        });
    }

    fn open(&self, request: &Keyed) -> Arc<Inquiry> {
        Arc::new(Inquiry {
            fetched_at: self.fleet.fetched_now(),
            owners: credentials::owner_tags(&request.credentials),
            accepted: credentials::accepted_tags(&request.credentials),
            verdict: OnceCell::new(),
        })
    }

    fn holds(&self, inquiry: &Inquiry) -> bool {
        self.validity(inquiry) == Validity::Valid
    }

    fn validity(&self, inquiry: &Inquiry) -> Validity {
        match inquiry.verdict.get() {
            Some(verdict) if self.clock.now() >= verdict.expires => Validity::Invalid,
            _ => self.purges(inquiry),
        }
    }

    /// The inquiry's validity, whatever its age.
    fn purges(&self, inquiry: &Inquiry) -> Validity {
        let verdict = inquiry.verdict.get();
        let is_nobody = verdict.is_some_and(|verdict| matches!(verdict.user, Ok(None)));
        let tags = inquiry.owners.iter().chain(inquiry.accepted.iter().filter(|_| !is_nobody));
        let user = verdict.and_then(|it| Some(it.user.as_ref().ok()?.as_ref()?.tag()));
        let fetched_at = verdict.map_or(&inquiry.fetched_at, |verdict| &verdict.fetched_at);
        self.fleet.validity(fetched_at, tags.copied().chain(user), true)
    }

    async fn verdict(&self, request: &Keyed<'_>, peer: Peer) -> TimedVerdict {
        let expires = self.clock.now().saturating_add(self.ttl);
        let fetched_at = self.fleet.fetched_now();
        match timeout(self.lane.timeout(), self.call(request, peer)).await {
            Ok(Some(answer)) => {
                let user = self.user_in(&answer);
                let token_expires = user.as_ref().and_then(|_| token::expiry(request));
                let expires = expires.min(token_expires.unwrap_or(expires));
                TimedVerdict { user: Ok(user), expires, fetched_at }
            }
            _failed => TimedVerdict { user: Err(NoVerdict), expires: 0, fetched_at },
        }
    }

    /// None if the origin failed.
    async fn call(&self, request: &Keyed<'_>, peer: Peer) -> Option<Response<Bytes>> {
        let response = self.origin.call(&self.lane, self.question(request, peer)?).await.ok()?;
        let (head, body) = response.into_parts();
        let body = body.whole(MAX_ANSWER).await.ok()?;
        (!storing::is_failure(head.status)).then(|| Response::from_parts(head, body))
    }

    fn user_in(&self, answer: &Response<Bytes>) -> Option<User> {
        let json = serde_json::from_slice(answer.body()).unwrap_or_default();
        let user = self.locators.read(answer.headers(), &json);
        user.filter(|_| answer.status().is_success()).map(Arc::new)
    }

    fn question(&self, request: &Keyed, peer: Peer) -> Option<Request<Body>> {
        let mut target = self.path.to_string();
        for pair in request.query_credentials() {
            target = format!("{target}{}{pair}", if target.contains('?') { '&' } else { '?' });
        }
        let mut question = Request::get(target).header(ACCEPT, "application/json, */*;q=0.1");
        if !request.host().is_empty() {
            question = question.header(HOST, request.host());
        }
        for (name, value) in request.caller_headers() {
            question = question.header(name, value);
        }
        for credential in &request.credentials {
            question = match *credential {
                Credential::Header(name, value) => question.header(name, value),
                Credential::Cookie(pair) => {
                    question.header(COOKIE, HeaderValue::from_bytes(pair).ok()?)
                }
                Credential::Query(_) => question,
            };
        }
        let mut question = question.body(Body::empty()).ok()?;
        peer.add_forwarded_headers(question.headers_mut());
        Some(question)
    }
}
