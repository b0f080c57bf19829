//! Reads one page of ids. `GRAMMAR` says what a page may hold, and one line or item outside it
//! refuses the whole list: a filter that was made from an error page would turn real ids away.

use std::{
    borrow::Cow,
    cell::Cell,
    fmt,
    io::{self, BufRead, BufReader, Read},
};

use serde::{
    Deserialize, Deserializer,
    de::{Error as _, SeqAccess, Visitor},
};
use serde_json::{error::Category, value::RawValue};

use super::{bloom::Digests, error::ListError};
use crate::{
    policy::{Id, route::id},
    system::text::{lines, without_bom},
};

/// Limit: Size of a line, an item or padding in a filter's list. The list isn't used.
const MAX_ITEM: usize = 1024 * 1024;
const GRAMMAR: &str = r#"send a JSON array of strings, numbers or objects with an "id", or one id a line, in double quotes if it has a space or any of , ; | < { [. Write numbers without an exponent, and a list of one word as JSON"#;

#[derive(Debug, PartialEq)]
pub enum ListFormat {
    Json,
    Lines,
}

pub fn read(mut text: impl Read, ids: &mut Digests) -> Result<ListFormat, ListError> {
    let mut start = Vec::new();
    text.by_ref().take(4096).read_to_end(&mut start)?;
    let start = without_bom(&*start);
    let since_id = Cell::new(0);
    let text = BufReader::new(Metered { text: start.chain(text), since_id: &since_id });
    let mut add = |id: &str| {
        since_id.set(0);
        ids.push(Id::of(id))
    };
    if start.trim_ascii_start().starts_with(b"[") {
        read_array(text, &mut add).map(|()| ListFormat::Json)
    } else {
        read_lines(text, &mut add).map(|()| ListFormat::Lines)
    }
}

type Add<'a> = &'a mut dyn FnMut(&str) -> Result<(), ListError>;

/// Fails once `MAX_ITEM` bytes have gone by without an id.
struct Metered<'a, R> {
    text: R,
    since_id: &'a Cell<usize>,
}

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.since_id.get() > MAX_ITEM {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "an item is longer than 1 MiB"));
        }
        let length = self.text.read(buffer)?;
        self.since_id.set(self.since_id.get() + length);
        Ok(length)
    }
}

fn read_lines(mut text: impl BufRead, add: Add) -> Result<(), ListError> {
    let mut buffer = String::new();
    let (mut count, mut is_word) = (0_u64, false);
    for number in 1_u64.. {
        buffer.clear();
        if text.read_line(&mut buffer)? == 0 {
            break;
        }
        for line in lines(&buffer) {
            let id = id_of_line(line).ok_or_else(|| {
                ListError::Malformed(format!("line {number}: {}", not_an_id(line)))
            })?;
            if !id.is_empty() {
                (count, is_word) = (count + 1, !id.contains(|c: char| c.is_ascii_digit()));
                add(&id)?;
            }
        }
    }
    // `Unauthorized` is a valid id, but not a valid list.
    if count == 1 && is_word {
        return Err(ListError::Malformed(format!("it is one word; {GRAMMAR}")));
    }
    Ok(())
}

/// A JSON string, or a bare id with or without single quotes. Empty columns may follow it.
fn id_of_line(line: &str) -> Option<Cow<'_, str>> {
    let cell = line.trim_end_matches(|c: char| c.is_whitespace() || matches!(c, ',' | ';'));
    let needs_quotes = |c: char| c.is_whitespace() || c.is_control() || ",;|\"".contains(c);
    let id = match cell.starts_with(['<', '{', '[']) || cell.contains(needs_quotes) {
        true => id::unquote(cell)?,
        false => {
            cell.strip_prefix('\'').and_then(|it| it.strip_suffix('\'')).unwrap_or(cell).into()
        }
    };
    // A spreadsheet rounds a long number to 1.23457E+18. Without the sign, 12e45 is a hex id.
    let has_exponent = (id.contains("E+") || id.contains("e+")) && id.parse::<f64>().is_ok();
    (!has_exponent).then_some(id)
}

fn read_array(text: impl Read, add: Add) -> Result<(), ListError> {
    let mut items = Items { add, failure: None };
    let mut json = serde_json::Deserializer::from_reader(text);
    json.deserialize_seq(&mut items).and_then(|()| json.end()).map_err(|error| {
        items.failure.unwrap_or_else(|| match error.classify() {
            Category::Io => io::Error::from(error).into(),
            Category::Eof => ListError::CutShort("the JSON array doesn't end".into()),
            Category::Syntax | Category::Data => ListError::Malformed(error.to_string()),
        })
    })
}

struct Items<'a> {
    add: Add<'a>,
    /// Kept here because serde's errors carry only text.
    failure: Option<ListError>,
}

