//! What a write invalidates.

use http::{
    HeaderMap, Method, StatusCode,
    header::{CONTENT_LOCATION, LOCATION},
    request::Parts,
};

use super::{
    change::{Change, Strength},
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
    path: String,
    method: Method,
    on_write: OnWrite,
    tags: Vec<Tag>,
    credentials: Vec<Tag>,
    creations: Vec<Creation>,
    pub again: Option<std::time::Duration>,
}

impl Write {
    pub fn of(routes: &Routes, head: &Parts) -> Self {
        let readings = routes.readings(head.uri.path(), head.uri.query());
        let method = meant_method(head);
        let tags = readings.iter().flat_map(|(route, values)| {
            route.tags.iter().chain(&route.invalidates).flat_map(|template| values.tags(template))
        });
        Self {
            path: head.uri.path().to_owned(),
            on_write: readings.last().map_or(OnWrite::Ancestors, |(route, _)| route.on_write),
            tags: tags.collect(),
            // Whatever the write's own route ignores may be a credential on another.
            credentials: credentials::purge_tags(&Keyed::of(&Route::default(), head).credentials),
            creations: Creation::all(routes, &readings, &method, head.uri.path()),
            again: readings.iter().filter_map(|(route, _)| route.invalidate_again).max(),
            method,
        }
    }

    /// Whether the answer's body may hold an id that a filter must learn.
    pub fn wants_body(&self) -> bool {
        !self.creations.is_empty()
    }

    /// `is_cached` says whether any sidecar has a route whose shape passes a test.
    pub fn change(
        &self,
        routes: &Routes,
        ending: Ending,
        is_cached: impl Fn(&dyn Fn(&str) -> bool) -> bool,
    ) -> Change {
        let (status, locations, body) = match ending {
            Ending::Answered { status, .. } if status.is_client_error() => {
                return Change::default();
            }
            Ending::Answered { status, headers, body } => {
                (Some(status), self.locations(headers), body)
            }
            Ending::Unknown | Ending::Unfinished => (None, Vec::new(), None),
        };
        // Anyone can send half a request or be sent to a login page, so neither empties a subtree.
        let redirects = status.is_some_and(|status| status.is_redirection());
        let is_whole = !matches!(ending, Ending::Unfinished);
        let strength = if status.is_some_and(|status| status.is_server_error()) {
            Strength::Suspect
        } else {
            Strength::Hard
        };
        let touches = |path: &str| {
            // An escaped slash or a custom method makes its segments uncertain.
            let path = path.split('?').next().unwrap_or_default();
            let (unclear, loose) = (path.contains(['%', '\\', ':']), path::loose(path));
            self.on_write != OnWrite::None
                && is_cached(&|shape| unclear || pattern::is_related(shape, &loose))
        };

        let mut change = Change::default().purge(strength, self.tags.iter().copied());
        if touches(&self.path) {
            change = change.purge(strength, self.path_tags(is_whole && !redirects));
        }
        for location in locations.iter().filter(|location| touches(location)) {
            change = change.purge_path(strength, location);
        }
        if !self.credentials.is_empty() && is_cached(&|shape| shape == CREDENTIALS_SHAPE) {
            change = change.purge(strength, self.credentials.iter().copied());
        }
        let creations = if is_whole && !(redirects && self.is_sent_to_login(&locations)) {
            &self.creations[..]
        } else {
            &[]
        };
        Creation::teach(creations, routes, &locations, body, change)
    }

    /// Login pages are told where to come back to: `/login?next=/shops`.
    fn is_sent_to_login(&self, locations: &[String]) -> bool {
        let queries = locations.iter().filter_map(|location| Some(location.split_once('?')?.1));
        let mut values = queries.flat_map(|query| form_urlencoded::parse(query.as_bytes()));
        values.any(|(_, value)| value.split('?').next() == Some(&self.path))
    }

    fn path_tags(&self, reaches_below: bool) -> Vec<Tag> {
        let lineage = Lineage::of(&self.path);
        let mut tags = vec![lineage.exact()];
        // A custom method, as in `POST /devices/7:activate`, acts on what stands before it.
        let acted_on = self.path.rsplit_once(':').filter(|(_, method)| !method.contains('/'));
        tags.extend(acted_on.map(|(path, _)| Lineage::of(path).exact()));
        if self.on_write == OnWrite::Ancestors {
            tags.extend(lineage.ancestors());
        }
        if reaches_below {
            tags.push(if self.method == Method::POST {
                lineage.missing_below()
            } else {
                lineage.below()
            });
        }
        tags
    }

    /// The paths and queries of Location and Content-Location. Origins behind proxies name all sorts of hosts.
    fn locations(&self, headers: &HeaderMap) -> Vec<String> {
        let resolve = |name| {
            let base = url::Url::parse(&format!("http://origin{}", self.path)).ok()?;
            let url = base.join(&String::from_utf8_lossy(headers.get(name)?.as_bytes())).ok()?;
            Some(url[url::Position::BeforePath..url::Position::AfterQuery].to_owned())
        };
        [LOCATION, CONTENT_LOCATION].into_iter().filter_map(resolve).collect()
    }
}

fn meant_method(head: &Parts) -> Method {
    let named = headers::text(&head.headers, "x-http-method-override")
        .filter(|_| head.method == Method::POST);
    let named = named.and_then(|name| name.to_ascii_uppercase().parse().ok());
    named.filter(|method: &Method| !method.is_safe()).unwrap_or_else(|| head.method.clone())
}
