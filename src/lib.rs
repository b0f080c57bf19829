//! Seawall, a caching sidecar for HTTP APIs. [`App`] runs one inside another program.
//!
//! `docs/internals/architecture.md` walks through the code.

#![warn(unreachable_pub)]
// Some of what the databases share has no user in a build that leaves one out.
#![cfg_attr(not(all(feature = "mysql", feature = "postgres")), allow(dead_code))]

mod admin;
mod app;
mod cli;
mod config;
mod feed;
mod fleet;
mod guard;
mod inspect;
mod layers;
mod learn;
mod message;
mod origin;
mod policy;
mod proxy;
mod redis;
mod server;
mod store;
mod system;
mod telemetry;

pub use self::{
    app::App,
    cli::main,
    config::{Config, ConfigError, Overrides},
    message::{Cause, Outcome, Reason},
    system::Clock,
};

/// For this repository's tests, fuzzers and benchmarks. Any release may change it.
#[doc(hidden)]
pub mod internals {
    pub use crate::{
        config::{
            changes::TableName, database::Database as DatabaseUrl, redis::RedisTable, units::Span,
        },
        feed::{
            catalog::{Catalog, Column, Definitions, Dialect, Index, Kind, Relation},
            client::Client as DatabaseClient,
            key_type::{Folded, KeyType, KeyValue},
            lookup::{Combination, Dependency, Found, LookUp},
            source::Failure,
        },
        fleet::{FetchedAt, event},
        guard::filter::{
            bloom::{Digests, ShortId},
            list::{self, ListFormat},
        },
        layers::Cursor,
        learn::{
            report::{BadReport, Report, Statement},
            sql::{Analyzer, Dependencies, Reads, Refusal, Wide},
        },
        message::{
            Body, Caller, Coding, Inbound, Peer, Selection, cache_control::Directives, coding,
            conditions, forwarded, path, peer,
        },
        policy::{
            Audience, Credentials, HeaderRole, Id, Key, Keyed, Route, Routes, Step, Template,
            Terms,
            freshness::{
                difference::{self, Field},
                storing::{self, Received},
            },
            invalidation::{
                row_pattern::{RowPattern, TableId},
                scope::FleetShapes,
                shapes::Shapes,
                write::{Ending, Write},
            },
            key::{ENTRY_FORMAT, cookies, masking, roles, withhold::withhold},
            route::health,
        },
        proxy::Proxy,
        redis::{Error, LinkKind, Redis, Script},
        store::{Entry, format::Draft},
        system::tls::{certificates, private_key, provider},
        telemetry::{Catalogue, RedisMetrics},
    };
}
