//! The request path of one sidecar, its configuration and its deployment files.
