//! Bodies that Seawall looks into.

use std::io::Write;

use base64::{Engine, engine::general_purpose::STANDARD};
use flate2::{Compression, write::ZlibEncoder};
use seawall::internals::{Digests, Field, ListFormat, Report, ShortId, difference, list};
use serde_json::{Value, value::RawValue};

fn ids_in(text: &[u8]) -> Option<(ListFormat, Vec<ShortId>)> {
    let mut ids = Digests::new(1000);
    let format = list::read(text, &mut ids)
        .inspect_err(|fault| assert!(!fault.to_string().contains(char::is_control), "{fault:?}"));
    Some((format.ok()?, ids.into_keys().collect()))
}

pub fn id_list(input: &[u8]) -> Option<()> {
    let list = ids_in(input)?;
    let text = str::from_utf8(input).ok()?;
    let as_windows_saves_it = format!(
        "\u{feff}\r\n{}\r\n",
        text.strip_prefix('\u{feff}').unwrap_or(text).replace('\n', "\r\n")
    );
    assert_eq!(ids_in(as_windows_saves_it.as_bytes()).as_ref(), Some(&list), "{text:?}");
    if list.0 == ListFormat::Json {
        let cut = input.trim_ascii_end().split_last()?.1;
        assert_eq!(ids_in(cut), None, "{text:?}");
    }
    Some(())
}

/// Two bodies and a field to ignore, one a line.
pub fn difference(input: &[u8]) -> Option<()> {
    let mut lines = input.split(|&byte| byte == b'\n');
    let (old, new) = (lines.next()?, lines.next()?);
    let found = difference::find(old, new, &[]);
    assert_eq!(found, difference::find(new, old, &[]));
    assert!(found.as_ref().is_none_or(|place| !place.contains(char::is_control)));
    if found.is_none() && old != new {
        let [old, new] = [old, new].map(|body| serde_json::from_slice::<&RawValue>(body).unwrap());
        // `Value` refuses a number beyond a float's range, even one that a repeated key replaces.
        if let [Ok(old), Ok(new)] = [old, new].map(|raw| serde_json::from_str::<Value>(raw.get())) {
            assert_eq!(old, new);
        }
    }
    let ignored = [Field::parse(str::from_utf8(lines.next()?).ok()?)];
    assert!(found.is_some() || difference::find(old, new, &ignored).is_none());
    Some(())
}

/// The input as a header, as its zlib stream, and as its JSON, which must survive the encoding.
pub fn report(input: &[u8]) -> Option<()> {
    let _ = Report::decode(input);
    let _ = Report::decode(STANDARD.encode(input).as_bytes());
    let mut encoder = ZlibEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(input).unwrap();
    let report = Report::decode(STANDARD.encode(encoder.finish().unwrap()).as_bytes()).ok()?;
    // A field that the reader skips may hold what `Value` refuses, such as a huge number.
    let json: Value = serde_json::from_slice(input).ok()?;
    assert_eq!(json.get("complete").or(json.get(1)), Some(&report.complete.into()));
    Some(())
}
