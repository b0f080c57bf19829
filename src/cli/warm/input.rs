//! Reads the URLs of a list, an access log or a sitemap.

use std::{
    cmp::Reverse,
    collections::HashMap,
    io::{BufRead, BufReader, Read, stdin},
    path::Path,
};

use anyhow::{Context, bail, ensure};
use flate2::bufread::MultiGzDecoder;
use roxmltree::{Document, Node};

use super::access_log;
use crate::system::text;

/// Limit: Size of the text that `seawall warm` reads. The file is refused.
const MAX_TEXT: u64 = 64 << 20;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
/// The format shows within this many lines. A container's log starts with other messages.
const TELLING_LINES: usize = 1000;

pub(super) struct Input {
    /// Each with the number of its first line.
    pub urls: Vec<(usize, String)>,
    /// Someone chose the URLs, so each is expected to be cacheable.
    pub is_list: bool,
    /// Of a log's lines, those that are no successful GET or hold a credential.
    pub skipped_lines: usize,
}

impl Input {
    pub(super) fn read(file: &Path) -> anyhow::Result<Self> {
        let source: Box<dyn Read> =
            if file == "-" { Box::new(stdin()) } else { Box::new(std::fs::File::open(file)?) };
        let mut source = BufReader::new(source);
        let source: Box<dyn Read> = match source.fill_buf()?.starts_with(&GZIP_MAGIC) {
            true => Box::new(MultiGzDecoder::new(source)),
            false => Box::new(source),
        };
        let mut bytes = Vec::new();
        let length = source.take(MAX_TEXT + 1).read_to_end(&mut bytes)?;
        ensure!(length as u64 <= MAX_TEXT, "it has over 64 MiB of text; of a log, pipe in the end");
        Self::parse(&bytes)
    }

    fn parse(bytes: &[u8]) -> anyhow::Result<Self> {
        // A log has whatever bytes clients sent.
        let lossy = String::from_utf8_lossy(bytes);
        if lines(&lossy).take(TELLING_LINES).any(|(_, line)| access_log::request(line).is_some()) {
            return Ok(Self::of_log(&lossy));
        }
        let text = str::from_utf8(bytes).context("it is not UTF-8")?;
        ensure!(
            !lines(text).take(1).any(|(_, line)| line.starts_with(['[', '{'])),
            "no line of it has a request's method and URL; write a JSON log with one object a line, as `jq -c` does"
        );
        // A browser puts a sentence before the XML that it shows.
        if lines(text).take(2).any(|(_, line)| line.starts_with('<')) {
            return Ok(Self { urls: sitemap(text)?, is_list: false, skipped_lines: 0 });
        }
        let urls = Vec::from_iter(lines(text).map(|(number, line)| (number, line.to_owned())));
        ensure!(
            urls.len() < 2 || urls.iter().any(|(_, line)| !line.contains(char::is_whitespace)),
            "no line of it is a URL alone, or a request in a known format of access log"
        );
        Ok(Self { urls, is_list: true, skipped_lines: 0 })
    }

    /// Each URL once, the most requested first.
    fn of_log(text: &str) -> Self {
        let (mut seen, mut skipped_lines) = (HashMap::<String, (Reverse<u64>, usize)>::new(), 0);
        for (number, line) in lines(text) {
            match access_log::request(line).and_then(|request| request.url_to_warm()) {
                Some(url) => seen.entry(url).or_insert((Reverse(0), number)).0.0 += 1,
                None => skipped_lines += 1,
            }
        }
        let mut ranked = Vec::from_iter(seen);
        ranked.sort_unstable_by_key(|(_, rank)| *rank);
        let urls = ranked.into_iter().map(|(url, (_, number))| (number, url)).collect();
        Self { urls, is_list: false, skipped_lines }
    }
}

/// Those that are neither blank nor comments, with their numbers.
fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    (1..).zip(text::lines(text)).filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
}

fn sitemap(text: &str) -> anyhow::Result<Vec<(usize, String)>> {
    let start = text.find('<').unwrap_or_default();
    let document = Document::parse(&text[start..]).context("it is no well-formed sitemap")?;
    let (root, is) = (document.root_element(), |node: &Node, name| node.tag_name().name() == name);
    if is(&root, "sitemapindex") {
        bail!("it is an index of sitemaps: download those that it lists, and warm each");
    }
    ensure!(is(&root, "urlset"), "it is XML or HTML, and no sitemap: its root is not <urlset>");
    let pages = root.children().filter(|node| is(node, "url"));
    let (mut line, mut counted) = (1, 0);
    let numbered = |place: Node| {
        let offset = start + place.range().start;
        line += text[counted..offset].matches('\n').count();
        counted = offset;
        (line, place.text().unwrap_or_default().trim().to_owned())
    };
    Ok(pages
        .filter_map(|page| page.children().find(|node| is(node, "loc")))
        .map(numbered)
        .collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_in_an_unknown_format_gets_one_message() {
        let refusal = Input::parse(b"12:00 GET /a 200\n12:01 GET /b 200").err().unwrap();
        assert!(refusal.to_string().contains("known format"));
    }

    #[test]
    fn a_sitemap_gives_its_pages_and_not_their_images() {
        let saved = "\u{feff}\r\n<?xml version='1.0'?>
            <urlset xmlns='http://www.sitemaps.org/schemas/sitemap/0.9' xmlns:image='urn:image'>
            <url><image:image><image:loc>http://a/1.png</image:loc></image:image><loc>http://a/?b=1&amp;c=2</loc></url>
            <!-- <url><loc>http://a/old</loc></url> --><url><loc> <![CDATA[http://a/d]]>
            </loc></url></urlset>";
        let urls = Input::parse(saved.as_bytes()).unwrap().urls;
        assert_eq!(urls, [(4, "http://a/?b=1&c=2".into()), (5, "http://a/d".into())]);
    }
}
