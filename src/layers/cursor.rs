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
    /// In a merge of lists with and without `load`, `element` is for those of the first list's
    /// kind, and this is for the others.
    pub(super) of_others: Option<String>,
}

/// Comes before every element of a score, since each begins with a digit.
const START: &str = "~";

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
            Some(Self {
                score: score.parse().ok()?,
                element: (*element).to_owned(),
                of_others: None,
            })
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

    pub(super) fn element_for(&self, is_other: bool) -> &str {
        self.of_others.as_ref().filter(|_| is_other).unwrap_or(&self.element)
    }

    /// The position after `item` in a merge of both kinds of list. Only the item's kind moves on.
    pub(super) fn past(before: Option<&Self>, item: &Self, is_other: bool) -> Self {
        let same_score = before.filter(|before| before.score == item.score);
        let kept = same_score.map_or(START, |before| before.element_for(!is_other)).to_owned();
        let moved = item.element.clone();
        let (element, of_others) = if is_other { (kept, moved) } else { (moved, kept) };
        Self { score: item.score, element, of_others: Some(of_others) }
    }

    pub fn encode(&self, layer: &str, id: &str) -> String {
        let mut place = format!("{} {}", self.score, self.element);
        place.extend(self.of_others.iter().flat_map(|element| ["\n", element]));
        URL_SAFE_NO_PAD.encode([&checksum(layer, id, &place), place.as_bytes()].concat())
    }

    pub fn decode(text: &str, layer: &str, id: &str) -> Option<Self> {
        let bytes = URL_SAFE_NO_PAD.decode(text).ok()?;
        let (sum, place) = bytes.split_first_chunk()?;
        let place =
            str::from_utf8(place).ok().filter(|place| *sum == checksum(layer, id, place))?;
        let (score, elements) = place.split_once(' ')?;
        let checked = |element: &str| {
            (!element.is_empty() && !element.contains(char::is_control)).then(|| element.to_owned())
        };
        let (element, of_others) = match elements.split_once('\n') {
            Some((element, of_others)) => (checked(element)?, Some(checked(of_others)?)),
            None => (checked(elements)?, None),
        };
        Some(Self { score: score.parse().ok()?, element, of_others })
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
            of_others in prop::option::of("[0-9]{15}:\\PC{1,40}"),
            cut in 1..8_usize,
        ) {
            let cursor = Cursor { score: Score(score), element, of_others };
            let text = cursor.encode("lists.feed", "7");
            prop_assert!(text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte)));
            prop_assert_eq!(Cursor::decode(&text, "lists.feed", "7"), Some(cursor));
            prop_assert_eq!(Cursor::decode(&text, "lists.feed", "8"), None);
            prop_assert_eq!(Cursor::decode(&text[..text.len() - cut], "lists.feed", "7"), None);
        }
    }
}
