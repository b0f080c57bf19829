//! Tags: what entries carry and purges name. Paths and prefixes are tags too.

use super::{
    digest::Digest,
    id::{FilterKey, Id},
    path,
};

/// Deeper paths count as their ancestor at this depth, which can only purge more.
const MAX_DEPTH: usize = 32;

/// A digest, so that the log holds nobody's text. A collision purges too much, never too little.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Tag(pub u64);

impl Tag {
    /// Every entry has this tag.
    pub const ALL: Self = Self(0);

    /// A tag from `tags`, the origin or a purge. Letter case makes no difference.
    pub fn named(name: &str) -> Self {
        Self(Digest::new(b't').field(name.trim().to_lowercase()).narrow())
    }

    /// On the entries of routes with this shape, for when the fleet begins to watch it.
    pub fn shape(shape: &str) -> Self {
        Self(Digest::new(b's').field(shape).narrow())
    }

    /// On what was fetched or accepted with this credential.
    pub fn credential(name: &[u8], value: &[u8]) -> Self {
        Self(Digest::new(b'c').field(name).field(value).narrow())
    }

    /// On not-found entries that a create of this id, or of an unknown one, ends.
    pub fn missing(filter: FilterKey, id: Option<Id>) -> Self {
        Self(Digest::new(b'm').number(filter.0).number(id.map_or(0, |id| id.0)).narrow())
    }
}

/// A loose path with its ancestors, root first.
pub struct Lineage(Vec<u64>);

impl Lineage {
    /// Takes a path in any spelling, without a query.
    pub fn of(path: &str) -> Self {
        let mut node = Digest::new(b'p').narrow();
        let mut nodes = vec![node];
        for segment in path::segments(&path::loose(path)).take(MAX_DEPTH) {
            node = Digest::new(b'p').number(node).field(segment).narrow();
            nodes.push(node);
        }
        Self(nodes)
    }

    fn node(&self) -> u64 {
        self.0.last().copied().unwrap_or_default()
    }

    fn ancestor_nodes(&self) -> impl Iterator<Item = u64> {
        self.0.iter().rev().skip(1).copied()
    }

    /// Names the entries at this very path.
    pub fn exact(&self) -> Tag {
        Tag(self.node())
    }

    /// Names the entries at each ancestor.
    pub fn ancestors(&self) -> impl Iterator<Item = Tag> {
        self.ancestor_nodes().map(Tag)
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
