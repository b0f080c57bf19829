//! Reads PostgreSQL's logical replication stream.
//!
//! The `reader` takes frames from the `stream`, has the `decoder` turn their `rows` into commits,
//! and reports those that a `snapshot` shows. The `probe` finds fences, and the `watch` notices
//! changes to the `schema`. `check` finds problems with the `server` and with `publishing`.

pub(super) mod catalog;
mod check;
pub(crate) mod connection;
mod decoder;
pub(crate) mod error;
pub(super) mod lookup;
mod probe;
mod publishing;
mod reader;
mod rows;
mod schema;
mod server;
mod snapshot;
mod spelling;
mod stream;
mod tls;
mod transport;
mod watch;

use self::error::Error;
pub(super) use self::{check::diagnose, connection::Connection, reader::Reader};
use crate::config::{Database, database::Postgres};

fn of_this_kind(database: &Database) -> Result<&Postgres, Error> {
    match database {
        Database::Postgres(server) => Ok(server),
        Database::Mysql(_) => Err(Error::new("it is not a PostgreSQL server")),
    }
}
