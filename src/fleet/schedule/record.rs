//! A purge as its user named it, and the form in which it waits in Redis.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{
    policy::{Change, PurgerKind, Strength, Tag, TagName, invalidation::change::without_query},
    system::Millis,
};

/// Raise it when a release that knows only this format would misread a record.
const FORMAT: u32 = 1;

// The options of `seawall purge`, the body of `POST /v1/purge`, and what a record holds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, clap::Args)]
#[serde(default, deny_unknown_fields)]
#[group(skip)]
pub(crate) struct Purge {
    /// Every host, query and variant of this path. May be repeated, as may --prefix and --tag.
    #[arg(long = "path", group = "what", value_name = "PATH")]
    pub paths: Vec<String>,
    /// This path and everything below it.
    #[arg(long = "prefix", group = "what", value_name = "PATH")]
    pub prefixes: Vec<String>,
    /// Entries with this tag.
    #[arg(long = "tag", group = "what", value_name = "TAG")]
    pub tags: Vec<String>,
    /// Everything.
    #[arg(long, group = "what")]
    pub all: bool,
    /// Only expire the entries, so that they may be served stale while they are refreshed.
    #[arg(long)]
    pub soft: bool,
    /// Purge at this time and not now, such as 2030-01-31T09:00:00+01:00.
    #[arg(long, value_name = "TIME")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub at: Option<String>,
}

#[derive(Deserialize, Serialize)]
struct StoredPurge {
    format: u32,
    purge: Purge,
}

impl Purge {
    pub(crate) fn check(&self) -> Result<(), &'static str> {
        let Self { paths, prefixes, tags, all, .. } = self;
        if !all && [paths, prefixes, tags].iter().all(|items| items.is_empty()) {
            Err("name what to purge: paths, prefixes, tags or all")
        } else if !paths.iter().chain(prefixes).all(|path| path.starts_with('/')) {
            Err("each path and prefix must start with a slash")
        } else if prefixes.iter().any(|it| it.contains('*'))
            || paths.iter().any(|it| it.ends_with("/*"))
        {
            Err("there are no wildcards: the prefix /shops purges /shops and all below it")
        } else if tags.iter().any(|tag| tag.trim().is_empty()) {
            Err("a tag must not be empty")
        } else {
            Ok(())
        }
    }

    pub(crate) fn change(&self) -> Change {
        let strength = if self.soft { Strength::Soft } else { Strength::Hard };
        let change = Change::default().purge(strength, self.all.then_some(Tag::ALL));
        let change = self
            .tags
            .iter()
            .fold(change, |sum, tag| sum.purge_name(strength, &TagName::exact(tag)));
        let change = self.paths.iter().fold(change, |sum, path| sum.purge_path(strength, path));
        let change = self.prefixes.iter().fold(change, |sum, it| sum.purge_prefix(strength, it));
        change.by(PurgerKind::Hand)
    }

    /// Text and not digests, so that it can be listed, and a later release may hash otherwise.
    pub(super) fn encode(mut self) -> Vec<u8> {
        // A purge ignores the query, and there may be a credential in it.
        for path in self.paths.iter_mut().chain(&mut self.prefixes) {
            path.truncate(without_query(path).len());
        }
        // The time is in the id.
        self.at = None;
        serde_json::to_vec(&StoredPurge { format: FORMAT, purge: self }).unwrap_or_default()
    }

    /// A record that can't be read, such as one of a later release, might name anything.
    pub(super) fn decode(bytes: &[u8]) -> Self {
        match serde_json::from_slice(bytes) {
            Ok(StoredPurge { format: FORMAT, purge }) if purge.check().is_ok() => purge,
            _ => Self { all: true, ..Self::default() },
        }
    }
}

/// The due time is in the id, so that even a record that can't be read runs on time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct PurgeId {
    pub due: Millis,
    nonce: u32,
}

impl PurgeId {
    pub(super) fn new(due: Millis) -> Self {
        Self { due, nonce: fastrand::u32(..) }
    }
}

impl fmt::Display for PurgeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{:08x}", self.due, self.nonce)
    }
}

impl FromStr for PurgeId {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (due, nonce) = text.split_once('-').unwrap_or_default();
        Ok(Self { due: due.parse()?, nonce: u32::from_str_radix(nonce, 16)? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_is_pinned_and_another_format_purges_everything() {
        let stored = br#"{"format":1,"purge":{"paths":["/a"],"prefixes":[],"tags":["b"],"all":false,"soft":true}}"#;
        let named = |path: &str| Purge {
            paths: vec![path.into()],
            tags: vec!["b".into()],
            soft: true,
            ..Purge::default()
        };
        assert_eq!(named("/a?api_key=secret").encode(), stored);
        assert_eq!(Purge::decode(stored), named("/a"));

        let later = String::from_utf8_lossy(stored).replace(":1,", ":2,");
        let everything = Change::default().purge(Strength::Hard, [Tag::ALL]);
        assert_eq!(Purge::decode(later.as_bytes()).change(), everything.by(PurgerKind::Hand));
    }
}
