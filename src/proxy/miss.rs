//! A read that no entry can answer at once: it leads a fill, waits for one, or fetches alone.

use std::{sync::Arc, time::Instant};

use bytes::Bytes;
use http::{Response, StatusCode, header::CONTENT_LENGTH, request::Parts};
use tokio::time::timeout_at;
use tracing::Instrument;

use super::{
    Admitted, Fill, FillResult, Known, Lookup, Proxy, Read, Routed,
    fill::Fetched,
    flight::BRIEF_WAIT,
    forward,
    served::{self, Served},
    stand_in::StandIn,
};
use crate::{
    fleet::Validity,
    message::{Answer, Body, Cause, Outcome, Problem, Reason, Selection, conditions},
    origin::{OriginError, Priority},
    policy::{Audience, Freshness, Variant, freshness::storing},
    store::{Entry, Fate},
    system::Role,
};

pub(crate) struct Miss {
    pub lookup: Lookup,
    /// What is stored for the request, but can't be served as it is.
    pub entry: Option<Arc<Entry>>,
    pub freshness: Option<Freshness>,
    pub fate: Fate,
    pub mode: Mode,
    /// Why the last answer for this read couldn't be shared, if that was lately.
    pub unshared: Option<Reason>,
    pub(super) beside: Beside,
}

/// If the entry at the request's key is another variant: that entry, and the request's variant.
pub(crate) type Beside = Option<(Arc<Entry>, Variant)>;

/// How a miss gets its answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    /// From the one fill that all requests for its slot share.
    Shared,
    /// As `Shared`, but nothing says that the answer can be stored, so it waits only briefly for another's.
    SharedBriefly,
    /// From a fill of its own.
    Alone,
    /// As `Alone`, but with the client's conditions and codings: the answer is unlikely to be stored.
    AsAsked,
    /// A HEAD or a Range makes no entry. It looks in Redis, and then goes to the origin as it came.
    Partial,
}

pub(crate) enum Next {
    Answer(Answer),
    /// The fill brought an entry or other news, which is now in `Known` or in L1.
    PlanAgain,
}

/// The end of a request's wait for a fill.
struct Waited<'a> {
    /// Err if the fetch was overdue, and the old entry stood in.
    result: Result<FillResult, Served>,
    stand_in: StandIn<'a>,
    is_leader: bool,
}

impl Miss {
    pub(super) async fn answer(self, routed: &mut Routed<'_, '_>) -> Result<Next, Problem> {
        (routed.known.fills, routed.known.from_l2) = (routed.known.fills + 1, None);
        if let Some((first, variant)) = &self.beside {
            first.add_sibling(*variant);
        }
        let (proxy, known) = (routed.proxy, &mut routed.known);
        let read = Read::new(proxy, routed.matched, routed.request, self.lookup);
        let Waited { result, stand_in, is_leader } = match self.mode {
            Mode::Shared | Mode::SharedBriefly => self.join_flight(&read, known).await,
            Mode::Alone | Mode::AsAsked => Box::pin(self.fill_alone(&read, known.admitted)).await,
            Mode::Partial => return Box::pin(self.partial(routed)).await,
        };
        let result = result.and_then(|result| {
            result.is_failure().then(|| stand_in.for_failure()).flatten().map_or(Ok(result), Err)
        });

        let fate = if let Ok(FillResult::Fetched(it)) = &result { it.fate } else { self.fate };
        let served = match result {
            Err(stood_in) => stood_in,
            Ok(FillResult::Found(entry)) => {
                known.found_in_l2(&read, entry);
                return Ok(Next::PlanAgain);
            }
            Ok(FillResult::Fetched(fetched)) if read.other_variant(&fetched.entry).is_some() => {
                known.other_variant = Some(fetched.entry);
                return Ok(Next::PlanAgain);
            }
            Ok(FillResult::Fetched(fetched)) if is_leader || may_share(&read, &fetched) => {
                served(fetched, is_leader, &stand_in)
            }
            Ok(FillResult::Unshared { reason, failed, response, .. }) => {
                if let Some(response) = response.lock().take_if(|_| is_leader) {
                    return Ok(Next::Answer(self.relay(&read, response, reason)));
                }
                known.has_waited_in_vain |= failed || reason == Reason::CallerChanged;
                return Ok(Next::PlanAgain);
            }
            // The flight was a refresh, which gives way to clients when the origin is busy.
            Ok(FillResult::Failed(OriginError::Overloaded))
                if !is_leader && stand_in.entry.is_some() =>
            {
                return Ok(Next::PlanAgain);
            }
            Ok(FillResult::Failed(error)) => return Err(error.into()),
            Ok(FillResult::Fetched(_) | FillResult::Abandoned) => return Ok(Next::PlanAgain),
        };
        read.report(Some(&served.entry), served.outcome, served.reason);
        let cause = report_cause(&read, served.outcome, fate);
        Ok(Next::Answer(Answer { cause, ..respond(proxy, served, &mut routed.request.head).await }))
    }

