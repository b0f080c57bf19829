//! What a write invalidates.

use std::{sync::Arc, time::Duration};

use http::{
    HeaderMap, Method, StatusCode, Uri,
    header::{CONTENT_LOCATION, LOCATION},
    request::Parts,
};
use smallvec::SmallVec;

use super::{
    change::without_query,
    create::{CreateShape, Creation},
    groups,
    scope::{FleetShapes, Paths},
    tag::Lineage,
};
use crate::{
    message::{method, path},
    policy::{
        Change, Identity, Keyed, Route, Routes, Strength, Tag, TagName, Values,
        graphql::Selection,
        key::credentials,
        route::{CREDENTIALS_SHAPE, OnWrite},
    },
};

/// What came of sending a write.
#[derive(Clone, Copy)]
pub enum Ending<'a> {
    Answered {
        status: StatusCode,
        headers: &'a HeaderMap,
        body: Option<&'a [u8]>,
    },
    /// It was sent, and no answer came.
    Unknown,
    /// The client never finished sending it.
    Unfinished,
}

/// How much a write may have changed, or shown to be out of date.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Extent {
    Nothing,
    OwnPath,
    /// All but the paths below. Any client can cause a redirect or refusal, so those purge less.
    NotBelow,
    Full,
}

impl Extent {
    pub(crate) fn of(status: StatusCode) -> Self {
        match status.as_u16() {
            // These may follow a commit, or show that the entry which the client read is old.
            300..400 | 402 | 409 | 410 | 412 | 423 | 424 => Self::NotBelow,
            // A retried DELETE gets 404, and its first try may not have passed through a sidecar.
            404 => Self::OwnPath,
            400..500 => Self::Nothing,
            _ => Self::Full,
        }
    }
}

/// Whether the origin may commit after this answer: it has queued the work, or a gateway gave up on it.
pub(crate) fn may_commit_later(status: StatusCode) -> bool {
    matches!(status.as_u16(), 202 | 502 | 504)
}

/// Who sent a write.
#[derive(Default)]
pub(crate) enum Writer {
    /// A guest, or `[auth]` wasn't asked.
    #[default]
    Nobody,
    User(Arc<Identity>),
    /// `[auth]` failed to say, so it may be any user.
    Unknown,
}

/// All that is needed of a write's request once it has been sent.
pub struct Write {
    uri: Uri,
    /// Its own and those that override it, less the safe ones. The origin may obey any.
    methods: SmallVec<[Method; 2]>,
    credentials: Vec<Tag>,
    pub(crate) writer: Writer,
    /// What it runs, if it is GraphQL and that is known.
    pub(crate) selection: Option<Arc<Selection>>,
}

impl Write {
    pub fn of(head: &Parts) -> Self {
        let mut methods = SmallVec::new();
        for method in [head.method.clone()].into_iter().chain(method::overrides(head)) {
            // All methods but these three purge and teach alike, which keeps the list short.
            let method = match method {
                Method::POST | Method::PUT | Method::DELETE => method,
                _ if method::is_write(&method) => Method::PATCH,
                _ => continue,
            };
            if !methods.contains(&method) {
                methods.push(method);
            }
        }
        Self {
            uri: head.uri.clone(),
            methods,
            // The default route ignores nothing: another route may key on any cookie.
            credentials: credentials::purge_tags(&Keyed::of(&Route::default(), head).credentials),
            writer: Writer::default(),
            selection: None,
        }
    }

    /// The body has a `_method` field. Its value isn't read: PUT is assumed, which purges the most.
    pub fn override_in_body(&mut self) {
        self.methods.push(Method::PUT);
    }

    /// Whether it matters who the writer is: for a tag, or for their entries on other devices.
    pub(crate) fn needs_writer(&self, routes: &Routes) -> bool {
        if self.credentials.is_empty() {
            return false;
        }
        let readings = self.readings(routes);
        readings.iter().any(|(route, _)| !route.caller_names.is_empty())
            || (routes.tells_users_apart() && self.on_write(routes, &readings) != OnWrite::None)
    }

