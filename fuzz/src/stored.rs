//! What Seawall wrote earlier, or what claims to be: entries, log events and cursors.
//!
//! Each input gets the right checksum, which a fuzzer would never guess.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use http::HeaderMap;
use seawall::{
    cache::entry::{Draft, Entry},
    fleet::{Stamp, event},
    layers::Cursor,
    policy::{change::Step, key::Key, storing::Terms},
};

pub fn entry(input: &[u8]) -> Option<()> {
    let (key, now) = (Key(7), 784_111_777_000);
    let content = [b"SW\x01", input].concat();
    let checksum = crc32fast::hash(&[&key.0.to_be_bytes(), &content[..]].concat());
    let entry = Entry::decode(key, [&content[..], &checksum.to_be_bytes()].concat().into(), now)?;
    let lifetime = entry.lifetime;
    let _ = (lifetime.freshness(now, None), lifetime.seconds_left(now), lifetime.remaining(now));
    assert!(entry.weight() > entry.body.len());

    let headers: HeaderMap = entry.headers.iter().cloned().collect();
    let draft = Draft {
        terms: Terms { lifetime, vary: entry.vary.to_vec(), ..Terms::default() },
        status: entry.status,
        traits: entry.traits,
        tags: entry.tags.to_vec(),
        variant: entry.variant,
        headers: &headers,
        body: &entry.body,
    };
    let encoded = Entry::new(key, Stamp::born_at(entry.stamp.born()), now, &draft).unwrap().encoded;
    assert!(Entry::decode(Key(8), encoded.clone(), now).is_none());
    let again = Entry::decode(key, encoded, now).unwrap();
    assert_eq!(
        (again.lifetime, again.status, again.variant),
        (lifetime, entry.status, entry.variant)
    );
    assert_eq!((&again.tags, &again.vary, &again.body), (&entry.tags, &entry.vary, &entry.body));
    assert_eq!(again.headers.iter().cloned().collect::<HeaderMap>(), headers);
    Some(())
}

pub fn event(input: &[u8]) -> Option<()> {
    let steps = event::decode(input);
    assert!(steps == [Step::Lost] || event::encode(&steps) == input);
    Some(())
}

pub fn cursor(input: &[u8]) -> Option<()> {
    let checksum = crc32fast::hash(&[b"feed\n7\n", input].concat()).to_be_bytes();
    let text = URL_SAFE_NO_PAD.encode([&checksum, input].concat());
    let cursor = Cursor::decode(&text, "feed", "7")?;
    assert_eq!(Cursor::decode(&text, "feed", "8"), None);
    assert_eq!(Cursor::decode(&cursor.encode("feed", "7"), "feed", "7"), Some(cursor));
    Some(())
}
