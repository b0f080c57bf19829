//! Operating a sidecar: the commands, reloads, drains, logs and the references.
