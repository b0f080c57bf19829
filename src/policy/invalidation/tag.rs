//! Tags: what entries carry and purges name. Paths and prefixes are tags too.

use std::sync::LazyLock;

use smallvec::SmallVec;

use crate::{
    message::path,
    policy::{Digest, FilterKey, Id, Template},
};

/// Limit: Path segments that invalidation tells apart. A deeper path counts as its ancestor, which
/// can only invalidate more.
pub(crate) const MAX_DEPTH: usize = 32;

/// A digest, so that no path or credential reaches Redis. A collision only purges more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Tag(pub u64);

impl Tag {
    /// Every entry has this tag.
    pub const ALL: Self = Self(0);

    /// On the entries that a write with `on_write = "all"` purges. `[auth]`'s verdicts lack it.
    pub const ANY_WRITE: Self = Self(0x6a09_e667_f3bc_c908);

    /// On every entry whose tags were learned from its SQL.
    pub const LEARNED: Self = Self(0xa54f_f53a_5f1d_36f1);

    /// On the entries that have a `user` tag. A write purges it if `[auth]` can't say who wrote.
    pub const ANY_USER: Self = Self(0x5be0_cd19_137e_2179);

    /// On entries whose loose path doesn't fit their route's shape.
    pub const UNSHAPED: Self = Self(0x3c6e_f372_fe94_f82b);

    /// On the entries of routes with this shape. It is their scope, and is purged when the fleet
    /// begins to watch the shape.
    pub fn shape(shape: &str) -> Self {
        Self(Digest::new(b's').field(shape).narrow())
    }

    /// On what was fetched or accepted with this credential.
    pub fn credential(name: &[u8], value: &[u8]) -> Self {
        Self(Digest::new(b'c').field(name).field(value).narrow())
    }

    /// On the per-user entries and verdicts of the user whom `[auth]` gives this name.
    pub fn user(name: &str) -> Self {
        Self(Digest::new(b'i').field(name).narrow())
    }

    /// A credential's second tag, on what the origin accepted. A 401 purges it, and keeps refusals.
    pub fn accepted(self) -> Self {
        Self(self.0 ^ 0xbb67_ae85_84ca_a73b)
    }

    /// What a learned entry carries in place of this tag of a path. A purge that names the path has
    /// both, and a write's guess at related paths only the plain one.
    pub fn when_learned(self) -> Self {
        Self(self.0 ^ 0x510e_527f_ade6_82d1)
    }

    /// On not-found entries. Creating that id purges it, and creating an unknown one `None`.
    pub fn missing(filter: FilterKey, id: Option<Id>) -> Self {
        Self(Digest::new(b'm').number(filter.0).number(id.map_or(0, |id| id.0)).narrow())
    }
}

/// A tag that people write: in `tags`, in the origin's headers, or in a purge.
///
/// A template that lacks a value stands for every name that it could give. Names are grouped for
/// that by their *stem*, the letters that they start with: `comments` for `comments:7`. That needs
/// no configuration, so it also holds for the origin's tags and for purges by hand.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TagName {
    Exact(String),
    /// Every name with this stem. The empty stem stands for all names.
    Any(String),
}

impl TagName {
    /// Letter case makes no difference.
    pub fn exact(name: &str) -> Self {
        Self::Exact(name.trim().to_lowercase())
    }

    pub fn any_of(template: &Template) -> Self {
        let start = template.start().trim_start().to_lowercase();
        // In `post{id}`, the value may go on with more letters.
        let stem = Some(stem(&start)).filter(|stem| stem.len() < start.len());
        Self::Any(stem.unwrap_or_default().to_owned())
    }

    /// What an entry with this name carries.
    pub fn carried(&self) -> [Tag; 3] {
        match self {
            Self::Exact(name) => [named(name), member(stem(name)), member("")],
            Self::Any(stem) => [unfilled(stem), member(stem), member("")],
        }
    }

    /// What a purge of this name purges.
    pub fn purged(&self) -> [Tag; 3] {
        match self {
            Self::Exact(name) => [named(name), unfilled(stem(name)), unfilled("")],
            Self::Any(stem) => [member(stem), unfilled(stem), unfilled("")],
        }
    }

    /// An exact name's own tag, and its scope: all names with that stem.
    pub fn scope(&self) -> Option<(Tag, Tag)> {
        let Self::Exact(name) = self else { return None };
        Some((named(name), member(stem(name))))
    }
}

fn stem(name: &str) -> &str {
    name.split(|c: char| !c.is_ascii_alphabetic()).next().unwrap_or_default()
}

fn named(name: &str) -> Tag {
    Tag(Digest::new(b't').field(name).narrow())
}

/// On every entry that has a name with this stem.
fn member(stem: &str) -> Tag {
    Tag(Digest::new(b'g').field(stem).narrow())
}

/// On the entries whose template, of this stem, lacked a value.
fn unfilled(stem: &str) -> Tag {
    Tag(Digest::new(b'u').field(stem).narrow())
}

