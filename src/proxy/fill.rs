//! A fill: look in Redis, take the fleet's lease, fetch, build the entry, and store it.

use std::{
    ops::ControlFlow::{self, Break, Continue},
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant, SystemTime},
};

use bytes::Bytes;
use http::{
    HeaderMap, HeaderValue, Method, Request, Response, StatusCode,
    header::{ACCEPT_ENCODING, AGE, CONTENT_ENCODING, CONTENT_LENGTH, DATE, VARY},
    request::Parts,
    response,
};
use http_body_util::BodyExt;
use hyper::body::Body as _;
use parking_lot::Mutex;
use serde::de::IgnoredAny;
use tracing::Instrument;

use super::{
    Admitted, Endpoint, Lookup, Proxy, Read,
    flight::{BRIEF_WAIT, Flight},
    hit::Hit,
    stand_in::StandIn,
};
use crate::{
    fleet::{FetchedAt, Validity},
    guard::{NoVerdict, User},
    learn::Learner,
    message::{
        Body, Cause, Collected, Outcome, Peer, Reason,
        coding::{self, Encoded},
        compress::decompress,
        conditions, headers,
        report::ReportRequest,
    },
    origin::{Guarded, OriginError, Priority, Repeatable, Unframed},
    policy::{
        Audience, Change, Credentials, Freshness, Identity, Keyed, PurgerKind, Strength, Tag,
        Terms, Values, Variant, Withheld,
        freshness::{exchange, revalidation, storing},
        graphql::{Selection, reply},
        key::{
            credentials, graphql, token,
            withhold::{remove_evaluated, withhold},
        },
    },
    store::{
        Entry, Fate, L2, Store,
        format::{self, Draft, Traits, ValueId},
        l2::{Claim, FillLease},
    },
    system::Millis,
};

const FIRST_POLL: Duration = Duration::from_millis(3);
const SLOWEST_POLL: Duration = Duration::from_millis(100);
/// A fill stops waiting for other sidecars after this many of their entries were purged or too old.
/// A key that is written all the time may never have a valid one.
const MAX_USELESS_VALUES: usize = 2;
/// After this many in a row, a route's fills go straight to the claim.
const L2_MISSES_TO_EXPECT_MORE: u8 = 4;
/// The pause before an entry's next refresh, if another sidecar was running one or it failed.
const REST_WHEN_BUSY: Millis = 50;
const REST_WHEN_FAILED: Millis = 500;

/// A fill owns a copy of its request, so that it can go on if the client hangs up.
pub(crate) struct Fill {
    pub proxy: Arc<Proxy>,
    pub endpoint: Arc<Endpoint>,
    pub lookup: Lookup,
    pub head: Parts,
    pub peer: Peer,
    /// The entry that it is to replace.
    pub stale: Option<Arc<Entry>>,
    /// Why it is needed. What Redis holds may say more than the plan knew.
    pub(super) fate: Fate,
    /// Whether it gives up on another sidecar's fetch after `BRIEF_WAIT`.
    pub(super) waits_briefly: bool,
    /// Present if the answer's tags are to be learned.
    pub learner: Option<Arc<Learner>>,
    report_id: u64,
    body: Bytes,
    selection: Option<Arc<Selection>>,
    values: Values<'static>,
    priority: Priority,
    admitted: Admitted,
}

#[derive(Clone, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum FillResult {
    /// Redis had an entry that saves the fetch.
    Found(Arc<Entry>),
    Fetched(Fetched),
    /// Only the leader may have the answer, and takes it out of `response`. `failed`: a 5xx or 429.
    Unshared {
        reason: Reason,
        failed: bool,
        sent: Instant,
        response: Arc<Mutex<Option<Response<Body>>>>,
    },
    Failed(OriginError),
    /// There was nothing to do: L1 has a newer entry, or another sidecar is refreshing this one.
    Abandoned,
}

