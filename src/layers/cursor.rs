//! A position in a list, as text for a URL.
//!
//! It names the last item of a page by what the list is sorted on. So it stays right when items
//! come and go, when that very item has gone, and when the list is loaded again.

use std::cmp::Ordering;

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};

use super::{Error, Layer, Score};

#[derive(Clone, Debug, PartialEq)]
pub struct Cursor {
    pub(super) score: Score,
    /// The item as the sorted set has it.
    pub(super) element: String,
}

impl Cursor {
    pub fn parse(text: &str, layer: &Layer, id: &str) -> Result<Self, Error> {
        Self::decode(text, &layer.label, id)
            .ok_or(Error::Invalid("the cursor is not one that this list gave"))
    }

    /// The positions of the items in a script's reply, which has two lines for each: its element
    /// and its score.
    pub(super) fn of_items(reply: &str) -> Option<Vec<Self>> {
        let lines: Vec<_> = reply.lines().collect();
        let position = |[element, score]: &[&str; 2]| {
            Some(Self { score: score.parse().ok()?, element: (*element).to_owned() })
        };
        lines.as_chunks().0.iter().map(position).collect()
    }

    pub(super) fn member(&self) -> &str {
        member_of(&self.element)
    }

    /// The order of a page, which is that of a sorted set in reverse. Less comes first.
    pub(super) fn order(&self, other: &Self) -> Ordering {
        other.score.0.total_cmp(&self.score.0).then_with(|| other.element.cmp(&self.element))
    }

    pub fn encode(&self, layer: &str, id: &str) -> String {
        let place = format!("{} {}", self.score, self.element);
        URL_SAFE_NO_PAD.encode([&checksum(layer, id, &place), place.as_bytes()].concat())
    }

    pub fn decode(text: &str, layer: &str, id: &str) -> Option<Self> {
        let bytes = URL_SAFE_NO_PAD.decode(text).ok()?;
        let (sum, place) = bytes.split_first_chunk()?;
        let place =
            str::from_utf8(place).ok().filter(|place| *sum == checksum(layer, id, place))?;
        let (score, element) = place.split_once(' ')?;
        let is_element = !element.is_empty() && !element.contains(char::is_control);
        is_element.then_some(Self { score: score.parse().ok()?, element: element.to_owned() })
    }
}

/// An element is `TIE:MEMBER`.
pub(super) fn member_of(element: &str) -> &str {
    element.split_once(':').map_or(element, |(_, member)| member)
}

/// Catches a cursor that was cut short or is another list's. Forging one gains nothing.
fn checksum(layer: &str, id: &str, place: &str) -> [u8; 4] {
    crc32fast::hash([layer, id, place].join("\n").as_bytes()).to_be_bytes()
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), ..Default::default() })]

        #[test]
        fn only_the_whole_cursor_opens_and_only_on_its_own_list(
            score in -9e15..9e15_f64,
            element in "[0-9]{3}:\\PC{1,40}",
            cut in 1..8_usize,
        ) {
            let cursor = Cursor { score: Score(score), element };
            let text = cursor.encode("lists.feed", "7");
            prop_assert!(text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte)));
            prop_assert_eq!(Cursor::decode(&text, "lists.feed", "7"), Some(cursor));
            prop_assert_eq!(Cursor::decode(&text, "lists.feed", "8"), None);
            prop_assert_eq!(Cursor::decode(&text[..text.len() - cut], "lists.feed", "7"), None);
        }
    }
}
