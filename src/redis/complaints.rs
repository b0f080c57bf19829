//! Logs each trouble once, however many lanes, retries and requests run into it.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::Error;
use crate::config::redis::Address;

/// A trouble that returns after this long is news again.
const QUIET: Duration = Duration::from_secs(60);

/// A cause, and the server that it keeps out of reach, if any.
type Trouble = (Option<Address>, String);

#[derive(Default)]
pub struct Complaints {
    last_seen: Mutex<HashMap<Trouble, Instant>>,
}

impl Complaints {
    pub fn unreachable(&self, address: &Address, cause: String) {
        if self.is_news((Some(address.clone()), cause.clone())) {
            tracing::warn!(%address, ?cause, "can't use Redis; serving without it and retrying");
        }
    }

    pub fn reached(&self, address: &Address) {
        let mut last_seen = self.last_seen.lock();
        if last_seen.extract_if(|(at, _), _| at.as_ref() == Some(address)).count() > 0 {
            tracing::info!(%address, "Redis is back");
        }
    }

    pub fn failed(&self, op: &str, error: &Error) {
        // The link reports a lost connection itself, with the cause.
        if *error != Error::Disconnected
            && self.is_news((None, error.code().unwrap_or(error.kind()).to_owned()))
        {
            tracing::warn!(op, cause = ?error.to_string(), "a call to Redis failed");
        }
    }

    fn is_news(&self, trouble: Trouble) -> bool {
        let mut last_seen = self.last_seen.lock();
        last_seen.retain(|_, seen| seen.elapsed() < QUIET);
        last_seen.insert(trouble, Instant::now()).is_none()
    }
}
