//! Folds a column's values, so that those which the database compares as equal get one hash.
//!
//! A fold may join values that the database tells apart, which only purges more. It must never
//! part two that the database takes for equal.

use serde::Serialize;
use unicode_normalization::char::decompose_compatible;

use crate::policy::Digest;

/// The spelling of NULL.
pub(crate) const NULL: &str = "null";

/// A hash of a folded value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct KeyValue(pub u64);

/// What one spelling of a cell comes to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Folded {
    Value(KeyValue),
    /// Another spelling of the same cell has its value, as `1` has for `true`.
    Redundant,
    /// The cell could be equal to any constant, so its change must go wide.
    Unknown,
}

/// How the database compares a column's values, where Seawall can do the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
pub enum KeyType {
    Integer,
    /// PostgreSQL's. MySQL's are integers.
    Boolean,
    Uuid,
    /// Text that is equal only if its bytes are, apart from trailing spaces.
    Exact,
    /// Unicode text in a collation that may ignore case and accents, and has no language's rules.
    Caseless,
    /// Text in a single-byte character set. Only ASCII is known to sort as it does in Unicode.
    Ascii,
    /// MySQL's `ENUM`, with labels in ASCII. It takes a number in a string for a label's index.
    Label,
}

impl KeyType {
    /// Takes a spelling that the feed has for a cell.
    pub fn of_cell(&self, spelling: &str) -> Folded {
        let hash = |bytes: &[u8]| KeyValue(Digest::new(b'K').field(bytes).narrow());
        let value = match (self, spelling) {
            (_, NULL) => Some(hash(NULL.as_bytes())),
            (Self::Integer, "" | "true" | "false") | (Self::Boolean | Self::Uuid, "") => {
                return Folded::Redundant;
            }
            // MySQL compares an integer with a string as doubles, which round above 2^53.
            (Self::Integer, _) => {
                spelling.parse().ok().map(|n: i128| hash(&(n as f64).to_le_bytes()))
            }
            (Self::Boolean, "t" | "true" | "1") => Some(hash(b"t")),
            (Self::Boolean, "f" | "false" | "0") => Some(hash(b"f")),
            (Self::Boolean, _) => None,
            (Self::Uuid, _) => uuid::Uuid::try_parse(spelling).ok().map(|id| hash(id.as_bytes())),
            (Self::Exact, _) => Some(hash(spelling.trim_end_matches(' ').as_bytes())),
            (Self::Ascii | Self::Label, _) if !spelling.is_ascii() => None,
            (Self::Caseless | Self::Ascii | Self::Label, _) => {
                letters(spelling).map(|it| hash(it.as_bytes()))
            }
        };
        value.map_or(Folded::Unknown, Folded::Value)
    }
}

/// The text's base letters and digits, in lower case. None if it has a character whose equals
/// aren't known. A test compares this with the weights of each collation that it is used for.
fn letters(text: &str) -> Option<String> {
    let (mut folded, mut is_known) = (String::with_capacity(text.len()), true);
    for c in text.chars() {
        match c {
            _ if c.is_ascii() => push_letter(&mut folded, c),
            _ if is_left_out(c) => {}
            // Chinese characters and Korean syllables have no case and no accents.
            '\u{4e00}'..='\u{9fff}' | '\u{ac00}'..='\u{d7a3}' => folded.push(c),
            // Latin, Greek, Cyrillic, and ASCII in full width.
            '\u{a0}'..='\u{24f}'
            | '\u{386}'..='\u{3ce}'
            | '\u{400}'..='\u{4ff}'
            | '\u{1e00}'..='\u{1eff}'
            | '\u{ff01}'..='\u{ff5e}' => decompose_compatible(c, |part| {
                for part in part.to_lowercase().filter(|part| !is_left_out(*part)) {
                    match (part, base_letters(part)) {
                        (_, Some(base)) => base.chars().for_each(|c| push_letter(&mut folded, c)),
                        ('\0'..='\x7f' | 'þ' | 'α'..='ω' | 'а'..='џ', _) => {
                            push_letter(&mut folded, part);
                        }
                        _ => is_known = false,
                    }
                }
            }),
            _ => return None,
        }
    }
    is_known.then_some(folded)
}

