//! What a composed page is made of.

use std::time::Duration;

use super::template::Template;

/// The placeholder that `[auth]` fills, and a request never does.
pub const USER: &str = "user";
/// How many pages may lie one within the other.
pub const MAX_DEPTH: usize = 4;

#[derive(Clone, Debug)]
pub struct Page {
    /// Sorted by name.
    pub parts: Vec<Part>,
}

#[derive(Clone, Debug)]
pub struct Part {
    /// Needs no escaping in JSON or in a header.
    pub name: String,
    pub source: Source,
    pub needs_user: bool,
    pub timeout: Duration,
    /// JSON text.
    pub fallback: Option<String>,
}

#[derive(Clone, Debug)]
pub enum Source {
    Get(Template),
    Counter { layer: String, id: Template },
    Count { layer: String, id: Template },
    Flag { layer: String, id: Template, member: Template },
    List { layer: String, id: Template, limit: usize },
}
