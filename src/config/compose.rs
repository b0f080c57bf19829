//! A route's `compose` tables.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::{
    Invalid,
    file::File,
    layers::{self, DEFAULT_LIMIT, MAX_ITEMS, MAX_LIMIT, MAX_MERGED},
    route::RouteTable,
    units::Span,
};
use crate::{
    message::path,
    policy::{
        Part, PartSource, Pattern, Routes, Template,
        key::identity::USER,
        route::page::{MAX_DEPTH, Page},
    },
};

/// Limit: Parts of a composed page. The configuration is refused.
const MAX_PARTS: usize = 32;

/// One part of a page. It has one of `get`, `counter`, `count`, `set` and `list`.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct PartTable {
    /// A path whose JSON is the part, such as "/blogs/{id}". It goes through its own route.
    pub get: Option<String>,
    /// The name in `[counters]` whose value is the part.
    pub counter: Option<String>,
    /// The name in `[sets]` whose number of members is the part.
    pub count: Option<String>,
    /// The name in `[sets]` that is asked for `member`. The part is true or false.
    pub set: Option<String>,
    /// The name in `[lists]` whose first items are the part.
    pub list: Option<String>,
    /// Which counter, set or list, such as "{id}".
    pub id: Option<String>,
    /// With `set`: the member to look for, such as "{user}", which comes from `[auth]`.
    pub member: Option<String>,
    /// With `list`: how many items, at most 1000. Default: 20.
    pub limit: Option<usize>,
    /// With `list`: other lists to merge it with, each as NAME/ID, such as "posts/{id}".
    pub with: Vec<String>,
    /// Default: the route's `timeout`; without one, "1s" if there is a `fallback`, else `origin.timeout`.
    pub timeout: Option<Span>,
    /// Replaces the part if it fails. Without one, the page fails.
    pub fallback: Option<Value>,
}

pub(super) fn page(
    route: &RouteTable,
    pattern: &Pattern,
    file: &File,
) -> Result<Option<Page>, Invalid> {
    if route.compose.len() > MAX_PARTS {
        return Err(Invalid::new("compose", format!("a page has at most {MAX_PARTS} parts")));
    }
    let part = |(name, table): (&String, &PartTable)| {
        layers::check_name(name).map_err(|cause| Invalid::new(name, cause))?;
        PartReader { table, route, pattern, file }.part(name).map_err(|invalid| invalid.under(name))
    };
    let parts: Result<Vec<_>, _> = route.compose.iter().map(part).collect();
    let parts = parts.map_err(|invalid| invalid.under("compose"))?;
    Ok((!parts.is_empty()).then_some(Page { parts }))
}

struct PartReader<'a> {
    table: &'a PartTable,
    route: &'a RouteTable,
    pattern: &'a Pattern,
    file: &'a File,
}

impl PartReader<'_> {
    fn part(&self, name: &str) -> Result<Part, Invalid> {
        let table = self.table;
        let source = self.source()?;
        Invalid::first([
            (table.id.is_some() && table.get.is_some(), "id", "doesn't go with `get`"),
            (table.member.is_some() && table.set.is_none(), "member", "goes only with `set`"),
            (table.limit.is_some() && table.list.is_none(), "limit", "goes only with `list`"),
            (!table.with.is_empty() && table.list.is_none(), "with", "goes only with `list`"),
            (table.timeout.is_some_and(|span| span.0.is_zero()), "timeout", "must be above zero"),
        ])?;
        let origin = self.file.origin.as_ref().filter(|_| table.fallback.is_none());
        let timeout =
            table.timeout.or(self.route.timeout).or(origin.map(|origin| origin.timeout()));
        Ok(Part {
            name: name.to_owned(),
            source,
            timeout: timeout.map_or(Duration::from_secs(1), |span| span.0),
            fallback: table.fallback.as_ref().map(Value::to_string),
        })
    }

    fn source(&self) -> Result<PartSource, Invalid> {
        let (table, file) = (self.table, self.file);
        let id = || self.template("id", &table.id);
        let layer = |key, plural, name: &String, is_known: bool| match is_known {
            true => Ok(name.clone()),
            false => Err(Invalid::new(key, format!("there is no [{plural}.{name}]"))),
        };
        let set = |key, name| layer(key, "sets", name, file.sets.contains_key(name));
        match (&table.get, &table.counter, &table.count, &table.set, &table.list) {
            (Some(_), None, None, None, None) => {
                let template = self.template("get", &table.get)?;
                match layers::sample(&template) {
                    Some(_) => Ok(PartSource::Get(template)),
                    None => Err(Invalid::new("get", "write a path, such as \"/blogs/{id}\"")),
                }
            }
            (None, Some(name), None, None, None) => Ok(PartSource::Counter {
                layer: layer("counter", "counters", name, file.counters.contains_key(name))?,
                id: id()?,
            }),
            (None, None, Some(name), None, None) => {
                Ok(PartSource::Count { layer: set("count", name)?, id: id()? })
            }
            (None, None, None, Some(name), None) => Ok(PartSource::Flag {
                layer: set("set", name)?,
                id: id()?,
                member: self.template("member", &table.member)?,
            }),
            (None, None, None, None, Some(name)) => match table.limit.unwrap_or(DEFAULT_LIMIT) {
                limit @ 1..=MAX_LIMIT => Ok(PartSource::List {
                    layer: layer("list", "lists", name, file.lists.contains_key(name))?,
                    id: id()?,
                    limit,
                    with: self.merged_lists(limit)?,
                }),
                _ => Err(Invalid::new("limit", format!("must be from 1 to {MAX_LIMIT}"))),
            },
            _ => Err(Invalid::new(
                "get",
                "a part has exactly one of get, counter, count, set and list",
            )),
        }
    }

    fn merged_lists(&self, limit: usize) -> Result<Vec<(String, Template)>, Invalid> {
        let (with, fault) = (&self.table.with, |cause: String| Invalid::new("with", cause));
        let most = MAX_MERGED.min(MAX_ITEMS / limit);
        if 1 + with.len() > most {
            return Err(fault(format!("with a limit of {limit}, at most {most} lists are merged")));
        }
        let list = |text: &String| match text.split_once('/') {
            Some((name, id)) if self.file.lists.contains_key(name) => {
                Ok((name.to_owned(), self.template("with", &Some(id.to_owned()))?))
            }
            Some((name, _)) => Err(fault(format!("there is no [lists.{name}]"))),
            None => Err(fault("write each list as NAME/ID, such as \"posts/{id}\"".into())),
        };
        with.iter().map(list).collect()
    }

    fn template(&self, key: &str, text: &Option<String>) -> Result<Template, Invalid> {
        let fault = |cause: &str| Invalid::new(key, cause);
        let text = text.as_deref().map(str::trim).filter(|text| !text.is_empty());
        let template: Template = text
            .ok_or_else(|| fault("this part needs one"))?
            .parse()
            .map_err(|cause: String| fault(&cause))?;
        template
            .names()
            .try_for_each(|name| self.check_placeholder(name))
            .map_err(|cause| fault(&cause))?;
        Ok(template)
    }

    fn check_placeholder(&self, name: &str) -> Result<(), String> {
        match (name, self.route.check_parameter(self.pattern, name)) {
            (USER, Ok(())) => {
                Err("{user} comes only from [auth]: rename the route's parameter".into())
            }
            (USER, Err(_)) if self.file.auth.is_none() => Err("{user} needs [auth]".into()),
            (USER, Err(_)) => Ok(()),
            (_, checked) => checked,
        }
    }
}

