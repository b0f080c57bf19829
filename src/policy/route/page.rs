//! What a composed page is made of.

use crate::policy::key::identity::USER;
use std::time::Duration;

use crate::policy::Template;

/// Limit: Composed pages within one another. The configuration is refused.
pub(crate) const MAX_DEPTH: usize = 4;

#[derive(Clone, Debug)]
pub struct Page {
    /// Sorted by name.
    pub parts: Vec<Part>,
}

#[derive(Clone, Debug)]
pub struct Part {
    /// Needs no escaping in JSON or in a header.
    pub name: String,
    pub source: PartSource,
    pub timeout: Duration,
    /// JSON text.
    pub fallback: Option<String>,
}

#[derive(Clone, Debug)]
pub enum PartSource {
    Get(Template),
    Counter {
        layer: String,
        id: Template,
    },
    Count {
        layer: String,
        id: Template,
    },
    Flag {
        layer: String,
        id: Template,
        member: Template,
    },
    /// `with` has the layer and id of each list that it is merged with.
    List {
        layer: String,
        id: Template,
        limit: usize,
        with: Vec<(String, Template)>,
    },
}

impl Page {
    /// Whether a successful page proves that its id exists. Layers and fallbacks answer for any id.
    pub fn proves_existence(&self) -> bool {
        self.parts
            .iter()
            .any(|part| matches!(part.source, PartSource::Get(_)) && part.fallback.is_none())
    }
}

impl PartSource {
    pub fn needs_user(&self) -> bool {
        let has_user = |template: &Template| template.names().any(|name| name == USER);
        match self {
            Self::Get(path) => has_user(path),
            Self::Counter { id, .. } | Self::Count { id, .. } => has_user(id),
            Self::List { id, with, .. } => has_user(id) || with.iter().any(|(_, id)| has_user(id)),
            Self::Flag { id, member, .. } => has_user(id) || has_user(member),
        }
    }
}
