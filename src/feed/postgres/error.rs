//! Why a call to PostgreSQL failed, in one line that is safe to log.

use std::{error::Error as _, fmt::Display, io, time::Duration};

use tokio_postgres::error::SqlState;

use crate::feed::source::Failure;

/// How long the server may take over an ordinary call.
pub(crate) const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, thiserror::Error)]
#[error("{line}")]
pub(crate) struct Error {
    line: String,
    /// The server's own code, if it was the one to refuse.
    pub code: Option<SqlState>,
}

impl Error {
    pub(crate) fn new(cause: impl Display) -> Self {
        let printable = |c: char| if c.is_control() { ' ' } else { c };
        Self { line: cause.to_string().chars().take(300).map(printable).collect(), code: None }
    }
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        let own = match (error.as_db_error(), error.source()) {
            (Some(refusal), _) => Self::new(refusal.message()),
            (None, Some(cause)) => Self::new(format_args!("{error}: {cause}")),
            (None, None) => Self::new(&error),
        };
        Self { code: error.code().cloned(), ..own }
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::new(error)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Server(error.line)
    }
}

/// Puts the usual deadline on calls to the server.
pub(crate) async fn in_time<T, E: Into<Error>>(
    calls: impl Future<Output = Result<T, E>>,
) -> Result<T, Error> {
    within(PATIENCE, calls).await
}

pub(crate) async fn within<T, E: Into<Error>>(
    patience: Duration,
    calls: impl Future<Output = Result<T, E>>,
) -> Result<T, Error> {
    match tokio::time::timeout(patience, calls).await {
        Ok(result) => result.map_err(Into::into),
        Err(_) => Err(Error::new("the database did not answer in time")),
    }
}
