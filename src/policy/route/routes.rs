//! Finds a request's route.

use std::sync::Arc;

use matchit::{InsertError, Router};

use super::{
    CREDENTIALS_SHAPE, LEARNED_SHAPE, health,
    tree::{Reach, ShapeTree},
};
use crate::{
    message::path,
    policy::{
        Credentials, Digest, FilterKey, Pattern, Route, Tag, Values,
        graphql::Selection,
        invalidation::{create::CreateShape, creators::Creators, shapes::Shapes, signal::FeedKey},
    },
};

#[derive(Clone, Debug, Default)]
pub struct Routes {
    routes: Vec<Arc<Route>>,
    /// Usually one. matchit refuses `/a/{id}` beside `/a/{*rest}`, so such a route goes in another.
    routers: Vec<Router<usize>>,
    /// Indexes of `routes`, the most specific first.
    by_rank: Vec<usize>,
    /// Each route's place in `by_rank`.
    ranks: Vec<usize>,
    /// The routes' shapes, numbered by their place in `by_rank`.
    tree: ShapeTree,
    /// The shapes of the routes that have a `limit`, numbered by their index.
    with_limit: ShapeTree,
    internal: Vec<Pattern>,
    creators: Creators,
    create_shapes: Shapes,
    /// Whether a route keeps entries by user or by a user's fields.
    tells_users_apart: bool,
}

