//! `/v1/counters`, `/v1/sets`, `/v1/lists`, `/v1/sequences`, `/v1/batch` and `/v1/refused`.

use std::{num::NonZeroUsize, sync::Arc};

use http::{Method, StatusCode, request::Parts};
use percent_encoding::percent_decode_str;
use serde::Deserialize;

use super::{Reply, ok, read_json, refusal, within, wrong_method};
use crate::{
    config::{
        LayerKind,
        layers::{DEFAULT_LIMIT, MAX_ITEMS, MAX_LIMIT, MAX_MERGED},
    },
    layers::{self, Cursor, Layer, Layers, List, Name, Push, Query, Question, Score, Scoring},
    message::{Body, Problem},
};

/// Limit: Paths in a batch, where each list of a merged page counts as one. 413.
const MAX_BATCH: usize = 256;
/// Limit: Ids that one call takes from a sequence. 413.
const MAX_IDS: usize = 10_000;
/// Limit: Lists in one push. 413.
const MAX_PUSH: usize = 10_000;
/// Limit: Size of an Idempotency-Key. 400.
const MAX_KEY: usize = 256;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Increment {
    by: i64,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Item {
    ids: Vec<Name>,
    member: Name,
    score: Option<Score>,
    by: Option<Score>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WantedIds {
    count: NonZeroUsize,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Batch {
    get: Vec<String>,
}

/// `/v1/KIND/NAME[/ID[/MEMBER]][?QUERY]`
struct LayerUrl<'t> {
    kind: LayerKind,
    layer: Arc<Layer>,
    /// The id and the member, as far as there are any.
    names: Vec<Name>,
    parameters: &'t str,
}

pub(crate) async fn route(layers: &Layers, head: &Parts, body: Body) -> Reply {
    let url = LayerUrl::parse(layers, head.uri.path_and_query().map_or("", |url| url.as_str()))?;
    if matches!(head.method, Method::GET | Method::HEAD) {
        return ok(url.into_query(layers)?.answer().await?);
    }
    refuse_parameters(url.parameters)?;
    let layer = &url.layer;
    match (head.method.as_str(), url.kind, &url.names[..]) {
        ("POST", LayerKind::Counter, [id]) => {
            let Increment { by } = read_json(body).await?;
            ok(layers::increment(layer, id, by, idempotency_key(head)?).await?)
        }
        ("PUT", LayerKind::Set, [id, member]) => {
            ok(layers::set_flag(layer, id, member, true).await?)
        }
        ("DELETE", LayerKind::Set, [id, member]) => {
            ok(layers::set_flag(layer, id, member, false).await?)
        }
        ("POST", LayerKind::List, []) => {
            ok(push(read_json(body).await?, head)?.apply(layer).await?)
        }
        ("DELETE", LayerKind::List, [id, member]) => ok(layers::remove(layer, id, member).await?),
        _ => Err(wrong_method()),
    }
}

pub(crate) async fn ids(layers: &Layers, name: &str, head: &Parts, body: Body) -> Reply {
    let sequence = layers.sequence(name)?;
    refuse_parameters(head.uri.query().unwrap_or_default())?;
    let WantedIds { count } = read_json(body).await?;
    within(count.get(), MAX_IDS, "ids in a call")?;
    ok(sequence.take(count.get() as u64).await?)
}

pub(crate) async fn batch(layers: &Layers, body: Body) -> Reply {
    let Batch { get } = read_json(body).await?;
    within(get.len(), MAX_BATCH, "paths in a batch")?;
    let query = |(index, url): (usize, &String)| {
        LayerUrl::parse(layers, url).and_then(|url| url.into_query(layers)).map_err(|problem| {
            let detail = format!("get[{index}]: {}", problem.detail);
            // A 405 for one path would wrongly blame the batch's own method, so it becomes a 400.
            let is_method = problem.status == StatusCode::METHOD_NOT_ALLOWED;
            refusal(if is_method { StatusCode::BAD_REQUEST } else { problem.status }, detail)
        })
    };
    let queries = get.iter().enumerate().map(query).collect::<Result<Vec<_>, _>>()?;
    let questions = || queries.iter().map(|query| &query.question);
    let what = "paths in a batch, with each list of a merged page as one";
    within(questions().map(Question::ids).sum(), MAX_BATCH, what)?;
    within(questions().map(Question::items).sum(), MAX_ITEMS, "items of lists in a batch")?;
    ok(layers::read(&queries).await?)
}

/// `/v1/refused/KIND/NAME`: lists the rows that were set aside, or has them retried.
pub(crate) async fn refused(layers: &Layers, method: &Method, kind: &str, name: &str) -> Reply {
    let kind =
        [LayerKind::Counter, LayerKind::Set].into_iter().find(|known| known.plural() == kind);
    let layer = kind.map(|kind| layers.get(kind, name)).transpose()?;
    let unflushed = || refusal(StatusCode::NOT_FOUND, "this is no counter or set with `flush`");
    let layer = layer.filter(|layer| layer.has_flush()).ok_or_else(unflushed)?;
    match *method {
        Method::GET => ok(layer.backlog().list_refused().await?),
        Method::POST => ok(layer.backlog().retry_refused().await?),
        _ => Err(wrong_method()),
    }
}

impl<'t> LayerUrl<'t> {
    fn parse(layers: &Layers, url: &'t str) -> Result<Self, Problem> {
        let unknown = || refusal(StatusCode::NOT_FOUND, "the live layers have no such path");
        let (path, parameters) = url.split_once('?').unwrap_or((url, ""));
        let mut segments = path.strip_prefix("/v1/").ok_or_else(unknown)?.split('/');
        let (kind, name_counts) = match segments.next() {
            Some("counters") => (LayerKind::Counter, 1..=1),
            Some("sets") => (LayerKind::Set, 1..=2),
            Some("lists") => (LayerKind::List, 0..=2),
            Some("sequences") => return Err(Problem::bad_request("a sequence can't be read")),
            _ => return Err(unknown()),
        };
        let layer = layers.get(kind, segments.next().unwrap_or_default())?;
        if !name_counts.contains(&segments.clone().count()) {
            return Err(unknown());
        }
        let names = segments.map(name).collect::<Result<_, _>>()?;
        Ok(Self { kind, layer, names, parameters })
    }

    fn into_query(mut self, layers: &Layers) -> Result<Query, Problem> {
        let member = if self.names.len() == 2 { self.names.pop() } else { None };
        let id = self.names.pop().ok_or_else(wrong_method)?;
        let question = match (self.kind, member) {
            (LayerKind::Counter, _) => Question::Value,
            (LayerKind::Set, None) => Question::Count,
            (LayerKind::Set, Some(member)) => Question::Flag(member),
            (LayerKind::List, Some(member)) => Question::Rank(member),
            (LayerKind::List, None) => self.range(layers, &id)?,
        };
        if !matches!(question, Question::Items { .. }) {
            refuse_parameters(self.parameters)?;
        }
        Ok(Query { layer: self.layer, id, question })
    }

    fn range(&self, layers: &Layers, id: &Name) -> Result<Question, Problem> {
        let (mut limit, mut after, mut with) = (DEFAULT_LIMIT, None, Vec::new());
        for (name, value) in form_urlencoded::parse(self.parameters.as_bytes()) {
            match (&*name, &*value) {
                ("limit" | "cursor" | "with", "") => {}
                ("limit", number) => {
                    let fault = || Problem::bad_request(format!("limit is from 1 to {MAX_LIMIT}"));
                    let number =
                        number.parse().ok().filter(|limit| (1..=MAX_LIMIT).contains(limit));
                    limit = number.ok_or_else(fault)?;
                }
                ("cursor", text) => after = Some(Cursor::parse(text, &self.layer, id)?),
                ("with", lists) => {
                    for text in lists.split(',') {
                        with.push(list(layers, text)?);
                        within(1 + with.len(), MAX_MERGED, "lists in a merged page")?;
                    }
                }
                _ => return Err(Problem::bad_request("a list takes only limit, cursor and with")),
            }
        }
        let question = Question::Items { limit, after, with };
        within(question.items(), MAX_ITEMS, "items in a merged page's lists: limit for each")?;
        Ok(question)
    }
}

/// An id or a member, from a segment of a path.
fn name(segment: &str) -> Result<Name, Problem> {
    let text = percent_decode_str(segment).decode_utf8();
    let name = text.map_err(|_| "an id or member must be UTF-8").and_then(Name::new);
    name.map_err(Problem::bad_request)
}

/// One of `with`: `NAME/ID`, as in a path.
fn list(layers: &Layers, text: &str) -> Result<List, Problem> {
    let shape = "with is NAME/ID,NAME/ID and so on; in an id, write a comma as %252C";
    let (layer, id) = text.split_once('/').ok_or_else(|| Problem::bad_request(shape))?;
    Ok(List { layer: layers.get(LayerKind::List, layer)?, id: name(id)? })
}

fn refuse_parameters(parameters: &str) -> Result<(), Problem> {
    match parameters {
        "" => Ok(()),
        _ => Err(Problem::bad_request(
            "this call takes no query; in an id or member, write ? as %3F",
        )),
    }
}

fn push(item: Item, head: &Parts) -> Result<Push<'_>, Problem> {
    within(item.ids.len(), MAX_PUSH, "ids in a push")?;
    let scoring = match (item.score, item.by) {
        (Some(score), None) => Scoring::Set(score),
        (None, Some(by)) => Scoring::Add(by, idempotency_key(head)?),
        _ => return Err(Problem::bad_request("a push has either `score` or `by`")),
    };
    Ok(Push { ids: item.ids, member: item.member, scoring })
}

fn idempotency_key(head: &Parts) -> Result<Option<&[u8]>, Problem> {
    let mut lines = head.headers.get_all("idempotency-key").iter();
    match (lines.next(), lines.next()) {
        (None, _) => Ok(None),
        (Some(key), None) if (1..=MAX_KEY).contains(&key.len()) => Ok(Some(key.as_bytes())),
        _ => Err(Problem::bad_request(format!("send one Idempotency-Key of 1 to {MAX_KEY} bytes"))),
    }
}
