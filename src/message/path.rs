//! The two canonical forms of a path.
//!
//! The *normal* path picks the route. The *loose* path merges every spelling that some framework
//! takes for the same resource; invalidation, limits and internal paths go by it.

use std::{borrow::Cow, fmt::Write};

use percent_encoding::percent_decode_str;

/// Suffixes by which frameworks choose a format. Any other belongs to the name, as in `ann.smith`.
pub const FORMATS: &[&str] = &[
    "json",
    "jsonp",
    "jsonl",
    "ndjson",
    "jsonld",
    "geojson",
    "jsonapi",
    "jsonhal",
    "api",
    "xml",
    "rss",
    "atom",
    "yaml",
    "yml",
    "csv",
    "tsv",
    "txt",
    "text",
    "md",
    "html",
    "htm",
    "xhtml",
    "js",
    "turbo_stream",
    "ics",
    "vcf",
    "pdf",
    "xls",
    "xlsx",
    "msgpack",
    "cbor",
    "pb",
    "protobuf",
    "png",
    "jpg",
    "jpeg",
    "gif",
    "svg",
    "webp",
    "gz",
    "zip",
];

/// Unreserved characters decoded, slashes merged, dot segments resolved, no trailing slash.
pub fn normal(path: &str) -> Cow<'_, str> {
    let mut previous = 0;
    let untouched = path.bytes().all(|byte| {
        let starts_oddly = previous == b'/' && matches!(byte, b'/' | b'.');
        previous = byte;
        !starts_oddly && byte != b'%' && byte.is_ascii()
    });
    if untouched {
        return Cow::Borrowed(
            path.strip_suffix('/').filter(|rest| !rest.is_empty()).unwrap_or(path),
        );
    }
    let joined = resolve(path.split('/').map(normal_segment));
    Cow::Owned(if joined.is_empty() { "/".into() } else { joined })
}

fn normal_segment(segment: &str) -> String {
    let mut text = String::with_capacity(segment.len());
    let mut rest = segment.as_bytes();
    while let Some((&first, tail)) = rest.split_first() {
        let escape = tail.get(..2).filter(|_| first == b'%').and_then(hex_pair);
        let byte = escape.unwrap_or(first);
        let unreserved = byte.is_ascii_alphanumeric() || b"-._~".contains(&byte);
        if unreserved || (escape.is_none() && byte.is_ascii() && byte != b' ') {
            text.push(char::from(byte));
        } else {
            let _ = write!(text, "%{byte:02X}");
        }
        rest = if escape.is_some() { &tail[2..] } else { tail };
    }
    text
}

fn hex_pair(digits: &[u8]) -> Option<u8> {
    digits.iter().try_fold(0, |sum, digit| Some(sum * 16 + char::from(*digit).to_digit(16)? as u8))
}

/// Joins segments into a path, with the root as the empty string.
fn resolve<S: AsRef<str>>(segments: impl Iterator<Item = S>) -> String {
    let mut path = String::new();
    for segment in segments {
        match segment.as_ref() {
            "" | "." => {}
            ".." => path.truncate(path.rfind('/').unwrap_or(0)),
            name => path.extend(["/", name]),
        }
    }
    path
}

pub fn decoded(text: &str) -> Cow<'_, str> {
    percent_decode_str(text).decode_utf8_lossy()
}

/// Whether some origin could read a `.` or `..` segment in the path, however it is escaped.
pub fn has_dot_segments(path: &str) -> bool {
    path.bytes().any(|byte| matches!(byte, b'.' | b'%'))
        && decoded(&decoded(path))
            .split(['/', '\\'])
            .any(|segment| matches!(without_matrix(segment), "." | ".."))
}

fn without_matrix(segment: &str) -> &str {
    segment
        .split(';')
        .next()
        .unwrap_or_default()
        .trim_matches(|c: char| c.is_whitespace() || c.is_control())
}

/// The path without letter case, escapes, `;x`, format suffixes or leading zeros. The root is `""`.
pub fn loose(path: &str) -> Cow<'_, str> {
    let mut previous = 0;
    let untouched = path.bytes().all(|byte| {
        let starts_oddly = previous == b'/' && matches!(byte, b'/' | b'0');
        previous = byte;
        !starts_oddly && matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'/' | b'-' | b'_')
    });
    if untouched {
        return Cow::Borrowed(path.strip_suffix('/').unwrap_or(path));
    }
    // Servlet containers drop `;x` before they decode, and others after.
    let path = &path.split('/').map(without_matrix).collect::<Vec<_>>().join("/");
    // Twice, because a proxy in front of the origin may decode once more.
    Cow::Owned(resolve(decoded(&decoded(path)).split(['/', '\\']).map(loose_segment)))
}