/// A loose path with its ancestors, root first.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lineage {
    loose: String,
    nodes: SmallVec<[u64; 6]>,
}

impl Lineage {
    /// Takes a path in any spelling, without a query.
    pub fn of(path: &str) -> Self {
        static ROOT: LazyLock<u64> = LazyLock::new(|| Digest::new(b'p').narrow());
        let (mut node, mut loose) = (*ROOT, String::with_capacity(path.len()));
        let mut nodes = SmallVec::from_elem(node, 1);
        for segment in path::segments(&path::loose(path)).take(MAX_DEPTH) {
            node = Digest::new(b'p').number(node).field(segment).narrow();
            nodes.push(node);
            loose.extend(["/", segment]);
        }
        Self { loose, nodes }
    }

    pub fn loose(&self) -> &str {
        &self.loose
    }

    /// How many segments it has.
    pub fn depth(&self) -> usize {
        self.nodes.len() - 1
    }

    pub fn parent(&self) -> Option<Self> {
        let (loose, _) = self.loose.rsplit_once('/')?;
        Some(Self { loose: loose.to_owned(), nodes: self.nodes.split_last()?.1.into() })
    }

    /// This path, its parent, and so on to the root.
    pub fn and_ancestors(self) -> impl Iterator<Item = Self> {
        std::iter::successors(Some(self), Self::parent)
    }

    fn node(&self) -> u64 {
        self.nodes.last().copied().unwrap_or_default()
    }

    fn ancestor_nodes(&self) -> impl Iterator<Item = u64> {
        self.nodes.iter().rev().skip(1).copied()
    }

    /// Names the entries at this very path.
    pub fn exact(&self) -> Tag {
        Tag(self.node())
    }

    /// Names the entries below this path.
    pub fn below(&self) -> Tag {
        below(self.node())
    }

    /// Names the not-found entries below this path.
    pub fn missing_below(&self) -> Tag {
        missing_below(self.node())
    }

    /// What an entry at this path carries, so that all of the above find it.
    pub fn entry_tags(&self, not_found: bool) -> impl Iterator<Item = Tag> {
        let missing = self.ancestor_nodes().filter(move |_| not_found).map(missing_below);
        self.ancestor_nodes().map(below).chain(missing).chain([self.exact()])
    }
}

fn below(node: u64) -> Tag {
    Tag(node ^ 0x9e37_79b9_7f4a_7c15)
}

fn missing_below(node: u64) -> Tag {
    Tag(node ^ 0xc2b2_ae3d_27d4_eb4f)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(text: &str) -> TagName {
        if text.contains('{') {
            TagName::any_of(&text.parse().unwrap())
        } else {
            TagName::exact(text)
        }
    }

    #[test]
    fn a_template_without_its_value_meets_every_name_that_it_could_give() {
        for (one, other, meet) in [
            ("shop:7", " Shop:7", true),
            ("shop:7", "shop:8", false),
            ("shop:7", "shop:{id}", true),
            ("shop:{id}", "Shop:{shop}", true),
            ("shop-seven", "shop-{slug}", true),
            ("shopseven", "shop{slug}", true),
            ("shop:7", "{kind}:{id}", true),
            ("shop:{id}", "{kind}:{id}", true),
            ("7", "{id}", true),
            ("user:7", "shop:{id}", false),
            ("user:{id}", "shop:{id}", false),
            ("shops", "shop:{id}", false),
        ] {
            for (purge, entry) in [(one, other), (other, one)] {
                let carried = name(entry).carried();
                let hits = name(purge).purged().iter().any(|tag| carried.contains(tag));
                assert_eq!(hits, meet, "a purge of {purge} and an entry with {entry}");
            }
        }
    }

    #[test]
    fn path_tags_find_the_path_its_ancestors_and_what_is_below() {
        let shop = Lineage::of("/Shops/007.json");
        let finds = |tags: &[Tag], path, not_found| {
            Lineage::of(path).entry_tags(not_found).any(|tag| tags.contains(&tag))
        };
        let ancestors: Vec<_> = shop.clone().and_ancestors().skip(1).map(|it| it.exact()).collect();
        // Whether the entry is found as: exact, ancestor, below, not found below.
        for (path, not_found, expected) in [
            ("/shops/7", false, [true, false, false, false]),
            ("/shops", false, [false, true, false, false]),
            ("/", false, [false, true, false, false]),
            ("/shops/7/reviews/1", false, [false, false, true, false]),
            ("/shops/7/reviews", true, [false, false, true, true]),
            ("/shops/70", true, [false; 4]),
            ("/users/7", false, [false; 4]),
        ] {
            let purges =
                [&[shop.exact()], &ancestors[..], &[shop.below()], &[shop.missing_below()]];
            assert_eq!(purges.map(|tags| finds(tags, path, not_found)), expected, "{path}");
        }
    }
}
