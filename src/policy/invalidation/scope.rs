//! The scopes of a purge by path: the shapes of the routes that can hold an entry there.
//!
//! Sidecars and Redis forget old purges, and keep a floor for each scope in their place. Scopes must
//! be few, and every entry that a purge can touch must carry one of them as a tag.

use super::{
    shapes::Shapes,
    tag::{Lineage, MAX_DEPTH},
};
use crate::{
    message::path,
    policy::{Tag, route::tree::Reach},
};

/// The routes that the sidecars of the fleet have announced.
#[derive(Clone, Copy)]
pub struct FleetShapes<'a> {
    pub shapes: &'a Shapes,
    /// False while this sidecar may have missed a new one.
    pub is_complete: bool,
}

impl FleetShapes<'_> {
    pub fn may_have(&self, test: impl FnOnce(&Shapes) -> bool) -> bool {
        !self.is_complete || test(self.shapes)
    }
}

/// The entries that a purge names by their path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Paths {
    At(Lineage),
    Below(Lineage),
    /// Only the not-found ones.
    MissingBelow(Lineage),
}

impl Paths {
    pub fn tag(&self) -> Tag {
        match self {
            Self::At(lineage) => lineage.exact(),
            Self::Below(lineage) => lineage.below(),
            Self::MissingBelow(lineage) => lineage.missing_below(),
        }
    }

    pub fn scopes(&self, fleet: FleetShapes) -> Vec<Tag> {
        let (Self::At(lineage) | Self::Below(lineage) | Self::MissingBelow(lineage)) = self;
        if !fleet.is_complete {
            // Every entry here carries the parent's `below` tag. The root's is too wide a scope.
            let parent = lineage.parent().filter(|parent| parent.depth() > 0);
            return vec![parent.map_or(self.tag(), |parent| parent.below())];
        }
        let is_below = !matches!(self, Self::At(_));
        let reach = if is_below { Reach::Below } else { Reach::Path };
        let shapes = fleet
            .shapes
            .near(lineage.loose(), reach)
            .filter(|(shape, _)| can_hold(shape, lineage, is_below));
        shapes.map(|(_, tag)| tag).chain([Tag::UNSHAPED]).collect()
    }
}

/// The scope of an entry at this path, on a route of this shape.
///
/// An escaped slash gives the loose path more segments than the shape has, so `Paths::scopes` would
/// leave that shape out. Such an entry also gets `UNSHAPED`, which every purge by path names.
pub(crate) fn entry_scopes(shape: &str, lineage: &Lineage) -> impl Iterator<Item = Tag> + use<> {
    let fits = lineage.depth() < MAX_DEPTH && can_hold(shape, lineage, false);
    [Tag::shape(shape)].into_iter().chain((!fits).then_some(Tag::UNSHAPED))
}

/// Whether a route of this shape can have an entry at this path, or else below it.
pub(super) fn can_hold(shape: &str, lineage: &Lineage, is_below: bool) -> bool {
    let Some(pieces) = shape.strip_prefix('/') else { return false };
    let mut segments = path::segments(lineage.loose());
    for piece in pieces.split(['/']).filter(|piece| !piece.is_empty()) {
        match segments.next() {
            None => return is_below,
            Some(_) if piece == "**" => return true,
            Some(segment) if piece == "*" || piece == segment => {}
            Some(_) => return false,
        }
    }
    !is_below && segments.next().is_none()
}

#[cfg(test)]
mod tests {
    use super::*;

    const SHAPES: [&str; 7] =
        ["/", "/orders", "/orders/*", "/orders/*/items", "/*/shops", "/files/**", "credentials"];

    fn scopes(paths: &Paths, is_complete: bool) -> Vec<Tag> {
        paths.scopes(FleetShapes {
            shapes: &Shapes::new(SHAPES.map(String::from).into()),
            is_complete,
        })
    }

    #[test]
    fn a_purge_costs_only_the_shapes_that_can_hold_its_paths() {
        let (at, below) =
            (|path| Paths::At(Lineage::of(path)), |path| Paths::Below(Lineage::of(path)));
        for (paths, expected) in [
            (at("/"), "/"),
            (at("/Orders/007.json"), "/orders/*"),
            (at("/orders/shops"), "/orders/* /*/shops"),
            (at("/files/a/b"), "/files/**"),
            (at("/users/7"), ""),
            (below("/orders/7"), "/orders/*/items"),
            (below("/orders"), "/orders/* /orders/*/items /*/shops"),
            (below("/files"), "/*/shops /files/**"),
        ] {
            let found = scopes(&paths, true);
            let named = SHAPES.into_iter().filter(|shape| found.contains(&Tag::shape(shape)));
            assert_eq!(named.collect::<Vec<_>>().join(" "), expected, "{paths:?}");
        }
    }

    #[test]
    fn every_entry_that_a_purge_touches_has_one_of_its_scopes() {
        let deep = format!("/files{}", "/a".repeat(40));
        let entries = [
            ("/", "/"),
            ("/orders", "/orders"),
            ("/orders/*", "/orders/7"),
            ("/orders/*", "/orders/7%2Fitems"),
            ("/orders/*", "/orders/;x"),
            ("/orders/*/items", "/orders/7/items"),
            ("/*/shops", "/a%5Cb/shops"),
            ("/files/**", "/files/a/b"),
            ("/files/**", &deep),
        ];
        let lineages = entries.iter().flat_map(|(_, path)| Lineage::of(path).and_ancestors());
        let kinds = [Paths::At, Paths::Below, Paths::MissingBelow];
        for paths in lineages.flat_map(|lineage| kinds.map(|kind| kind(lineage.clone()))) {
            for (shape, path) in entries {
                let lineage = Lineage::of(path);
                let tags = lineage.entry_tags(true).chain(entry_scopes(shape, &lineage));
                let tags: Vec<_> = tags.collect();
                for is_complete in [true, false] {
                    let is_covered = scopes(&paths, is_complete).iter().any(|it| tags.contains(it));
                    assert!(is_covered || !tags.contains(&paths.tag()), "{paths:?} and {path}");
                }
            }
        }
    }
}
