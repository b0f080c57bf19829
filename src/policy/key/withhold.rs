//! Removes from a request what its route ignores or strips, so that it can't change the answer.

use http::{
    HeaderMap, HeaderName, HeaderValue,
    header::{COOKIE, IF_RANGE, RANGE, SET_COOKIE},
    request::Parts,
};

use super::{
    cookies,
    credentials::{self, ConnectionLogin},
    is_credential_parameter, query_pairs, roles,
};
use crate::{
    message::conditions,
    policy::{Credentials, HeaderRole, Keyed, Route},
};

/// What the client sent and the origin didn't get.
#[derive(Default)]
pub struct Withheld {
    credentials: bool,
    cookies: Vec<String>,
}

impl Withheld {
    /// Removes the response headers that would replace what was withheld. An origin that saw no
    /// session may open a new one, which would log the client out.
    pub fn shield(&self, response: &mut HeaderMap) {
        if self.credentials {
            remove_where(response, |name| credentials::is_login_header(name.as_str()));
        } else if !self.cookies.is_empty() {
            let is_new = |line: &&HeaderValue| {
                !self.cookies.iter().any(|name| *name == cookies::name(line.as_bytes()))
            };
            let kept: Vec<_> =
                response.get_all(SET_COOKIE).iter().filter(is_new).cloned().collect();
            response.remove(SET_COOKIE);
            response.extend(kept.into_iter().map(|line| (SET_COOKIE, line)));
        }
    }
}

/// Takes out of a read what its route ignores or strips. A query or a Cookie that loses nothing
/// stays as it was spelt.
pub fn withhold(route: &Route, head: &mut Parts) -> Withheld {
    let strips = route.credentials == Credentials::Strip;
    let sent = cookies::all(&head.headers).map(|pair| cookies::name(pair).into_owned());
    let withheld = Withheld {
        credentials: strips && Keyed::of(route, head).has_credentials(),
        cookies: sent.filter(|name| strips || cookies::is_ignored(route, name)).collect(),
    };
    if !withheld.cookies.is_empty() {
        let kept =
            cookies::identifying(route, &head.headers).filter(|_| !strips).collect::<Vec<_>>();
        match HeaderValue::from_bytes(&kept.join(&b"; "[..])) {
            Ok(line) if !line.is_empty() => drop(head.headers.insert(COOKIE, line)),
            _ => drop(head.headers.remove(COOKIE)),
        }
    }
    if strips {
        remove_where(&mut head.headers, |name| roles::role(route, name) == HeaderRole::Credential);
        head.extensions.remove::<ConnectionLogin>();
    }
    let is_kept = |name: &str| {
        !(route.ignore_query.contains(name) || (strips && is_credential_parameter(route, name)))
    };
    if !query_pairs(&head.uri).all(|(name, _)| is_kept(&name)) {
        let kept = query_pairs(&head.uri).filter(|(name, _)| is_kept(name));
        let kept = kept.map(|(_, pair)| pair).collect::<Vec<_>>().join("&");
        let mark = if kept.is_empty() { "" } else { "?" };
        if let Ok(uri) = format!("{}{mark}{kept}", head.uri.path()).parse() {
            head.uri = uri;
        }
    }
    withheld
}

/// Removes conditions, Range and Accept-Encoding from a fill. Seawall applies them to the entry.
pub(crate) fn remove_evaluated(request: &mut HeaderMap) {
    let keeps_range = conditions::has_foreign_range(request);
    remove_where(request, |name| {
        roles::fixed_role(name.as_str()) == Some(HeaderRole::Evaluated)
            && !(keeps_range && matches!(*name, RANGE | IF_RANGE))
    });
}

fn remove_where(headers: &mut HeaderMap, is_unwanted: impl Fn(&HeaderName) -> bool) {
    let names: Vec<_> = headers.keys().filter(|name| is_unwanted(name)).cloned().collect();
    for name in names {
        headers.remove(name);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::route::Names;

    #[test]
    fn a_stripped_read_has_no_credentials_left() {
        let route = Route {
            credentials: Credentials::Strip,
            ignore_query: Names(vec!["utm_*".into()]),
            ..Route::default()
        };
        let request = http::Request::get("/a?api_key=1&x=1&utm_id=2")
            .header("cookie", "sid=1")
            .header("x-api-key", "k")
            .header("accept", "a");
        let mut head = request.body(()).unwrap().into_parts().0;
        withhold(&route, &mut head);
        assert_eq!(head.uri, "/a?x=1");
        assert_eq!(head.headers.keys().collect::<Vec<_>>(), ["accept"]);
    }
}
