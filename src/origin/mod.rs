//! Calls to the origin.

pub mod body;

pub use body::{Body, BodyError};
