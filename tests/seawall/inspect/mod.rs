//! What Seawall tells of its own work: `explain`, shadow mode, `verify` and advice.

mod causes;
mod explain;
mod shadow;
mod splits;
mod verify;

use serde_json::Value;

use crate::support::*;

/// The report of the first route that has one.
async fn report(sidecar: &Sidecar) -> Value {
    sidecar.admin.get("/v1/shadow").await.status(200).json()["routes"][0].clone()
}
