//! Finds a request's route.

use std::sync::Arc;

use super::{
    params::Values,
    path,
    pattern::Pattern,
    route::{CREDENTIALS_SHAPE, Credentials, Route},
};

#[derive(Clone, Debug, Default)]
pub struct Routes {
    routes: Vec<Arc<Route>>,
    router: matchit::Router<usize>,
    /// Indexes of `routes`, the most specific first.
    by_rank: Vec<usize>,
    internal: Vec<Pattern>,
}

impl Routes {
    /// The error has the index of a route whose path can't be added, and the cause.
    pub fn new(routes: Vec<Route>) -> Result<Self, (usize, String)> {
        let mut router = matchit::Router::new();
        for (index, route) in routes.iter().enumerate() {
            router.insert(path::normal(&route.path), index).map_err(|error| {
                let cause = match error {
                    matchit::InsertError::Conflict { with } => {
                        format!("matches the same paths as {with}")
                    }
                    other => other.to_string(),
                };
                (index, cause)
            })?;
        }
        for (index, route) in routes.iter().enumerate() {
            // A tail may be empty, unless another route has that path.
            if let Some((parent, _)) = route.path.split_once("/{*") {
                let _ = router.insert(path::normal(&format!("{parent}/")), index);
            }
        }
        let mut by_rank: Vec<_> = (0..routes.len()).collect();
        by_rank.sort_by_cached_key(|index| routes[*index].pattern.rank());
        Ok(Self {
            routes: routes.into_iter().map(Arc::new).collect(),
            router,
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
        let found = self.router.at(normal).ok()?;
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
        let lenient =
            self.by_rank.iter().copied().find(|index| self.routes[*index].pattern.matches(&loose));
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