/// Loose forms that keep every segment, `..` too. Origins differ in how often they decode before
/// they split a path, and in whether `;` and `\` are special, so there is a form for each way.
pub fn unresolved(path: &str) -> [String; 4] {
    let once = decoded(path);
    let twice = decoded(&once);
    [path, &once, &twice, &twice.replace([';', '\\'], "_")].map(|text| {
        let mut form = String::new();
        for segment in text.split(['/', '\\']).filter(|segment| !segment.is_empty()) {
            let name = decoded(&decoded(without_matrix(segment))).replace(';', "_");
            form.extend(["/", &loose_segment(&name)]);
        }
        form
    })
}

/// The loose form of one decoded segment or parameter value.
pub fn loose_segment(segment: &str) -> Cow<'_, str> {
    let mut stem = without_matrix(segment);
    while let Some((before, suffix)) = stem.rsplit_once('.') {
        let is_format =
            suffix.is_empty() || FORMATS.iter().any(|format| suffix.eq_ignore_ascii_case(format));
        if !is_format || matches!(before, "" | ".") {
            break;
        }
        stem = before;
    }
    let digits = stem.strip_prefix('+').unwrap_or(stem);
    if !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit()) {
        let significant = digits.trim_start_matches('0');
        return Cow::Borrowed(if significant.is_empty() { "0" } else { significant });
    }
    if stem.bytes().any(|byte| byte.is_ascii_uppercase() || !byte.is_ascii()) {
        return Cow::Owned(stem.to_lowercase());
    }
    Cow::Borrowed(stem)
}

/// A loose path, then the same with its last segment cut at the last dot and at the first. Rails
/// and older Spring take any such suffix for a format, so a guard must match these forms too.
pub fn stems(loose: &str) -> impl Iterator<Item = &str> + Clone {
    let start =
        loose.len() - loose.rsplit('/').next().unwrap_or_default().trim_start_matches('.').len();
    let name = &loose[start..];
    let (first, last) = (name.find('.'), name.rfind('.'));
    let cuts = [last, first.filter(|_| first != last)].into_iter().flatten();
    [loose].into_iter().chain(cuts.map(move |cut| &loose[..start + cut]))
}

/// The segments of a loose path.
pub fn segments(loose: &str) -> impl Iterator<Item = &str> + Clone {
    // For pieces this short, a set of characters is searched faster than a single one.
    let mut segments = loose.split(['/']);
    segments.next();
    segments
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn routes_go_by_the_normal_path() {
        for (sent, expected) in [
            ("/", "/"),
            ("//", "/"),
            ("/shops/7/", "/shops/7"),
            ("/%73hops//7", "/shops/7"),
            ("/a/./b/../c", "/a/c"),
            ("/a/%2e%2E/../b", "/b"),
            ("/a%2fb/%zz%4", "/a%2Fb/%zz%4"),
            ("/café", "/caf%C3%A9"),
            ("/.well-known/x", "/.well-known/x"),
        ] {
            assert_eq!(normal(sent), expected, "{sent}");
        }
    }

    #[test]
    fn spellings_of_one_resource_share_a_loose_path() {
        for sent in [
            "/shops/7/",
            "/Shops/007",
            "/shops;v=1/7.json",
            "//shops/%37",
            "/shops%2F7",
            "/shops%252F7",
            "/x/..;/shops\\7",
            "/shops/7.JSON.gz",
            "/shops/7.",
            "/shops/7%20",
            "/shops/7;a=%2Fb",
        ] {
            assert_eq!(loose(sent), "/shops/7", "{sent}");
        }
        assert_eq!(loose("/"), "");
        assert_eq!(loose("/v1.2/000/.env"), "/v1.2/0/.env");
        assert_eq!(loose("/u/Ann.Smith.json"), "/u/ann.smith");
    }

    #[test]
    fn any_last_suffix_may_be_a_format_to_some_framework() {
        for (loose, expected) in [
            ("/a.b/ids", &["/a.b/ids"][..]),
            ("/ids.x", &["/ids.x", "/ids"]),
            ("/é.v2.x", &["/é.v2.x", "/é.v2", "/é"]),
            ("/.env", &["/.env"]),
            ("", &[""]),
        ] {
            assert_eq!(stems(loose).collect::<Vec<_>>(), expected);
        }
    }

    #[test]
    fn dot_segments_are_found_under_escapes() {
        for sent in ["/a/../b", "/a/.", "/a/%2e%2e/b", "/a/..%2Fb", "/a/..;x/b", "/a/..%5cb"] {
            assert!(has_dot_segments(sent), "{sent}");
        }
        assert!(!has_dot_segments("/a/b..c/.well-known/7.json"));
    }
}
