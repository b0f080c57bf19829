//! `seawall explain`.

use std::time::Duration;

use super::{
    admin::AdminPort,
    output::{one_line, print, print_json, size},
};
use crate::{
    admin::inspect::Asked,
    inspect::explain::{Explanation, Held, MissCause},
};

#[derive(clap::Args)]
pub(crate) struct Explain {
    /// A path with its query, or a whole URL, whose host is then the Host header.
    url: String,
    /// A header of the request. May be repeated. With none, the route's usual ones are taken.
    #[arg(long = "header", short = 'H', value_name = "NAME: VALUE")]
    headers: Vec<String>,
    /// The request's method [default: GET, or POST with --data].
    #[arg(long, short = 'X')]
    method: Option<String>,
    /// The request's body, for a query sent by POST.
    #[arg(long, short, value_name = "BODY")]
    data: Option<String>,
    /// Print JSON.
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    admin: AdminPort,
}

impl Explain {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let Self { url, headers, method, data: body, json, admin } = self;
        let method = method.or(body.as_ref().map(|_| "POST".into()));
        let asked = Asked { url, method, headers, body };
        let explanation: Explanation = admin.client()?.post("/v1/explain", &asked).await?;
        if json {
            return print_json(&explanation);
        }
        for (label, texts) in rows(explanation) {
            for (index, text) in texts.iter().enumerate() {
                print(format!("{:12} {}", if index == 0 { label } else { "" }, one_line(text)))?;
            }
        }
        Ok(())
    }
}

/// Each label with its lines. A label without lines isn't shown.
fn rows(explanation: Explanation) -> Vec<(&'static str, Vec<String>)> {
    let Explanation { method, url, outcome, reason, advice, entry, .. } = explanation;
    let listed = |names: Vec<String>| Vec::from_iter((!names.is_empty()).then(|| names.join(", ")));
    let why = reason.map(|reason| format!(" ({reason})")).unwrap_or_default();
    let mut rows = vec![
        ("request", vec![format!("{method} {url}")]),
        ("route", vec![explanation.route.unwrap_or("none".into())]),
        ("outcome", [outcome + &why].into_iter().chain(advice).collect()),
        ("cause", explanation.cause.map(cause).unwrap_or_default()),
    ];
    if let Some(purges) = explanation.purges {
        rows.push(("purges", if purges.is_empty() { vec!["nothing".into()] } else { purges }));
    }
    if let Some(key) = explanation.key {
        let credentials = key.credentials.iter().map(|name| format!("{name} = ***"));
        rows.push(("credentials", credentials.collect()));
        rows.push(("shared with", vec![key.shared_with]));
        if let Some(hash) = key.hash {
            rows.extend([
                ("key", vec![hash]),
                ("  host", vec![key.host]),
                ("  path", vec![key.path]),
                ("  query", key.query),
                ("  headers", key.headers),
                ("not keyed", listed(key.left_out)),
                ("entry", vec![entry.as_ref().map_or("none".into(), described)]),
                ("  vary", listed(entry.map(|entry| entry.vary).unwrap_or_default())),
            ]);
        }
    }
    rows.extend([
        ("depends on", explanation.depends_on),
        ("tags", listed(explanation.tags)),
        ("split", explanation.splits.into_iter().map(|split| split.advice).collect()),
        ("notes", explanation.notes),
    ]);
    rows
}

fn cause(MissCause { name, advice, purged_by, purged_seconds_ago }: MissCause) -> Vec<String> {
    let purge = purged_by.zip(purged_seconds_ago).map(|(by, seconds)| {
        format!(" by {by}, {} ago", humantime::format_duration(Duration::from_secs(seconds)))
    });
    vec![name + &purge.unwrap_or_default(), advice]
}

fn described(entry: &Held) -> String {
    let Held { tier, state, status, age_seconds, ttl_seconds, .. } = entry;
    let left = if state == "fresh" { format!(", ttl {ttl_seconds}s") } else { String::new() };
    let size = size(entry.bytes as u64);
    format!("{state} in {tier}: status {status}, {size}, age {age_seconds}s{left}")
}
