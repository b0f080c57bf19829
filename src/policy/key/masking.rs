//! Makes a URL fit for a log or a terminal.

use super::credentials::is_credential_name;
use crate::message::path;

/// A path and query that is safe to show: credentials' values are masked, and control characters escaped.
pub fn masked(target: &str) -> String {
    // A value may itself be a URL with a query.
    let separators = ['?', '&', ';'];
    let pieces = target.split_inclusive(separators).map(|piece| {
        let separator = &piece[piece.trim_end_matches(separators).len()..];
        match piece.split_once('=') {
            Some((name, value)) if is_secret_parameter(name) || holds_a_secret(value) => {
                format!("{name}=***{separator}")
            }
            _ => piece.to_owned(),
        }
    });
    let shown: String = pieces.collect();
    shown.chars().flat_map(char::escape_debug).collect()
}

/// Wider than `is_credential_name`: `key` and `code` don't bypass the cache, but may be secret.
fn is_secret_parameter(name: &str) -> bool {
    let name = path::decoded(name);
    let is = |known: &&str| name.eq_ignore_ascii_case(known);
    !name.starts_with('/')
        && (is_credential_name(&name) || ["key", "code", "pwd", "pass"].iter().any(is))
}

/// Whether a value is an escaped URL with a secret in it, as in `next=%2Finvite%3Ftoken%3D1`.
fn holds_a_secret(value: &str) -> bool {
    // A return URL may have its own. Each level of nesting adds a `25` to an escape.
    let escapes: Vec<_> = value.split('%').map(|piece| piece.trim_start_matches("25")).collect();
    path::decoded(&escapes.join("%"))
        .split(['?', '&', ';', '#'])
        .any(|pair| pair.split_once('=').is_some_and(|(name, _)| is_secret_parameter(name)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_within_a_url_is_masked_too() {
        assert_eq!(
            masked("/a?next=/b?token=1&pwd=2;sig=3"),
            "/a?next=/b?token=***&pwd=***;sig=***"
        );
    }

    #[test]
    fn an_escaped_url_is_masked_whole_if_it_has_a_secret() {
        for (target, shown) in [
            ("/login?next=%2Finvite%3Ftoken%3D1&a=2", "/login?next=***&a=2"),
            ("/login?next=%2Fa%3Fto%3D%252Fb%253Fsig%253D1", "/login?next=***"),
            ("/a?to=%2Fb%3Fto%3D%252Fc%253Fto%253Dd%25253Fsig%25253D1", "/a?to=***"),
            ("/login?next=%2Fa%23access_token%3D1&Code=2", "/login?next=***&Code=***"),
            ("/login?next=%2Fa%3Fpage%3D2", "/login?next=%2Fa%3Fpage%3D2"),
        ] {
            assert_eq!(masked(target), shown);
        }
    }

    #[test]
    fn shown_urls_hide_secrets_and_control_characters() {
        assert_eq!(
            masked("/a;jsessionid=1?q=\u{9b}2J&api%5Fkey=2&page=3"),
            "/a;jsessionid=***?q=\\u{9b}2J&api%5Fkey=***&page=3"
        );
    }
}
