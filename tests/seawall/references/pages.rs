//! The manual stays short, and its links lead somewhere.

use regex::Regex;

use super::MARK;
use crate::support::{files, read, repository};

const MAX_WORDS: usize = 18_000;

/// Words are counted as `wc -w` does, so code and the bars of tables count too.
#[test]
fn the_users_pages_stay_short() {
    let mut pages = files("docs", ".md");
    pages.retain(|page| !page.starts_with("docs/internals/"));
    pages.push("README.md".into());
    let written = |page: &String| read(page).split(MARK).next().unwrap().split_whitespace().count();
    let words = pages.iter().map(written).sum::<usize>();
    assert!(words < MAX_WORDS, "{words} words, without the generated references");
}

fn without_code_blocks(page: &str) -> String {
    read(page).split("```").step_by(2).collect()
}

/// As GitHub makes them from the headings.
fn anchors(page: &str) -> Vec<String> {
    let text = without_code_blocks(page).to_lowercase();
    let headings = text.lines().filter_map(|line| line.strip_prefix('#'));
    let anchor = |heading: &str| {
        let kept = heading.replace(|c: char| !c.is_alphanumeric() && !" -_".contains(c), "");
        kept.trim().replace(' ', "-")
    };
    headings.map(anchor).collect()
}

#[test]
fn every_relative_link_leads_to_a_file_and_a_heading() {
    let link = Regex::new(r"\]\(([^):#]*)#?([^):]*)\)").unwrap();
    let (mut links, mut broken) = (0, Vec::new());
    for page in files(".", ".md") {
        let (folder, _) = page.rsplit_once('/').unwrap();
        let text = without_code_blocks(&page);
        for (whole, [path, anchor]) in link.captures_iter(&text).map(|it| it.extract()) {
            let target = if path.is_empty() { page.clone() } else { format!("{folder}/{path}") };
            let has_anchor = || anchor.is_empty() || anchors(&target).iter().any(|it| it == anchor);
            if !repository(&target).exists() || !has_anchor() {
                broken.push(format!("{page}: {whole}"));
            }
            links += 1;
        }
    }
    assert!(links > 0 && broken.is_empty(), "{broken:#?}");
}

#[test]
fn every_page_that_the_code_names_exists() {
    let name = Regex::new(r"\bdocs/[\w/-]+\.md").unwrap();
    for file in [files("src", ""), files("tests", ".rs"), files("deploy", "")].concat() {
        for page in name.find_iter(&read(&file)) {
            assert!(repository(page.as_str()).exists(), "{file} names {}", page.as_str());
        }
    }
}
