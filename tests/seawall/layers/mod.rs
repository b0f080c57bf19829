//! Counters, sets, lists and composed pages.
