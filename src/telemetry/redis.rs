//! Metrics of calls to Redis.
