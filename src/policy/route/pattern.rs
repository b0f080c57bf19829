//! A path template, matched against loose paths.

use std::str::FromStr;

use crate::{message::path, policy::Template};

#[derive(Clone, Debug, PartialEq, Eq)]
enum Segment {
    Literal(String),
    Param { prefix: String, name: String, suffix: String },
    Tail(String),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pattern {
    segments: Vec<Segment>,
}

impl FromStr for Pattern {
    type Err = String;

    /// A query in the text is ignored.
    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.split('?').next().unwrap_or_default();
        if !text.starts_with('/') {
            return Err(format!("{text:?} must start with a slash"));
        }
        let mut segments = Vec::new();
        for piece in text.split('/').filter(|piece| !piece.is_empty()) {
            let template: Template = piece.parse()?;
            match template.names().next().map(str::to_owned) {
                None => {
                    let loose = path::loose(&format!("/{piece}")).into_owned();
                    segments
                        .extend(path::segments(&loose).map(|name| Segment::Literal(name.into())));
                }
                Some(name) if piece.contains("{*") => segments.push(Segment::Tail(name)),
                Some(name) => {
                    // A loose path has no format suffix, so the template's must go too.
                    let suffix =
                        path::loose_segment(&format!("x{}", template.end()))[1..].to_owned();
                    let prefix = path::decoded(template.start()).to_lowercase();
                    segments.push(Segment::Param { prefix, name, suffix });
                }
            }
        }
        Ok(Self { segments })
    }
}

impl Pattern {
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.segments.iter().filter_map(Segment::name)
    }

    /// Whether it is `/{*rest}`.
    pub fn is_catch_all(&self) -> bool {
        matches!(self.segments[..], [Segment::Tail(_)])
    }

    /// The last segment, if it is plain text.
    pub fn last_literal(&self) -> Option<&str> {
        match self.segments.last()? {
            Segment::Literal(literal) => Some(literal),
            _ => None,
        }
    }

    pub fn matches(&self, loose: &str) -> bool {
        self.walk(loose, |_, _| {}).is_some()
    }

    /// As `matches`, for an origin whose parameters may contain slashes.
    pub fn matches_across_slashes(&self, loose: &str) -> bool {
        let has_ends = || {
            let (mut rest, mut segments) = (loose, self.segments.iter());
            let prefix = loop {
                rest = rest.strip_prefix('/')?;
                match segments.next()? {
                    Segment::Literal(literal) => rest = rest.strip_prefix(literal)?,
                    Segment::Param { prefix, .. } => break prefix.as_str(),
                    Segment::Tail(_) => break "",
                }
            };
            rest = rest.strip_prefix(prefix)?;
            for segment in self.segments.iter().rev() {
                match segment {
                    Segment::Literal(it) => rest = rest.strip_suffix(it)?.strip_suffix('/')?,
                    Segment::Param { suffix, .. } => return rest.strip_suffix(suffix),
                    Segment::Tail(_) => break,
                }
            }
            Some(rest)
        };
        has_ends().is_some()
    }

    /// Whether the path has its literals in order, so that dropping segments could make it match.
    pub fn is_within(&self, loose: &str) -> bool {
        let mut pieces = path::segments(loose);
        self.segments.iter().all(|segment| match segment {
            Segment::Literal(literal) => {
                pieces.any(|piece| path::stems(piece).any(|stem| stem == literal))
            }
            _ => true,
        })
    }

    /// Each parameter's name and loose value, if the path matches.
    pub fn captures<'a>(&'a self, loose: &'a str) -> Option<Vec<(&'a str, &'a str)>> {
        let mut captures = Vec::new();
        self.walk(loose, |name, value| captures.push((name, value)))?;
        Some(captures)
    }

    fn walk<'a>(&'a self, loose: &'a str, mut found: impl FnMut(&'a str, &'a str)) -> Option<()> {
        let mut rest = loose;
        for segment in &self.segments {
            if let Segment::Tail(name) = segment {
                found(name, rest.trim_start_matches('/'));
                return Some(());
            }
            let after_slash = rest.strip_prefix('/')?;
            let (piece, after) =
                after_slash.split_at(after_slash.find('/').unwrap_or(after_slash.len()));
            match segment {
                Segment::Param { prefix, name, suffix } => {
                    found(name, piece.strip_prefix(prefix)?.strip_suffix(suffix)?);
                }
                Segment::Literal(literal) if literal == piece => {}
                _ => return None,
            }
            rest = after;
        }
        rest.is_empty().then_some(())
    }

    /// The collection that holds the last of these parameters: `/shops` for `/shops/{id}/reviews`.
    pub fn parent_of(&self, names: &[&str]) -> Self {
        let holds_one =
            |segment: &Segment| segment.name().is_some_and(|name| names.contains(&name));
        let end = self.segments.iter().rposition(holds_one).unwrap_or(self.segments.len());
        Self { segments: self.segments[..end].to_vec() }
    }

    /// Sorts patterns with the most specific first.
    pub fn rank(&self) -> Vec<u8> {
        let rank = |segment: &Segment| match segment {
            Segment::Literal(_) => 0,
            Segment::Param { prefix, suffix, .. } => {
                1 + u8::from(prefix.is_empty() && suffix.is_empty())
            }
            Segment::Tail(_) => 3,
        };
        self.segments.iter().map(rank).collect()
    }

    /// The pattern without its names, as sidecars tell it to each other: `/shops/*/files/**`.
    pub fn shape(&self) -> String {
        let mut shape = String::with_capacity(64);
        for segment in &self.segments {
            shape.push('/');
            shape.push_str(match segment {
                Segment::Literal(literal) => literal,
                Segment::Param { .. } => "*",
                Segment::Tail(_) => "**",
            });
        }
        if shape.is_empty() { "/".into() } else { shape }
    }
}

impl Segment {
    fn name(&self) -> Option<&str> {
        match self {
            Self::Literal(_) => None,
            Self::Param { name, .. } | Self::Tail(name) => Some(name),
        }
    }
}

/// Whether a route of this shape can hold the path, one of its ancestors or something below it.
pub(crate) fn is_related(shape: &str, loose: &str) -> bool {
    shape.starts_with('/')
        && path::segments(shape)
            .take_while(|piece| !matches!(*piece, "**" | ""))
            .zip(path::segments(loose))
            .all(|(piece, segment)| piece == "*" || piece == segment)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pattern(text: &str) -> Pattern {
        text.parse().unwrap()
    }

    #[test]
    fn templates_match_in_every_spelling() {
        let loose = path::loose("/API/V2/Shops/007.JSON");
        let shops = pattern("/api/v{version}/Shops/{id}.json");
        assert_eq!(shops.captures(&loose).unwrap(), [("version", "2"), ("id", "7")]);
        assert!(!shops.matches("/api/v2/shops"));
        assert!(!shops.matches("/api/v2/shops/7/x"));
        assert_eq!(pattern("/files/{*rest}").captures("/files/a/b").unwrap(), [("rest", "a/b")]);
        assert!(pattern("/").matches(""));
    }

    #[test]
    fn a_write_is_related_to_shapes_above_at_and_below_it() {
        for shape in ["/", "/shops", "/shops/*", "/*/7/reviews", "/**"] {
            assert!(is_related(shape, "/shops/7"), "{shape}");
        }
        for shape in ["/users/*", "/shops/search", "/files/**", "credentials"] {
            assert!(!is_related(shape, "/shops/7"), "{shape}");
        }
    }
}