#[derive(Clone)]
pub(crate) struct Fetched {
    pub entry: Arc<Entry>,
    pub sent: Instant,
    pub is_revalidated: bool,
    pub fate: Fate,
    /// Why the entry is for this fill's requests only.
    pub unstored: Option<Reason>,
    /// What the entry leaves out because it is good for one exchange. Only the leader gets it.
    pub own_headers: Option<Arc<HeaderMap>>,
}

/// When a fetch left, and what the sidecar knew then.
pub(crate) struct Departure {
    pub fetched_at: FetchedAt,
    pub instant: Instant,
    time: Millis,
}

impl FillResult {
    pub(crate) fn is_failure(&self) -> bool {
        match self {
            Self::Fetched(fetched) => fetched.is_failure(),
            Self::Unshared { failed, .. } => *failed,
            Self::Failed(_) => true,
            Self::Found(_) | Self::Abandoned => false,
        }
    }
}

impl Fetched {
    /// An error that the origin lets be stored is an answer like any other.
    pub(crate) fn is_failure(&self) -> bool {
        self.unstored.is_some() && storing::is_failure(self.entry.status)
    }
}

impl Departure {
    pub(crate) fn now(Store { fleet, clock, .. }: &Store) -> Self {
        Self { fetched_at: fleet.fetched_now(), instant: Instant::now(), time: clock.now() }
    }
}

impl Fill {
    pub(crate) fn new(
        read: &Read,
        stale: Option<Arc<Entry>>,
        priority: Priority,
        admitted: Admitted,
    ) -> Self {
        Self {
            proxy: read.proxy.clone(),
            endpoint: read.matched.endpoint.clone(),
            lookup: read.lookup,
            head: read.head.clone(),
            peer: read.caller.peer,
            stale,
            fate: Cause::Cold.into(),
            waits_briefly: false,
            report_id: fastrand::u64(..),
            learner: read.proxy.learner.clone().filter(|_| read.matched.route().learn),
            body: read.body.clone(),
            selection: read.matched.selection().cloned(),
            values: read.matched.values.to_static(),
            priority,
            admitted,
        }
    }

    /// Runs in its own task, so that the waiters don't depend on the leader's client.
    pub(super) fn lead(mut self, flight: Flight) {
        let key = self.lookup.slot;
        let span = match self.priority {
            Priority::User => tracing::debug_span!("fill", %key),
            // No client waits for it, so it is linked to the request and is not a part of it.
            Priority::Background => {
                let span = tracing::debug_span!(parent: None, "refresh", %key);
                span.follows_from(tracing::Span::current());
                span
            }
        };
        let fill = async move {
            let lease = match self.await_turn().await {
                Continue(lease) => lease,
                Break(result) => {
                    self.store_l1(&result);
                    return flight.finish(result);
                }
            };
            flight.report((Instant::now(), self.stale.clone()), self.stale.is_some());
            let is_wanted = self.endpoint.expects_entries() || self.replaces_servable_entry();
            let result = tokio::select! {
                biased;
                result = Box::pin(self.fetch(false)) => result,
                () = flight.deserted(), if !is_wanted && self.priority == Priority::User => FillResult::Abandoned,
            };
            // If a write overtook the fetch or it was cancelled, other sidecars' waiters can still share the next one.
            let is_passed_on = matches!(
                result,
                FillResult::Fetched(Fetched { unstored: Some(Reason::Invalidated), .. })
                    | FillResult::Abandoned
            );
            let entry = self.store_l1(&result);
            flight.finish(result);
            self.store_l2(lease.map(|lease| FillLease { is_passed_on, ..lease }), entry).await;
        };
        tokio::spawn(Box::pin(fill).instrument(span));
    }

    /// For a request that shares no flight. `as_asked` keeps the client's conditions and codings.
    pub(super) async fn alone(self, as_asked: bool) -> FillResult {
        let result = self.fetch(as_asked).await;
        // A 304 or 206 for the client's own condition says nothing of the whole answer.
        let is_partial =
            as_asked && matches!(result, FillResult::Unshared { reason: Reason::Status, .. });
        if !is_partial && let entry @ Some(_) = self.store_l1(&result) {
            tokio::spawn(async move { self.store_l2(None, entry).await });
        }
        result
    }