impl Routes {
    /// The error has the index of a route whose path can't be added, and the cause.
    pub fn new(mut routes: Vec<Route>) -> Result<Self, (usize, String)> {
        attach_field_routes(&mut routes)?;
        let plain = || routes.iter().enumerate().filter(|(_, it)| it.graphql_fields.is_empty());
        let mut routers = Vec::new();
        for (index, route) in plain() {
            insert(&mut routers, route, index).map_err(|cause| (index, cause))?;
        }
        for (index, route) in plain() {
            // A tail may be empty, unless another route has that path.
            if let Some((parent, _)) = route.path.split_once("/{*") {
                let parent = path::normal(&format!("{parent}/")).into_owned();
                let _ = routers.iter_mut().any(|router| router.insert(&parent, index).is_ok());
            }
        }
        let mut by_rank: Vec<_> = plain().map(|(index, _)| index).collect();
        by_rank.sort_by_cached_key(|index| routes[*index].pattern.rank());
        let mut ranks = vec![0; routes.len()];
        let (mut tree, mut with_limit) = (ShapeTree::default(), ShapeTree::default());
        for (rank, &index) in by_rank.iter().enumerate() {
            let shape = routes[index].pattern.shape();
            ranks[index] = rank;
            tree.insert(&shape, rank);
            let sharing_path = routes[index].field_routes.iter().chain([&index]);
            if sharing_path.into_iter().any(|index| routes[*index].limit.is_some()) {
                with_limit.insert(&shape, index);
            }
        }
        let create_shapes = routes.iter().flat_map(CreateShape::all_of).map(|it| it.to_string());
        Ok(Self {
            create_shapes: Shapes::new(create_shapes.collect()),
            creators: Creators::new(&routes),
            tells_users_apart: routes.iter().any(|route| {
                route.cache
                    && (route.credentials == Credentials::PerUser || !route.share_by.is_empty())
            }),
            routes: routes.into_iter().map(Arc::new).collect(),
            ranks,
            tree,
            with_limit,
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

    pub fn creators(&self) -> &Creators {
        &self.creators
    }

    /// The shapes that announce the creates that these routes know of.
    pub fn create_shapes(&self) -> &Shapes {
        &self.create_shapes
    }

    /// The tags that the fleet purges when it begins to watch for this filter's creates.
    pub fn create_tags(&self, filter: FilterKey) -> Vec<Tag> {
        let shapes = self.routes.iter().flat_map(|route| CreateShape::all_of(route));
        shapes.filter(|it| it.filter == filter).map(|it| Tag::shape(&it.to_string())).collect()
    }

    /// Whether some origin could take the path for an internal one.
    pub fn is_internal(&self, path: &str) -> bool {
        if self.internal.is_empty() {
            return false;
        }
        let loose = path::loose(path);
        let has_dots = path::has_dot_segments(path);
        let is_odd = has_dots || path.contains(['%', '\\', ';']) || path.contains("/.");
        let others = is_odd.then(|| path::unresolved(path));
        let others = || others.iter().flatten().map(String::as_str);
        let forms = || [&*loose].into_iter().chain(others()).flat_map(path::stems);
        self.internal.iter().any(|hidden| {
            forms().any(|form| hidden.matches(form))
                || (has_dots && others().any(|form| hidden.is_within(form)))
                || (forms().any(|form| hidden.matches_across_slashes(form))
                    && !self.is_named_within(hidden, path))
        })
    }

    /// Whether the path has a route like `/likes/{id}/history` within the hidden `/likes/{id}`.
    fn is_named_within(&self, hidden: &Pattern, path: &str) -> bool {
        self.find(&path::normal(path), None).is_some_and(|(index, _)| {
            let template = &self.routes[index].path;
            !template.contains("{*") && hidden.matches_across_slashes(&path::loose(template))
        })
    }

    /// The index of the route for a normal path.
    pub fn find<'a>(
        &'a self,
        normal: &'a str,
        query: Option<&'a str>,
    ) -> Option<(usize, Values<'a>)> {
        let matches = self.routers.iter().filter_map(|router| router.at(normal).ok());
        let found = matches.min_by_key(|found| self.ranks[*found.value])?;
        Some((*found.value, Values::new(found.params.iter(), query)))
    }

    /// The routes that an origin might take a path for. The route that the path has comes first.
    pub fn readings(&self, path: &str, query: Option<&str>) -> Vec<(&Arc<Route>, Values<'static>)> {
        let (normal, loose) = (path::normal(path), path::loose(path));
        let strict = self.find(&normal, query);
        let own = strict.as_ref().map(|(index, _)| *index);
        let lenient = self.lenient(&loose, own);
        let lenient = lenient.map(|(index, captures)| (index, Values::new(captures, query)));
        let readings = strict.into_iter().chain(lenient);
        readings.map(|(index, values)| (&self.routes[index], values.to_static())).collect()
    }

    /// The routes that match a loose path and are more specific than its `own`. Origins ignore
    /// different parts of a spelling, so any of these may be the one that answers.
    fn lenient<'a>(
        &'a self,
        loose: &'a str,
        own: Option<usize>,
    ) -> impl Iterator<Item = (usize, Vec<(&'a str, &'a str)>)> {
        let matches =
            self.tree.near(path::stems(loose), Reach::Path).into_iter().filter_map(move |rank| {
                let index = self.by_rank[rank];
                let pattern = &self.routes[index].pattern;
                Some((index, path::stems(loose).find_map(|stem| pattern.captures(stem))?))
            });
        matches.take_while(move |(index, _)| Some(*index) != own)
    }

    /// The route with `graphql_fields` that takes a request from this plain route.
    pub(crate) fn taker(&self, plain: &Route, selection: &Selection) -> Option<usize> {
        plain.field_routes.iter().copied().find(|index| selection.is_within(&self.routes[*index]))
    }

    /// Whether the plain route's rules apply to a request, and which of its field routes' do.
    /// Where none takes the request, each applies that lists a field which it may run.
    pub(crate) fn concerned(
        &self,
        plain: &Route,
        selection: Option<&Selection>,
    ) -> (bool, Vec<usize>) {
        if let Some(taker) = selection.and_then(|it| self.taker(plain, it)) {
            return (false, vec![taker]);
        }
        let may_run = |index: &usize| selection.is_none_or(|it| it.overlaps(&self.routes[*index]));
        (true, plain.field_routes.iter().copied().filter(may_run).collect())
    }

    /// Whether a route's tags name this GraphQL variable.
    pub(crate) fn tags_variable(&self, variable: &str) -> bool {
        let mut names = self.routes.iter().flat_map(|route| &route.variable_names);
        names.any(|name| name.split('.').next() == Some(variable))
    }

    /// The indexes of the routes whose `limit` a request counts against.
    /// `own` is the path's plain route.
    pub(crate) fn limited(
        &self,
        path: &str,
        own: Option<usize>,
        selection: Option<&Selection>,
    ) -> Vec<usize> {
        let loose = path::loose(path);
        let may_be_limited = path::stems(&loose).any(|stem| {
            self.with_limit.any(stem, Reach::Path, |index| self.routes[index].pattern.matches(stem))
        });
        let lenient = may_be_limited.then(|| self.lenient(&loose, own));
        let indexes = own.into_iter().chain(lenient.into_iter().flatten().map(|(index, _)| index));
        let indexes = indexes.flat_map(|index| {
            let (is_plain, others) = self.concerned(&self.routes[index], selection);
            is_plain.then_some(index).into_iter().chain(others)
        });
        // The catch-all's limit skips health checks: a 429 would take the replica out of service.
        let spares = |route: &Route| {
            route.pattern.is_catch_all() && health::is_well_known(&path::normal(path))
        };
        let limits = |route: &Route| route.limit.is_some() && !spares(route);
        indexes.filter(|index| limits(&self.routes[*index])).collect()
    }

    pub fn tells_users_apart(&self) -> bool {
        self.tells_users_apart
    }

    pub fn has_per_user(&self) -> bool {
        self.routes.iter().any(|route| route.cache && route.credentials == Credentials::PerUser)
    }

    /// Only this feed's follower purges by the patterns of its learned entries, so sidecars with
    /// another feed mustn't find them.
    pub fn tie_to_feed(&mut self, FeedKey(feed): FeedKey) {
        for route in self.routes.iter_mut().filter(|route| route.learn).map(Arc::make_mut) {
            route.fingerprint = Digest::new(b'L').number(route.fingerprint).number(feed).narrow();
        }
    }

    pub fn learns(&self) -> bool {
        self.routes.iter().any(|route| route.learn)
    }

    /// The shapes that this sidecar announces, so that writes on other sidecars purge its entries.
    pub fn shapes(&self, checks_users: bool) -> Vec<String> {
        let cached = self.routes.iter().filter(|route| route.cache);
        let mut shapes: Vec<_> = cached.map(|route| route.pattern.shape()).collect();
        shapes.extend((self.has_per_user() || checks_users).then(|| CREDENTIALS_SHAPE.to_owned()));
        shapes.extend(self.learns().then(|| LEARNED_SHAPE.to_owned()));
        shapes.extend(self.create_shapes.all().iter().cloned());
        shapes.sort();
        shapes.dedup();
        shapes
    }
}

/// Only plain routes are found by path. Each knows the routes that take some of its operations.
fn attach_field_routes(routes: &mut [Route]) -> Result<(), (usize, String)> {
    for index in 0..routes.len() {
        let Route { path, label, graphql_fields, .. } = &routes[index];
        if graphql_fields.is_empty() {
            continue;
        }
        if routes[..index].iter().any(|earlier| earlier.label == *label) {
            return Err((index, "an earlier route has the same path and graphql_fields".into()));
        }
        let plain = routes.iter().position(|it| it.path == *path && it.graphql_fields.is_empty());
        let cause = "needs a route with this path and no graphql_fields, for the other operations";
        routes[plain.ok_or((index, cause.to_owned()))?].field_routes.push(index);
    }
    Ok(())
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

#[cfg(test)]
mod tests {
    use crate::config::Config;

    const ROUTES: &str = r#"
        origin.url = "http://127.0.0.1:3000"
        routes = [
            { path = "/{*rest}", limit = { rate = "9/s", by = "route" } },
            { path = "/files/{name}" },
            { path = "/files/search", limit = { rate = "1/s", by = "route" } },
            { path = "/files/{name}/{*rest}" },
            { path = "/off", cache = false },
        ]
    "#;

    #[test]
    fn a_path_is_read_as_its_own_route_and_each_more_specific_one_that_it_may_mean() {
        let routes = Config::from_toml(ROUTES).unwrap().routes;
        for (path, expected) in [
            ("/files/a", "/files/{name}"),
            ("/files/search/", "/files/search"),
            ("/files/a/b/c", "/files/{name}/{*rest}"),
            ("/files/search.txt", "/files/{name} /files/search"),
            ("/files/search.qx", "/files/{name} /files/search"),
            ("/Files/search.txt", "/{*rest} /files/search /files/{name} /files/{name}/{*rest}"),
            ("/files%2Fa%2Fb", "/{*rest} /files/{name}/{*rest}"),
            ("/other", "/{*rest}"),
        ] {
            let readings = routes.readings(path, None);
            let paths: Vec<_> = readings.iter().map(|(route, _)| &*route.path).collect();
            assert_eq!(paths.join(" "), expected, "{path}");
        }
    }

    #[test]
    fn a_limit_counts_every_spelling_but_spares_well_known_probes() {
        let routes = Config::from_toml(ROUTES).unwrap().routes;
        for (path, expected) in [
            ("/files/a", ""),
            ("/files/search", "/files/search"),
            ("/files/SEARCH.anything", "/files/search"),
            ("/report.php/health", "/{*rest}"),
            ("/health/../report", "/{*rest}"),
            ("/health", ""),
        ] {
            let own = routes.find(&super::path::normal(path), None).map(|(index, _)| index);
            let paths: Vec<_> =
                routes.limited(path, own, None).iter().map(|it| &*routes.all()[*it].path).collect();
            assert_eq!(paths.join(" "), expected, "{path}");
        }
    }

    #[test]
    fn writers_are_told_of_cached_routes_and_of_users() {
        let routes = Config::from_toml(ROUTES).unwrap().routes;
        let cached = ["/**", "/files/*", "/files/*/**", "/files/search"];
        assert_eq!(routes.shapes(false), cached);
        assert_eq!(routes.shapes(true), [&cached[..], &["credentials"]].concat());
    }
}
