//! A response, with assertions that chain and that show the whole response when they fail.

use std::fmt;

use anyhow::Result;
use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::{HeaderMap, Response, body::Incoming};

use super::{Cause, Outcome, Reason, within};

#[derive(Clone)]
pub struct Answer {
    request: String,
    pub code: u16,
    pub headers: HeaderMap,
    pub bytes: Bytes,
    pub trailers: HeaderMap,
}

/// Assertions.
impl Answer {
    #[track_caller]
    pub fn status(&self, expected: u16) -> &Self {
        self.expect(self.code == expected, format_args!("status {expected}"))
    }

    #[track_caller]
    pub fn outcome(&self, expected: Outcome) -> &Self {
        self.expect(self.served() == expected, format_args!("outcome {expected}"))
    }

    #[track_caller]
    pub fn reason(&self, expected: Reason) -> &Self {
        self.expect(self.why() == Some(expected), format_args!("reason {expected}"))
    }

    #[track_caller]
    pub fn cause(&self, expected: Cause) -> &Self {
        let is_named = self.cache_status("cause").as_deref() == Some(expected.name());
        self.expect(is_named, format_args!("cause {expected}"))
    }

    /// A fresh hit from either tier.
    #[track_caller]
    pub fn hit(&self) -> &Self {
        let hit = matches!(self.served(), Outcome::L1Hit | Outcome::L2Hit);
        self.expect(hit, format_args!("a hit"))
    }

    #[track_caller]
    pub fn body(&self, expected: impl AsRef<[u8]>) -> &Self {
        let expected = expected.as_ref();
        self.expect(self.bytes == expected, format_args!("body {}", Excerpt(expected)))
    }

    #[track_caller]
    pub fn body_has(&self, part: &str) -> &Self {
        self.expect(self.text().contains(part), format_args!("{part:?} in the body"))
    }

    #[track_caller]
    pub fn header(&self, name: &str, expected: &str) -> &Self {
        let equal = self.value(name).as_deref() == Some(expected);
        self.expect(equal, format_args!("{name}: {expected}"))
    }

    #[track_caller]
    pub fn no_header(&self, name: &str) -> &Self {
        self.expect(!self.headers.contains_key(name), format_args!("no {name}"))
    }

    /// The version of the row in the mock origin's store.
    #[track_caller]
    pub fn version(&self, expected: u64) -> &Self {
        self.header("x-version", &expected.to_string())
    }

    #[track_caller]
    fn expect(&self, holds: bool, what: fmt::Arguments) -> &Self {
        assert!(holds, "expected {what}, but {self:?}");
        self
    }
}

