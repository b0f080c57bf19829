//! Which ids a write teaches the filters.

use std::{
    borrow::Cow,
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use http::Method;
use serde_json::value::RawValue;

use super::{
    change::Change,
    id::{self, FilterKey, Id},
    params::Values,
    path,
    route::{Exists, Route},
    routes::Routes,
};

/// One way in which a write may add an id to a filter.
pub struct Creation {
    exists: Exists,
    /// The write's own parameters.
    values: Values<'static>,
    /// A create must find its id. Other writes teach one only if their answer has it.
    is_create: bool,
    /// The write's path names the row itself, and not something that it belongs to.
    path_is_row: bool,
}

impl Creation {
    pub fn all(
        routes: &Routes,
        readings: &[(&Arc<Route>, Values<'static>)],
        method: &Method,
        path: &str,
    ) -> Vec<Self> {
        let mut all = Vec::new();
        let is_put = method == Method::PUT;
        let loose = path::loose(path);
        for route in routes.all() {
            let Some(exists) = &route.exists else { continue };
            let mut add = |values: &Values, is_create, path_is_row| {
                all.push(Self {
                    exists: exists.clone(),
                    values: values.to_static(),
                    is_create,
                    path_is_row,
                });
            };
            for (own, values) in readings {
                if Arc::ptr_eq(own, route) && method != Method::DELETE {
                    add(values, is_put, is_put);
                }
                if own.creates == Some(exists.key) {
                    add(values, true, false);
                }
            }
            let parent = route.pattern.parent_of(&exists.id.names().collect::<Vec<_>>());
            if let Some(captures) = parent.captures(&loose).filter(|_| method == Method::POST) {
                add(&Values::new(captures, None), true, false);
            }
        }
        all
    }

    /// Adds the ids that the answer shows, and a doubt for each create that shows none.
    pub fn teach(
        all: &[Self],
        routes: &Routes,
        locations: &[String],
        body: Option<&[u8]>,
        mut change: Change,
    ) -> Change {
        let fields: Fields =
            body.and_then(|body| serde_json::from_slice(body).ok()).unwrap_or_default();
        let mut found = BTreeSet::new();
        for location in locations {
            found.extend(ids_at(routes, location));
        }
        for creation in all {
            let ids = creation.ids_in_path().into_iter().chain(creation.id_in(&fields));
            found.extend(ids.map(|id| (creation.exists.key, id)));
        }
        for &(filter, id) in &found {
            change = change.learn(filter, id);
        }
        for creation in all.iter().filter(|creation| creation.is_create) {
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

/// The ids that a read of this path and query would be checked by.
fn ids_at(routes: &Routes, location: &str) -> Vec<(FilterKey, Id)> {
    let (path, query) = location.split_once('?').unwrap_or((location, ""));
    let mut ids = Vec::new();
    for (route, values) in routes.readings(path, Some(query)) {
        let Some(exists) = &route.exists else { continue };
        ids.extend(exists.ids(&values).into_iter().map(|id| (exists.key, id)));
    }
    ids
}

/// Raw, so that a number keeps all its digits.
type Fields<'b> = HashMap<String, &'b RawValue>;

fn field<'b>(fields: &Fields<'b>, name: &str) -> Option<Cow<'b, str>> {
    id::in_json(fields.get(name)?)
}
