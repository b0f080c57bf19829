use std::path::Path;

use regex::Regex;

use crate::support::{read, repository};

const PAGE: &str = "docs/internals/architecture.md";

/// The folders in the page's table, from the top.
fn documented() -> Vec<String> {
    let row = Regex::new(r"(?m)^\| `(\w+)/` \|").unwrap();
    row.captures_iter(&read(PAGE)).map(|row| row[1].to_owned()).collect()
}

fn sources(path: &Path) -> Vec<(String, String)> {
    match std::fs::read_dir(path) {
        Ok(folder) => folder.flat_map(|file| sources(&file.unwrap().path())).collect(),
        Err(_) => vec![(path.display().to_string(), std::fs::read_to_string(path).unwrap())],
    }
}

/// The top modules that `crate::` paths name, as in `crate::a::B` and `crate::{a::{B, C}, d::E}`.
fn used(code: &str) -> Vec<String> {
    let (inner_braces, name) = (Regex::new(r"::\{[^{}]*\}").unwrap(), Regex::new(r"^\w+").unwrap());
    let mut found = Vec::new();
    for path in code.split("crate::").skip(1) {
        let mut tree = path.split(';').next().unwrap().to_owned();
        while inner_braces.is_match(&tree) {
            tree = inner_braces.replace_all(&tree, "").into_owned();
        }
        let branches =
            tree.strip_prefix('{').map_or(vec![&*tree], |list| list.split(',').collect());
        found.extend(
            branches.iter().filter_map(|it| Some(name.find(it.trim())?.as_str().to_owned())),
        );
    }
    found
}

#[test]
fn each_folder_uses_only_those_above_it() {
    assert_eq!(used("use crate::{a::{B, c::{D}}, e::F}; crate::g::h();"), ["a", "e", "g"]);
    let order = documented();
    let mut seen = 0;
    for (place, folder) in order.iter().enumerate() {
        for (file, text) in sources(&repository("src").join(folder)) {
            seen += 1;
            // A unit test may build its fixture from TOML.
            let code = text.split("#[cfg(test)]\nmod tests").next().unwrap();
            for other in used(code) {
                assert!(order[..=place].contains(&other), "{file} uses {other}/");
            }
        }
    }
    let outside = ["lib.rs", "main.rs"].len();
    assert_eq!(seen + outside, sources(&repository("src")).len(), "{PAGE} lacks a folder");
}

#[test]
fn each_file_that_the_page_names_exists() {
    let (page, file) = (read(PAGE), Regex::new(r"`(\w+/[\w/]+\.(rs|lua))`").unwrap());
    let named: Vec<_> = file.captures_iter(&page).map(|found| found[1].to_owned()).collect();
    assert!(!named.is_empty());
    for path in named {
        assert!(repository("src").join(&path).exists(), "{path}");
    }
}
