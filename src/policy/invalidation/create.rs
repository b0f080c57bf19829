//! Which ids a write teaches the filters.

use std::{
    borrow::Cow,
    collections::{BTreeSet, HashMap},
    fmt,
    sync::Arc,
};

use http::{Method, StatusCode};
use serde_json::value::RawValue;

use crate::{
    message::path,
    policy::{
        Change, FilterKey, Id, Route, Routes, Values,
        route::{Exists, id, pattern},
    },
};

/// How sure it is that a write adds an id. A create whose id can't be found opens the filter.
#[derive(Clone, Copy, Debug, PartialEq)]
enum CreateEvidence {
    Create,
    /// A POST to a collection of the same name elsewhere: `/owners/3/shops` for `/shops/{id}`.
    CreateIf201,
    /// It teaches an id only if its answer has one, as after a rename.
    Update,
}

/// One way in which a write may add an id to a filter.
#[derive(Debug)]
pub(crate) struct Creation {
    exists: Exists,
    /// The write's own parameters.
    values: Values<'static>,
    evidence: CreateEvidence,
    /// The write's path names the row itself, and not something that it belongs to.
    path_is_row: bool,
}

impl Creation {
    pub(crate) fn all(
        routes: &Routes,
        readings: &[(&Arc<Route>, Values<'static>)],
        method: &Method,
        path: &str,
    ) -> Vec<Self> {
        let loose = path::loose(path);
        let near = routes.creators().near(readings.iter().map(|(own, _)| &***own), &loose);
        Self::among(near.iter().map(|index| &routes.all()[*index]), readings, method, &loose)
    }

    pub(super) fn among<'a>(
        routes: impl Iterator<Item = &'a Arc<Route>>,
        readings: &[(&Arc<Route>, Values<'static>)],
        method: &Method,
        loose: &str,
    ) -> Vec<Self> {
        let mut all = Vec::new();
        for route in routes {
            let Some(exists) = &route.exists else { continue };
            let mut add = |values: &Values, evidence, path_is_row| {
                all.push(Self {
                    exists: exists.clone(),
                    values: values.to_static(),
                    evidence,
                    path_is_row,
                });
            };
            for (own, values) in readings {
                match *method {
                    _ if !Arc::ptr_eq(own, route) => {}
                    Method::PUT => add(values, CreateEvidence::Create, true),
                    Method::DELETE => {}
                    _ => add(values, CreateEvidence::Update, false),
                }
                if own.creates == Some(exists.key) {
                    add(values, CreateEvidence::Create, false);
                }
            }
            if method != Method::POST {
                continue;
            }
            let parent = exists.collection(&route.pattern);
            if let Some(captures) = path::stems(loose).find_map(|stem| parent.captures(stem)) {
                add(&Values::new(captures, None), CreateEvidence::Create, false);
            } else if parent
                .last_literal()
                .is_some_and(|name| loose.rsplit('/').next() == Some(name))
            {
                add(&Values::default(), CreateEvidence::CreateIf201, false);
            }
        }
        all
    }

    /// Adds the ids that the answer shows, and a doubt for each create that shows none.
    /// A Location teaches its id whatever the write's own path was.
    pub(crate) fn teach(
        all: &[Self],
        routes: &Routes,
        status: Option<StatusCode>,
        locations: &[String],
        body: Option<&[u8]>,
        mut change: Change,
    ) -> Change {
        let fields: Fields =
            body.and_then(|body| serde_json::from_slice(body).ok()).unwrap_or_default();
        let is_redirect = status.is_some_and(|status| status.is_redirection());
        let (mut found, mut guesses) = (BTreeSet::new(), BTreeSet::new());
        for (exists, values) in locations.iter().flat_map(|it| checks_at(routes, it)) {
            // A redirect may lead to a page beside the rows, such as `/shops/new`.
            let is_row = !is_redirect || has_digit(exists, &values);
            let ids = exists.ids(&values).into_iter().map(|id| (exists.key, id));
            if is_row { &mut found } else { &mut guesses }.extend(ids);
        }
        for creation in all {
            let ids = creation.ids_in_path().into_iter().chain(creation.id_in(&fields));
            found.extend(ids.map(|id| (creation.exists.key, id)));
        }
        for &(filter, id) in found.union(&guesses) {
            change = change.learn(filter, id);
        }
        let is_create = |creation: &&Self| match creation.evidence {
            CreateEvidence::Create => true,
            CreateEvidence::CreateIf201 => status == Some(StatusCode::CREATED),
            CreateEvidence::Update => false,
        };
        for creation in all.iter().filter(is_create) {
            if !found.iter().any(|(filter, _)| *filter == creation.exists.key) {
                change = change.doubt(creation.exists.key);
            }
        }
        change
    }

    fn ids_in_path(&self) -> Vec<Id> {
        if self.path_is_row { self.exists.ids(&self.values) } else { Vec::new() }
    }

    /// The id from the answer's fields. The leading parts of a composite id may come from the path.
    fn id_in(&self, fields: &Fields) -> Option<Id> {
        let template = &self.exists.id;
        field(fields, template.names().last()?)?;
        template
            .fill(|name| field(fields, name).or_else(|| self.values.only(name)))
            .map(|id| Id::of(&id))
    }
}

/// Tells the fleet that writes near a route may add ids to a filter. A sidecar whose own
/// configuration lacks that route, as in a rolling deploy, can't find those ids, so it opens the filter.
pub struct CreateShape {
    pub filter: FilterKey,
    shape: String,
}

impl CreateShape {
    pub fn all_of(route: &Route) -> impl Iterator<Item = Self> {
        let filters = route.exists.iter().map(|exists| exists.key).chain(route.creates);
        filters.map(|filter| Self { filter, shape: route.pattern.shape() })
    }

    /// None for any other kind of shape.
    pub fn parse(text: &str) -> Option<Self> {
        let (filter, shape) = text.strip_prefix("creates ")?.split_once(' ')?;
        Some(Self { filter: FilterKey(filter.parse().ok()?), shape: shape.to_owned() })
    }

    pub fn is_related(&self, path: &str) -> bool {
        path::stems(&path::loose(path)).any(|stem| pattern::is_related(&self.shape, stem))
    }
}

impl fmt::Display for CreateShape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "creates {} {}", self.filter.0, self.shape)
    }
}

