//! One `[[routes]]` table.

use std::collections::BTreeMap;

use http::{HeaderName, Method};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Invalid,
    compose::{self, PartTable},
    file::File,
    guards::{ExistsTable, LimitTable, ParamTable},
    units::{Allowance, Share, Span},
};
use crate::policy::{
    clock::millis,
    difference::Field,
    digest::Digest,
    headers::{self, Role},
    id::FilterKey,
    pattern::Pattern,
    route::{Credentials, Exists, Expiry, Names, OnWrite, Route},
    template::Template,
};

const MAX_PARAMETERS: usize = 20;
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RouteTable {
    /// Such as "/shops/{id}". `{*rest}` matches a tail. A trailing slash makes no difference. Not in `[defaults]`.
    pub path: Option<String>,
    /// How long an entry is fresh. Without it, the route follows the origin's headers.
    pub ttl: Option<Allowance>,
    /// How long after `ttl` an entry is served at once while it is refreshed. Default: as `ttl`.
    pub stale: Option<Allowance>,
    /// How long after `ttl` an entry is served if the origin fails. Default: "5m", or "0s" where `stale` is set to "0s" or there is no `ttl`.
    pub stale_if_error: Option<Allowance>,
    /// How long a 404 or 410 is kept. Default: "30s", or `ttl` if that is less.
    pub not_found_ttl: Option<Span>,
    /// Up to this share is taken off each lifetime at random. Default: "10%", or "0%" without `ttl`.
    pub jitter: Option<Share>,
    /// What a request with credentials gets. Default: "bypass".
    pub credentials: Option<Credentials>,
    /// Store answers that the origin marks `private` or `no-store`. Default: false.
    pub override_private: Option<bool>,
    /// false makes a route for limits, invalidation or exemption only. Default: true.
    pub cache: Option<bool>,
    /// Add "POST" or "QUERY" where it is a query, to cache by body. Default: ["GET"].
    pub cache_methods: Option<Vec<String>>,
    /// Query parameters to leave out of the key and of the fetch. A name may end in `*`.
    pub ignore_query: Vec<String>,
    /// More neutral headers: sent on, and not keyed. A name may end in `*`.
    pub ignore_headers: Vec<String>,
    /// More cookies that are no credential. They are left out of the fetch. A name may end in `*`.
    pub ignore_cookies: Vec<String>,

    /// Rules for path and query parameters, by name. Not in `[defaults]`.
    pub params: BTreeMap<String, ParamTable>,
    /// Refuse reads of ids that a filter rules out. Not in `[defaults]`.
    pub exists: Option<ExistsTable>,
    /// A fleet-wide rate limit, which counts hits too.
    pub limit: Option<LimitTable>,
    /// Replaces `origin.timeout` on this route.
    pub timeout: Option<Span>,
    /// The most requests of this route that may await the origin's head.
    pub max_concurrent: Option<usize>,

    /// Tags of this route's entries, such as "shop:{id}". A write here purges them. Not in `[defaults]`.
    pub tags: Vec<String>,
    /// More tags that a write here purges. Not in `[defaults]`.
    pub invalidates: Vec<String>,
    /// Repeat a write's purge after this long, for origins that read from lagging replicas.
    pub invalidate_again: Option<Span>,
    /// Which paths a write purges: "path" spares its ancestors, and "none" leaves only tags. Default: "ancestors".
    pub on_write: Option<OnWrite>,
    /// The filter to which a write here adds an id. Not in `[defaults]`.
    pub creates: Option<String>,

    /// Makes the route a page: a JSON object of these parts, by name. Not in `[defaults]`.
    pub compose: BTreeMap<String, PartTable>,

    /// Answer every request from the origin, and report what caching and the guards would have done. Default: false.
    pub shadow: Option<bool>,
    /// The share of hits that are fetched again in the background, compared, and repaired if they differ. Default: "0%".
    pub verify: Option<Share>,
    /// JSON fields that `shadow` and `verify` don't compare: a name at any depth, or a pointer such as "/items/*/seen_at".
    pub ignore_fields: Vec<String>,
}

