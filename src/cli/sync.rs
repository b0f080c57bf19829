//! `seawall sync`.

use serde_json::Value;

use super::{admin::AdminPort, output::print};

#[derive(clap::Args)]
pub(crate) struct Sync {
    /// Print JSON.
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    admin: AdminPort,
}

impl Sync {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let answer: Value = self.admin.client()?.post("/v1/changes/sync", &()).await?;
        match answer["status"].as_str().filter(|_| !self.json) {
            Some("applied") => print("applied: every sidecar has what was committed"),
            Some("published") => print("published: sidecars apply it within moments"),
            Some("unconfirmed") => print(
                "unconfirmed: the feed is behind, so what depends on it is fetched from the origin",
            ),
            Some("queued") => print(
                "queued: this sidecar fetches from the origin, and tells the others when Redis answers again",
            ),
            _ => print(answer),
        }
    }
}
