//! The reference pages and the JSON Schema say what the code says.
//!
//! `REGENERATE=1 cargo test references` rewrites them.

mod admin_api;
mod built_in_lists;
mod commands;
mod configuration;
mod layout;
mod limits;
mod metrics;
mod pages;

use std::fs;

use crate::support::{read, repository};

/// What a page has above this line is written by hand.
const MARK: &str =
    "<!-- The rest is generated from the code: REGENERATE=1 cargo test references -->\n";

#[track_caller]
fn file_is(file: &str, expected: &str) {
    if std::env::var_os("REGENERATE").is_some() {
        fs::write(repository(file), expected).unwrap();
    }
    let found = read(file);
    let first = found.lines().zip(expected.lines()).find(|(found, expected)| found != expected);
    assert!(found == expected, "{file} is old; run REGENERATE=1 cargo test references\n{first:#?}");
}

#[track_caller]
fn page_ends_with(file: &str, generated: &str) {
    let page = read(file);
    let (written, _) = page.split_once(MARK).unwrap_or_else(|| panic!("{file} lacks {MARK}"));
    file_is(file, &format!("{written}{MARK}{generated}"));
}

fn table<const N: usize>(heads: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let row = |cells: [String; N]| {
        assert!(!cells[N - 1].is_empty(), "{} has no description", cells[0]);
        format!("| {} |\n", cells.map(|cell| cell.replace('|', "\\|")).join(" | "))
    };
    let rows: String = rows.into_iter().map(row).collect();
    format!("\n{}|{}\n{rows}", row(heads.map(String::from)), "---|".repeat(N))
}
