//! Reads the binlog of MySQL or MariaDB.

mod audit;
mod reader;
mod rows;
mod schema;
mod server;
mod spelling;
mod statement;

pub use self::{
    audit::{Fault, audit},
    reader::{Reader, Report},
    server::{Failure, Place},
};
