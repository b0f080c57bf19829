//! The database change feed, and purges that wait for a time.
//!
//! A database takes a second to start, so a test of the feed runs several chapters on one.

mod moves;
mod mysql;
mod outages;
mod postgres;
mod rows;
mod schedule;
mod setup;
mod shop;
pub mod sync;
mod widening;

pub(crate) use self::shop::on_each_database;
