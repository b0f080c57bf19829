//! Seawall, a caching sidecar for HTTP APIs.
//!
//! A folder uses only the folders that `docs/architecture.md` lists before it.
//! The request path is in `cache/read.rs`.

pub mod config;
pub mod origin;
pub mod policy;
pub mod redis;
pub mod telemetry;