/// Readings.
impl Answer {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes).into_owned()
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        let Ok(json) = serde_json::from_slice(&self.bytes) else { panic!("no JSON: {self:?}") };
        json
    }

    /// A header's lines, joined by ", ".
    pub fn value(&self, name: &str) -> Option<String> {
        let lines = self.headers.get_all(name).iter();
        let lines: Vec<_> = lines.map(|line| String::from_utf8_lossy(line.as_bytes())).collect();
        (!lines.is_empty()).then(|| lines.join(", "))
    }

    /// A header that holds a number, such as `age`, `x-version` or `x-serial`.
    #[track_caller]
    pub fn number(&self, name: &str) -> u64 {
        let number = self.value(name).and_then(|value| value.parse().ok());
        let Some(number) = number else { panic!("no number in {name}: {self:?}") };
        number
    }

    /// A parameter of Seawall's member of Cache-Status; "" for one without a value.
    #[track_caller]
    pub fn cache_status(&self, name: &str) -> Option<String> {
        let header = self.value("cache-status").unwrap_or_default();
        let ours = header.rsplit(',').map(str::trim).find(|member| member.starts_with("seawall"));
        let Some(ours) = ours else { panic!("no Cache-Status from Seawall: {self:?}") };
        let mut parameters = ours.split(';').map(|p| p.split_once('=').unwrap_or((p, "")));
        parameters.find(|(key, _)| key.trim() == name).map(|(_, value)| value.to_owned())
    }

    /// The outcome that Cache-Status tells.
    #[track_caller]
    pub fn served(&self) -> Outcome {
        let (fwd, detail) = (self.cache_status("fwd"), self.cache_status("detail"));
        let has = |name| self.cache_status(name).is_some();
        match (fwd.as_deref(), detail.as_deref()) {
            (_, Some("l1")) if has("hit") => Outcome::L1Hit,
            (_, Some("l2")) if has("hit") => Outcome::L2Hit,
            _ if has("hit") => Outcome::Stale,
            (_, Some("origin_down" | "origin_timeout" | "overloaded")) => Outcome::Error,
            (None, _) => Outcome::Refused,
            (Some("bypass"), _) => Outcome::Bypass,
            _ if has("collapsed") => Outcome::Collapsed,
            _ if self.cache_status("fwd-status").as_deref() == Some("304") => Outcome::Revalidated,
            _ => Outcome::Miss,
        }
    }

    /// The reason that Cache-Status tells, if any.
    #[track_caller]
    pub fn why(&self) -> Option<Reason> {
        self.cache_status("detail")?.parse().ok()
    }

    /// The seconds of freshness left, which are negative for a stale answer.
    #[track_caller]
    pub fn ttl(&self) -> i64 {
        let ttl = self.cache_status("ttl").and_then(|ttl| ttl.parse().ok());
        let Some(ttl) = ttl else { panic!("no ttl: {self:?}") };
        ttl
    }
}

/// How many of `answers` had this outcome.
pub fn count(answers: &[Answer], outcome: Outcome) -> usize {
    answers.iter().filter(|answer| answer.served() == outcome).count()
}

/// Fails unless a quarter of `answers` came from the cache, so that their being right means something.
#[track_caller]
pub fn assert_many_hits(answers: &[Answer]) {
    use Outcome::*;
    let hits: usize = [L1Hit, L2Hit, Stale, Collapsed].map(|it| count(answers, it)).iter().sum();
    assert!(hits * 4 >= answers.len(), "only {hits} of {} answers were hits", answers.len());
}

impl fmt::Debug for Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{} got {}", self.request, self.code)?;
        for (name, value) in &self.headers {
            writeln!(f, "  {name}: {}", String::from_utf8_lossy(value.as_bytes()))?;
        }
        write!(f, "  {}", Excerpt(&self.bytes))
    }
}

struct Excerpt<'a>(&'a [u8]);

impl fmt::Display for Excerpt<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let start = String::from_utf8_lossy(&self.0[..self.0.len().min(600)]);
        write!(f, "{start:?} ({} bytes)", self.0.len())
    }
}

/// A response whose body is still coming. Dropping it hangs up.
pub struct Streaming {
    /// The status and headers, for assertions.
    pub head: Answer,
    body: Incoming,
}

impl Streaming {
    pub(super) fn new(request: String, response: Response<Incoming>) -> Self {
        let (head, body) = response.into_parts();
        let (code, headers) = (head.status.as_u16(), head.headers);
        let head =
            Answer { request, code, headers, bytes: Bytes::new(), trailers: HeaderMap::new() };
        Self { head, body }
    }

    /// The next piece; None at the body's proper end, and an error if it was cut.
    pub async fn next(&mut self) -> Result<Option<Bytes>> {
        let frame = within("more of the body", self.body.frame()).await.transpose()?;
        Ok(frame.and_then(|frame| frame.into_data().ok()))
    }

    /// The answer, with what is left of the body.
    pub async fn finish(self) -> Result<Answer> {
        let rest = tokio::time::timeout(super::DEADLINE, self.body.collect()).await??;
        let trailers = rest.trailers().cloned().unwrap_or_default();
        Ok(Answer { bytes: rest.to_bytes(), trailers, ..self.head })
    }
}
