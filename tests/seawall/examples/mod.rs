//! What the repository shows its users works.

mod configurations;
mod demo;
mod json_server;
mod learned;
mod tutorial;