    /// `newest` are this sidecar's latest routes. If they differ, the caller calls this for both.
    pub fn effects<'a>(&'a self, routes: &'a Routes, newest: &'a Routes) -> WriteEffects<'a> {
        let readings = self.readings(routes);
        let user = if let Writer::User(user) = &self.writer { Some(&**user) } else { None };
        let names = readings.iter().flat_map(|(route, values)| route.purged_names(values, user));
        let creations = |method| Creation::all(routes, &readings, method, self.path());
        WriteEffects {
            write: self,
            routes,
            newest,
            on_write: self.on_write(routes, &readings),
            names: names.collect(),
            creations: self.methods.iter().flat_map(creations).collect(),
            again: readings.iter().filter_map(|(route, _)| route.invalidate_again).max(),
        }
    }

    /// The routes that the origin may take the write for, by its path and its GraphQL fields.
    fn readings<'r>(&self, routes: &'r Routes) -> Vec<(&'r Arc<Route>, Values<'static>)> {
        let (selection, mut readings) = (self.selection.as_deref(), Vec::new());
        for (plain, values) in routes.readings(self.path(), self.uri.query()) {
            let (is_plain, others) = routes.concerned(plain, selection);
            let others = others.into_iter().map(|index| &routes.all()[index]);
            readings
                .extend(others.map(|route| (route, Selection::fill(selection, route, &values))));
            readings.extend(is_plain.then_some((plain, values)));
        }
        readings
    }

    /// The widest `on_write` of the routes that may match, and the default if none is exact.
    fn on_write(&self, routes: &Routes, readings: &[(&Arc<Route>, Values)]) -> OnWrite {
        let is_unrouted = routes.find(&path::normal(self.path()), None).is_none();
        let of_routes = readings.iter().map(|(route, _)| route.on_write);
        of_routes.chain(is_unrouted.then(OnWrite::default)).max().unwrap_or_default()
    }

    fn path(&self) -> &str {
        self.uri.path()
    }

    /// Whether a redirect's query names the write's path, as `/login?next=/shops` does.
    fn is_sent_to_login(&self, status: Option<StatusCode>, locations: &[String]) -> bool {
        if !status.is_some_and(|status| status.is_redirection()) {
            return false;
        }
        let queries = locations.iter().filter_map(|location| Some(location.split_once('?')?.1));
        let mut values = queries.flat_map(|query| form_urlencoded::parse(query.as_bytes()));
        values.any(|(_, value)| without_query(&value) == self.path())
    }

    /// The paths and queries of Location and Content-Location. The host is ignored, since an
    /// origin behind a proxy often names another than the client's.
    fn locations(&self, headers: &HeaderMap) -> Vec<String> {
        let resolve = |name| {
            let location = String::from_utf8_lossy(headers.get(name)?.as_bytes());
            let base = url::Url::parse(&format!("http://origin{}", self.path())).ok()?;
            let url = base.join(&location).ok()?;
            Some(url[url::Position::BeforePath..url::Position::AfterQuery].to_owned())
        };
        [LOCATION, CONTENT_LOCATION].into_iter().filter_map(resolve).collect()
    }
}

/// What one configuration's routes say that a write may change.
pub struct WriteEffects<'a> {
    write: &'a Write,
    routes: &'a Routes,
    newest: &'a Routes,
    on_write: OnWrite,
    names: Vec<TagName>,
    creations: Vec<Creation>,
    pub again: Option<Duration>,
}