    /// Passes on an answer that can't be stored. The fill may have left out the client's
    /// conditions: a whole answer does for If-None-Match, but If-Match must be evaluated here.
    fn relay(&self, read: &Read, mut response: Response<Body>, reason: Reason) -> Answer {
        if self.mode != Mode::AsAsked
            && response.status() == StatusCode::OK
            && let failed @ Selection::PreconditionFailed =
                conditions::select(&read.head.headers, response.headers(), 0)
        {
            response.headers_mut().remove(CONTENT_LENGTH);
            *response.status_mut() = served::select(failed, response.headers_mut(), Bytes::new()).0;
            *response.body_mut() = Body::empty();
        }
        let outcome = if reason == Reason::Credentials { Outcome::Bypass } else { Outcome::Miss };
        read.report(None, outcome, Some(reason));
        let cause = report_cause(read, outcome, self.fate);
        Answer { cause, ..Answer::unstored(response, outcome, reason) }
    }

    async fn partial(self, routed: &mut Routed<'_, '_>) -> Result<Next, Problem> {
        let Routed { proxy, matched, .. } = *routed;
        let read = Read::new(proxy, matched, routed.request, self.lookup);
        let mut fill = Fill::new(&read, self.entry, Priority::User, None);
        fill.fate = self.fate;
        if let Some(entry) = fill.look_in_l2().await {
            routed.known.found_in_l2(&read, entry);
            return Ok(Next::PlanAgain);
        }
        read.report(None, Outcome::Miss, Some(Reason::Partial));
        let cause = report_cause(&read, Outcome::Miss, fill.fate);
        let (store, endpoint, is_synced) = (&proxy.store, matched.endpoint, self.lookup.is_synced);
        let entry = fill.stale.filter(|stale| read.fits(stale));
        let stand_in = StandIn { store, endpoint, entry, is_synced };
        let forwarding = forward::answer(routed, Reason::Partial);
        let served = match stand_in.unless_overloaded(forwarding).await {
            Err(stood_in) => stood_in,
            Ok(answer) => {
                let failed =
                    answer.as_ref().map_or(true, |it| storing::is_failure(it.response.status()));
                match stand_in.for_failure().filter(|_| failed) {
                    Some(served) => served,
                    None => {
                        return Ok(Next::Answer(Answer {
                            outcome: Outcome::Miss,
                            cause,
                            ..answer?
                        }));
                    }
                }
            }
        };
        Ok(Next::Answer(respond(proxy, served, &mut fill.head).await))
    }

    /// The entry that a fill may revalidate, and that may stand in for it.
    fn stale(&self) -> Option<Arc<Entry>> {
        self.entry.clone().filter(|_| self.freshness != Some(Freshness::Invalidated))
    }

    async fn join_flight<'a>(&self, read: &Read<'a, '_>, known: &mut Known) -> Waited<'a> {
        let (stale, mode) = (self.stale(), self.mode);
        let (mut waiter, is_leader) =
            match read.proxy.in_flight.flights.fills.join(read.lookup.slot) {
                Role::Leader(flight) => {
                    let waiter = flight.waiter();
                    let mut fill = Fill::new(read, stale.clone(), Priority::User, known.admitted);
                    (fill.fate, fill.waits_briefly) = (self.fate, mode == Mode::SharedBriefly);
                    fill.lead(flight);
                    (waiter, true)
                }
                Role::Waiter(waiter) if mode == Mode::SharedBriefly => {
                    let deadline = Some(read.caller.arrived + BRIEF_WAIT);
                    let result = Ok(wait_until(deadline, waiter.result(), known).await);
                    return Waited { result, stand_in: read.stand_in(None), is_leader: false };
                }
                Role::Waiter(waiter) => (waiter, false),
                Role::Refused => {
                    let result = Ok(FillResult::Failed(OriginError::Overloaded));
                    return Waited { result, stand_in: read.stand_in(stale), is_leader: true };
                }
            };
        let (sent, replaced) = waiter.progress().await.unwrap_or((read.caller.arrived, None));
        let stand_in = read.stand_in(replaced.filter(|entry| read.fits(entry)).or(stale));
        // A fetch with no time-out may never end, and new waiters would keep it from being
        // cancelled. So they wait only until it is as old as the default time-out.
        let lane = &stand_in.endpoint.lane;
        let is_unbounded = !is_leader && !lane.limits.timeout && stand_in.for_failure().is_none();
        let result =
            wait_until(is_unbounded.then(|| sent + lane.timeout()), waiter.result(), known);
        Waited { result: stand_in.unless_overdue(sent, result).await, stand_in, is_leader }
    }

