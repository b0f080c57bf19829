//! What a write invalidates.

use std::time::Duration;

use http::{
    HeaderMap, Method, StatusCode, Uri,
    header::{CONTENT_LOCATION, LOCATION},
    request::Parts,
};

use super::{
    change::{Change, Strength, without_query},
    create::Creation,
    credentials, headers,
    key::Keyed,
    path, pattern,
    route::{CREDENTIALS_SHAPE, OnWrite, Route},
    routes::Routes,
    tag::{Lineage, Tag},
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

/// All that is needed of a write's request once it has been sent.
pub struct Write {
    uri: Uri,
    method: Method,
    credentials: Vec<Tag>,
}

impl Write {
    pub fn of(head: &Parts) -> Self {
        Self {
            uri: head.uri.clone(),
            method: meant_method(head),
            // Whatever the write's own route ignores may be a credential on another.
            credentials: credentials::purge_tags(&Keyed::of(&Route::default(), head).credentials),
        }
    }

    pub fn scope<'a>(&'a self, routes: &'a Routes) -> Scope<'a> {
        let readings = routes.readings(self.path(), self.uri.query());
        let tags = readings.iter().flat_map(|(route, values)| {
            route.tags.iter().chain(&route.invalidates).flat_map(|template| values.tags(template))
        });
        Scope {
            write: self,
            routes,
            on_write: readings.last().map_or(OnWrite::Ancestors, |(route, _)| route.on_write),
            tags: tags.collect(),
            creations: Creation::all(routes, &readings, &self.method, self.path()),
            again: readings.iter().filter_map(|(route, _)| route.invalidate_again).max(),
        }
    }

    fn path(&self) -> &str {
        self.uri.path()
    }

    /// Login pages are told where to come back to: `/login?next=/shops`.
    fn is_sent_to_login(&self, locations: &[String]) -> bool {
        let queries = locations.iter().filter_map(|location| Some(location.split_once('?')?.1));
        let mut values = queries.flat_map(|query| form_urlencoded::parse(query.as_bytes()));
        values.any(|(_, value)| without_query(&value) == self.path())
    }

    /// The paths and queries of Location and Content-Location. Origins behind proxies name all sorts of hosts.
    fn locations(&self, headers: &HeaderMap) -> Vec<String> {
        let resolve = |name| {
            let base = url::Url::parse(&format!("http://origin{}", self.path())).ok()?;
            let url = base.join(&String::from_utf8_lossy(headers.get(name)?.as_bytes())).ok()?;
            Some(url[url::Position::BeforePath..url::Position::AfterQuery].to_owned())
        };
        [LOCATION, CONTENT_LOCATION].into_iter().filter_map(resolve).collect()
    }
}

/// What one configuration's routes say that a write may change.
pub struct Scope<'a> {
    write: &'a Write,
    routes: &'a Routes,
    on_write: OnWrite,
    tags: Vec<Tag>,
    creations: Vec<Creation>,
    pub again: Option<Duration>,
}

impl Scope<'_> {
    /// Whether the answer's body may hold an id that a filter must learn.
    pub fn wants_body(&self) -> bool {
        !self.creations.is_empty()
    }

    /// `is_cached` says whether any sidecar has a route whose shape passes a test.
    pub fn change(
        &self,
        ending: Ending,
        is_cached: impl Fn(&dyn Fn(&str) -> bool) -> bool,
    ) -> Change {
        let write = self.write;
        let (status, locations, body) = match ending {
            Ending::Answered { status, .. } if status.is_client_error() => {
                return Change::default();
            }
            Ending::Answered { status, headers, body } => {
                (Some(status), write.locations(headers), body)
            }
            Ending::Unknown | Ending::Unfinished => (None, Vec::new(), None),
        };
        let failed = status.is_some_and(|status| status.is_server_error());
        let strength = if failed { Strength::Suspect } else { Strength::Hard };
        // Anyone can send half a request or be sent to a login page, so neither empties a subtree.
        let redirects = status.is_some_and(|status| status.is_redirection());
        let is_whole = !matches!(ending, Ending::Unfinished);
        let touches = |target: &str| {
            let path = without_query(target);
            // An escaped slash or a custom method makes its segments uncertain.
            let (unclear, loose) = (path.contains(['%', '\\', ':']), path::loose(path));
            self.on_write != OnWrite::None
                && is_cached(&|shape| unclear || pattern::is_related(shape, &loose))
        };

        let mut change = Change::default().purge(strength, self.tags.iter().copied());
        if touches(write.path()) {
            change = change.purge(strength, self.path_tags(is_whole && !redirects));
        }
        for location in locations.iter().filter(|location| touches(location)) {
            change = change.purge_path(strength, location);
        }
        if !write.credentials.is_empty() && is_cached(&|shape| shape == CREDENTIALS_SHAPE) {
            change = change.purge(strength, write.credentials.iter().copied());
        }
        let was_turned_away = redirects && write.is_sent_to_login(&locations);
        if is_whole && !was_turned_away && !self.creations.is_empty() {
            change = Creation::teach(&self.creations, self.routes, &locations, body, change);
        }
        change
    }

    fn path_tags(&self, reaches_below: bool) -> Vec<Tag> {
        let path = self.write.path();
        let lineage = Lineage::of(path);
        let mut tags = vec![lineage.exact()];
        // A custom method, as in `POST /devices/7:activate`, acts on what stands before it.
        let acted_on = path.rsplit_once(':').filter(|(_, method)| !method.contains('/'));
        tags.extend(acted_on.map(|(path, _)| Lineage::of(path).exact()));
        if self.on_write == OnWrite::Ancestors {
            tags.extend(lineage.ancestors());
        }
        if reaches_below {
            let is_post = self.write.method == Method::POST;
            tags.push(if is_post { lineage.missing_below() } else { lineage.below() });
        }
        tags
    }
}

/// The methods that X-HTTP-Method-Override names. Origins differ in which of several they take.
pub fn overrides(head: &Parts) -> impl Iterator<Item = Method> {
    headers::members(&head.headers, "x-http-method-override")
        .filter_map(|name| Method::from_bytes(&name.to_ascii_uppercase()).ok())
}

fn meant_method(head: &Parts) -> Method {
    let named = overrides(head).find(|method| !method.is_safe() && method != Method::POST);
    named.filter(|_| head.method == Method::POST).unwrap_or_else(|| head.method.clone())
}
