//! A request's cookies, and which of them may say who is asking.

use std::borrow::Cow;

use http::{HeaderMap, header::COOKIE};

use crate::policy::{Route, route::name_matches};

/// Cookies of analytics tools, bot checks and load balancers, which say nothing of who is asking.
pub const NEUTRAL: &[&str] = &[
    "_ga",
    "_ga_*",
    "_gid",
    "_gat",
    "_gat_*",
    "_gac_*",
    "_gcl_*",
    "__utm*",
    "_fbp",
    "_fbc",
    "_hj*",
    "_pk_*",
    "_clck",
    "_clsk",
    "_uetsid",
    "_uetvid",
    "ajs_anonymous_id",
    "hubspotutk",
    "__hstc",
    "__hssc",
    "__hssrc",
    "_dd_s",
    "__cf_bm",
    "_cfuvid",
    "__cflb",
    "cf_clearance",
    "AWSALB",
    "AWSALBCORS",
    "AWSALBTG",
    "AWSALBTGCORS",
    "AWSELB",
    "AWSELBCORS",
    "GCLB",
    "ARRAffinity",
    "ARRAffinitySameSite",
    "INGRESSCOOKIE",
    "SERVERID",
    "BIGipServer*",
];

/// The `name=value` pairs of a request's cookies, less the neutral and ignored ones.
pub fn identifying<'h>(route: &Route, headers: &'h HeaderMap) -> impl Iterator<Item = &'h [u8]> {
    all(headers).filter(|pair| !is_ignored(route, &name(pair)))
}

pub fn all(headers: &HeaderMap) -> impl Iterator<Item = &[u8]> {
    let lines = headers.get_all(COOKIE).into_iter().map(|line| line.as_bytes());
    let pairs = lines.flat_map(|line| line.split(|byte| *byte == b';'));
    pairs.map(<[u8]>::trim_ascii).filter(|pair| !pair.is_empty())
}

pub fn is_ignored(route: &Route, name: &str) -> bool {
    route.ignore_cookies.contains(name) || is_neutral(name)
}

/// Rails calls its session `_APP_session` and Phoenix `_APP_key`, which a pattern may match.
fn is_neutral(name: &str) -> bool {
    NEUTRAL.iter().any(|known| name_matches(known, name))
        && !["_session", "_key"].iter().any(|ending| name.ends_with(ending))
}

pub fn name(pair: &[u8]) -> Cow<'_, str> {
    String::from_utf8_lossy(pair.split(|byte| *byte == b'=').next().unwrap_or_default())
}

/// None for a cookie without a value, since what looks like its name may be the secret.
pub fn shown_name(pair: &[u8]) -> Option<&str> {
    str::from_utf8(pair).ok()?.trim_end_matches('=').split_once('=').map(|(name, _)| name)
}
