//! What only MySQL and MariaDB have.

mod columns;
mod housekeeping;
mod resuming;
mod setup;
mod widening;
