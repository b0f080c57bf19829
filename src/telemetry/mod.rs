//! The metric catalogue, the logs, and the attributes of spans.

pub(crate) mod audit;
mod catalogue;
pub(crate) mod changes;
pub(crate) mod filter;
pub(crate) mod fleet;
pub(crate) mod hits;
pub(crate) mod layers;
pub(crate) mod learn;
pub(crate) mod log;
mod log_once;
pub(crate) mod origin;
pub(crate) mod process;
mod purgers;
pub(crate) mod redis;
pub(crate) mod requests;
#[cfg(feature = "otlp")]
pub(crate) mod spans;

pub(crate) use self::{
    audit::AuditMetrics,
    changes::{ChangeMetrics, ScheduleMetrics},
    filter::{FilterMetrics, Load},
    fleet::FleetMetrics,
    hits::Counts,
    layers::LayerMetrics,
    learn::LearnMetrics,
    log_once::{Again, LogOnce},
    origin::{CallResult, OriginMetrics},
    process::{ProcessMetrics, TierMetrics},
    purgers::PurgerMetrics,
    requests::RequestMetrics,
};
pub use self::{catalogue::Catalogue, redis::RedisMetrics};
