//! Reads the binlog of MySQL or MariaDB.
//!
//! The `reader` takes events from the `server`. It decodes their `rows` with the `schema`, and
//! collects what they purge until their `transaction` commits. The `probe` asks where the
//! binlog ends, and `check` finds problems with the server's set-up.

pub(super) mod catalog;
mod check;
pub(super) mod lookup;
mod probe;
mod raw;
mod reader;
mod rows;
mod schema;
mod server;
mod spelling;
mod statement;
mod tokens;
mod tracker;
mod transaction;

pub(crate) use self::{check::diagnose, reader::Reader, server::Session};
