//! The operations that a request will run.

use std::{collections::BTreeSet, sync::Arc};

use serde_json::{Map, Value};

use super::{Document, Request};
use crate::policy::{Digest, Route, Values};

/// Limit: Values of a GraphQL variable in a tag. The tag stands for every value.
const MAX_VALUES: usize = 100;

#[derive(Debug, Default)]
pub(crate) struct Selection {
    pub is_write: bool,
    /// Stands in the key for the request's body, or its GraphQL parameters.
    pub digest: u128,
    fields: BTreeSet<String>,
    /// For each operation, an object of those that may fill a tag.
    variables: Vec<Value>,
}

impl Selection {
    /// `documents` has one for each operation. None if it is unclear what the origin will run.
    pub(crate) fn of(request: &Request, documents: &[Arc<Document>]) -> Option<Self> {
        let (mut selection, mut digest) = (Self::default(), Digest::new(b'Q'));
        digest.number(request.is_batch.into());
        for (sent, document) in request.operations.iter().zip(documents) {
            let operation = document.operation(sent.name.as_deref())?;
            let given = sent.variables.as_ref().map_or("{}", |it| it.get());
            // Some origins take variables as JSON in a string. Then not even the defaults are sure.
            let given = serde_json::from_str::<Map<_, _>>(given).ok();
            let values = given.into_iter().flat_map(|mut given| {
                operation.variables.iter().map(move |(name, default)| {
                    (name.clone(), given.remove(name).unwrap_or_else(|| default.clone()))
                })
            });
            selection.variables.push(Value::Object(values.collect()));
            selection.fields.extend(operation.fields.iter().cloned());
            selection.is_write |= !operation.is_query;
            sent.add_to(&mut digest);
        }
        Some(Self { digest: digest.wide(), ..selection })
    }

    pub(crate) fn is_within(&self, route: &Route) -> bool {
        !self.fields.is_empty() && self.fields.iter().all(|it| route.graphql_fields.contains(it))
    }

    pub(crate) fn overlaps(&self, route: &Route) -> bool {
        route.graphql_fields.iter().any(|field| self.fields.contains(field))
    }

    /// Adds the variables that the route's tags name. Without a selection, those tags go wide.
    pub(crate) fn fill<'a>(this: Option<&Self>, route: &Route, values: &Values<'a>) -> Values<'a> {
        // A tag can't be filled from two lists, and a field of `[auth]` may be one.
        let most = if route.caller_names.is_empty() { MAX_VALUES } else { 1 };
        values.with(&route.variable_names, |name| {
            this.and_then(|it| it.texts(name)).filter(|it| it.len() <= most).unwrap_or_default()
        })
    }

    /// The values of `id` or `input.id`, unless an operation lacks one.
    fn texts(&self, name: &str) -> Option<Vec<String>> {
        let mut texts = Vec::new();
        for variables in &self.variables {
            let items = match name.split('.').try_fold(variables, |value, key| value.get(key))? {
                Value::Array(items) if !items.is_empty() => &items[..],
                single => std::slice::from_ref(single),
            };
            for item in items {
                texts.push(match item {
                    Value::String(text) => text.clone(),
                    Value::Number(number) if !number.is_f64() => number.to_string(),
                    Value::Bool(flag) => flag.to_string(),
                    _ => return None,
                });
            }
        }
        Some(texts)
    }
}
