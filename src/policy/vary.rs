//! An answer's Vary: the request headers that it adds to the key, and a request's variant by them.

use std::net::IpAddr;

use http::{
    HeaderMap, HeaderName,
    header::{ACCEPT_ENCODING, ACCEPT_LANGUAGE, VARY},
};
use smallvec::SmallVec;

use super::{
    cookies,
    digest::Digest,
    headers::{self, Role},
    outcome::Reason,
    route::{Credentials, Route},
};

/// The names in an answer's Vary that the key doesn't cover.
pub fn names(route: &Route, headers: &HeaderMap) -> Result<Vec<HeaderName>, Reason> {
    let mut names = Vec::new();
    for member in headers::members(headers, VARY) {
        let name =
            HeaderName::from_bytes(member).ok().filter(|name| name != "*").ok_or(Reason::Vary)?;
        let keyed = match headers::role(route, &name) {
            Role::Keyed => true,
            Role::Unknown => route.has_ttl(),
            _ => name == ACCEPT_ENCODING,
        };
        if !keyed {
            names.push(name);
        }
    }
    names.sort_by(|one, other| one.as_str().cmp(other.as_str()));
    names.dedup();
    Ok(names)
}

/// A hash of the request's values for an answer's Vary, as a fill would send them.
pub fn variant(route: &Route, names: &[HeaderName], headers: &HeaderMap, peer: IpAddr) -> u128 {
    let strips = route.credentials == Credentials::Strip;
    let mut digest = Digest::new(b'v');
    for name in names {
        digest.field(name);
        match headers::role(route, name) {
            Role::Evaluated => {}
            Role::Cookie | Role::Credential if strips => {}
            Role::Cookie => {
                let mut pairs: SmallVec<[_; 4]> = cookies::telling(route, headers).collect();
                pairs.sort_by_key(|pair| cookies::name(pair));
                pairs.iter().for_each(|pair| _ = digest.field(pair));
            }
            _ if !headers.contains_key(name) => {}
            Role::Credential => {
                headers.get_all(name).iter().for_each(|line| _ = digest.field("=").field(line))
            }
            _ if name == ACCEPT_LANGUAGE => {
                digest.field("=");
                headers::members(headers, name)
                    .for_each(|member| _ = digest.field(member.to_ascii_lowercase()));
            }
            _ => {
                digest.field("=");
                headers::members(headers, name).for_each(|member| _ = digest.field(member));
            }
        }
        if name == "x-forwarded-for" {
            digest.field(peer.to_string());
        }
        digest.field("");
    }
    digest.wide()
}
