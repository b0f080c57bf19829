//! TOML text to validated policy, with errors that point at the line.

mod invalid;
pub mod origin;
pub mod redis;
pub mod units;

pub use invalid::Invalid;