    // 1. Look in Redis, and take the lease.

    /// The entry in Redis, if it saves the fetch. For a request that takes no lease.
    pub(crate) async fn look_in_l2(&mut self) -> Option<Arc<Entry>> {
        let l2 = self.store().l2().filter(|_| self.lookup.is_synced)?;
        let value = l2.get(self.lookup.slot).await.ok()??;
        let is_for_anyone = self.lookup.audience != Audience::IfPublic;
        self.consider(value).filter(|entry| is_for_anyone || entry.traits.public)
    }

    /// Continues when it is this sidecar's turn to fetch, with the lease if it got one.
    async fn await_turn(&mut self) -> ControlFlow<FillResult, Option<FillLease>> {
        // No stored entry can be confirmed for this request, not even one that a peer is fetching.
        if !self.lookup.is_synced {
            return Continue(None);
        }
        // The last flight may have finished between the leader's look at L1 and now.
        let (store, slot) = (self.store(), self.lookup.slot);
        if store.l1.get_again(slot).is_some_and(|entry| {
            self.stale.as_ref().is_none_or(|stale| !Arc::ptr_eq(stale, &entry))
                && store.freshness(&entry, store.clock.now()) == Freshness::Fresh
        }) {
            return Break(FillResult::Abandoned);
        }
        let Some(l2) = store.l2().cloned() else { return Continue(None) };
        let seen = match &self.stale {
            Some(stale) => Some(format::id(stale.packed.bytes())),
            // The claim returns the entry too. It costs Redis more than a GET, and saves a round trip.
            None if self.endpoint.l2_misses.load(Relaxed) >= L2_MISSES_TO_EXPECT_MORE => None,
            None => match l2.get(slot).await {
                Ok(value) => Some(self.look_at(value.unwrap_or_default())?),
                Err(_) => return Continue(None),
            },
        };
        let turn = Box::pin(self.claim(&l2, seen)).await;
        if matches!(turn, Continue(Some(_))) && self.stale.is_none() {
            let _ = self.endpoint.l2_misses.fetch_update(Relaxed, Relaxed, |it| it.checked_add(1));
        }
        turn
    }

    /// Polls until Redis has a usable entry, or the lease is free or stuck.
    async fn claim(
        &mut self,
        l2: &L2,
        mut seen: Option<ValueId>,
    ) -> ControlFlow<FillResult, Option<FillLease>> {
        let (started, mut useless) = (Instant::now(), 0);
        let longest = if self.waits_briefly { BRIEF_WAIT } else { self.endpoint.lane.timeout() };
        let (mut patience, mut last_holder) = (self.endpoint.lane.patience_for_peer(), None);
        loop {
            match l2.claim(self.lookup.slot, seen.as_deref().unwrap_or_default(), patience).await {
                Claim::Leased(lease) => return Continue(Some(lease)),
                Claim::Open => return Continue(None),
                Claim::Value(value) => {
                    // Without an earlier look, this value is no peer's new one.
                    useless += usize::from(seen.replace(self.look_at(value)?).is_some());
                    if useless > MAX_USELESS_VALUES {
                        return Continue(None);
                    }
                }
                Claim::Busy { .. } if self.priority == Priority::Background => {
                    return Break(FillResult::Abandoned);
                }
                Claim::Busy { .. } if started.elapsed() > longest => {
                    return Continue(None);
                }
                Claim::Busy { holder } => {
                    // A second holder that is slow too suggests that the answer is slow everywhere.
                    if last_holder.replace(holder.clone()).is_some_and(|last| last != holder) {
                        patience = patience.saturating_mul(2);
                    }
                    tokio::time::sleep((started.elapsed() / 8).clamp(FIRST_POLL, SLOWEST_POLL))
                        .await
                }
            }
        }
    }

    /// Ends the fill if a value from Redis saves the fetch.
    fn look_at(&mut self, value: Vec<u8>) -> ControlFlow<FillResult, ValueId> {
        let id = format::id(&value);
        if !value.is_empty() {
            self.endpoint.l2_misses.store(0, Relaxed);
        }
        self.consider(value).map_or(Continue(id), |entry| Break(FillResult::Found(entry)))
    }

