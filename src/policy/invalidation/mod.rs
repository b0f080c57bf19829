//! What entries are tagged with, and which tags a write purges.

pub(crate) mod change;
pub(crate) mod create;
pub(crate) mod creators;
#[cfg(test)]
mod full_scan;
pub(crate) mod groups;
pub(crate) mod purger;
pub(crate) mod row_pattern;
pub(crate) mod scope;
pub(crate) mod shapes;
pub(crate) mod signal;
pub(crate) mod tag;
pub(crate) mod write;