impl RouteTable {
    pub(super) fn route(&self, file: &File) -> Result<Route, Invalid> {
        let path = self
            .path
            .as_deref()
            .map(str::trim)
            .ok_or_else(|| Invalid::new("path", "each route needs one"))?;
        if path.contains(['?', '#']) {
            return Err(Invalid::new(
                "path",
                "takes no query: put rules for query parameters in params",
            ));
        }
        if path.split('/').any(|segment| segment.starts_with([':', '<', '*'])) {
            return Err(Invalid::new("path", "write a parameter as {id}, and a tail as {*rest}"));
        }
        let pattern: Pattern = path.parse().map_err(|cause| Invalid::new("path", cause))?;
        let is_name =
            |name: &str| name.chars().all(|c| c.is_alphanumeric() || matches!(c, '_' | '-'));
        if !pattern.names().all(is_name) || path.contains("{ ") || path.contains(" }") {
            return Err(Invalid::new(
                "path",
                "a parameter is only a name, as in {id}: put its type in params",
            ));
        }
        if path.matches('{').count() > MAX_PARAMETERS {
            return Err(Invalid::new(
                "path",
                format!("may have at most {MAX_PARAMETERS} parameters"),
            ));
        }
        if self.credentials == Some(Credentials::Authenticated) && file.auth.is_none() {
            return Err(Invalid::new("credentials", "\"authenticated\" needs [auth]"));
        }
        if self.timeout.is_some_and(|span| span.0.is_zero()) {
            return Err(Invalid::new("timeout", "must be above zero"));
        }
        if self.max_concurrent == Some(0) {
            return Err(Invalid::new("max_concurrent", "must be at least 1"));
        }
        let template = |key: &str, text: &String| {
            self.template(&pattern, text).map_err(|cause| Invalid::new(key, cause))
        };
        let templates = |key, texts: &[String]| {
            texts.iter().map(|text| template(key, text)).collect::<Result<Vec<_>, _>>()
        };
        let filter = |key: &str, name: &String| match file.filters.contains_key(name) {
            true => Ok(FilterKey::of(name)),
            false => Err(Invalid::new(key, format!("there is no [filters.{name}]"))),
        };
        let exists = |table: &ExistsTable| {
            let id = template("id", &table.id)?;
            if id.names().next().is_none() {
                return Err(Invalid::new("id", "must name a parameter, as \"{id}\" does"));
            }
            Ok(Exists { filter: table.filter.clone(), key: filter("filter", &table.filter)?, id })
        };
        let rule = |(name, table): (&String, &ParamTable)| {
            table.rule(name).map_err(|invalid| invalid.under(name).under("params"))
        };

        let mut route = Route {
            path: path.to_owned(),
            label: path.to_owned(),
            fingerprint: 0,
            cache: self.cache.unwrap_or(true) && self.compose.is_empty(),
            cache_methods: self.methods()?,
            expiry: self.expiry(),
            credentials: self.credentials.unwrap_or_default(),
            override_private: self.override_private.unwrap_or(false),
            ignore_query: Names(self.ignore_query.clone()),
            ignore_headers: self.ignored_headers()?,
            ignore_cookies: Names(self.ignore_cookies.clone()),
            params: self.params.iter().map(rule).collect::<Result<_, _>>()?,
            exists: self
                .exists
                .as_ref()
                .map(exists)
                .transpose()
                .map_err(|invalid| invalid.under("exists"))?,
            limit: self
                .limit
                .as_ref()
                .map(|table| table.limit(file))
                .transpose()
                .map_err(|invalid| invalid.under("limit"))?,
            timeout: self.timeout.map(|span| span.0),
            max_concurrent: self.max_concurrent,
            tags: templates("tags", &self.tags)?,
            invalidates: templates("invalidates", &self.invalidates)?,
            invalidate_again: self.invalidate_again.map(|span| span.0),
            on_write: self.on_write.unwrap_or_default(),
            creates: self.creates.as_ref().map(|name| filter("creates", name)).transpose()?,
            shadow: self.shadow.unwrap_or(false),
            verify: self.verify.map_or(0.0, |Share(share)| share),
            ignore_fields: self
                .ignore_fields
                .iter()
                .map(|text| Field::parse(text.trim()))
                .collect(),
            page: compose::page(self, &pattern, file)?,
            pattern,
        };
        route.fingerprint = fingerprint(&route, file);
        Ok(route)
    }

