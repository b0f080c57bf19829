//! Paths and ids in their many spellings, and the templates that they meet.

use http::StatusCode;
use seawall::{
    Config,
    internals::{Ending, FleetShapes, Id, Shapes, Step, Template, Write, path},
};

use crate::message::{self, ROUTES};

pub fn paths(input: &[u8]) -> Option<()> {
    let head = message::request("POST", input)?;
    let sent = head.uri.path();
    let (normal, loose) = (path::normal(sent), path::loose(sent));
    for reading in [&normal, &loose].into_iter().filter(|reading| *reading != "/") {
        let is_plain = |segment| !matches!(segment, "" | "." | "..");
        assert!(path::segments(reading).all(is_plain), "{sent:?} reads as {reading:?}");
    }
    // These also take a plain path off the short cut that it usually gets.
    for same in [format!("/{sent}"), format!("{sent}/"), format!("{sent}/.")] {
        assert_eq!((&path::normal(&same), &path::loose(&same)), (&normal, &loose), "{same:?}");
    }
    assert_eq!(path::loose(&sent.to_ascii_uppercase()), loose);

    let id = path::decoded(&sent[1..]);
    assert_eq!(Id::of(&id.to_ascii_uppercase()), Id::of(&id), "{id:?}");
    if id.ends_with(|c: char| c.is_ascii_alphanumeric()) {
        assert_eq!(Id::of(&format!("{id}.json")), Id::of(&id), "{id:?}");
    }

    // A write drops what a read of the same path has stored.
    let (index, values) = ROUTES.find(&normal, head.uri.query())?;
    let tags = ROUTES.all()[index].entry_tags(sent, &values, false);
    let ending = Ending::Answered { status: StatusCode::OK, headers: &head.headers, body: None };
    let any_route = FleetShapes { shapes: &Shapes::default(), is_complete: false };
    let change = Write::of(&head).effects(&ROUTES, &ROUTES).change(ending, any_route);
    let drops = |step: &Step| matches!(step, Step::Purge(_, tag, _) if tags.contains(tag));
    assert!(change.steps.iter().any(drops), "{sent:?}");
    Some(())
}

/// A template, and then a value for it.
pub fn templates(input: &[u8]) -> Option<()> {
    let (text, value) = str::from_utf8(input).ok()?.split_once('\n')?;
    let url: Template = "/blogs/{id}/views".parse().unwrap();
    if let Some(url) = url.fill_url(|_| Some(value.into())) {
        let normal = path::normal(url.parse::<http::Uri>().unwrap().path()).into_owned();
        let segments: Vec<_> = path::segments(&normal).map(path::decoded).collect();
        assert_eq!(segments, ["blogs", value, "views"]);
    }
    let template: Template = text.parse().ok()?;
    assert!(template.names().all(|name| text.contains(name)));

    let route = serde_json::to_string(&format!("/{text}")).unwrap();
    let toml = format!("origin.url = 'http://127.0.0.1'\n[[routes]]\npath = {route}");
    Config::from_toml(&toml).ok()?.routes.readings(&format!("/{value}"), None);
    Some(())
}
