//! HTTP, with no cache in it.

mod answer;
mod body;
pub(crate) mod budget;
pub(crate) mod cache_control;
pub mod coding;
pub(crate) mod collect;
pub(crate) mod compress;
pub mod conditions;
pub(crate) mod cors;
pub mod forwarded;
pub(crate) mod headers;
mod inbound;
pub(crate) mod method;
mod outcome;
pub(crate) mod pace;
pub mod path;
pub mod peer;
pub(crate) mod problem;
pub(crate) mod read_size;
pub(crate) mod report;
pub(crate) mod response;
pub(crate) mod watched;
pub(crate) mod wire;

pub(crate) use self::{
    answer::Answer,
    body::{BodyError, Unread},
    collect::Collected,
    method::FieldScan,
    problem::Problem,
    wire::{WireHead, WireResponse},
};
pub use self::{
    body::Body,
    coding::Coding,
    conditions::Selection,
    inbound::{Caller, Inbound},
    outcome::{Cause, Outcome, Reason},
    peer::Peer,
};