    /// Takes a value from Redis into L1, and returns it if it saves the fetch.
    fn consider(&mut self, value: Vec<u8>) -> Option<Arc<Entry>> {
        let now = self.store().clock.now();
        let entry = self.store().share(Entry::decode(self.lookup.slot, value, now)?);
        let freshness = self.store().freshness(&entry, now);
        let is_newer = |stale: &Arc<Entry>| {
            let stale_freshness = self.store().freshness(stale, now);
            stale_freshness > freshness
                || (stale.lifetime.since <= entry.lifetime.since
                    && freshness != Freshness::Unconfirmed)
        };
        if !self.stale.as_ref().is_none_or(is_newer) {
            return None;
        }
        let is_ours = self.endpoint.other_variant(&entry, &self.head, self.peer).is_none();
        if is_ours && freshness > Freshness::Stale {
            self.fate = self.store().fate(entry.key, Some(&entry), now);
        }
        if freshness == Freshness::Invalidated {
            return None;
        }
        self.store().l1.insert(entry.clone());
        if is_ours {
            self.stale = Some(entry.clone());
        }
        let saves = match self.priority {
            Priority::User => {
                Hit::outcome(&self.endpoint, &entry, freshness, now, Outcome::L2Hit).is_some()
            }
            Priority::Background => freshness == Freshness::Fresh,
        };
        saves.then_some(entry)
    }

    // 2. Fetch.

    pub(crate) async fn fetch(&self, as_asked: bool) -> FillResult {
        let Self { proxy, endpoint, .. } = self;
        let (store, is_synced) = (self.store(), self.lookup.is_synced);
        let stand_in = StandIn { store, endpoint, entry: self.stale.clone(), is_synced };
        let confirmation = match stand_in.for_overload().map(|_| endpoint.lane.begin_confirmation())
        {
            Some(None) => return FillResult::Failed(OriginError::Overloaded),
            place => place,
        };
        let departure = Departure::now(store);
        let (mut request, withheld) = self.request(as_asked);
        let validated = self
            .stale
            .as_ref()
            .filter(|stale| !as_asked && self.add_validators(stale, &mut request));

        let mut response = match proxy.origin.send(&endpoint.lane, self.priority, request).await {
            Ok(response) => response,
            Err(error) => {
                endpoint.lane.fill_failed(&error);
                return FillResult::Failed(error);
            }
        };
        self.note_health(&response);
        if response.status() == StatusCode::UNAUTHORIZED
            && endpoint.route.credentials != Credentials::Strip
        {
            let accepted = proxy.accepted_tags(&endpoint.route, &self.head);
            proxy.drop_if_refused(response.status(), &accepted).await;
        }
        let unchanged = validated.filter(|_| response.status() == StatusCode::NOT_MODIFIED);
        if let Some(stale) = unchanged {
            *response.headers_mut() = revalidation::updated(&stale.headers(), response.headers());
            (*response.status_mut(), *response.body_mut()) =
                (stale.status, Body::Held(stale.body()));
            response.extensions_mut().clear();
        }
        endpoint.observe(self.admitted, response.status());

        let mut result = self.build_entry(response, departure, as_asked).await;
        match &mut result {
            FillResult::Fetched(fetched) => {
                fetched.is_revalidated = unchanged.is_some();
                if !storing::is_failure(fetched.entry.status) {
                    endpoint.lane.fill_took(fetched.sent.elapsed(), confirmation.is_some());
                }
            }
            FillResult::Unshared { response, .. } => {
                response.lock().iter_mut().for_each(|it| withheld.shield(it.headers_mut()));
            }
            _ => {}
        }
        result
    }