impl WriteEffects<'_> {
    /// The tags that the routes name for this write.
    pub(crate) fn names(&self) -> &[TagName] {
        &self.names
    }

    /// Those of the writer's own entries.
    pub(crate) fn credentials(&self) -> &[Tag] {
        &self.write.credentials
    }

    /// Whether the answer's body may hold an id that a filter must learn.
    pub fn wants_body(&self) -> bool {
        !self.creations.is_empty()
    }

    pub fn change(&self, ending: Ending, fleet: FleetShapes) -> Change {
        let write = self.write;
        let (status, extent, locations, body) = match ending {
            Ending::Answered { status, headers, body } => {
                (Some(status), Extent::of(status), write.locations(headers), body)
            }
            Ending::Unknown => (None, Extent::Full, Vec::new(), None),
            Ending::Unfinished => (None, Extent::NotBelow, Vec::new(), None),
        };
        let is = |class: fn(&StatusCode) -> bool| status.as_ref().is_some_and(class);
        let strength =
            if is(StatusCode::is_server_error) { Strength::Suspect } else { Strength::Hard };
        let touches = |target: &str| {
            let path = without_query(target);
            // An escaped slash or a custom method makes its segments uncertain.
            let (unclear, loose) = (path.contains(['%', '\\', ':']), path::loose(path));
            self.on_write >= OnWrite::Path
                && fleet.may_have(|shapes| {
                    if unclear { !shapes.all().is_empty() } else { shapes.any_related(&loose) }
                })
        };

        // Any client can break off a write, or have it sent to the login.
        let is_turned_away =
            matches!(ending, Ending::Unfinished) || write.is_sent_to_login(status, &locations);
        let spares_others = is_turned_away || is(StatusCode::is_client_error);

        // The origin's own word counts whatever the status.
        let groups = match ending {
            Ending::Answered { headers, .. } => groups::invalidated(headers),
            _ => Vec::new(),
        };
        let purge_group = |change: Change, name| change.purge_name(Strength::Hard, name);
        let mut change = groups.iter().fold(Change::default(), purge_group);
        if extent == Extent::OwnPath && self.on_write == OnWrite::Own {
            change = self.purge_writers_entries(change, strength, spares_others, fleet);
        }
        if extent == Extent::OwnPath && touches(write.path()) {
            change = change.purge_path(strength, write.path());
        }
        if extent <= Extent::OwnPath {
            return change;
        }
        change = self.names.iter().fold(change, |change, name| change.purge_name(strength, name));
        if self.on_write == OnWrite::All {
            change = change.purge(strength, [Tag::ANY_WRITE]);
        }
        if touches(write.path()) {
            let lineage = Lineage::of(write.path());
            change = change.purge_named(strength, Paths::At(lineage.clone()));
            change = change.purge_paths(strength, self.related_paths(lineage, extent));
        }
        for location in locations.iter().filter(|location| touches(location)) {
            change = change.purge_path(strength, location);
        }
        if self.on_write >= OnWrite::Own {
            change = self.purge_writers_entries(change, strength, spares_others, fleet);
        }

        // Neither opens a filter, or any client could. The id in its Location is still learned.
        if is_turned_away || is(StatusCode::is_client_error) {
            return Creation::teach(&[], self.routes, status, &locations, None, change);
        }
        // RFC 9111 keeps entries after a 5xx, but behind a 502 or 504 the write may have succeeded.
        if status.is_some_and(may_commit_later) {
            change = change.suspect_on_all_routes();
        }
        change = Creation::teach(&self.creations, self.routes, status, &locations, body, change);
        self.foreign_filters(fleet, status, &locations)
            .fold(change, |change, it| change.doubt(it.filter))
    }

    /// The per-user entries and verdicts of the write's credentials, and of its user on any device.
    /// If that user is unknown, it is every user's, unless the ending `spares_others`.
    fn purge_writers_entries(
        &self,
        change: Change,
        strength: Strength,
        spares_others: bool,
        fleet: FleetShapes,
    ) -> Change {
        if !fleet.may_have(|shapes| shapes.contains(CREDENTIALS_SHAPE)) {
            return change;
        }
        let change = change.purge_credentials(strength, &self.write.credentials);
        match &self.write.writer {
            Writer::Nobody => change,
            Writer::User(user) => change.purge_credentials(strength, &[user.tag()]),
            Writer::Unknown if spares_others => change,
            Writer::Unknown => change.purge(strength, [Tag::ANY_USER]),
        }
    }

    fn related_paths(&self, lineage: Lineage, extent: Extent) -> Vec<Paths> {
        let path = self.write.path();
        let levels = if self.on_write >= OnWrite::Ancestors { usize::MAX } else { 1 };
        let mut paths: Vec<_> =
            lineage.clone().and_ancestors().take(levels).skip(1).map(Paths::At).collect();
        // A custom method, as in `POST /devices/7:activate`, acts on what stands before it.
        let acted_on = path.rsplit_once(':').filter(|(_, method)| !method.contains('/'));
        paths.extend(acted_on.map(|(path, _)| Paths::At(Lineage::of(path))));
        if extent == Extent::Full {
            let only_adds = self.write.methods[..] == [Method::POST];
            paths.push(if only_adds {
                Paths::MissingBelow(lineage)
            } else {
                Paths::Below(lineage)
            });
        }
        paths
    }

    /// The creates that only other sidecars' configurations know of, and that this write may be.
    fn foreign_filters<'a>(
        &'a self,
        fleet: FleetShapes<'a>,
        status: Option<StatusCode>,
        locations: &'a [String],
    ) -> impl Iterator<Item = CreateShape> {
        let foreign = fleet.shapes.creates_beyond(self.newest.create_shapes());
        foreign.filter(move |creates| {
            status == Some(StatusCode::CREATED)
                || creates.is_related(self.write.path())
                || locations.iter().any(|location| creates.is_related(without_query(location)))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        config::Config,
        policy::{FilterKey, Step, invalidation::shapes::Shapes},
    };

    const NAMED: &str = r#"
        [[routes]]
        path = "/shops/{*rest}"
        ttl = "1m"
        [[routes]]
        path = "/shops/{id}/clicks"
        on_write = "none"
        [[routes]]
        path = "/shops/{id}/logo"
        on_write = "path"
        invalidates = ["ranking"]
        [[routes]]
        path = "/ranking"
        ttl = "1m"
        tags = ["ranking"]
        [[routes]]
        path = "/users/search"
        on_write = "none"
        [[routes]]
        path = "/comments"
        ttl = "1m"
        params.post = { type = "integer" }
        tags = ["comments:{post}"]
        on_write = "none"
    "#;
    const ENTRIES: [&str; 9] = [
        "/shops",
        "/shops/7",
        "/shops/7/logo",
        "/shops/8",
        "/ranking",
        "/users",
        "/comments",
        "/comments?post=1",
        "/comments?post=2",
    ];

    fn routes(toml: &str) -> std::sync::Arc<Routes> {
        Config::from_toml(&format!("origin.url = 'http://127.0.0.1:3000'\n{toml}")).unwrap().routes
    }

    /// `request` is a method, a target, and perhaps a method that a header names.
    fn change(routes: &Routes, shapes: &[String], request: &str, status: u16) -> Change {
        let mut words = request.split(' ');
        let mut builder =
            http::Request::builder().method(words.next().unwrap()).uri(words.next().unwrap());
        if let Some(other) = words.next() {
            builder = builder.header("x-http-method-override", other);
        }
        let write = Write::of(&builder.body(()).unwrap().into_parts().0);
        let (status, headers) = (status.try_into().unwrap(), &HeaderMap::new());
        let ending = Ending::Answered { status, headers, body: None };
        let shapes = &Shapes::new(shapes.to_vec());
        write.effects(routes, routes).change(ending, FleetShapes { shapes, is_complete: true })
    }

    fn purged(toml: &str, request: &str, status: u16) -> String {
        let routes = routes(toml);
        let change = change(&routes, &["/**".into()], request, status);
        let is_purged = |target: &&str| {
            let (path, query) = target.split_once('?').unwrap_or((target, ""));
            let tags = match routes.find(path, Some(query)) {
                Some((index, values)) => routes.all()[index].entry_tags(path, &values, false),
                None => Lineage::of(path).entry_tags(false).collect(),
            };
            change
                .steps
                .iter()
                .any(|step| matches!(step, Step::Purge(_, tag, _) if tags.contains(tag)))
        };
        ENTRIES.into_iter().filter(is_purged).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn the_method_and_the_route_decide_what_a_write_purges() {
        for (request, expected) in [
            ("PUT /shops/7", "/shops /shops/7 /shops/7/logo"),
            ("DELETE /Shops/007.json", "/shops /shops/7 /shops/7/logo"),
            ("POST /shops/7", "/shops /shops/7"),
            ("POST /shops/7:close", "/shops /shops/7"),
            ("POST /shops/7?_method=delete", "/shops /shops/7 /shops/7/logo"),
            ("GET /shops/7 PUT", "/shops /shops/7 /shops/7/logo"),
            ("GET /shops/7 POST", "/shops /shops/7"),
            ("DELETE /shops/7 POST", "/shops /shops/7 /shops/7/logo"),
            ("PUT /shops/7.old", "/shops"),
            ("PUT /shops/7/logo", "/shops/7/logo /ranking"),
            ("POST /shops/7/clicks", ""),
            ("PUT /shops/7/clicks.txt", "/shops /shops/7"),
            ("POST /users/search", ""),
            ("PUT /users/search.txt", "/users"),
            ("POST /comments?post=1", "/comments /comments?post=1"),
            ("POST /comments", "/comments /comments?post=1 /comments?post=2"),
        ] {
            assert_eq!(purged(NAMED, request, 200), expected, "{request}");
        }
    }

    #[test]
    fn the_status_decides_how_far() {
        for (statuses, expected) in [
            (&[200, 202, 204, 500][..], "/shops /shops/7 /shops/7/logo"),
            (&[302, 402, 409, 410, 412, 423, 424], "/shops /shops/7"),
            (&[404], "/shops/7"),
            (&[400, 401, 403, 405, 413, 422, 429], ""),
        ] {
            for status in statuses {
                assert_eq!(purged(NAMED, "PUT /shops/7", *status), expected, "{status}");
            }
        }
        assert_eq!(purged(NAMED, "POST /shops/7/clicks", 404), "");
    }

    #[test]
    fn a_catch_all_with_a_ttl_purges_everything() {
        let everything = ENTRIES.join(" ");
        let written = format!("{NAMED}\n[[routes]]\npath = '/{{*rest}}'\nttl = '1m'");
        for (toml, request, status, expected) in [
            ("defaults.ttl = '1m'", "PUT /user", 200, &*everything),
            ("defaults.ttl = '1m'", "POST /status/7", 303, &everything),
            ("defaults.ttl = '1m'", "DELETE /shops/7", 404, "/shops/7"),
            ("defaults = { ttl = '1m', on_write = 'path' }", "POST /shops/7", 200, "/shops/7"),
            ("", "POST /shops/7", 200, "/shops /shops/7"),
            (&written, "PUT /user", 200, &everything),
            (&written, "POST /shops/7", 200, "/shops /shops/7"),
        ] {
            assert_eq!(purged(toml, request, status), expected, "{request} under {toml:.50}");
        }
    }

    #[test]
    fn a_write_that_no_sidecar_caches_anything_near_changes_nothing() {
        let routes = routes(NAMED);
        assert!(change(&routes, &routes.shapes(false), "PUT /orders/7", 200).is_empty());
    }

    #[test]
    fn a_create_opens_a_filter_that_only_other_sidecars_have() {
        let (old, new) = (
            routes(NAMED),
            routes(
                "filters.shops.source = '/ids'
                 routes = [{ path = '/shops/{id}', exists = { filter = 'shops', id = '{id}' } }]",
            ),
        );
        for (writer, request, status, expected) in [
            (&old, "POST /shops", 200, true),
            (&old, "PUT /shops/9", 200, true),
            (&old, "POST /owners/3/shops", 201, true),
            (&old, "POST /shops", 409, false),
            (&old, "POST /orders", 200, false),
            (&new, "PUT /shops/9", 201, false),
        ] {
            let steps = change(writer, &new.shapes(false), request, status).steps;
            assert_eq!(steps.contains(&Step::Doubt(FilterKey::of("shops"))), expected, "{request}");
        }
    }
}
