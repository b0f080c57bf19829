//! The commands, as typed.

mod low_hit_rate;
mod run;
mod top;
mod warm;