    fn request(&self, as_asked: bool) -> (Request<Body>, Withheld) {
        let mut head = self.head.clone();
        let withheld = withhold(&self.endpoint.route, &mut head);
        if !as_asked {
            remove_evaluated(&mut head.headers);
            head.headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        }
        // A HEAD that hit may start a refresh.
        if head.method == Method::HEAD {
            head.method = Method::GET;
        }
        self.peer.add_forwarded_headers(&mut head.headers);
        // The catch-all has no time-out or slots, for the sake of long polls. A URL with an entry
        // is no long poll, so both apply, and the entry can stand in if they end the fetch.
        if !self.endpoint.route.is_named() && self.replaces_servable_entry() {
            head.extensions.insert(Guarded);
        }
        if head.method != Method::GET {
            head.extensions.insert(Repeatable::Yes);
        }
        self.ask_for_report(&mut head);
        (Request::from_parts(head, Body::Held(self.body.clone())), withheld)
    }

    pub(crate) fn ask_for_report(&self, head: &mut Parts) {
        if let Some(key) = self.learner.as_ref().and(self.proxy.config.report_key.clone()) {
            head.extensions.insert(ReportRequest { key, id: self.report_id });
        }
    }

    /// Says whether a 304 would confirm the entry. A purge outranks the origin's validators,
    /// so an entry that may have been purged is fetched whole. So is a learned one, since a 304's
    /// report needn't have all the statements.
    fn add_validators(&self, stale: &Arc<Entry>, request: &mut Request<Body>) -> bool {
        let validity = self.store().validity(stale);
        matches!(validity, Validity::Valid | Validity::Expired(_))
            && self.learner.is_none()
            && self.lookup.is_synced
            && self.head.method.is_safe()
            && self.body.is_empty()
            && stale.status.is_success()
            && revalidation::add_validators(
                request.headers_mut(),
                &stale.headers(),
                stale.traits.has_ttl,
                validity != Validity::Valid,
            )
    }

    /// Tells the breaker of the answer, and obeys its Retry-After.
    fn note_health(&self, response: &Response<Body>) {
        let (status, now) = (response.status(), self.store().clock.now());
        // With credentials, a 429 is about that user's quota and not about the origin.
        let is_personal =
            status == StatusCode::TOO_MANY_REQUESTS && self.lookup.audience != Audience::Anyone;
        let wait =
            storing::retry_after(response.headers(), now).filter(|_| storing::is_failure(status));
        if !is_personal {
            self.endpoint.lane.fill_answered(status, wait.map(Duration::from_millis));
        }
        if let Some((stale, wait)) = self.stale.as_ref().zip(wait)
            && (!is_personal || self.lookup.audience == Audience::OneUser)
        {
            stale.rest_until(now + wait);
            stale.obeys_retry_after.store(true, Relaxed);
        }
    }

    // 3. Build the entry, or find why there can be none.

    pub(crate) async fn build_entry(
        &self,
        response: Response<Body>,
        departure: Departure,
        as_asked: bool,
    ) -> FillResult {
        let (head, body) = response.into_parts();
        let failed = storing::is_failure(head.status);
        let unshared = |head, body, reason| {
            let response = Arc::new(Mutex::new(Some(Response::from_parts(head, body))));
            FillResult::Unshared { reason, failed, sent: departure.instant, response }
        };
        let received = self.store().clock.now();
        let verdict = self.judge(&head, departure.time, received);
        let is_storable = matches!(verdict, Ok((_, None)));
        let learned = match &self.learner {
            Some(learner) => {
                Box::pin(self.learn(learner, &head, departure.instant, is_storable)).await
            }
            None => Ok(Vec::new()),
        };
        let ((terms, unstored), learned) = match verdict.and_then(|it| Ok((it, learned?))) {
            Ok(both) => both,
            Err(reason) => return unshared(head, body, reason),
        };

        let is_sized = body.size_hint().exact().is_some();
        let patience = self.endpoint.patience_for(&body);
        let sent = match self.proxy.collect(body, self.proxy.max_entry(), patience).await {
            Collected::Whole(bytes) => bytes,
            Collected::Unfinished(_, Reason::Streaming)
                if is_sized
                    && self.endpoint.lane.limits.timeout
                    && !head.headers.contains_key("trailer") =>
            {
                return FillResult::Failed(OriginError::Timeout);
            }
            Collected::Unfinished(body, reason) => return unshared(head, body, reason),
            Collected::Broken(body) => {
                let cause = body.collect().await.err().map(|cause| format!(": {cause}"));
                let cause = format!("the body was cut short{}", cause.unwrap_or_default());
                return FillResult::Failed(OriginError::Broken(cause.into()));
            }
        };
        let user = match if unstored.is_none() { self.user().await } else { Ok(None) } {
            Ok(user) => user,
            Err(reason) => return unshared(head, Body::Held(sent), reason),
        };
        let mut headers = head.headers.clone();
        let own_headers = Some(exchange::take(&mut headers)).filter(|own| !own.is_empty());
        let entry =
            self.plain_body(&head, &mut headers, sent.clone(), as_asked).await.and_then(|body| {
                let mut draft = self.draft(&head, &mut headers, &body, terms, user.as_deref());
                draft.tags.extend(learned);
                Entry::new(self.lookup.slot, departure.fetched_at, received, &draft)
                    .ok_or(Reason::TooLarge)
            });
        let entry = match entry {
            Ok(entry) => self.store().share(entry),
            Err(reason) => return unshared(head, Body::Held(sent), reason),
        };
        let is_overtaken = self.store().validity(&entry) == Validity::Invalid;
        FillResult::Fetched(Fetched {
            entry,
            sent: departure.instant,
            is_revalidated: false,
            fate: self.fate,
            unstored: unstored.or(is_overtaken.then_some(Reason::Invalidated)),
            own_headers: own_headers.map(Arc::new),
        })
    }

