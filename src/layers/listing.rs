//! Reads the answer of a `load` path.

use std::collections::HashSet;

use serde::{Deserialize, de::DeserializeOwned};

use super::{Layer, Name, Score};
use crate::config::layers::Kind;

#[derive(Deserialize)]
struct Item {
    member: Name,
    score: Score,
}

/// What `install.lua` takes: a counter's value, a set's members, or a list's scores and members in turn.
pub fn words(layer: &Layer, body: &[u8]) -> Result<Vec<String>, String> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    match layer.spec.kind {
        Kind::Counter => {
            // Some database drivers give a 64-bit integer as a string.
            let digits = parse::<Name>(body, "an integer")?;
            let value: i64 = digits.parse().map_err(|_| "its answer is not a 64-bit integer")?;
            Ok(vec![value.to_string()])
        }
        Kind::Set => {
            let word = |member: Name| match layer.check_member(&member) {
                Ok(()) => Ok(member.to_string()),
                Err(problem) => Err(problem.detail.into_owned()),
            };
            parse::<Vec<Name>>(body, "an array of members")?.into_iter().map(word).collect()
        }
        Kind::List => {
            let mut items: Vec<Item> = parse(body, "an array of objects with member and score")?;
            items.sort_unstable_by(|one, other| {
                let ties = || other.tie().cmp(&one.tie());
                other.score.0.total_cmp(&one.score.0).then_with(ties)
            });
            let mut seen = HashSet::new();
            items.retain(|item| seen.insert(item.member.clone()));
            items.truncate(layer.spec.keep.map_or(usize::MAX, |keep| keep as usize));
            let words = |item: Item| [item.score.to_string(), item.member.to_string()];
            Ok(items.into_iter().flat_map(words).collect())
        }
    }
}

impl Item {
    /// The order of equal scores, as `element_of` in `shared.lua` gives it.
    fn tie(&self) -> (usize, &str) {
        (self.member.len(), &self.member)
    }
}

/// The parser's own message would quote users' data.
fn parse<T: DeserializeOwned>(body: &[u8], expected: &str) -> Result<T, String> {
    serde_json::from_slice(body).map_err(|error| {
        format!("its answer is not {expected} (line {}, column {})", error.line(), error.column())
    })
}
