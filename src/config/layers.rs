//! The `[counters.NAME]`, `[sets.NAME]`, `[lists.NAME]` and `[sequences.NAME]` tables.

use std::time::Duration;

use http::uri::PathAndQuery;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Invalid, file::File, units::Span};
use crate::policy::{Pattern, Routes, Template};

/// The items on a page of a list, unless the caller says otherwise.
pub(crate) const DEFAULT_LIMIT: usize = 20;
/// Limit: Items on a page of a list. 400.
pub(crate) const MAX_LIMIT: usize = 1000;
/// Limit: Lists in one merged page. 413.
pub(crate) const MAX_MERGED: usize = 100;
/// Limit: The `limit`s of all the lists that one call reads, together. 413.
pub(crate) const MAX_ITEMS: usize = 10_000;
const MAX_SEGMENT: u64 = 100_000;

/// Numbers that are counted in Redis and written to the origin in batches.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct CounterTable {
    /// The origin path, with `{id}`, that gives a counter which Redis lacks. Without it, counters start at 0.
    pub load: Option<String>,
    /// The origin path to which changed totals are posted. It needs `load`.
    pub flush: Option<String>,
    /// How long a change waits for its flush. Default: "5s".
    pub flush_every: Option<Span>,
    /// Flush sooner, once one sidecar has made this many changes or this many rows are waiting. Default: 100.
    pub flush_at: Option<u32>,
    /// How long Redis keeps an unused counter that can be loaded again. Default: "1h".
    pub idle: Option<Span>,
    /// The time for one `flush`, and the longest silence in a `load`, at most "1m". Default: "5s", or `origin.timeout` if that is less.
    pub timeout: Option<Span>,
}

/// Sets whose members change in Redis and are written to the origin in batches.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct SetTable {
    /// The origin path, with `{id}`, that gives the members of a set which Redis lacks. Without it, sets start empty.
    pub load: Option<String>,
    /// The origin path to which added and removed members are posted.
    pub flush: Option<String>,
    /// How long a change waits for its flush. Default: "5s".
    pub flush_every: Option<Span>,
    /// Flush sooner, once one sidecar has made this many changes or this many rows are waiting. Default: 100.
    pub flush_at: Option<u32>,
    /// "bitmap" is for members that are small, dense integers. Default: "set".
    pub storage: Storage,
    /// How long Redis keeps an unused set that can be loaded again. Default: "1h".
    pub idle: Option<Span>,
    /// The time for one `flush`, and the longest silence in a `load`, at most "1m". Default: "5s", or `origin.timeout` if that is less.
    pub timeout: Option<Span>,
}

/// Feeds and leaderboards, from the highest score down.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ListTable {
    /// The origin path, with `{id}`, that gives a list which Redis lacks. Without it, Redis holds the only record.
    pub load: Option<String>,
    /// How many items a list keeps. Default: all.
    pub keep: Option<u32>,
    /// How long Redis keeps an unread list that can be loaded again. Default: "1h".
    pub idle: Option<Span>,
    /// The longest silence in a `load`, at most "1m". Default: "5s", or `origin.timeout` if that is less.
    pub timeout: Option<Span>,
}

/// Ids that are never given twice.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct SequenceTable {
    /// How many ids a sidecar reserves from Redis at a time, at most 100000. Default: 1000.
    pub segment: u64,
}

