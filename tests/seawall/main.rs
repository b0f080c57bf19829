//! Seawall's stories: real TOML, real sockets and a real Redis, in one binary so that linking stays quick.

mod support;

mod app;
mod cli;
mod config;
mod examples;
mod feed;
mod fleet;
mod guard;
mod inspect;
mod layers;
mod learn;
mod origin;
mod proxy;
mod references;
mod server;
mod sql;
mod store;
mod telemetry;
