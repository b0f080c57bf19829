//! Any real API can sit behind Seawall: right HTTP, logged-in users, and an origin that is spared.

mod auth;
mod bad_input;
mod breaker;
mod compression;
mod conditions;
mod credentials;
mod forwarding;
mod isolation;
mod lookalikes;
mod origin_headers;
mod peers;
mod pooling;
mod property;
mod queries;
mod streaming;
mod transports;
mod variants;
