//! The public port: connections, protocols and malformed requests.

mod bad_input;
mod connections;
mod forwarding;
mod open_calls;
mod reader;
mod stalls;
mod streaming;
mod transports;
mod twins;
