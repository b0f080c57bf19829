//! A set of the shapes that sidecars announce, indexed so that a write needn't read them all.

use super::create::CreateShape;
use crate::policy::{
    Digest, Tag,
    route::{
        pattern,
        tree::{Reach, ShapeTree},
    },
};

#[derive(Clone, Debug, Default)]
pub struct Shapes {
    /// Sorted.
    all: Vec<String>,
    /// The tag of each.
    tags: Vec<Tag>,
    /// The routes' shapes, numbered by their place in `all`.
    tree: ShapeTree,
    /// A hash of the shapes that announce creates. None if there are none.
    creates: Option<u128>,
}

impl Shapes {
    pub fn new(mut all: Vec<String>) -> Self {
        all.sort_unstable();
        all.dedup();
        let (mut tree, mut creates) = (ShapeTree::default(), None);
        for (place, shape) in all.iter().enumerate() {
            if shape.starts_with('/') {
                tree.insert(shape, place);
            } else if CreateShape::parse(shape).is_some() {
                creates.get_or_insert_with(|| Digest::new(b'C')).field(shape);
            }
        }
        let tags = all.iter().map(|shape| Tag::shape(shape)).collect();
        Self { all, tags, tree, creates: creates.map(|digest| digest.wide()) }
    }

    pub fn all(&self) -> &[String] {
        &self.all
    }

    pub fn contains(&self, shape: &str) -> bool {
        self.all.binary_search_by(|known| known.as_str().cmp(shape)).is_ok()
    }

    /// Whether a route can hold the path, one of its ancestors or something below it.
    pub fn any_related(&self, loose: &str) -> bool {
        self.tree.any(loose, Reach::Below, |place| pattern::is_related(&self.all[place], loose))
    }

    /// The routes' shapes that may match, as `ShapeTree` finds them, with their tags.
    pub fn near(&self, loose: &str, reach: Reach) -> impl Iterator<Item = (&str, Tag)> {
        self.tree
            .near([loose], reach)
            .into_iter()
            .map(|place| (&*self.all[place], self.tags[place]))
    }

    /// The creates that `known` lacks. The two sets differ only while configurations do.
    pub fn creates_beyond<'a>(&'a self, known: &'a Self) -> impl Iterator<Item = CreateShape> {
        let is_settled = self.creates.is_none() || self.creates == known.creates;
        let shapes = if is_settled { &[] } else { self.all() };
        shapes.iter().filter_map(|it| CreateShape::parse(it).filter(|_| !known.contains(it)))
    }
}
