//! Who made a purge. It travels in the log as hashes, and each sidecar finds the names itself.

use http::Method;
use strum::{EnumMessage, FromRepr, IntoStaticStr};

use crate::{message::path, policy::Route, system::Millis};

/// The other four bits of a 32-bit word are the kind.
const NAME_BITS: u32 = 28;
const OUTLINE_SEGMENTS: usize = 4;
const LONGEST_WORD: usize = 32;

/// The doc comments complete "purged by".
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Hash,
    PartialOrd,
    Ord,
    EnumMessage,
    FromRepr,
    IntoStaticStr,
)]
#[strum(serialize_all = "snake_case")]
#[repr(u8)]
pub enum PurgerKind {
    /// a purge of everything, made because other purges were lost
    #[default]
    Lost,
    /// POST
    Post,
    /// PUT
    Put,
    /// PATCH
    Patch,
    /// DELETE
    Delete,
    /// a write to
    OtherMethod,
    /// a change to
    Table,
    /// a purge by hand
    Hand,
    /// a 401 for its credentials
    Unauthorized,
    /// a check that found it different from the origin's answer
    Check,
    /// a refresh whose answer couldn't take its place
    Refresh,
    /// a reload that added its route
    Reload,
    /// a change of the schema, or a new start of the feed
    Schema,
    /// a probe that found its id
    Probe,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Purger {
    pub kind: PurgerKind,
    /// A hash of the write's route, or of the table's name.
    name: u32,
    /// For a write, a hash of its path's `outline`. For a table, its pattern's `mark`.
    pub detail: u16,
}

/// The purge that ended an entry.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Purged {
    pub by: Purger,
    pub at: Millis,
}

impl Purger {
    pub(crate) const BYTES: usize = 6;

    pub(crate) fn write(method: &Method, route: &Route, outline: Option<&str>) -> Self {
        let kind = match *method {
            Method::POST => PurgerKind::Post,
            Method::PUT => PurgerKind::Put,
            Method::PATCH => PurgerKind::Patch,
            Method::DELETE => PurgerKind::Delete,
            _ => PurgerKind::OtherMethod,
        };
        Self { kind, name: hash(&route.label), detail: outline.map_or(0, |it| hash(it) as u16) }
    }

    /// Takes the qualified name, in any letter case.
    pub(crate) fn table(name: &impl ToString) -> Self {
        Self { name: hash(&name.to_string().to_lowercase()), ..PurgerKind::Table.into() }
    }

    pub(crate) fn is_write(self) -> bool {
        (PurgerKind::Post..=PurgerKind::OtherMethod).contains(&self.kind)
    }

    pub(crate) fn is_on(self, route: &Route) -> bool {
        self.is_write() && self.name == hash(&route.label)
    }

    pub(crate) fn without_detail(self) -> Self {
        Self { detail: 0, ..self }
    }

    pub(crate) fn to_bytes(self) -> [u8; Self::BYTES] {
        let [a, b, c, d] = ((self.kind as u32) << NAME_BITS | self.name).to_be_bytes();
        let [e, f] = self.detail.to_be_bytes();
        [a, b, c, d, e, f]
    }

    pub(crate) fn from_bytes([a, b, c, d, e, f]: [u8; Self::BYTES]) -> Option<Self> {
        let word = u32::from_be_bytes([a, b, c, d]);
        let kind = PurgerKind::from_repr((word >> NAME_BITS) as u8)?;
        Some(Self { kind, name: word % (1 << NAME_BITS), detail: u16::from_be_bytes([e, f]) })
    }
}

impl From<PurgerKind> for Purger {
    fn from(kind: PurgerKind) -> Self {
        Self { kind, ..Self::default() }
    }
}

fn hash(text: &str) -> u32 {
    crc32fast::hash(text.as_bytes()) % (1 << NAME_BITS)
}

/// Tells apart the writes on a route that takes any path: the path's first segments, with `*` for
/// each that looks like an id. None on other routes, whose name says enough.
pub(crate) fn outline(route: &Route, path: &str) -> Option<String> {
    let is_word = |segment: &str| {
        segment.len() <= LONGEST_WORD
            && segment.bytes().filter(u8::is_ascii_digit).count() <= usize::from(segment.len() > 1)
            && segment.starts_with(|c: char| !c.is_ascii_digit())
            && segment.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_.".contains(&it))
    };
    (!route.is_named() || route.path.contains("{*")).then(|| {
        let segments = path::segments(path).filter(|it| !it.is_empty()).take(OUTLINE_SEGMENTS);
        let words: Vec<_> = segments.map(|it| if is_word(it) { it } else { "*" }).collect();
        format!("/{}", words.join("/"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_outline_keeps_words_and_drops_ids() {
        for (path, expected) in [
            ("/", "/"),
            ("/api/v2/track/", "/api/v2/track"),
            ("/shops/7/likes", "/shops/*/likes"),
            ("/users/ann@example.com/a1b2c3", "/users/*/*"),
            ("/a/b/c/d/e", "/a/b/c/d"),
        ] {
            assert_eq!(outline(&Route::default(), path).unwrap(), expected);
        }
    }
}
