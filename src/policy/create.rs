//! Which ids a write teaches the filters.

use std::{borrow::Cow, collections::HashMap, sync::Arc};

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

    pub fn teach(
        all: &[Self],
        routes: &Routes,
        locations: &[String],
        body: Option<&[u8]>,
        mut change: Change,
    ) -> Change {
        let mut found: Vec<(FilterKey, Id)> = Vec::new();
        for location in locations.iter().filter(|_| !all.is_empty()) {
            let (path, query) = location.split_once('?').unwrap_or((location, ""));
            for (route, values) in routes.readings(path, Some(query)) {
                found.extend(
                    route
                        .exists
                        .as_ref()
                        .and_then(|exists| Some((exists.key, exists.id(&values)?))),
                );
            }
        }
        let fields: Fields =
            body.and_then(|body| serde_json::from_slice(body).ok()).unwrap_or_default();
        for creation in all {
            let in_path = creation.exists.id(&creation.values).filter(|_| creation.path_is_row);
            found.extend(
                in_path
                    .into_iter()
                    .chain(creation.id_in(&fields))
                    .map(|id| (creation.exists.key, id)),
            );
        }
        found.sort_unstable();
        found.dedup();

        let mut unknown: Vec<_> = all
            .iter()
            .filter(|creation| creation.is_create)
            .map(|creation| creation.exists.key)
            .collect();
        unknown.retain(|filter| !found.iter().any(|(known, _)| known == filter));
        change = found.into_iter().fold(change, |change, (filter, id)| change.learn(filter, id));
        unknown.into_iter().fold(change, Change::doubt)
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

/// Raw, so that a number keeps all its digits.
type Fields<'b> = HashMap<String, &'b RawValue>;

fn field<'b>(fields: &Fields<'b>, name: &str) -> Option<Cow<'b, str>> {
    id::in_json(fields.get(name)?)
}
