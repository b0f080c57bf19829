//! Many sidecars as one cache, whatever happens to Redis.
