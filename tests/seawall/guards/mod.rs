//! Filters, limits and bounds on the origin's load.