fn push_letter(folded: &mut String, c: char) {
    let c = c.to_ascii_lowercase();
    // `ß` is equal to `s` in some collations, and to `ss` in others.
    if c.is_alphanumeric() && !(c == 's' && folded.ends_with('s')) {
        folded.push(c);
    }
}

/// For letters that Unicode doesn't decompose.
fn base_letters(c: char) -> Option<&'static str> {
    Some(match c {
        'ß' => "s",
        'æ' => "ae",
        'œ' => "oe",
        'ø' => "o",
        'đ' | 'ð' => "d",
        'ħ' => "h",
        'ı' => "i",
        'ł' => "l",
        'ς' => "σ",
        'ґ' => "г",
        _ => return None,
    })
}

/// Characters that are never equal to a letter or digit that the fold keeps.
fn is_left_out(c: char) -> bool {
    matches!(c,
        // Controls, punctuation and accents.
        '\u{80}'..='\u{a9}' | '\u{ab}'..='\u{b1}' | '\u{b4}' | '\u{b6}'..='\u{b8}' | '\u{bb}'
        | '\u{bf}' | '\u{d7}' | '\u{f7}' | '\u{300}'..='\u{344}' | '\u{2000}'..='\u{206f}' | '€'
        | '\u{3000}'..='\u{3002}' | '\u{3008}'..='\u{3011}'
        // Hebrew, Arabic, Devanagari, Thai and kana, without their digits.
        | '\u{591}'..='\u{5f4}' | '\u{60c}'..='\u{65f}' | '\u{66e}'..='\u{6d3}'
        | '\u{900}'..='\u{965}' | '\u{e01}'..='\u{e4f}' | '\u{3041}'..='\u{30ff}'
        // Emoji. Older collations take all those above U+FFFF for U+FFFD.
        | '\u{2600}'..='\u{2775}' | '\u{2794}'..='\u{27bf}' | '\u{2b00}'..='\u{2b55}'
        | '\u{fe00}'..='\u{fe0f}' | '\u{fffd}' | '\u{1f1e6}'..='\u{1f1ff}'
        | '\u{1f300}'..='\u{1faff}'
    )
}

#[cfg(test)]
mod tests {
    use super::{KeyType::*, *};

    #[test]
    fn spellings_of_equal_values_fold_alike() {
        let id = "6F9619FF-8B86-D011-B42D-00C04FC964FF";
        for (key, one, other, is_same) in [
            (Integer, "7", "007", true),
            (Integer, "0", "-0", true),
            (Integer, "7", "-7", false),
            (Integer, "9007199254740992", "9007199254740993", true),
            (Boolean, "t", "true", true),
            (Boolean, "t", "0", false),
            (Uuid, id, "6f9619ff8b86d011b42d00c04fc964ff", true),
            (Exact, "a  ", "a", true),
            (Exact, "null ", "null", true),
            (Exact, "é", "e", false),
            (Caseless, "Café ", "cafe\u{301}", true),
            (Caseless, "Straße", "STRASSE", true),
            (Caseless, "Straße", "strase", true),
            (Caseless, "Œuf\u{200b}", "oeuf", true),
            (Caseless, "Ёлка", "елка", true),
            (Caseless, "NULL", "null", true),
            (Caseless, "a😀", "a🙁", true),
            (Caseless, "елка", "палка", false),
            (Caseless, "北京", "南京", false),
            (Caseless, "post-1", "post-11", false),
            (Ascii, "Post", "post ", true),
        ] {
            assert!(matches!(key.of_cell(one), Folded::Value(_)), "{one}");
            assert_eq!(key.of_cell(one) == key.of_cell(other), is_same, "{one} and {other}");
        }
    }

    #[test]
    fn what_could_equal_anything_is_unknown() {
        for (key, spelling) in [(Caseless, "Ⅷ"), (Caseless, "٣"), (Ascii, "ü"), (Integer, "1.5")]
        {
            assert_eq!(key.of_cell(spelling), Folded::Unknown, "{spelling}");
        }
        assert_eq!(Integer.of_cell("true"), Folded::Redundant);
    }
}
