use std::collections::BTreeSet;

use hyper::header::HeaderName;
use seawall::internals::{HeaderRole, Route, cookies, forwarded, health, path, roles};

use super::{page_ends_with, read};

/// Some lists are a `match`, so their names are sought among the strings of its file.
fn strings_in(file: &str, is_wanted: impl Fn(&str) -> bool) -> String {
    let source = read(file);
    list(source.split('"').filter(|name| is_wanted(name)).collect::<BTreeSet<_>>())
}

fn list(names: impl IntoIterator<Item = impl std::fmt::Display>) -> String {
    let names: Vec<_> = names.into_iter().map(|name| format!("`{name}`")).collect();
    assert!(!names.is_empty());
    names.join(", ")
}

/// Host and the headers that frame a message have a fixed role, and are no matter of choice.
fn is_neutral_by_name(name: &str) -> bool {
    let role = name.parse::<HeaderName>().map(|name| roles::role(&Route::default(), &name));
    role.ok() == Some(HeaderRole::Neutral)
        && roles::fixed_role(name).is_none()
        && !roles::is_in_neutral_family(name)
}

#[test]
fn the_page_has_every_list() {
    const ROLES: &str = "src/policy/key/roles.rs";
    let with_role = |role| strings_in(ROLES, |name| roles::fixed_role(name) == Some(role));
    let prefixes = roles::NEUTRAL_PREFIXES.iter().map(|prefix| format!("{prefix}*"));
    let suffixes = roles::NEUTRAL_SUFFIXES.iter().map(|suffix| format!("*{suffix}"));
    let schemes_and_hosts = strings_in("src/message/forwarded.rs", |name| {
        forwarded::is_scheme_header(name) || forwarded::is_host_header(name)
    });
    let sections = [
        ("Neutral headers", "By name", strings_in(ROLES, is_neutral_by_name)),
        ("", "By pattern", list(prefixes.chain(suffixes))),
        ("", "A pattern covers no credential, and no name with", list(roles::CALLER_WORDS)),
        ("Headers that are always keyed", "Scheme and host", schemes_and_hosts),
        ("", "Others", with_role(HeaderRole::Keyed)),
        ("Address headers", "Besides Forwarded", with_role(HeaderRole::Address)),
        ("Neutral cookies", "Unless the name ends in `_session` or `_key`", list(cookies::NEUTRAL)),
        ("Health checks", "On the catch-all, these paths and all below them", list(health::PATHS)),
        ("", "On the catch-all, a path whose last segment is", list(health::NAMES)),
        ("", "On every route, a User-Agent that begins with", list(health::PROBES)),
        ("Format suffixes", "After a dot", list(path::FORMATS)),
    ];
    let paragraphs = sections.map(|(title, lead, names)| match title {
        "" => format!("\n{lead}: {names}.\n"),
        _ => format!("\n## {title}\n\n{lead}: {names}.\n"),
    });
    page_ends_with("docs/built-in-lists.md", &paragraphs.concat());
}
