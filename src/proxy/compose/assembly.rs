//! Assembles a page from its parts, which all run at once.

use std::{borrow::Cow, sync::Arc};

use bytes::Bytes;
use futures_util::future::join_all;
use http::{StatusCode, request::Parts};
use tokio::{sync::OnceCell, time::timeout};

use super::{Depth, fetch};
use crate::{
    config::LayerKind,
    guard::Verdict,
    layers::{self, List, Name, Query, Question, Reading},
    message::{Caller, Problem, Reason, path},
    policy::{
        Part, PartSource, Template,
        key::identity::USER,
        route::page::{MAX_DEPTH, Page},
    },
    proxy::{Matched, Proxy},
};

pub(crate) struct Assembled {
    pub json: Bytes,
    /// The names of the parts that fell back; `outer.inner` for one in a page within the page.
    pub fell_back: Vec<String>,
    /// Whether an unconfirmed entry stood in for any part.
    pub is_unconfirmed: bool,
}

/// One page under way.
pub(crate) struct Assembly<'a, 'm> {
    proxy: &'a Arc<Proxy>,
    matched: &'a Matched<'m>,
    head: &'a Parts,
    caller: Caller,
    user: OnceCell<Verdict>,
}

impl<'a, 'm> Assembly<'a, 'm> {
    pub(crate) fn new(
        proxy: &'a Arc<Proxy>,
        matched: &'a Matched<'m>,
        head: &'a Parts,
        caller: Caller,
    ) -> Self {
        Self { proxy, matched, head, caller, user: OnceCell::new() }
    }

    pub(crate) async fn assemble(&self, page: &Page) -> Result<Assembled, Problem> {
        // The configuration has no cycle, but a parameter's value can lead a part to any route.
        if self.head.extensions.get().is_some_and(|Depth(depth)| *depth >= MAX_DEPTH) {
            return Err(failure(StatusCode::LOOP_DETECTED, "pages lie too deep in each other"));
        }
        let results = join_all(page.parts.iter().map(|part| self.part_in_time(part))).await;
        self.splice(&page.parts, results)
    }

    fn splice(
        &self,
        parts: &[Part],
        results: Vec<Result<Assembled, Problem>>,
    ) -> Result<Assembled, Problem> {
        let (mut json, mut fell_back, mut failures) = (Vec::new(), Vec::new(), Vec::new());
        let is_unconfirmed = results.iter().flatten().any(|part| part.is_unconfirmed);
        for (Part { name, fallback, .. }, result) in parts.iter().zip(results) {
            let separator = if json.is_empty() { '{' } else { ',' };
            json.extend(format!("{separator}\"{name}\":").bytes());
            match (result, fallback) {
                (Ok(part), _) => {
                    json.extend_from_slice(&part.json);
                    fell_back.extend(part.fell_back.iter().map(|inner| format!("{name}.{inner}")));
                }
                (Err(problem), Some(fallback)) => {
                    let route = &self.matched.endpoint.route.label;
                    tracing::debug!(route, part = name, "a part fell back: {}", problem.detail);
                    // A part that needs a user falls back for every guest, so that isn't counted.
                    if problem.status != StatusCode::UNAUTHORIZED {
                        self.proxy.layers.metrics.fallbacks.with_label_values(&[route]).inc();
                    }
                    json.extend_from_slice(fallback.as_bytes());
                    fell_back.push(name.clone());
                }
                (Err(problem), None) => {
                    let detail = format!("part {name}: {}", problem.detail).into();
                    failures.push(Problem { detail, ..problem });
                }
            }
        }
        json.push(b'}');
        // For a blog that doesn't exist, its 404 says more than the failed load of its counter.
        match failures.into_iter().min_by_key(|problem| problem.status.is_server_error()) {
            Some(problem) => Err(problem),
            None => Ok(Assembled { json: json.into(), fell_back, is_unconfirmed }),
        }
    }

