//! The metric catalogue and the logs.

mod catalogue;
pub mod origin;
pub mod redis;

pub use catalogue::{Catalogue, Definition};