    /// The tags from the answer's report. A GET that has written, as a logout may, waits for the
    /// feed like any write, whether or not its answer can be stored.
    async fn learn(
        &self,
        learner: &Arc<Learner>,
        head: &response::Parts,
        sent: Instant,
        is_storable: bool,
    ) -> Result<Vec<Tag>, Reason> {
        let bound = learner.bind(head.extensions.get(), self.report_id).await;
        if bound.has_written {
            self.proxy.await_feed(sent).await;
        }
        match is_storable {
            true => {
                learner.tags(bound, &self.endpoint.route, &self.head.uri, head.status, sent).await
            }
            false => Ok(Vec::new()),
        }
    }

    /// The terms of an answer that waiters may share, with the reason if it mustn't be stored.
    fn judge(
        &self,
        head: &response::Parts,
        sent: Millis,
        received: Millis,
    ) -> Result<(Terms, Option<Reason>), Reason> {
        let route = &self.endpoint.route;
        let is_range_keyed = conditions::has_foreign_range(&self.head.headers);
        let answer = storing::Received {
            status: head.status,
            headers: &head.headers,
            sent,
            received,
            is_range_keyed,
        };
        if storing::is_stream(&head.headers) {
            return Err(Reason::Streaming);
        }
        match head.status.is_server_error() {
            // Sharing the failure spares a struggling origin a request from every waiter.
            true if route.has_ttl() => {
                Ok((storing::sharing(route, self.lookup.audience, &answer)?, Some(Reason::Status)))
            }
            true if self.replaces_servable_entry() => Err(Reason::Status),
            _ => {
                let terms = storing::terms(route, self.lookup.audience, &answer, fastrand::f64())?;
                Ok((self.until_token_expires(terms, received)?, None))
            }
        }
    }

    /// A user's entry ends with the token that it was fetched with.
    fn until_token_expires(&self, terms: Terms, now: Millis) -> Result<Terms, Reason> {
        let expiry = || token::expiry(&Keyed::of(&self.endpoint.route, &self.head));
        match (self.lookup.audience == Audience::OneUser).then(expiry).flatten() {
            Some(end) if end <= now => Err(Reason::TokenExpired),
            Some(end) => Ok(Terms { lifetime: terms.lifetime.until(end), ..terms }),
            None => Ok(terms),
        }
    }

