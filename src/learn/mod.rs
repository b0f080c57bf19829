//! Learns what an answer depends on from the SQL that made it.

pub(crate) mod sql;
