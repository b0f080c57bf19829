//! Shadow mode and `verify`: comparing entries with what the origin says.

mod shadow;
mod verify;

use serde_json::Value;

use crate::support::*;

/// The report of the first route that has one.
async fn report(sidecar: &Sidecar) -> Value {
    sidecar.admin.get("/v1/shadow").await.status(200).json()["routes"][0].clone()
}
