//! GraphQL over HTTP: by GET, or as JSON by POST.
//!
//! Origins differ in what they make of a repeated or unknown field, so such a request isn't read.

use std::collections::BTreeMap;

use http::{Method, request::Parts};
use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use super::{DocumentHash, reply};
use crate::{
    message::headers,
    policy::{Digest, key::graphql::may_hide_a_write},
};

pub(crate) const PARAMETERS: [&str; 4] = ["query", "operationName", "variables", "extensions"];
/// Limit: GraphQL operations in a batch. The route without `graphql_fields` takes it.
const MAX_BATCH: usize = 32;

pub(crate) struct Request {
    pub operations: Vec<Sent>,
    pub(super) is_batch: bool,
}

/// One operation, as its client sent it.
pub(crate) struct Sent {
    pub text: Option<String>,
    /// That of `text`, or else the one that the client names.
    pub hash: DocumentHash,
    pub is_persisted: bool,
    /// The client names another hash than that of its text.
    pub is_forged: bool,
    pub(super) name: Option<String>,
    pub(super) variables: Option<Box<RawValue>>,
    other_extensions: Extensions,
}

type Extensions = BTreeMap<String, Box<RawValue>>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Fields {
    query: Option<String>,
    operation_name: Option<String>,
    variables: Option<Box<RawValue>>,
    extensions: Option<Box<RawValue>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct KnownExtensions {
    persisted_query: Option<PersistedQuery>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct PersistedQuery {
    version: u8,
    sha256_hash: String,
}

impl Request {
    pub(crate) fn read(head: &Parts, body: &[u8]) -> Option<Self> {
        let mut in_url = [const { None }; PARAMETERS.len()];
        for (name, value) in form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes())
        {
            let Some(at) = PARAMETERS.iter().position(|it| it.eq_ignore_ascii_case(&name)) else {
                continue;
            };
            if name != PARAMETERS[at] || in_url[at].replace(value.into_owned()).is_some() {
                return None;
            }
        }
        match in_url {
            [query, operation_name, variables, extensions] if head.method != Method::POST => {
                let json = |text: Option<String>| text.map(RawValue::from_string).transpose().ok();
                let (variables, extensions) = (json(variables)?, json(extensions)?);
                let sent = Sent::of(Fields { query, operation_name, variables, extensions })?;
                Some(Self { operations: vec![sent], is_batch: false })
            }
            // Some clients repeat the operation's name in the URL, for the logs.
            [None, name, None, None] => Self::posted(head, body).filter(|request| {
                name.is_none() || request.operations.iter().all(|sent| sent.name == name)
            }),
            _ => None,
        }
    }

    fn posted(head: &Parts, body: &[u8]) -> Option<Self> {
        if headers::media_type(&head.headers) != "application/json" || may_hide_a_write(head, body)
        {
            return None;
        }
        let is_batch = body.trim_ascii_start().starts_with(b"[");
        let all: Vec<Fields> = match is_batch {
            true => serde_json::from_slice(body).ok()?,
            false => vec![serde_json::from_slice(body).ok()?],
        };
        if !(1..=MAX_BATCH).contains(&all.len()) {
            return None;
        }
        Some(Self { operations: all.into_iter().map(Sent::of).collect::<Option<_>>()?, is_batch })
    }

    /// The reply that has the client send its documents. None if it has sent one, since that
    /// operation of the batch must run.
    pub(crate) fn not_found(&self) -> Option<Value> {
        self.operations.iter().all(|sent| sent.text.is_none()).then(|| match self.is_batch {
            true => vec![reply::not_found(); self.operations.len()].into(),
            false => reply::not_found(),
        })
    }
}

impl Sent {
    fn of(fields: Fields) -> Option<Self> {
        let extensions = fields.extensions.as_deref().map_or("{}", RawValue::get);
        let known: KnownExtensions = serde_json::from_str(extensions).ok()?;
        let mut other_extensions: Extensions = serde_json::from_str(extensions).ok()?;
        other_extensions.remove("persistedQuery");
        let named = match known.persisted_query {
            Some(PersistedQuery { version: 1, sha256_hash }) => {
                Some(DocumentHash::parse(&sha256_hash)?)
            }
            Some(_) => return None,
            None => None,
        };
        let text = fields.query.filter(|text| !text.is_empty());
        let hash = text.as_deref().map(DocumentHash::of).or_else(|| named.clone())?;
        Some(Self {
            is_persisted: named.is_some(),
            is_forged: named.is_some_and(|named| named != hash),
            text,
            hash,
            name: fields.operation_name.filter(|name| !name.is_empty()),
            variables: fields.variables,
            other_extensions,
        })
    }

    /// Adds all that decides the answer. A document and its hash add the same.
    pub(super) fn add_to(&self, digest: &mut Digest) {
        let extensions = self.other_extensions.iter();
        digest
            .field(self.hash.as_str())
            .list(&self.name)
            .list(self.variables.as_deref().map(RawValue::get))
            .list(extensions.flat_map(|(name, value)| [name.as_str(), value.get()]));
    }
}