impl<'de> Visitor<'de> for &mut Items<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an array of ids")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut array: A) -> Result<(), A::Error> {
        // Raw, so that a number keeps all its digits.
        while let Some(item) = array.next_element::<Box<RawValue>>()? {
            let id = id_of_item(&item).ok_or_else(|| A::Error::custom(not_an_id(item.get())))?;
            if let Err(error) = (self.add)(&id) {
                return Err(A::Error::custom(self.failure.insert(error)));
            }
        }
        Ok(())
    }
}

fn id_of_item(item: &RawValue) -> Option<Cow<'_, str>> {
    #[derive(Deserialize)]
    struct Row<'a> {
        #[serde(borrow)]
        id: &'a RawValue,
    }

    let is_row = item.get().starts_with('{');
    let json = if is_row { serde_json::from_str::<Row>(item.get()).ok()?.id } else { item };
    id::in_json(json).filter(|id| json.get().starts_with('"') || !id.contains(['e', 'E']))
}

/// The text is cut and escaped, since it goes to the log.
fn not_an_id(text: &str) -> String {
    format!("{:?} is not an id; {GRAMMAR}", text.chars().take(40).collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::{super::bloom::ShortId, *};

    fn ids_in(text: impl Read) -> Result<Vec<ShortId>, ListError> {
        let mut ids = Digests::new(100);
        read(text, &mut ids).map(|_| ids.into_keys().collect())
    }

    #[test]
    fn every_export_gives_the_same_ids() {
        let ids = ["7", "18446744073709551617", "9007199254740993"].map(Id::of).map(ShortId::of);
        for text in [
            "7\n18446744073709551617\n9007199254740993",
            "\u{feff}7\r\n\r\n 18446744073709551617\t\r\n9007199254740993\r\n\r\n",
            "\"007\"\n'18446744073709551617'\n\"\"\n\"9007199254740993\"\n",
            "7,\r,\r18446744073709551617;;\r\"9007199254740993\",\r",
            "[7,18446744073709551617,9007199254740993]",
            "\u{feff}\r\n [ \"7\",\r\n\"18446744073709551617\", 9007199254740993 ]\r\n",
            r#"[{"id":7,"of":{"id":1}},{"id":18446744073709551617},{"id":"900719925474099\u0033"}]"#,
        ] {
            assert_eq!(ids_in(text.as_bytes()).unwrap(), ids, "{text:?}");
        }
    }

    #[test]
    fn text_ids_and_whole_floats_are_found_by_their_url_spelling() {
        let ids = ids_in("café\n\"new york\"\no'neil\n12e45\n8.0\n".as_bytes()).unwrap();
        assert_eq!(ids, ["café", "new york", "o'neil", "12e45", "8"].map(Id::of).map(ShortId::of));
    }

    #[test]
    fn what_is_no_list_is_refused_with_its_cause() {
        for (text, cause) in [
            (
                &b"<!DOCTYPE html>\n<title>Sign in</title>"[..],
                r#"line 1: "<!DOCTYPE html>" is not an id"#,
            ),
            (br#"{"error":"busy","id":7}"#, "line 1"),
            (br#"[{"error":"busy"}]"#, r#"busy\"}" is not an id"#),
            (b"Internal Server Error", "line 1"),
            (b"Unauthorized\n", "one word"),
            (b"\"database is down\"", "one word"),
            (b"1\n2\nFatal error: out of memory", "line 3"),
            (b"1,Tea\n2,Coffee", r#"line 1: "1,Tea" is not an id"#),
            (b"\"1\",\"Tea\"", "line 1"),
            (b"1\n1.23457E+18", r#"line 2: "1.23457E+18" is not an id"#),
            (b"[1.2e18]", r#""1.2e18" is not an id"#),
            (b"[1,null]", r#""null" is not an id"#),
            (b"[1,2,3", "cut short"),
            (b"[1,2]<br>", "trailing characters"),
            (b"\xff\xfe1\0\n\0", "UTF-8"),
        ] {
            let error = ids_in(text).unwrap_err().to_string();
            assert!(error.contains(cause), "{}: {error}", text.escape_ascii());
        }
    }

    #[test]
    fn endless_input_is_refused() {
        for (start, filler) in [("", b'7'), ("", b'\n'), ("[\"", b'a'), ("[1,", b' ')] {
            let error = ids_in(start.as_bytes().chain(io::repeat(filler))).unwrap_err();
            assert!(error.to_string().contains("1 MiB"), "{error}");
        }
        for text in ["1\n".repeat(101), format!("[{}1]", "1,".repeat(100))] {
            assert!(matches!(ids_in(text.as_bytes()), Err(ListError::TooLong(_))));
        }
    }
}
