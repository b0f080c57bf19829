//! The request path: what is cached, for whom, and what a write purges.

mod as_sent;
mod carried;
mod compression;
mod conditions;
mod credentials;
mod expiry;
mod flights;
mod fronts;
mod graphql;
mod key;
mod leaks;
mod lookalikes;
mod narrow_writes;
mod one_liner;
mod origin_headers;
mod passing;
mod property;
mod queries;
mod storing;
mod variants;
mod write_reach;
mod writes;
