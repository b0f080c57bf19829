//! A value that parses but makes no sense.

use std::fmt::Display;

/// Names the key by its steps from the top of the file, so that the loader can find its line.
#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", key.join("."))]
pub struct Invalid {
    pub key: Vec<String>,
    pub cause: String,
}

impl Invalid {
    pub fn new(key: impl Display, cause: impl Display) -> Self {
        Self { key: vec![key.to_string()], cause: cause.to_string() }
    }

    /// The same fault, seen from the table or array that holds it.
    pub fn under(mut self, parent: impl Display) -> Self {
        self.key.insert(0, parent.to_string());
        self
    }
}