    async fn part_in_time(&self, part: &Part) -> Result<Assembled, Problem> {
        let late = |_| Err(failure(StatusCode::GATEWAY_TIMEOUT, "it didn't come in time"));
        timeout(part.timeout, self.part(part)).await.unwrap_or_else(late)
    }

    async fn part(&self, part: &Part) -> Result<Assembled, Problem> {
        let user = if part.source.needs_user() { Some(self.user().await?) } else { None };
        let value = |name: &str| match name {
            USER => user.map(Cow::Borrowed),
            _ => self.matched.values.only(name),
        };
        let name = |template: &Template| {
            Name::new(template.fill(value).ok_or_else(unfilled)?).map_err(bad_parameter)
        };
        // An origin may decode the path of a `load`, and then resolve it to another.
        let id_from = |template: &Template| match name(template)? {
            id if path::has_dot_segments(&id) => {
                Err(bad_parameter("a parameter has a `.` or `..` segment"))
            }
            id => Ok(id),
        };
        let (kind, layer, id, question) = match &part.source {
            PartSource::Get(path) => {
                let url = path.fill_url(value).ok_or_else(unfilled)?;
                return fetch::part(self.proxy, &url, self.head, self.caller).await;
            }
            PartSource::Counter { layer, id } => (LayerKind::Counter, layer, id, Question::Value),
            PartSource::Count { layer, id } => (LayerKind::Set, layer, id, Question::Count),
            PartSource::Flag { layer, id, member } => {
                (LayerKind::Set, layer, id, Question::Flag(name(member)?))
            }
            PartSource::List { layer, id, limit, with } => {
                let list = |(layer, id): &(String, Template)| {
                    let layer = self.proxy.layers.get(LayerKind::List, layer);
                    Ok(List { layer: layer.map_err(for_clients)?, id: id_from(id)? })
                };
                let with = with.iter().map(list).collect::<Result<_, Problem>>()?;
                (LayerKind::List, layer, id, Question::Items { limit: *limit, after: None, with })
            }
        };
        let layer = self.proxy.layers.get(kind, layer).map_err(for_clients)?;
        let reading =
            Query { layer, id: id_from(id)?, question }.answer().await.map_err(for_clients)?;
        let json = match reading {
            Reading::Value { value } => value.to_string(),
            Reading::Count { count } => count.to_string(),
            Reading::Flag { present, .. } => present.to_string(),
            whole => serde_json::json!(whole).to_string(),
        };
        Ok(Assembled { json: json.into(), fell_back: Vec::new(), is_unconfirmed: false })
    }

    async fn user(&self) -> Result<&str, Problem> {
        let ask = || self.proxy.guards.verdict(self.matched.route(), self.head, self.caller);
        let Ok(user) = self.user.get_or_init(ask).await else {
            // A 401 would make clients sign their users out whenever the origin is down.
            return Err(failure(StatusCode::BAD_GATEWAY, "[auth] couldn't say who the user is"));
        };
        user.as_ref().map(|user| user.name()).ok_or_else(|| {
            Problem::new(StatusCode::UNAUTHORIZED, Reason::Unauthenticated, "it needs a user")
        })
    }
}

pub(super) fn failure(status: StatusCode, detail: impl Into<Cow<'static, str>>) -> Problem {
    Problem::new(status, Reason::Composed, detail)
}

fn bad_parameter(detail: impl Into<Cow<'static, str>>) -> Problem {
    Problem::new(StatusCode::BAD_REQUEST, Reason::Parameter, detail)
}

pub(super) fn unfilled() -> Problem {
    bad_parameter("a parameter that it needs is missing, repeated or empty")
}

/// A layer's error message may name addresses that clients shouldn't know.
fn for_clients(error: layers::Error) -> Problem {
    let problem = Problem::from(error);
    match problem.status {
        StatusCode::BAD_REQUEST => bad_parameter(problem.detail),
        _ => Problem {
            retry_after: problem.retry_after,
            cause: problem.cause,
            ..failure(StatusCode::SERVICE_UNAVAILABLE, "it is unavailable")
        },
    }
}