/// The checks of pages that need all routes and internal paths, and so run after those are built.
pub(super) fn check(file: &File, routes: &Routes) -> Result<(), Invalid> {
    for (index, table) in file.routes.iter().enumerate() {
        if !table.compose.is_empty() {
            check_keys(table)
                .and_then(|()| check_nesting(routes, &mut vec![index]))
                .map_err(|invalid| invalid.under(index).under("routes"))?;
        }
    }
    Ok(())
}

fn check_keys(table: &RouteTable) -> Result<(), Invalid> {
    let keys = [
        ("ttl", table.ttl.is_some()),
        ("stale", table.stale.is_some()),
        ("stale_if_error", table.stale_if_error.is_some()),
        ("not_found_ttl", table.not_found_ttl.is_some()),
        ("jitter", table.jitter.is_some()),
        ("credentials", table.credentials.is_some()),
        ("depends_on", !table.depends_on.is_empty()),
        ("share_by", table.share_by.is_some()),
        ("override_private", table.override_private.is_some()),
        ("cache", table.cache == Some(true)),
        ("cache_methods", table.cache_methods.is_some()),
        ("shadow", table.shadow == Some(true)),
        ("verify", table.verify.is_some()),
        ("max_concurrent", table.max_concurrent.is_some()),
    ];
    let cause = "a composed page is never fetched or stored: set this on the routes of its parts";
    Invalid::first(keys.map(|(key, is_set)| (is_set, key, cause)))
}

/// Follows the `get` parts of the last route on `trail`.
fn check_nesting(routes: &Routes, trail: &mut Vec<usize>) -> Result<(), Invalid> {
    let page_of = |index: usize| routes.all().get(index)?.page.as_ref();
    for part in trail.last().and_then(|last| page_of(*last)).iter().flat_map(|page| &page.parts) {
        let fault = |cause: String| Invalid::new(&part.name, cause).under("compose");
        let PartSource::Get(template) = &part.source else { continue };
        let Some(target) = layers::sample(template) else { continue };
        if routes.is_internal(target.path()) {
            return Err(fault(format!("{template} is a path that only Seawall itself may call")));
        }
        let inner = routes.find(&path::normal(target.path()), None).map(|(index, _)| index);
        let Some(inner) = inner.filter(|index| page_of(*index).is_some()) else { continue };
        let is_cycle = trail.contains(&inner);
        trail.push(inner);
        if is_cycle || trail.len() > MAX_DEPTH {
            let paths: Vec<_> = trail.iter().map(|index| &*routes.all()[*index].path).collect();
            let what = if is_cycle {
                "form a cycle".into()
            } else {
                format!("lie more than {MAX_DEPTH} deep")
            };
            return Err(fault(format!("these pages {what}: {}", paths.join(" > "))));
        }
        check_nesting(routes, trail).map_err(|invalid| fault(invalid.cause))?;
        trail.pop();
    }
    Ok(())
}
