//! Pure rules. Nothing here does I/O; time and randomness are arguments.

pub mod cache_control;
pub mod change;
pub mod client;
pub mod clock;
pub mod coding;
pub mod conditions;
mod create;
pub mod credentials;
pub mod difference;
pub mod digest;
pub mod graphql;
pub mod headers;
pub mod id;
pub mod key;
pub mod lifetime;
pub mod outcome;
pub mod page;
pub mod params;
pub mod path;
pub mod pattern;
pub mod route;
pub mod routes;
pub mod storing;
pub mod tag;
pub mod template;
pub mod withhold;
pub mod write;
