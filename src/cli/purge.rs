//! `seawall purge`.

use http::Method;
use serde_json::Value;

use super::{admin::AdminPort, print};
use crate::server;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("what").required(true).multiple(true))]
pub struct Purge {
    /// Every host, query and variant of this path. May be repeated, as may --prefix and --tag.
    #[arg(long = "path", group = "what", value_name = "PATH")]
    paths: Vec<String>,
    /// This path and everything below it.
    #[arg(long = "prefix", group = "what", value_name = "PATH")]
    prefixes: Vec<String>,
    /// Entries with this tag.
    #[arg(long = "tag", group = "what", value_name = "TAG")]
    tags: Vec<String>,
    /// Everything.
    #[arg(long, group = "what")]
    all: bool,
    /// Only expire the entries, so that they may be served stale while they are refreshed.
    #[arg(long)]
    soft: bool,
    /// Print JSON.
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    admin: AdminPort,
}

impl Purge {
    pub async fn run(self) -> anyhow::Result<()> {
        let Self { paths, prefixes, tags, all, soft, json, admin } = self;
        let purge = serde_json::to_value(server::Purge { paths, prefixes, tags, all, soft })?;
        let answer: Value = serde_json::from_slice(
            &admin.client()?.call(Method::POST, "/v1/purge", Some(purge)).await?,
        )?;
        match answer["status"].as_str() {
            Some("applied") if !json => print("applied: every sidecar has it"),
            Some("published") if !json => {
                print("published: it is in Redis, and sidecars apply it within moments")
            }
            Some("queued") if !json => print(
                "queued: this sidecar obeys it, and tells the others when Redis answers again",
            ),
            _ => print(answer),
        }
    }
}
