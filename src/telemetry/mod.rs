//! The metric catalogue and the logs.

pub mod audit;
mod catalogue;
pub mod changes;
pub mod filter;
pub mod fleet;
pub mod hits;
pub mod layers;
pub mod log;
pub mod origin;
pub mod process;
pub mod redis;
pub mod requests;

pub use catalogue::{Catalogue, Definition};
