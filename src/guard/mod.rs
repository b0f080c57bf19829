//! What may turn a request away before it costs the origin anything.

pub mod auth;
pub mod filter;
pub mod limit;
mod window;
