//! Puts into words the change that a write would publish.

use http::{HeaderMap, StatusCode};

use crate::{
    message::{FieldScan, Inbound},
    policy::{
        Change, FilterKey, Identity, Step, Tag, TagName,
        invalidation::{
            scope::Paths,
            tag::Lineage,
            write::{Ending, Write, WriteEffects, Writer},
        },
        key::masking,
    },
    proxy::{Matched, Proxy},
};

/// If the origin answered 200, with no headers and no body. `[auth]` isn't asked who writes.
pub(super) fn purges(proxy: &Proxy, matched: &Matched, request: &Inbound) -> Vec<String> {
    let (routes, mut write) = (&*proxy.config.routes, Write::of(&request.head));
    write.selection = matched.selection().cloned();
    if FieldScan::applies_to(&request.head) && FieldScan::of(request.held_body()).found() {
        write.override_in_body();
    }
    if proxy.guards.auth.is_some() && write.needs_writer(routes) {
        let fields = routes.all().iter().flat_map(|route| &route.caller_names);
        write.writer = Writer::User(Identity::placeholder(fields).into());
    }
    let effects = write.effects(routes, routes);
    let ending =
        Ending::Answered { status: StatusCode::OK, headers: &HeaderMap::new(), body: None };
    let change = proxy.store.fleet.with_shapes(|shapes| effects.change(ending, shapes));

    let mut lines = entries(&change, &effects, routes.learns());
    if let Writer::User(user) = &write.writer
        && change.purges(user.tag())
    {
        lines.push("that user's entries on every device".into());
    }
    for name in proxy.config.filters.keys() {
        let is_taught = |step: &Step| matches!(step, Step::Learn(it, _) | Step::Doubt(it) if *it == FilterKey::of(name));
        if change.steps.iter().any(is_taught) {
            lines.push(format!("not-found entries of the filter {name}, which learns the new id"));
        }
    }
    if proxy.config.changes.is_some() {
        lines.push("through the feed, what depends on the rows that it changes".into());
    }
    lines
}

fn entries(change: &Change, effects: &WriteEffects, learns: bool) -> Vec<String> {
    let purges_all = change.purges(Tag::ANY_WRITE);
    let but_learned = if learns { ", unless learned" } else { "" };
    let mut lines = Vec::from_iter(
        purges_all.then(|| format!("every entry{but_learned}: on_write is \"all\"")),
    );
    let shown =
        |at: &Lineage| if at.depth() == 0 { "/".into() } else { masking::masked(at.loose()) };
    for (paths, reaches_learned) in change.paths() {
        let words = match paths {
            _ if purges_all && !(reaches_learned && learns) => continue,
            Paths::At(at) => format!("path {}", shown(at)),
            Paths::Below(at) => format!("all below {}", shown(at)),
            Paths::MissingBelow(at) => format!("not-found entries below {}", shown(at)),
        };
        lines.push(words + if reaches_learned { "" } else { but_learned });
    }
    for name in effects.names().iter().filter(|name| change.purges(name.purged()[0])) {
        let line = match name {
            TagName::Exact(name) => format!("tag {name}"),
            TagName::Any(stem) => format!("every tag {stem}*, since a value for it is missing"),
        };
        if !lines.contains(&line) {
            lines.push(line);
        }
    }
    if effects.credentials().iter().any(|tag| change.purges(*tag)) {
        lines.push("the per-user entries of these credentials".into());
    }
    lines
}
