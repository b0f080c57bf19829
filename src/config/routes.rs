//! All routes together: `[defaults]` under each, and the catch-all if there are none.

use super::{Invalid, file::File, route::RouteTable};
use crate::policy::{route::Route, routes::Routes};

const CATCH_ALL: &str = "/{*path}";

/// The catch-all route passes these through, with everything below them.
const HEALTH_PATHS: &[&str] = &[
    "/health",
    "/healthz",
    "/healthcheck",
    "/health-check",
    "/live",
    "/livez",
    "/ready",
    "/readyz",
    "/ping",
    "/up",
    "/status",
    "/metrics",
    "/actuator",
    "/q/health",
    "/q/metrics",
];

pub fn build(file: &File) -> Result<Routes, Invalid> {
    let defaults = &file.defaults;
    defaults.check_as_defaults().map_err(|invalid| invalid.under("defaults"))?;
    let at = |path: &str, cache| RouteTable {
        path: Some(path.to_owned()),
        cache,
        ..RouteTable::default()
    };
    // Built in any case, so that a fault in the defaults is reported where it stands.
    let catch_all = at(CATCH_ALL, None)
        .or(defaults)
        .route(file)
        .map_err(|invalid| invalid.under("defaults"))?;

    let mut routes = Vec::new();
    for (index, table) in file.routes.iter().enumerate() {
        routes.push(
            table
                .or(defaults)
                .route(file)
                .map_err(|invalid| invalid.under(index).under("routes"))?,
        );
    }
    if routes.is_empty() {
        for path in HEALTH_PATHS {
            let route = at(&format!("{path}/{{*rest}}"), Some(false)).route(file)?;
            routes.push(Route { label: CATCH_ALL.into(), ..route });
        }
        routes.push(catch_all);
    }
    Routes::new(routes)
        .map_err(|(index, cause)| Invalid::new("path", cause).under(index).under("routes"))
}

impl RouteTable {
    fn check_as_defaults(&self) -> Result<(), Invalid> {
        let own_keys = [
            ("path", self.path.is_some()),
            ("params", !self.params.is_empty()),
            ("exists", self.exists.is_some()),
            ("tags", !self.tags.is_empty()),
            ("invalidates", !self.invalidates.is_empty()),
            ("creates", self.creates.is_some()),
            ("compose", !self.compose.is_empty()),
        ];
        match own_keys.into_iter().find(|(_, is_set)| *is_set) {
            Some((key, _)) => {
                Err(Invalid::new(key, "belongs to one route: move it to a [[routes]] table"))
            }
            None => Ok(()),
        }
    }

    fn or(&self, defaults: &Self) -> Self {
        let (mut table, defaults) = (self.clone(), defaults.clone());
        macro_rules! inherit {
            ($($key:ident),*) => { $(table.$key = table.$key.or(defaults.$key);)* };
        }
        inherit!(ttl, stale, stale_if_error, not_found_ttl, jitter, credentials, override_private);
        inherit!(cache, cache_methods, limit, timeout, max_concurrent, invalidate_again, on_write);
        inherit!(shadow, verify);
        table.ignore_fields.extend(defaults.ignore_fields);
        table.ignore_query.extend(defaults.ignore_query);
        table.ignore_headers.extend(defaults.ignore_headers);
        table.ignore_cookies.extend(defaults.ignore_cookies);
        table
    }
}
