//! What sidecars and the follower of a change feed tell each other through the log.

use super::row_pattern::RowPattern;
use crate::policy::Tag;

/// Names a feed. Sidecars whose `[changes]` differ have different feeds, each with its follower.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FeedKey(pub u64);

/// One unbroken life of a feed's patterns, under one catalog. Each era's number is above the last.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Era {
    pub number: u64,
    /// The catalog's fingerprint.
    pub catalog: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Signal {
    /// A sidecar waits for all that has been committed. The commits that it cares about were made
    /// in the last `span` milliseconds.
    Ask { token: u64, span: u64, is_thorough: bool },
    /// Every sidecar has applied what was committed before that ask.
    Answer { token: u64 },
    /// The follower was up to date a moment ago.
    Pulse(Era),
    /// The follower has dropped all patterns. A purge of every learned entry comes with it.
    Begin(Era),
    /// A sidecar would like changed rows to be tagged by this pattern.
    Want(RowPattern),
    /// In the era with this number, the follower tags every later commit by this pattern.
    Adopted(u64, RowPattern),
    /// Answers with this set of patterns differed from the origin's, and mustn't be stored.
    Distrust(Tag),
}