    async fn fill_alone<'a>(&self, read: &Read<'a, '_>, admitted: Admitted) -> Waited<'a> {
        let mut fill = Fill::new(read, self.stale(), Priority::User, admitted);
        fill.fate = self.fate;
        let may_be_public = self.lookup.audience == Audience::IfPublic && self.unshared.is_none();
        let found = if may_be_public { fill.look_in_l2().await } else { None };
        let stand_in = read.stand_in(fill.stale.clone().filter(|entry| read.fits(entry)));
        let fetch = fill.alone(self.mode == Mode::AsAsked);
        let result = match found {
            Some(entry) => Ok(FillResult::Found(entry)),
            None if stand_in.for_overload().is_none() => Ok(fetch.await),
            // In a task, the fetch goes on to confirm the entry after that has stood in.
            None => {
                let task = tokio::spawn(fetch.in_current_span());
                let joined = stand_in.unless_overdue(Instant::now(), task).await;
                joined.map(|result| result.unwrap_or(FillResult::Abandoned))
            }
        };
        Waited { result, stand_in, is_leader: true }
    }
}

/// None for a read that hasn't missed after all: it shared a fetch, or got a stand-in.
fn report_cause(read: &Read, outcome: Outcome, Fate { cause, purged }: Fate) -> Option<Cause> {
    let has_missed = matches!(outcome, Outcome::Miss | Outcome::Revalidated);
    if let Some(purged) = purged.filter(|_| has_missed) {
        read.proxy.observer.missed_by(read, purged.by);
    }
    has_missed.then_some(cause)
}

/// A flight's result. A request that gives up at the deadline is planned again, to fetch alone.
async fn wait_until(
    deadline: Option<Instant>,
    result: impl Future<Output = Option<FillResult>>,
    known: &mut Known,
) -> FillResult {
    let result = match deadline {
        Some(deadline) => timeout_at(deadline.into(), result).await,
        None => Ok(result.await),
    };
    known.has_waited_in_vain |= result.is_err();
    result.ok().flatten().unwrap_or(FillResult::Abandoned)
}

/// `replaced` holds the entry that the fetch was to replace, which may have come from Redis.
fn served(fetched: Fetched, is_leader: bool, replaced: &StandIn) -> Served {
    let outcome = match is_leader {
        false if !fetched.is_failure() => Outcome::Collapsed,
        true if fetched.is_revalidated => Outcome::Revalidated,
        _ => Outcome::Miss,
    };
    let Fetched { entry, unstored, own_headers, .. } = fetched;
    let now = replaced.store.clock.now();
    let confirms =
        outcome == Outcome::Miss && replaced.freshness(now) == Some(Freshness::Unconfirmed);
    let reason = unstored.or(confirms.then_some(Reason::Unconfirmed));
    Served { entry, outcome, reason, now, own_headers: own_headers.filter(|_| is_leader) }
}

/// Whether a waiter may take a fetch. One that was sent before the waiter arrived may be older
/// than a write that the waiter knows of:
///
/// 1. The fetch reads the row.
/// 2. A write changes the row, and is answered.
/// 3. The writer reads, and joins the fetch.
///
/// So such a fetch is taken only if its entry would be a hit, which it never is with `max-age=0`.
fn may_share(read: &Read, Fetched { entry, sent, .. }: &Fetched) -> bool {
    *sent > read.caller.arrived
        || (read.lookup.is_synced
            && read.proxy.store.validity(entry) == Validity::Valid
            && (entry.traits.has_ttl || entry.lifetime.ttl > 0))
}

async fn respond(proxy: &Proxy, served: Served, head: &mut Parts) -> Answer {
    let coding = served.coding_for(&head.headers);
    if let Some(coding) = coding {
        proxy.store.compress(&served.entry, coding).await;
    }
    served.respond(head, coding)
}
