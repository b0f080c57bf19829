//! Finds a request's route.

use std::sync::Arc;

use matchit::{InsertError, Router};

use super::{
    params::Values,
    path,
    pattern::Pattern,
    route::{CREDENTIALS_SHAPE, Credentials, Route},
};

#[derive(Clone, Debug, Default)]
pub struct Routes {
    routes: Vec<Arc<Route>>,
    /// One, unless a tail and a parameter start at the same place, which no router takes together.
    routers: Vec<Router<usize>>,
    /// Indexes of `routes`, the most specific first.
    by_rank: Vec<usize>,
    /// Indexes of the routes that have a `limit`.
    with_limit: Vec<usize>,
    internal: Vec<Pattern>,
}

impl Routes {
    /// The error has the index of a route whose path can't be added, and the cause.
    pub fn new(routes: Vec<Route>) -> Result<Self, (usize, String)> {
        let mut routers = Vec::new();
        for (index, route) in routes.iter().enumerate() {
            insert(&mut routers, route, index).map_err(|cause| (index, cause))?;
        }
        for (index, route) in routes.iter().enumerate() {
            // A tail may be empty, unless another route has that path.
            if let Some((parent, _)) = route.path.split_once("/{*") {
                let parent = path::normal(&format!("{parent}/")).into_owned();
                let _ = routers.iter_mut().any(|router| router.insert(&parent, index).is_ok());
            }
        }
        let mut by_rank: Vec<_> = (0..routes.len()).collect();
        by_rank.sort_by_cached_key(|index| routes[*index].pattern.rank());
        Ok(Self {
            with_limit: (0..routes.len()).filter(|index| routes[*index].limit.is_some()).collect(),
            routes: routes.into_iter().map(Arc::new).collect(),
            routers,
            by_rank,
            internal: Vec::new(),
        })
    }

    /// Keeps clients from a path that only Seawall should call, unless a route names that very path.
    pub fn hide(&mut self, pattern: Pattern) {
        if !self.routes.iter().any(|route| route.pattern.shape() == pattern.shape()) {
            self.internal.push(pattern);
        }
    }

    pub fn all(&self) -> &[Arc<Route>] {
        &self.routes
    }

    pub fn internal(&self) -> &[Pattern] {
        &self.internal
    }

    pub fn is_internal(&self, path: &str) -> bool {
        !self.internal.is_empty() && {
            let loose = path::loose(path);
            self.internal.iter().any(|pattern| pattern.matches(&loose))
        }
    }

    /// The index of the route for a normal path.
    pub fn find<'a>(
        &'a self,
        normal: &'a str,
        query: Option<&'a str>,
    ) -> Option<(usize, Values<'a>)> {
        let rank = |index: usize| self.by_rank.iter().position(|ranked| *ranked == index);
        let matches = self.routers.iter().filter_map(|router| router.at(normal).ok());
        let found = matches.min_by(|one, other| rank(*one.value).cmp(&rank(*other.value)))?;
        Some((*found.value, Values::new(found.params.iter(), query)))
    }

    /// The routes that an origin might take a path for: the one that it has, and the one of its loose form.
    pub fn readings(&self, path: &str, query: Option<&str>) -> Vec<(&Arc<Route>, Values<'static>)> {
        let (normal, loose) = (path::normal(path), path::loose(path));
        let strict = self.find(&normal, query);
        let lenient = self.by_rank.iter().find_map(|index| {
            Some((*index, Values::new(self.routes[*index].pattern.captures(&loose)?, query)))
        });
        let lenient =
            lenient.filter(|(index, _)| strict.as_ref().is_none_or(|(other, _)| other != index));
        let readings = strict.into_iter().chain(lenient);
        readings.map(|(index, values)| (&self.routes[index], values.to_static())).collect()
    }

    /// The routes whose `limit` a request counts against.
    pub fn limited(&self, path: &str, own: Option<usize>) -> impl Iterator<Item = &Route> {
        let loose = path::loose(path);
        let matches = |index: &usize| self.routes[*index].pattern.matches(&loose);
        let is_limited = self.with_limit.iter().any(matches);
        let lenient = is_limited.then(|| self.by_rank.iter().copied().find(matches)).flatten();
        let indexes = own.into_iter().chain(lenient.filter(|index| Some(*index) != own));
        indexes.map(|index| &*self.routes[index]).filter(|route| route.limit.is_some())
    }

    /// What writers anywhere in the fleet must know of this sidecar's cache.
    pub fn shapes(&self, checks_users: bool) -> Vec<String> {
        let cached = self.routes.iter().filter(|route| route.cache);
        let per_user = cached.clone().any(|route| route.credentials == Credentials::PerUser);
        let mut shapes: Vec<_> = cached.map(|route| route.pattern.shape()).collect();
        shapes.extend((per_user || checks_users).then(|| CREDENTIALS_SHAPE.to_owned()));
        shapes.sort();
        shapes.dedup();
        shapes
    }
}

/// Adds a route to the first router that takes it, or else to a new one.
fn insert(routers: &mut Vec<Router<usize>>, route: &Route, index: usize) -> Result<(), String> {
    let path = path::normal(&route.path);
    let is_as_specific = |other: &str| {
        other.parse().is_ok_and(|other: Pattern| other.rank() == route.pattern.rank())
    };
    for router in routers.iter_mut() {
        match router.insert(&*path, index) {
            Err(InsertError::Conflict { with }) if is_as_specific(&with) => {
                return Err(format!("matches the same paths as {with}"));
            }
            Err(InsertError::Conflict { .. }) => {}
            other => return other.map_err(|error| error.to_string()),
        }
    }
    let mut router = Router::new();
    router.insert(path, index).map_err(|error| error.to_string())?;
    routers.push(router);
    Ok(())
}
