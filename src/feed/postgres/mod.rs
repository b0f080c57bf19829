//! Reads PostgreSQL's logical replication stream.

pub(crate) mod connection;
pub(crate) mod error;
mod tls;
mod transport;
