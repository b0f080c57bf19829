//! Operating a sidecar: the commands, reloads, drains, logs and the references.

mod drain;
mod explain;
mod letter_case;
mod load;
mod logs;
mod references;
mod reload;
mod splits;
mod top;
mod warm;
