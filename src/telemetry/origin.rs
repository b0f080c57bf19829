//! Metrics of calls to the origin.
