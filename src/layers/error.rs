//! Why a call to a layer failed, and the answer that the caller gets for it.

use std::{sync::Arc, time::Duration};

use http::StatusCode;

use super::layer::MAX_BIT;
use crate::{
    message::{Problem, Reason},
    origin::OriginError,
    redis,
};

/// For a reply that a script of this release can't have given, unless its keys were tampered with.
pub(crate) const GARBLED: Error = Error::Redis(redis::Error::Unreadable);

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("the running configuration has no such table in [{0}]")]
    Unknown(&'static str),
    #[error("{0}")]
    Invalid(&'static str),
    #[error("a bitmap's member is an integer from 0 to {MAX_BIT}, with no sign or leading zero")]
    NotABit,
    #[error("this Idempotency-Key was used before, with another `by`")]
    KeyReused,
    #[error(transparent)]
    Redis(#[from] redis::Error),
    #[error("the load failed: {0}")]
    Load(#[from] OriginFailure),
    #[error("the load didn't end in time")]
    LoadTimeout,
    #[error("too many loads are under way")]
    TooManyLoads,
    #[error("Redis has lost its data, and loads wait until the flushes under way have ended")]
    LoadsOnHold(Duration),
    #[error("Redis dropped the key as soon as it was loaded")]
    Evicted,
    #[error("no segment of ids could be reserved in time")]
    ReservationTimeout,
    #[error(
        "the sequence is {:.0} s ahead of this Redis: its clock is behind, or it is a former primary",
        .0.as_secs_f64()
    )]
    ClockBehind(Duration),
    #[error("Redis's clock is so far ahead that ids would reach 2^53")]
    OutOfIds,
}

/// Why a call to a `load` or `flush` path failed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum OriginFailure {
    #[error("the request can't be made: {0}")]
    Request(Arc<anyhow::Error>),
    #[error(transparent)]
    Call(#[from] OriginError),
    #[error("the origin answered {0}")]
    Status(StatusCode),
    /// A load's answer is cut short, too large or of the wrong shape.
    #[error("{0}")]
    Answer(String),
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let unavailable = |wait| (StatusCode::SERVICE_UNAVAILABLE, Some(wait));
        let (status, retry_after) = match error {
            Error::Unknown(_) => (StatusCode::NOT_FOUND, None),
            Error::Invalid(_) | Error::NotABit => (StatusCode::BAD_REQUEST, None),
            Error::KeyReused => (StatusCode::UNPROCESSABLE_ENTITY, None),
            Error::LoadsOnHold(wait) => unavailable(wait),
            _ => unavailable(Duration::from_secs(1)),
        };
        let reason = if status.is_client_error() { Reason::BadRequest } else { Reason::Overloaded };
        Self { retry_after, ..Self::new(status, reason, error.to_string()) }.caused_by(error)
    }
}
