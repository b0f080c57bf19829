//! `POST /v1/purge` and `POST /v1/filters/NAME`.

use http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{
    admin::{Reply, refusal},
    problem,
};
use crate::{
    cache::{Problem, Site},
    fleet::Delivery,
    policy::{
        change::{Change, Strength},
        id::{self, FilterKey, Id},
        tag::Tag,
    },
};

const MAX_ITEMS: usize = 10_000;

#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Purge {
    pub paths: Vec<String>,
    pub prefixes: Vec<String>,
    pub tags: Vec<String>,
    pub all: bool,
    pub soft: bool,
}

impl Purge {
    fn change(&self) -> Result<Change, Problem> {
        within_limit(self.paths.len() + self.prefixes.len() + self.tags.len())?;
        if !self.paths.iter().chain(&self.prefixes).all(|path| path.starts_with('/')) {
            return Err(Problem::bad_request("each path and prefix must start with a slash"));
        }
        if self.prefixes.iter().any(|prefix| prefix.contains('*'))
            || self.paths.iter().any(|path| path.ends_with("/*"))
        {
            return Err(Problem::bad_request(
                "there are no wildcards: the prefix /shops purges /shops and all below it",
            ));
        }
        if self.tags.iter().any(|tag| tag.trim().is_empty()) {
            return Err(Problem::bad_request("a tag must not be empty"));
        }
        let strength = if self.soft { Strength::Soft } else { Strength::Hard };
        let tags = self.tags.iter().map(|tag| Tag::named(tag)).chain(self.all.then_some(Tag::ALL));
        let change = Change::default().purge(strength, tags);
        let change =
            self.paths.iter().fold(change, |change, path| change.purge_path(strength, path));
        let change = self
            .prefixes
            .iter()
            .fold(change, |change, prefix| change.purge_prefix(strength, prefix));
        if change.is_empty() {
            return Err(Problem::bad_request("name what to purge: paths, prefixes, tags or all"));
        }
        Ok(change)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Lesson {
    /// Raw, so that a number keeps all its digits.
    ids: Vec<Box<RawValue>>,
}

pub async fn purge(site: &Site, purge: Purge) -> Reply {
    deliver(site, purge.change()?).await
}

pub async fn teach(site: &Site, name: &str, lesson: Lesson) -> Reply {
    if !site.config.filters.contains_key(name) {
        return Err(refusal(StatusCode::NOT_FOUND, "there is no such filter"));
    }
    within_limit(lesson.ids.len())?;
    let (filter, mut change) = (FilterKey::of(name), Change::default());
    for json in &lesson.ids {
        let id = id::in_json(json)
            .ok_or_else(|| Problem::bad_request("each id must be a string or a number"))?;
        change = change.learn(filter, Id::of(&id));
    }
    deliver(site, change).await
}

fn within_limit(items: usize) -> Result<(), Problem> {
    if items > MAX_ITEMS {
        return Err(refusal(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("a call may name at most {MAX_ITEMS} items"),
        ));
    }
    Ok(())
}

async fn deliver(site: &Site, change: Change) -> Reply {
    let delivery = site.cache.fleet.publish(change).await;
    let status = if delivery == Delivery::Queued { StatusCode::ACCEPTED } else { StatusCode::OK };
    Ok(problem::json(status, &serde_json::json!({ "status": delivery })))
}
