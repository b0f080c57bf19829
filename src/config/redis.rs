//! The `[redis]` table.
