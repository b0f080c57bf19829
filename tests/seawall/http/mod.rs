//! HTTP semantics, transports and logged-in users.
