//! `seawall warm`.

mod access_log;
mod input;
mod summary;

use std::path::PathBuf;

use anyhow::{Context, anyhow, bail, ensure};
use futures_util::{StreamExt, stream};
use http::StatusCode;
use indicatif::{ProgressBar, ProgressStyle};

use self::{input::Input, summary::Summary};
use super::{
    admin::{AdminClient, AdminPort, Refusal},
    output::{complain, print, print_json},
};
use crate::admin::inspect::{Asked, Warmed, parse_headers};

/// The sidecar refuses URLs over 16 KiB itself. This only keeps a call within the admin port's 1 MiB.
const MAX_LINE: usize = 64 << 10;

#[derive(clap::Args)]
pub(crate) struct Warm {
    /// One path or URL a line, an access log or a sitemap, gzipped or not. "-" reads standard input.
    file: PathBuf,
    /// A header to send. May be repeated. With none, each route's usual ones are taken.
    #[arg(long = "header", short = 'H', value_name = "NAME: VALUE")]
    headers: Vec<String>,
    /// How many requests may be under way at once.
    #[arg(long, default_value_t = 8, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=256))]
    concurrency: u16,
    /// Print JSON.
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    admin: AdminPort,
}

/// Err says what is wrong with the line.
type Attempt = Result<Warmed, String>;

impl Warm {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let Self { file, headers, concurrency, json, admin } = self;
        parse_headers(&headers).map_err(|problem| anyhow!(problem.detail))?;
        let input = Input::read(&file).with_context(|| file.display().to_string())?;
        let count = input.urls.len();
        ensure!(count > 0, "{} has no URLs", file.display());

        let admin = admin.client()?.patient();
        let style = ProgressStyle::with_template("{wide_bar} {pos}/{len}, {eta} to go")?;
        let bar = ProgressBar::new(count as u64).with_style(style);
        let mut attempts = stream::iter(&input.urls)
            .map(async |(line, url)| (*line, url, attempt(&admin, url, &headers).await))
            .buffer_unordered(concurrency.into());
        let mut summary = Summary::of(&input);
        while let Some((line, url, attempt)) = attempts.next().await {
            let attempt = attempt.inspect_err(|_| bar.finish_and_clear())?;
            if let Some(failure) = summary.add(line, url, attempt).filter(|_| !json) {
                bar.suspend(|| complain(failure));
            }
            bar.inc(1);
        }
        bar.finish_and_clear();

        summary.failures.sort_by_key(|failure| failure.line);
        if json { print_json(&summary) } else { print(&summary) }?;
        if summary.failed > 0 {
            bail!("not warmed: {} of {count}", summary.failed);
        }
        ensure!(summary.has_entries(), "nothing was stored");
        Ok(())
    }
}

/// The outer error ends the command: the admin port is away, or wants a token.
async fn attempt(admin: &AdminClient, url: &str, headers: &[String]) -> anyhow::Result<Attempt> {
    if url.len() > MAX_LINE {
        return Ok(Err("a URL may have at most 16 KiB".into()));
    }
    let asked = Asked { url: url.to_owned(), headers: headers.to_vec(), ..Asked::default() };
    let error = match admin.post("/v1/warm", &asked).await {
        Ok(warmed) => return Ok(Ok(warmed)),
        Err(error) => error,
    };
    match error.downcast_ref() {
        Some(Refusal {
            status: StatusCode::BAD_REQUEST | StatusCode::URI_TOO_LONG,
            detail,
            ..
        }) => Ok(Err(detail.clone())),
        _ => Err(error),
    }
}
