//! Ids, members and scores, checked once on their way in.

use std::{borrow::Cow, fmt, ops::Deref, str::FromStr};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};
use serde_json::value::RawValue;

use crate::policy::route::id;

/// Limit: Size of an id or a member. 400.
const MAX_NAME: usize = 256;
/// Redis keeps a score as a double, which holds every integer up to this.
///
/// Limit: A score, above or below zero. 400.
const MAX_SCORE: f64 = 9_007_199_254_740_991.0;

/// An id or a member. It is compared byte by byte: `007` is not `7`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub(crate) struct Name(String);

impl Name {
    pub(crate) fn new<'t>(text: impl Into<Cow<'t, str>>) -> Result<Self, &'static str> {
        let text = text.into();
        // No URL can carry `.` or `..` as a segment.
        if matches!(&*text, "" | "." | "..")
            || text.len() > MAX_NAME
            || text.contains(char::is_control)
        {
            return Err(
                "an id or member has 1 to 256 bytes and no control character, and is not . or ..",
            );
        }
        Ok(Self(text.into_owned()))
    }
}

impl Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

/// From a string, or from a number with all its digits.
impl<'de> Deserialize<'de> for Name {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        let json = Box::<RawValue>::deserialize(json)?;
        let text = id::in_json(&json).ok_or("an id or member is a string or a number");
        text.and_then(Self::new).map_err(D::Error::custom)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Score(pub(super) f64);

impl FromStr for Score {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let score = text.parse().ok().filter(|score: &f64| score.abs() <= MAX_SCORE);
        // Adding zero turns -0 into 0.
        score.map(|score| Self(score + 0.0)).ok_or("a score is a number within ±9007199254740991")
    }
}

impl fmt::Display for Score {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Written out in full, the smallest would be too long for Redis to read.
        write!(f, "{:?}", self.0)
    }
}

impl<'de> Deserialize<'de> for Score {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        Box::<RawValue>::deserialize(json)?.get().parse().map_err(D::Error::custom)
    }
}

/// A whole score has no fraction, so that clients can read it as an integer.
impl Serialize for Score {
    fn serialize<S: Serializer>(&self, json: S) -> Result<S::Ok, S::Error> {
        if self.0.fract() == 0.0 {
            json.serialize_i64(self.0 as i64)
        } else {
            json.serialize_f64(self.0)
        }
    }
}
