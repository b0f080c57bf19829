//! The table of fixed limits. A constant is in it if its doc comment ends with a paragraph such as
//! "Limit: Size of a URL. 414.": one sentence for what is limited, and then what happens there.

use std::time::Duration;

use bytesize::ByteSize;
use regex::Regex;

use super::{page_ends_with, table};
use crate::support::{files, read};

/// A limit is in the first section that has a part of its file's path.
const SECTIONS: [(&str, &[&str]); 10] = [
    ("GraphQL", &["graphql", "store/documents"]),
    ("Live layers", &["layers", "config/compose", "route/page"]),
    ("Guards and users", &["guard/", "config/auth", "key/identity", "proxy/write"]),
    (
        "Learning",
        &["learn/", "lookup", "feed/client", "feed/matches", "feed/tables", "row_pattern"],
    ),
    ("Change feed", &["feed/", "config/changes", "config/database"]),
    ("Invalidation and Redis", &["fleet/", "redis/", "invalidation/", "key/credentials"]),
    ("Clients and commands", &["server/", "admin/", "app/", "cli/", "origin/upload"]),
    ("Origin", &["origin/", "freshness/"]),
    ("Cache", &["proxy/", "store/", "message/"]),
    ("Configuration", &["config/"]),
];

/// The value of an expression of whole numbers with `*`, `<<` and a last `- 1`.
fn number(expression: &str) -> u64 {
    if let Some(rest) = expression.strip_suffix(" - 1") {
        number(rest.trim_matches(['(', ')'])) - 1
    } else if let Some((left, right)) = expression.split_once(" << ") {
        number(left) << number(right)
    } else {
        let factor = |text: &str| text.trim_end_matches(".0").replace('_', "").parse::<u64>();
        expression.split(" * ").map(|text| factor(text).expect(expression)).product()
    }
}

fn span(span: Duration) -> String {
    match span.as_secs() {
        days if days > 86_400 => format!("{} days", with_commas(days / 86_400)),
        _ => humantime::format_duration(span).to_string(),
    }
}

fn with_commas(number: u64) -> String {
    match number {
        0..1000 => number.to_string(),
        _ => format!("{},{:03}", with_commas(number / 1000), number % 1000),
    }
}

fn value(what: &str, kind: &str, expression: &str) -> String {
    let size = |bytes| ByteSize(bytes).to_string().replace(".0", "");
    let call = expression.strip_suffix(')').and_then(|call| call.split_once('('));
    match call {
        Some(("Duration::from_secs", seconds)) => span(Duration::from_secs(number(seconds))),
        Some(("Duration::from_millis", millis)) => span(Duration::from_millis(number(millis))),
        Some(("ByteSize::mib", count)) => size(number(count) << 20),
        Some(("ByteSize::gib", count)) => size(number(count) << 30),
        _ if kind == "Millis" => span(Duration::from_millis(number(expression))),
        _ if what.starts_with("Size") || what.starts_with("Memory") => size(number(expression)),
        _ => with_commas(number(expression)),
    }
}

#[test]
fn the_page_has_every_constant_that_is_marked_as_a_limit() {
    let limit = r"/// Limit: (.*\n(?:///.*\n)*)(?:pub\S* )?const \w+: (\w+) = (.*);";
    let limit = Regex::new(limit).unwrap();
    let mut sections = SECTIONS.map(|(title, _)| (title, Vec::new()));
    for file in files("src", ".rs") {
        let source = read(&file);
        let marked = source.matches("/// Limit: ").count();
        assert_eq!(limit.find_iter(&source).count(), marked, "{file} marks what is no constant");
        for (_, [text, kind, expression]) in limit.captures_iter(&source).map(|it| it.extract()) {
            let text = text.trim_end().replace("\n///", "");
            let (what, then) = text.split_once(". ").expect(&text);
            let has_it = |(_, parts): &(_, &[&str])| parts.iter().any(|part| file.contains(part));
            let (_, rows) = &mut sections[SECTIONS.iter().position(has_it).expect(&file)];
            rows.push([what.to_owned(), value(what, kind, expression), then.to_owned()]);
        }
    }
    sections.sort_by_key(|(title, _)| *title);
    let section =
        |(title, rows)| format!("\n## {title}\n{}", table(["Limit", "Value", "Past it"], rows));
    page_ends_with("docs/limits.md", &sections.map(section).concat());
}