/// The filters that a read of this path and query would be checked by, with its parameters.
fn checks_at<'r>(routes: &'r Routes, location: &str) -> Vec<(&'r Exists, Values<'static>)> {
    let (path, query) = location.split_once('?').unwrap_or((location, ""));
    let readings = routes.readings(path, Some(query)).into_iter();
    readings.filter_map(|(route, values)| Some((route.exists.as_ref()?, values))).collect()
}

/// Whether the last part of the id has one.
fn has_digit(exists: &Exists, values: &Values) -> bool {
    let last = exists.id.names().last().and_then(|name| values.only(name));
    last.is_some_and(|value| value.contains(|c: char| c.is_ascii_digit()))
}

/// Raw, so that a number keeps all its digits.
type Fields<'b> = HashMap<String, &'b RawValue>;

fn field<'b>(fields: &Fields<'b>, name: &str) -> Option<Cow<'b, str>> {
    id::in_json(fields.get(name)?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{config::Config, policy::Step};

    #[test]
    fn a_write_teaches_the_ids_that_it_shows_or_opens_the_filter() {
        let toml = r#"
            origin.url = "http://127.0.0.1:3000"
            filters.shops.source = "/ids"
            routes = [
                { path = "/shops/{id}", exists = { filter = "shops", id = "{id}" } },
                { path = "/import", creates = "shops" },
            ]
        "#;
        let routes = Config::from_toml(toml).unwrap().routes;
        let shops = FilterKey::of("shops");
        let (nine, doubt) = (Some(Step::Learn(shops, Id::of("9"))), Some(Step::Doubt(shops)));
        for (method, path, status, location, body, expected) in [
            ("PUT", "/shops/009", 204, "", "", nine),
            ("POST", "/shops", 201, "/shops/9", "", nine),
            ("POST", "/Shops.json", 200, "", r#"{"id": 9}"#, nine),
            ("POST", "/shops.qx", 200, "", r#"{"id": 9}"#, nine),
            ("POST", "/shops", 200, "", r#"{"shop": {"id": 9}}"#, doubt),
            ("PATCH", "/shops/8", 200, "", r#"{"id": "9"}"#, nine),
            ("PATCH", "/shops/8", 204, "", "", None),
            ("DELETE", "/shops/9", 200, "", r#"{"id": 9}"#, None),
            ("POST", "/import", 200, "", "", doubt),
            ("POST", "/anywhere", 303, "/shops/9?new=1", "", nine),
            ("POST", "/owners/3/shops", 201, "", r#"{"id": 9}"#, nine),
            ("POST", "/owners/3/shops", 201, "", "", doubt),
            ("POST", "/search/shops", 200, "", "[]", None),
            ("POST", "/orders", 201, "/orders/9", r#"{"id": 9}"#, None),
        ] {
            let readings = routes.readings(path, None);
            let all = Creation::all(&routes, &readings, &method.parse().unwrap(), path);
            let locations = Vec::from_iter((!location.is_empty()).then(|| location.to_owned()));
            let (status, body) = (StatusCode::from_u16(status).ok(), Some(body.as_bytes()));
            let change =
                Creation::teach(&all, &routes, status, &locations, body, Change::default());
            let taught = change
                .steps
                .into_iter()
                .filter(|step| matches!(step, Step::Learn(..) | Step::Doubt(_)));
            assert_eq!(Vec::from_iter(taught), Vec::from_iter(expected), "{method} {path}");
        }
    }
}
