//! The fold of text, against the weights by which the server compares it.

use std::collections::HashMap;

use seawall::internals::{Folded, KeyType};

use super::catalog::{client, mysql};

/// Chinese and Korean characters are many and all alike, so only a sample is tried.
fn foldable_characters() -> impl Iterator<Item = char> {
    let is_sampled = |c: &char| !('\u{4e00}'..='\u{d7a3}').contains(c) || u32::from(*c) % 64 == 0;
    let is_foldable = |c: &char| KeyType::Caseless.of_cell(&c.to_string()) != Folded::Unknown;
    ('\0'..='\u{1ffff}').filter(is_sampled).filter(is_foldable)
}

#[tokio::test]
async fn text_that_a_collation_finds_equal_folds_alike() {
    let (database, mut session) = mysql("CREATE TABLE characters (code INT PRIMARY KEY)").await;
    let codes = Vec::from_iter(foldable_characters().map(|c| format!("({})", u32::from(c))));
    session.run(&format!("INSERT INTO characters VALUES {}", codes.join(","))).await;
    let listed = "SELECT * FROM information_schema.COLLATION_CHARACTER_SET_APPLICABILITY";
    let mut columns = Vec::new();
    for row in session.rows(listed).await.unwrap() {
        // MariaDB gives the full name in a third column.
        columns.extend(row.get(2).unwrap_or(&row[0]).clone().filter(|name| name != "binary"));
    }
    for (number, some) in columns.chunks(100).enumerate() {
        let list = Vec::from_iter(some.iter().map(|it| format!("{it} VARCHAR(1) COLLATE {it}")));
        session.run(&format!("CREATE TABLE all_{number} ({})", list.join(", "))).await;
    }

    let catalog = client(&database).catalog().await.unwrap();
    let columns =
        catalog.followed().flat_map(|table| &table.columns).filter(|it| it.name != "code");
    let keys: Vec<_> = columns.filter_map(|column| Some((&column.name, column.key?))).collect();
    assert!(keys.len() > 15, "{keys:?}");
    let mut faults = Vec::new();
    for (collation, key) in keys {
        let (set, _) = collation.split_once('_').unwrap();
        let last = match set {
            "utf8mb4" => char::MAX,
            "utf8mb3" => '\u{ffff}',
            _ => '\x7f',
        };
        let text = format!("CONVERT(CHAR(code USING utf32) USING {set}) COLLATE {collation}");
        let sql = format!(
            "SELECT code, HEX(WEIGHT_STRING({text})) FROM characters WHERE code <= {}",
            u32::from(last)
        );
        let weights = session.rows(&sql).await.unwrap().into_iter().map(|row| {
            let character = char::from_u32(row[0].as_ref().unwrap().parse().unwrap()).unwrap();
            (character.to_string(), row[1].clone().unwrap())
        });
        faults.extend(
            unlike(key, weights.collect()).into_iter().map(|it| format!("{collation}: {it}")),
        );
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

/// Compares each character with the first of the same weight, and with the characters that have the
/// parts of its weight, as `ß` has those of `ss` and an ignored character has none.
fn unlike(key: KeyType, weights: Vec<(String, String)>) -> Vec<String> {
    let mut first = HashMap::new();
    for (character, weight) in &weights {
        first.entry(weight.as_bytes()).or_insert(character.as_str());
    }
    let mut faults = Vec::new();
    for (character, weight) in &weights {
        let parts: Option<String> =
            weight.as_bytes().chunks(4).map(|it| first.get(it).copied()).collect();
        for equal in parts.as_deref().into_iter().chain([first[weight.as_bytes()]]) {
            if key.of_cell(equal) != key.of_cell(character) {
                faults.push(format!(
                    "{} is equal to {}",
                    character.escape_unicode(),
                    equal.escape_default()
                ));
            }
        }
    }
    faults
}