    /// The caller, where the entry's key or tags depend on who that is. Under `share_by`, `[auth]`
    /// is asked anew, since the verdict that chose the key may be `auth.ttl` old:
    ///
    /// 1. Ann's verdict says that she is a customer.
    /// 2. She is made an admin.
    /// 3. She fetches an admin's answer, which would be stored for all customers.
    async fn user(&self) -> Result<Option<User>, Reason> {
        let (route, Lookup { key, audience, is_synced, .. }) = (&self.endpoint.route, self.lookup);
        let is_own = audience == Audience::OneUser;
        let matters = is_own || !route.share_by.is_empty();
        let Some(auth) = self.proxy.guards.auth.as_ref().filter(|_| matters) else {
            return Ok(None);
        };
        let request = Keyed::of(route, &self.head);
        let user = match auth.last_user(&request, self.peer).filter(|_| is_own) {
            Some(user) => Some(user),
            None => {
                let verdict = Box::pin(auth.ask(&request, self.peer, is_own && is_synced)).await;
                verdict.map_err(|NoVerdict| Reason::CallerChanged)?
            }
        };
        let own = request.read_key(self.peer, &self.body, self.selection.as_deref());
        let now = auth.key(&request, own, user.as_deref());
        if now == Ok(key) { Ok(user) } else { Err(Reason::CallerChanged) }
    }

    /// The body as it is stored: decoded, and known to be whole.
    async fn plain_body(
        &self,
        head: &response::Parts,
        headers: &mut HeaderMap,
        sent: Bytes,
        as_asked: bool,
    ) -> Result<Bytes, Reason> {
        let limit = self.proxy.max_entry();
        let body = match coding::encoded(headers) {
            Encoded::No => sent,
            Encoded::With(coding) if coding::may_transform(headers) => {
                headers.remove(CONTENT_ENCODING);
                let plain = decompress(coding, sent, limit).await.map_err(|_| Reason::Encoding)?;
                // Only the coded body was reserved for. Its entry is charged in a moment.
                if plain.len() <= limit && !self.store().budget.answers.has_room_for(plain.len()) {
                    return Err(Reason::Buffers);
                }
                plain
            }
            _ if as_asked => return Err(Reason::Encoding),
            // The fill asked for no coding, so the origin sends this one to everybody.
            _ => sent,
        };
        let is_json = || {
            matches!(body.trim_ascii_start().first(), Some(b'{' | b'['))
                && serde_json::from_slice::<IgnoredAny>(&body).is_ok()
        };
        if body.len() > limit {
            Err(Reason::TooLarge)
        } else if head.extensions.get::<Unframed>().is_some() && !is_json() {
            Err(Reason::Unframed)
        } else if self.is_graphql() && reply::has_errors(&body) {
            Err(Reason::GraphqlErrors)
        } else {
            Ok(body)
        }
    }