    fn template(&self, pattern: &Pattern, text: &str) -> Result<Template, String> {
        let template: Template = text.trim().parse()?;
        let is_known = |name: &str| {
            pattern.names().any(|known| known == name) || self.params.contains_key(name)
        };
        if let Some(name) = template.names().find(|name| !is_known(name)) {
            return Err(format!(
                "{{{name}}} is not in this route's path; if it is a query parameter, give it a rule in params"
            ));
        }
        Ok(template)
    }

    fn expiry(&self) -> Expiry {
        let span = |allowance: Option<Allowance>| allowance.map(|Allowance(span)| millis(span));
        let (ttl, stale) = (span(self.ttl), span(self.stale));
        let outage = if ttl.is_none() || stale == Some(0) { 0 } else { 300_000 };
        Expiry {
            ttl,
            stale: stale.or(ttl).unwrap_or(0),
            stale_if_error: span(self.stale_if_error).unwrap_or(outage),
            not_found_ttl: self
                .not_found_ttl
                .map_or(ttl.unwrap_or(0).min(30_000), |Span(span)| millis(span)),
            jitter: self.jitter.map_or(if ttl.is_some() { 0.1 } else { 0.0 }, |Share(share)| share),
        }
    }

    fn methods(&self) -> Result<Vec<Method>, Invalid> {
        let Some(names) = &self.cache_methods else { return Ok(vec![Method::GET]) };
        let method = |name: &String| {
            let name = name.trim().to_ascii_uppercase();
            let method = name.parse().ok().filter(|_| matches!(&*name, "GET" | "POST" | "QUERY"));
            method.ok_or_else(|| {
                Invalid::new(
                    "cache_methods",
                    format!("{name:?} is not GET, POST or QUERY; HEAD goes with GET"),
                )
            })
        };
        names.iter().map(method).collect()
    }

    fn ignored_headers(&self) -> Result<Names, Invalid> {
        let checked = |name: &String| {
            let name = name.trim().to_ascii_lowercase();
            let is_fixed = matches!(
                headers::fixed_role(&name),
                Some(Role::Credential | Role::Cookie | Role::Keyed)
            );
            match name.parse::<HeaderName>() {
                Err(_) => {
                    Err(Invalid::new("ignore_headers", format!("{name:?} is no header name")))
                }
                Ok(_) if is_fixed => Err(Invalid::new(
                    "ignore_headers",
                    format!(
                        "{name} is never neutral: ignoring it could give one caller another's answer"
                    ),
                )),
                Ok(_) => Ok(name),
            }
        };
        self.ignore_headers.iter().map(checked).collect::<Result<_, _>>().map(Names)
    }
}

/// Sidecars share a route's entries only while they agree on all of this.
fn fingerprint(route: &Route, file: &File) -> u64 {
    let origin = file.origin.as_ref().map(|origin| (&origin.version, &origin.host));
    let members = file.auth.as_ref().filter(|_| route.credentials == Credentials::Authenticated);
    let members = members.map(|auth| (&auth.path, &auth.user));
    let params: Vec<_> = route.params.iter().map(|rule| &rule.name).collect();
    let ignored = (&route.ignore_query, &route.ignore_headers, &route.ignore_cookies);
    let sharing = (
        route.credentials,
        members,
        route.override_private,
        ignored,
        params,
        file.server.tls.is_some(),
    );
    let audited = (route.shadow, route.verify > 0.0 && members.is_some());
    let settings =
        (origin, audited, &route.path, route.expiry, sharing, &route.tags, &route.exists);
    Digest::new(b'R').field(format!("{settings:?}")).narrow()
}
