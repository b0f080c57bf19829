//! Pure rules. Nothing here does I/O; time and randomness are arguments.

pub mod outcome;