    fn draft<'a>(
        &self,
        response::Parts { status, headers: as_sent, .. }: &response::Parts,
        headers: &'a mut HeaderMap,
        body: &'a [u8],
        terms: Terms,
        user: Option<&Identity>,
    ) -> Draft<'a> {
        let route = &self.endpoint.route;
        let compressible = coding::encoded(headers) == Encoded::No
            && coding::may_transform(headers)
            && coding::is_worth_compressing(as_sent, body.len());
        if compressible && !headers::lists(headers, VARY, "accept-encoding") {
            headers.append(VARY, HeaderValue::from_static("Accept-Encoding"));
        }
        headers.remove(CONTENT_LENGTH);
        headers.remove(AGE);
        if !headers.contains_key(DATE)
            && let Ok(now) = httpdate::fmt_http_date(SystemTime::now()).try_into()
        {
            headers.insert(DATE, now);
        }
        Draft {
            status: *status,
            traits: Traits { has_ttl: route.has_ttl(), public: terms.public, compressible },
            tags: self.tags(*status, headers, user),
            variant: Variant::of(route, &terms.vary, terms.public, &self.head, self.peer.ip),
            terms,
            headers,
            body,
        }
    }

    fn tags(&self, status: StatusCode, headers: &HeaderMap, user: Option<&Identity>) -> Vec<Tag> {
        let (route, not_found) = (&self.endpoint.route, storing::is_not_found(status));
        let values = route.entry_values(&self.values, user);
        let mut tags = route.entry_tags(self.head.uri.path(), &values, not_found);
        tags.extend(storing::origins_tags(headers));
        tags.push(self.lookup.key.tag(not_found));
        tags.extend(Keyed::audited_fetcher(route, &self.head, self.lookup.audience));
        if self.lookup.audience == Audience::OneUser {
            let credentials = Keyed::of(route, &self.head).credentials;
            tags.extend(credentials::owner_tags(&credentials));
            tags.extend(credentials::accepted_tags(&credentials));
            tags.extend(user.into_iter().flat_map(|user| [user.tag(), Tag::ANY_USER]));
        }
        tags.sort_unstable();
        tags.dedup();
        tags
    }

    fn is_graphql(&self) -> bool {
        let Parts { method, uri, .. } = &self.head;
        self.lookup.is_graphql
            || (method != Method::POST
                && graphql::is_graphql_path(uri.path())
                && uri.query().is_some())
    }

    // 4. Store it.

    /// Puts a fetched entry into L1, or notes why there is none. Returns the entry for `store_l2`.
    pub(crate) fn store_l1(&self, result: &FillResult) -> Option<Arc<Entry>> {
        let (store, flights) = (self.store(), &self.proxy.in_flight.flights);
        let now = store.clock.now();
        tracing::debug!(%result, "filled");
        let rest = |span| {
            if let Some(stale) = &self.stale {
                // A rest puts off only refreshes, so it must not revive a Retry-After that is over.
                stale.obeys_retry_after.store(stale.awaits_retry(now), Relaxed);
                stale.rest_until(now + span);
            }
        };
        match result {
            FillResult::Fetched(Fetched { entry, sent, unstored: None, .. }) => {
                store.l1.insert(entry.clone());
                flights.mark_shared(&self.lookup, sent.elapsed(), now);
                if storing::is_not_found(entry.status) {
                    self.purge_stale();
                }
                // An entry that is already unconfirmed here would be so everywhere: keep it from L2.
                return Some(entry.clone())
                    .filter(|it| store.validity(it) != Validity::Unconfirmed);
            }
            // That is about one caller, and says nothing of the answer that others would get.
            FillResult::Unshared { reason: Reason::CallerChanged, .. } => rest(REST_WHEN_BUSY),
            FillResult::Unshared { reason, failed: false, sent, .. } => {
                flights.mark_unshared(&self.lookup, *reason, sent.elapsed(), now);
                self.endpoint.advise(*reason);
                // One user's private answer says nothing about the public one.
                if self.lookup.audience != Audience::IfPublic && *reason != Reason::Buffers {
                    self.purge_stale();
                    store.ghosts.forget(self.lookup.slot);
                }
                rest(REST_WHEN_FAILED);
            }
            FillResult::Abandoned | FillResult::Failed(OriginError::Overloaded) => {
                rest(REST_WHEN_BUSY)
            }
            FillResult::Found(_) => {}
            _ => rest(REST_WHEN_FAILED),
        }
        None
    }

    /// The origin no longer gives the old entry, so no sidecar may go on serving its copy.
    fn purge_stale(&self) {
        if self.replaces_servable_entry() {
            let change = Change::default().purge(Strength::Hard, [self.lookup.key.tag(false)]);
            self.store().fleet.announce(change.by(PurgerKind::Refresh));
        }
    }

    /// Stores the entry in Redis, and gives the lease back.
    pub(crate) async fn store_l2(&self, lease: Option<FillLease>, entry: Option<Arc<Entry>>) {
        let store = self.store();
        if let Some(l2) = store.l2().filter(|_| lease.is_some() || entry.is_some()) {
            Box::pin(l2.finish(self.lookup.slot, lease, entry.as_deref(), store.clock.now())).await;
        }
    }

    fn replaces_servable_entry(&self) -> bool {
        let store = self.store();
        self.stale
            .as_ref()
            .is_some_and(|stale| store.freshness(stale, store.clock.now()).is_servable())
    }

    fn store(&self) -> &Store {
        &self.proxy.store
    }
}
