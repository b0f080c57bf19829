//! One route's settings, validated and with the defaults filled in.

pub mod health;
pub(crate) mod id;
pub(crate) mod page;
pub(crate) mod params;
pub(crate) mod pattern;
pub(crate) mod routes;
pub(crate) mod template;
pub(crate) mod tree;

use std::time::Duration;

use http::{HeaderName, Method};
use schemars::JsonSchema;
use serde::Deserialize;

use self::page::Page;
use super::{
    FilterKey, Id, Identity, ParamRule, Pattern, Tag, TagName, Template, Values,
    freshness::difference::Field,
    invalidation::{scope, tag::Lineage},
    key::graphql::is_graphql_path,
};
use crate::system::Millis;

/// Announced with its routes' shapes by a sidecar that keeps per-user entries or verdicts, so that
/// writers know to purge by credentials.
pub(crate) const CREDENTIALS_SHAPE: &str = "credentials";

/// Announced by a sidecar that learns, so that purges by path name learned entries too.
pub(crate) const LEARNED_SHAPE: &str = "learned";

/// What a request that carries credentials gets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Credentials {
    #[default]
    Bypass,
    Strip,
    PerUser,
    Authenticated,
}

// From the narrowest to the widest.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Deserialize,
    JsonSchema,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum OnWrite {
    None,
    Own,
    Path,
    #[default]
    Ancestors,
    All,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LimitBy {
    Ip,
    User,
    Route,
    Header(HeaderName),
}

#[derive(Clone, Debug)]
pub struct Limit {
    pub count: u32,
    pub window: Duration,
    pub by: LimitBy,
}

#[derive(Clone, Debug)]
pub struct Exists {
    pub filter: String,
    pub key: FilterKey,
    pub id: Template,
}

impl Exists {
    /// Where a POST adds a row, given the route's pattern: `/shops` for `/shops/{id}/reviews`.
    pub fn collection(&self, pattern: &Pattern) -> Pattern {
        pattern.parent_of(&self.id.names().collect::<Vec<_>>())
    }

    /// Several if a query parameter is repeated: origins differ in which value they take.
    pub fn ids(&self, values: &Values) -> Vec<Id> {
        let texts = values.fill_each(&self.id, |value| value.into());
        let mut ids: Vec<_> = texts.iter().map(|text| Id::of(text)).collect();
        ids.dedup();
        ids
    }
}

/// Without `ttl`, the origin's headers decide, and the other spans apply where they say nothing.
#[derive(Clone, Copy, Debug, Default)]
pub struct Expiry {
    pub ttl: Option<Millis>,
    pub stale: Millis,
    pub stale_if_error: Millis,
    pub not_found_ttl: Millis,
    /// The largest share that is taken off a lifetime.
    pub jitter: f64,
}

/// Names, of which each may end in `*`.
#[derive(Clone, Debug, Default)]
pub struct Names(pub Vec<String>);

impl Names {
    pub fn has_exactly(&self, name: &str) -> bool {
        self.0.iter().any(|known| known == name)
    }

    pub fn contains(&self, name: &str) -> bool {
        self.0.iter().any(|known| name_matches(known, name))
    }
}

pub(crate) fn name_matches(known: &str, name: &str) -> bool {
    known.strip_suffix('*').map_or(known == name, |prefix| name.starts_with(prefix))
}

#[derive(Clone, Debug, Default)]
pub struct Route {
    /// The template as written.
    pub path: String,
    /// The route's name in metrics and logs.
    pub label: String,
    pub pattern: Pattern,
    /// A hash of all that decides how entries are shared, tagged and aged.
    pub fingerprint: u64,

    pub cache: bool,
    /// Whether entries take their tags from the SQL that made them.
    pub learn: bool,
    pub cache_methods: Vec<Method>,
    /// If there are any, the route takes only the GraphQL operations within these root fields.
    pub graphql_fields: Vec<String>,
    /// The indexes of the routes with `graphql_fields` that have this plain route's path.
    pub field_routes: Vec<usize>,
    pub ask_for_documents: bool,
    pub expiry: Expiry,
    pub credentials: Credentials,
    /// The fields of `[auth]` in which callers must agree to share an entry.
    pub share_by: Vec<String>,
    pub override_private: bool,
    pub ignore_query: Names,
    pub ignore_headers: Names,
    pub ignore_cookies: Names,

    pub params: Vec<ParamRule>,
    pub exists: Option<Exists>,
    pub limit: Option<Limit>,
    pub timeout: Option<Duration>,
    pub max_concurrent: Option<usize>,

    pub tags: Vec<Template>,
    pub depends_on: Vec<Template>,
    pub invalidates: Vec<Template>,
    /// The names in those three that `[auth]` fills: `user` and fields.
    pub caller_names: Vec<String>,
    /// The names in those three that GraphQL variables fill.
    pub variable_names: Vec<String>,
    pub invalidate_again: Option<Duration>,
    pub on_write: OnWrite,
    pub creates: Option<FilterKey>,

    /// What a read gets in place of the origin's answer.
    pub page: Option<Page>,

    pub shadow: bool,
    /// The share of hits that are compared with the origin.
    pub verify: f64,
    pub ignore_fields: Vec<Field>,
}

impl Route {
    /// False for the catch-all, and for what stands in for a route where none matches.
    pub fn is_named(&self) -> bool {
        !self.path.is_empty() && !self.pattern.is_catch_all()
    }

    /// Whether requests for this path are read as GraphQL before they are planned.
    pub(crate) fn reads_graphql(&self, path: &str) -> bool {
        !self.field_routes.is_empty()
            || (self.cache_methods.contains(&Method::POST)
                && (self.ask_for_documents || is_graphql_path(path)))
    }

    pub fn has_ttl(&self) -> bool {
        self.expiry.ttl.is_some()
    }

    /// Whether its entries are compared with the origin's answers.
    pub fn is_audited(&self) -> bool {
        self.cache && (self.shadow || self.learn || self.verify > 0.0)
    }

    pub fn check_params(&self, values: &Values) -> Result<(), String> {
        self.params.iter().try_for_each(|rule| rule.check(values))
    }

    /// A scope for the purge of one of this route's entries.
    pub fn scope(&self) -> Tag {
        Tag::shape(&self.pattern.shape())
    }

    /// The templates of the tags that its entries carry.
    pub fn carried(&self) -> impl Iterator<Item = &Template> {
        self.tags.iter().chain(&self.depends_on)
    }

    /// Adds to a read's values what holds for every caller who gets its entry.
    pub(crate) fn entry_values<'a>(
        &self,
        values: &Values<'a>,
        user: Option<&Identity>,
    ) -> Values<'a> {
        let is_common = |name: &str| {
            self.credentials == Credentials::PerUser || self.share_by.iter().any(|it| it == name)
        };
        values.with(&self.caller_names, |name| {
            user.filter(|_| is_common(name)).map(|user| user.values(name)).unwrap_or_default()
        })
    }

    /// The tags that a write here purges.
    pub(crate) fn purged_names(&self, values: &Values, writer: Option<&Identity>) -> Vec<TagName> {
        let values = values.with(&self.caller_names, |name| {
            writer.map(|writer| writer.values(name)).unwrap_or_default()
        });
        self.tags.iter().chain(&self.invalidates).flat_map(|it| values.tags(it)).collect()
    }

    /// The tags that an entry has from its path and route. `values` come from `entry_values`.
    pub fn entry_tags(&self, path: &str, values: &Values, not_found: bool) -> Vec<Tag> {
        let lineage = Lineage::of(path);
        let mut tags = Vec::with_capacity(16);
        match self.learn {
            true => tags.extend(lineage.entry_tags(false).map(Tag::when_learned)),
            false => tags.extend(lineage.entry_tags(not_found).chain([Tag::ANY_WRITE])),
        }
        tags.extend(scope::entry_scopes(&self.pattern.shape(), &lineage));
        let names = self.carried().flat_map(|template| values.tags(template));
        tags.extend(names.flat_map(|name| name.carried()));
        if let Some(exists) = self.exists.as_ref().filter(|_| not_found) {
            let ids = exists.ids(values).into_iter().map(Some).chain([None]);
            tags.extend(ids.map(|id| Tag::missing(exists.key, id)));
        }
        tags
    }
}
