//! Seawall's stories: real TOML, real sockets and a real Redis, in one binary so that linking stays quick.

mod support;

mod audit;
mod basics;
mod changes;
mod fleet;
mod guards;
mod http;
mod layers;
mod ops;
