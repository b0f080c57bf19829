//! Reads of any layers, together in one round trip.

use std::sync::Arc;

use futures_util::future::{try_join, try_join_all};
use serde::Serialize;

use super::{
    Cursor, Error, GARBLED, Layer, Name, Score,
    keys::Bucket,
    layer::is_bit,
    load::read_or_load,
    merge::{List, Merge},
    runner::{Job, script},
};
use crate::{config::layers::MAX_ITEMS, redis::Script};

pub(crate) static READ: Script = script!("read.lua", "allow-oom", "head body ties", "items 0 20");

pub(crate) struct Query {
    pub layer: Arc<Layer>,
    pub id: Name,
    pub question: Question,
}

pub(crate) enum Question {
    /// Of a counter.
    Value,
    /// Of a set.
    Count,
    /// Of a set.
    Flag(Name),
    /// Of a list.
    Rank(Name),
    /// Of a list, merged with any others.
    Items { limit: usize, after: Option<Cursor>, with: Vec<List> },
}

impl Question {
    /// How many counters, sets or lists it reads.
    pub(crate) fn ids(&self) -> usize {
        match self {
            Self::Items { with, .. } => 1 + with.len(),
            _ => 1,
        }
    }

    /// How many items it may read from them.
    pub(crate) fn items(&self) -> usize {
        match self {
            Self::Items { limit, .. } => limit * self.ids(),
            _ => 0,
        }
    }
}

/// An answer, in the shape that the admin API gives it.
#[derive(Debug, Serialize)]
#[serde(untagged)]
pub(crate) enum Reading {
    Value { value: i64 },
    Count { count: u64 },
    Flag { present: bool, changed: bool, count: u64 },
    Rank(Rank),
    Items { items: Vec<Item>, next: Option<String> },
}

/// Both are None for a member that isn't in the list.
#[derive(Debug, Serialize)]
pub(crate) struct Rank {
    /// From 1.
    rank: Option<u64>,
    score: Option<Score>,
}

#[derive(Debug, Serialize)]
pub(crate) struct Item {
    member: String,
    score: Score,
}

/// Answers in the order asked, after loading whatever Redis lacks.
pub(crate) async fn read(queries: &[Query]) -> Result<Vec<Reading>, Error> {
    let is_merged = |query: &Query| query.question.ids() > 1;
    let (merged, plain): (Vec<_>, Vec<_>) = queries.iter().partition(|query| is_merged(query));
    let jobs = plain.iter().map(|query| query.job()).collect::<Result<Vec<_>, _>>()?;
    let ids: Vec<_> = plain.iter().map(|query| (&query.layer, &query.id)).collect();
    let merged_lists: usize = merged.iter().map(|query| query.question.ids()).sum();
    let pages: Vec<_> = merged.iter().map(|query| query.merged(MAX_ITEMS / merged_lists)).collect();
    let (replies, pages) =
        try_join(read_or_load::<String>(&READ, &[], &jobs, &ids), try_join_all(pages)).await?;
    let (mut replies, mut pages) = (replies.into_iter(), pages.into_iter());
    let reading = |query: &Query| {
        if is_merged(query) { pages.next() } else { query.reading(&replies.next()?) }
    };
    queries.iter().map(reading).collect::<Option<_>>().ok_or(GARBLED)
}

impl Query {
    pub(crate) async fn answer(self) -> Result<Reading, Error> {
        read(&[self]).await?.pop().ok_or(GARBLED)
    }

    async fn merged(&self, allowance: usize) -> Result<Reading, Error> {
        let Question::Items { limit, after, with } = &self.question else { return Err(GARBLED) };
        let others = with.iter().map(|list| (&list.layer, &list.id));
        let lists = [(&self.layer, &self.id)].into_iter().chain(others).collect();
        let (items, next) = Merge { lists, allowance }.page(*limit, after.clone()).await?;
        Ok(self.page(&items, next.as_ref()))
    }

    fn job(&self) -> Result<Job, Error> {
        let (question, detail) = match &self.question {
            Question::Value => ("value", String::new()),
            Question::Count => ("count", String::new()),
            Question::Flag(member) => {
                self.layer.check_member(member)?;
                (if is_bit(member) { "bit" } else { "flag" }, member.to_string())
            }
            Question::Rank(member) => ("place", member.to_string()),
            // One more than asked for shows whether another page follows.
            Question::Items { limit, after: None, .. } => ("items", (limit + 1).to_string()),
            Question::Items { limit, after: Some(Cursor { score, element, .. }), .. } => {
                ("items", format!("{} {score} {element}", limit + 1))
            }
        };
        Ok(Job {
            bucket: Bucket::of(&self.id),
            keys: self.layer.keys.of_id(&self.id, &["head", "body", "ties"]),
            args: vec![question.to_owned(), self.layer.idle().to_string(), detail],
        })
    }

    fn reading(&self, reply: &str) -> Option<Reading> {
        Some(match &self.question {
            Question::Value => Reading::Value { value: reply.parse().ok()? },
            Question::Count => Reading::Count { count: reply.parse().ok()? },
            Question::Flag(_) => {
                let (present, count) = reply.split_once('\n')?;
                Reading::Flag {
                    present: present == "1",
                    changed: false,
                    count: count.parse().ok()?,
                }
            }
            Question::Rank(_) => Reading::Rank(Rank::parse(reply)?),
            Question::Items { limit, .. } => self.items(reply, *limit)?,
        })
    }

    fn items(&self, reply: &str, limit: usize) -> Option<Reading> {
        let found = Cursor::of_items(reply)?;
        let (page, beyond) = found.split_at(limit.min(found.len()));
        Some(self.page(page, page.last().filter(|_| !beyond.is_empty())))
    }

    fn page(&self, items: &[Cursor], next: Option<&Cursor>) -> Reading {
        let item = |item: &Cursor| Item { member: item.member().to_owned(), score: item.score };
        Reading::Items {
            items: items.iter().map(item).collect(),
            next: next.map(|next| next.encode(&self.layer.label, &self.id)),
        }
    }
}

impl Rank {
    pub(super) fn parse(reply: &str) -> Option<Self> {
        Some(match reply.split_once('\n') {
            Some((rank, score)) => {
                Self { rank: Some(rank.parse().ok()?), score: Some(score.parse().ok()?) }
            }
            None => Self { rank: None, score: None },
        })
    }
}
