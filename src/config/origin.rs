//! The `[origin]` table.
