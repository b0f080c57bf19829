//! What `seawall check` says of each route, and of tags that purge nothing.

use std::{collections::HashSet, time::Duration};

use serde::Serialize;

use crate::{
    config::{Config, changes::Target, units::FOREVER},
    policy::{Credentials, Route, TagName, Template, Values},
};

#[derive(Serialize)]
pub(super) struct Summary {
    pub path: String,
    pub caching: String,
    /// None if the route isn't cached.
    sharing: Option<String>,
    on_write: &'static str,
    tags: Vec<String>,
    depends_on: Vec<String>,
    invalidates: Vec<String>,
}

impl Summary {
    pub(super) fn of(route: &Route) -> Self {
        let texts = |templates: &[Template]| templates.iter().map(Template::to_string).collect();
        Self {
            path: route.label.clone(),
            caching: caching(route),
            sharing: route.cache.then(|| sharing(route)),
            on_write: route.on_write.into(),
            tags: texts(&route.tags),
            depends_on: texts(&route.depends_on),
            invalidates: texts(&route.invalidates),
        }
    }

    /// The lines below the route's first.
    pub(super) fn details(&self) -> impl Iterator<Item = String> {
        let lists = [
            ("tags", &self.tags),
            ("depends_on", &self.depends_on),
            ("invalidates", &self.invalidates),
        ];
        let lists = lists.into_iter().filter(|(_, tags)| !tags.is_empty());
        let lists = lists.map(|(key, tags)| format!("; {key} {}", tags.join(", ")));
        let purging = format!("on_write {}{}", self.on_write, String::from_iter(lists));
        self.sharing.clone().into_iter().chain([purging])
    }
}

fn sharing(route: &Route) -> String {
    match route.credentials {
        Credentials::Bypass => "credentials bypass: shared by callers without any".into(),
        Credentials::Strip => "credentials strip: shared by everyone".into(),
        Credentials::PerUser => "credentials per-user: each user has their own entry".into(),
        Credentials::Authenticated if route.share_by.is_empty() => {
            "credentials authenticated: shared by all whom [auth] accepts".into()
        }
        Credentials::Authenticated => format!(
            "credentials authenticated: shared by callers with the same {}",
            route.share_by.join(" and ")
        ),
    }
}

/// A warning for each tag that a route or a table purges, and that no cached route carries.
pub(super) fn idle_tags(config: &Config) -> Vec<String> {
    let names = |template: &Template| -> Vec<TagName> { Values::default().tags(template) };
    let routes = config.routes.all().iter();
    let carried = routes.clone().filter(|route| route.cache).flat_map(|route| route.carried());
    let carried: HashSet<_> = carried.flat_map(names).flat_map(|name| name.carried()).collect();

    let of_routes = routes.flat_map(|route| {
        let own = route.tags.iter().filter(|_| !route.cache);
        own.chain(&route.invalidates).map(|tag| (route.label.clone(), tag))
    });
    let of_tables = config.changes.iter().flat_map(|feed| &feed.tables).flat_map(|table| {
        let tags = table.targets.iter().filter(|(target, _)| *target == Target::Tag);
        tags.map(|(_, tag)| (table.name.to_string(), tag))
    });
    let is_carried =
        |tag| names(tag).iter().flat_map(TagName::purged).any(|it| carried.contains(&it));
    let idle = of_routes.chain(of_tables).filter(|(_, tag)| !is_carried(tag));
    let warning = |(purger, tag): (String, &Template)| {
        let hint = match tag.start().starts_with('/') {
            true => "a tag is no path, so give that path's route a tag and name it here",
            false => "that is right only if the origin's headers give it",
        };
        format!("{purger} purges the tag \"{tag}\", which no cached route carries; {hint}")
    };
    idle.map(warning).collect()
}

fn caching(route: &Route) -> String {
    let span = |millis| match Duration::from_millis(millis) {
        FOREVER => "forever".to_owned(),
        span => humantime::format_duration(span).to_string(),
    };
    let expiry = route.expiry;
    let lifetime = match expiry.ttl {
        _ if !route.cache => "not cached".into(),
        None => "follows the origin's headers".into(),
        Some(ttl) => format!(
            "ttl {}, stale {}, stale_if_error {}",
            span(ttl),
            span(expiry.stale),
            span(expiry.stale_if_error)
        ),
    };
    let modes = [(route.shadow, "shadow; "), (route.learn, "learned; ")];
    String::from_iter(modes.into_iter().filter_map(|(is_on, mode)| is_on.then_some(mode)))
        + &lifetime
}
