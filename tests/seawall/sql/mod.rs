//! What Seawall takes a statement to depend on, judged by real databases.

mod catalog;
mod collations;
mod random;
