//! Values that the file spells as strings: spans of time, sizes, shares, rates and secrets.

use std::{fmt, str::FromStr, time::Duration};

use schemars::JsonSchema;
use serde::Deserialize;

/// Lets serde read a type through its `FromStr`.
macro_rules! from_string {
    ($($name:ty),*) => {$(
        impl TryFrom<String> for $name {
            type Error = String;
            fn try_from(text: String) -> Result<Self, String> {
                text.trim().parse()
            }
        }
    )*};
}
from_string!(Span, Allowance, Size, Percentage, Rate);

/// Longer than any useful span, and short enough that sums of spans can't overflow.
///
/// Limit: A span of time in the configuration. It is refused.
pub(crate) const FOREVER: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// A span of time, such as "250ms", "30s" or "1h 30m".
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Span(pub Duration);

impl Span {
    pub const fn secs(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }

    pub const fn millis(millis: u64) -> Self {
        Self(Duration::from_millis(millis))
    }
}

impl FromStr for Span {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        if text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
            return Err(format!(
                "{text:?} could mean minutes or months: write \"m\" or \"months\""
            ));
        }
        match humantime::parse_duration(&text.to_lowercase()) {
            Ok(span) if span <= FOREVER => Ok(Self(span)),
            Ok(_) => Err(format!("{text:?} is longer than 100 years")),
            Err(_) => Err(format!(
                "{text:?} is no span of time: write it like \"250ms\", \"30s\" or \"5m\""
            )),
        }
    }
}

/// A span of time, or "forever".
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Allowance(pub Duration);

impl FromStr for Allowance {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        if text.eq_ignore_ascii_case("forever") {
            return Ok(Self(FOREVER));
        }
        text.parse().map(|Span(span)| Self(span))
    }
}

/// A number of bytes, such as "512KiB" or "1GiB".
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Size(pub u64);

impl FromStr for Size {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        text.parse::<bytesize::ByteSize>()
            .map(|size| Self(size.as_u64()))
            .map_err(|_| format!("{text:?} is no size: write it like \"512KiB\" or \"1GiB\""))
    }
}

/// A percentage, such as "10%".
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub(crate) struct Percentage(pub f64);

impl FromStr for Percentage {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        text.strip_suffix('%')
            .and_then(|number| number.trim().parse::<f64>().ok())
            .filter(|percent| (0.0..=100.0).contains(percent))
            .map(|percent| Self(percent / 100.0))
            .ok_or_else(|| format!("{text:?} is no share: write \"0%\" to \"100%\""))
    }
}

/// A count in a window of time, such as "20/s", "5/m" or "100/10m".
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub(crate) struct Rate {
    pub count: u32,
    pub window: Duration,
}

impl FromStr for Rate {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        let parse = || {
            let (count, window) = text.split_once('/')?;
            let window = window.trim();
            let one = if window.starts_with(|c: char| c.is_ascii_digit()) { "" } else { "1" };
            let Span(window) = format!("{one}{window}").parse().ok()?;
            (window.as_millis() > 0).then_some(Self { count: count.trim().parse().ok()?, window })
        };
        parse().ok_or_else(|| {
            format!("{text:?} is no rate: write it like \"20/s\", \"5/m\" or \"100/10m\"")
        })
    }
}

/// Text that must stay out of logs and error messages.
#[derive(Clone, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("***")
    }
}
