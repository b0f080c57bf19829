//! Something about the database that stops the feed, or makes it purge more than it should.

use std::fmt;

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub(crate) struct SetupIssue {
    pub problem: String,
    /// SQL with its semicolons, or advice without any.
    pub fix: Option<String>,
    /// It may be meant, so `seawall check` only warns of it.
    #[serde(skip)]
    pub is_optional: bool,
}

impl SetupIssue {
    pub(crate) fn new(problem: impl ToString, fix: impl Into<Option<String>>) -> Self {
        let line = |text: String| text.replace(char::is_control, " ");
        Self { problem: line(problem.to_string()), fix: fix.into().map(line), is_optional: false }
    }
}

impl fmt::Display for SetupIssue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.problem)?;
        self.fix.iter().try_for_each(|fix| write!(f, ". To fix it: {fix}"))
    }
}