impl Default for SequenceTable {
    fn default() -> Self {
        Self { segment: 1000 }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Storage {
    #[default]
    Set,
    Bitmap,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LayerKind {
    Counter,
    Set,
    List,
}

impl LayerKind {
    /// Its table, its path in the admin API, and its part of a Redis key.
    pub(crate) fn plural(self) -> &'static str {
        match self {
            Self::Counter => "counters",
            Self::Set => "sets",
            Self::List => "lists",
        }
    }
}

/// One table of any kind, with the defaults filled in.
#[derive(Clone, Debug)]
pub(crate) struct Spec {
    pub kind: LayerKind,
    pub name: String,
    pub load: Option<Template>,
    pub flush: Option<Flush>,
    pub storage: Storage,
    pub keep: Option<u32>,
    pub idle: Duration,
    pub timeout: Duration,
}

impl Spec {
    /// Whether Redis only mirrors the origin, so that losing Redis's data loses nothing.
    pub(crate) fn is_copy(&self) -> bool {
        self.kind == LayerKind::List && self.load.is_some()
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Flush {
    pub path: PathAndQuery,
    pub every: Duration,
    pub at: u32,
}

/// Validates every layer, and marks its `load` and `flush` paths as internal in `routes`.
pub(super) fn build(file: &File, routes: &mut Routes) -> Result<Vec<Spec>, Invalid> {
    let counters = file.counters.iter().map(|(name, table)| {
        let CounterTable { load, flush, flush_every, flush_at, idle, timeout } = table.clone();
        let storage = Storage::default();
        let table = SetTable { load, flush, flush_every, flush_at, storage, idle, timeout };
        (LayerKind::Counter, name, AnyTable { table, keep: None })
    });
    let sets = (file.sets.iter())
        .map(|(name, table)| (LayerKind::Set, name, AnyTable { table: table.clone(), keep: None }));
    let lists = file.lists.iter().map(|(name, table)| {
        let ListTable { load, keep, idle, timeout } = table.clone();
        let table = SetTable { load, idle, timeout, ..SetTable::default() };
        (LayerKind::List, name, AnyTable { table, keep })
    });
    let spec = |(kind, name, table): (LayerKind, &String, AnyTable)| {
        check_table(file, kind.plural(), name)?;
        table.spec(kind, name, file, routes).map_err(|fault| fault.under(name).under(kind.plural()))
    };
    counters.chain(sets).chain(lists).map(spec).collect()
}

pub(super) fn check_sequences(file: &File) -> Result<(), Invalid> {
    for (name, table) in &file.sequences {
        check_table(file, "sequences", name)?;
        if !(1..=MAX_SEGMENT).contains(&table.segment) {
            let fault = Invalid::new("segment", format!("must be from 1 to {MAX_SEGMENT}"));
            return Err(fault.under(name).under("sequences"));
        }
    }
    Ok(())
}

fn check_table(file: &File, kind: &str, name: &str) -> Result<(), Invalid> {
    let here = |cause| Invalid::new(name, cause).under(kind);
    if file.redis.is_none() {
        return Err(here("live layers are kept in Redis, so they need [redis]"));
    }
    check_name(name).map_err(here)
}

pub(super) fn check_name(name: &str) -> Result<(), &'static str> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    match name.len() {
        1..=64 if is_plain => Ok(()),
        _ => Err("a name has 1 to 64 letters, digits, hyphens and underscores"),
    }
}

/// Fills a template with a dummy value. None if the result is no path and query.
pub(super) fn sample(template: &Template) -> Option<PathAndQuery> {
    let text = template.fill_url(|_| Some("~".into()))?;
    let is_path = text.starts_with('/') && !text.starts_with("//") && !text.contains('#');
    text.parse().ok().filter(|_| is_path)
}

/// Parses an origin path whose placeholders must be `names`, and marks it as internal.
fn hide(
    routes: &mut Routes,
    key: &str,
    text: &str,
    names: &[&str],
    example: &str,
) -> Result<(Template, PathAndQuery), Invalid> {
    let fault = || Invalid::new(key, format!("write a path on the origin, such as {example:?}"));
    let template: Template = text.trim().parse().map_err(|_| fault())?;
    let mut used: Vec<_> = template.names().collect();
    used.dedup();
    let path = sample(&template).filter(|_| used == names).ok_or_else(fault)?;
    routes.hide(text.trim().parse::<Pattern>().map_err(|_| fault())?);
    Ok((template, path))
}

/// A table of any kind. A set's has every key but `keep`.
struct AnyTable {
    table: SetTable,
    keep: Option<u32>,
}

impl AnyTable {
    fn spec(
        self,
        kind: LayerKind,
        name: &str,
        file: &File,
        routes: &mut Routes,
    ) -> Result<Spec, Invalid> {
        self.check(kind)?;
        let SetTable { load, flush, flush_every, flush_at, storage, idle, timeout } = self.table;
        let load =
            load.map(|text| hide(routes, "load", &text, &["id"], "/internal/blogs/{id}/views"));
        let flush = flush.map(|text| hide(routes, "flush", &text, &[], "/internal/views"));
        let usual = Span::secs(5).0;
        let patience = file.origin.as_ref().map_or(usual, |origin| origin.timeout().0.min(usual));
        Ok(Spec {
            kind,
            name: name.to_owned(),
            load: load.transpose()?.map(|(template, _)| template),
            flush: flush.transpose()?.map(|(_, path)| Flush {
                path,
                every: flush_every.unwrap_or(Span::secs(5)).0,
                at: flush_at.unwrap_or(100),
            }),
            storage,
            keep: self.keep,
            idle: idle.unwrap_or(Span::secs(3600)).0,
            timeout: timeout.map_or(patience, |span| span.0),
        })
    }

    fn check(&self, kind: LayerKind) -> Result<(), Invalid> {
        let table = &self.table;
        let (loads, flushes) = (table.load.is_some(), table.flush.is_some());
        let outside = |span: Option<Span>, least: u128, most: u128| {
            span.is_some_and(|span| !(least..=most).contains(&span.0.as_millis()))
        };
        let from_zero =
            "needs `load`, or after a loss of Redis's data it would post totals counted from 0";
        Invalid::first([
            (kind == LayerKind::Counter && flushes && !loads, "flush", from_zero),
            (table.flush_every.is_some() && !flushes, "flush_every", "needs `flush`"),
            (outside(table.flush_every, 10, u128::MAX), "flush_every", "must be at least \"10ms\""),
            (table.flush_at.is_some() && !flushes, "flush_at", "needs `flush`"),
            (table.flush_at == Some(0), "flush_at", "must be at least 1"),
            (table.idle.is_some() && !loads, "idle", "needs `load`: nothing else expires"),
            (outside(table.idle, 1000, u128::MAX), "idle", "must be at least \"1s\""),
            (table.timeout.is_some() && !loads && !flushes, "timeout", "needs `load` or `flush`"),
            (outside(table.timeout, 1, 60_000), "timeout", "must be from \"1ms\" to \"1m\""),
            (self.keep == Some(0), "keep", "must be at least 1"),
        ])
    }
}
