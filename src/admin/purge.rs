//! `POST /v1/purge`, the scheduled purges at `/v1/purges`, `POST /v1/filters/NAME` and
//! `POST /v1/changes/sync`.

use http::StatusCode;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{json, value::RawValue};

use super::{Reply, ok, refusal, within};
use crate::{
    feed::Synced,
    fleet::{
        Delivery,
        schedule::{Purge, PurgeId, ScheduledPurges},
    },
    message::{Problem, response},
    policy::{Change, FilterKey, Id, PurgerKind, route::id},
    proxy::Proxy,
    system::Millis,
};

/// Limit: Paths, tags or ids in one admin call. 413, and nothing changes.
const MAX_ITEMS: usize = 10_000;

/// A purge that waits for its time.
#[derive(Deserialize, Serialize)]
pub(crate) struct Scheduled {
    pub id: String,
    #[serde(flatten)]
    pub purge: Purge,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Lesson {
    /// Raw, so that a number keeps all its digits.
    ids: Vec<Box<RawValue>>,
}

pub(crate) async fn purge(proxy: &Proxy, schedule: &ScheduledPurges, purge: Purge) -> Reply {
    let due = purge.at.as_deref().map(time).transpose()?;
    let items = purge.paths.len() + purge.prefixes.len() + purge.tags.len();
    within(items, MAX_ITEMS, "items in a call")?;
    purge.check().map_err(Problem::bad_request)?;
    let Some(due) = due.filter(|due| !schedule.is_past(*due)) else {
        return deliver(proxy, purge.change()).await;
    };
    let added = schedule.add(due, purge).await;
    let (id, is_saved) = added.map_err(|full| refusal(StatusCode::CONFLICT, full))?;
    acknowledge("scheduled", id, is_saved)
}

pub(crate) async fn list(schedule: &ScheduledPurges) -> Reply {
    let listed = |(id, purge): (PurgeId, _)| Scheduled {
        id: id.to_string(),
        purge: Purge { at: at(id), ..purge },
    };
    ok(json!({ "purges": Vec::from_iter(schedule.list().await.into_iter().map(listed)) }))
}

pub(crate) async fn cancel(schedule: &ScheduledPurges, id: &str) -> Reply {
    let unknown = || refusal(StatusCode::NOT_FOUND, "no purge with this id is waiting");
    let id = id.trim().parse().map_err(|_| unknown())?;
    acknowledge("cancelled", id, schedule.cancel(id).await.ok_or_else(unknown)?)
}

fn acknowledge(done: &str, id: PurgeId, is_saved: bool) -> Reply {
    let (code, status) =
        if is_saved { (StatusCode::OK, done) } else { (StatusCode::ACCEPTED, "queued") };
    Ok(response::json(code, &json!({ "status": status, "id": id.to_string(), "at": at(id) })))
}

/// Rounded up, so that a purge never runs early.
fn time(text: &str) -> Result<Millis, Problem> {
    let time: Timestamp = text.trim().parse().map_err(|_| {
        Problem::bad_request("`at` must be a time before 9999-12-30, with its offset, like 2030-01-31T09:00:00+01:00")
    })?;
    Ok(u128::try_from(time.as_nanosecond()).map_or(0, |nanos| nanos.div_ceil(1_000_000) as Millis))
}

fn at(id: PurgeId) -> Option<String> {
    Timestamp::from_millisecond(id.due.try_into().ok()?).ok().map(|time| time.to_string())
}

pub(crate) async fn teach(proxy: &Proxy, name: &str, lesson: Lesson) -> Reply {
    if !proxy.config.filters.contains_key(name) {
        return Err(refusal(StatusCode::NOT_FOUND, "there is no such filter"));
    }
    within(lesson.ids.len(), MAX_ITEMS, "items in a call")?;
    let (filter, mut change) = (FilterKey::of(name), Change::default());
    for json in &lesson.ids {
        let id = id::in_json(json)
            .ok_or_else(|| Problem::bad_request("each id must be a string or a number"))?;
        change = change.learn(filter, Id::of(&id));
    }
    deliver(proxy, change.by(PurgerKind::Hand)).await
}

pub(crate) async fn sync(proxy: &Proxy) -> Reply {
    let feed = proxy.in_flight.feed.load_full();
    let feed =
        feed.ok_or_else(|| refusal(StatusCode::NOT_FOUND, "this sidecar has no [changes]"))?;
    let synced = feed.await_outsider().await;
    let status = if synced == Synced::Queued { StatusCode::ACCEPTED } else { StatusCode::OK };
    Ok(response::json(status, &json!({ "status": synced })))
}

async fn deliver(proxy: &Proxy, change: Change) -> Reply {
    let delivery = proxy.store.fleet.publish(change).await;
    let status = if delivery == Delivery::Queued { StatusCode::ACCEPTED } else { StatusCode::OK };
    Ok(response::json(status, &json!({ "status": delivery })))
}
