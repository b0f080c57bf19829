//! `seawall top`.

mod figures;
mod health;
mod losses;
mod screen;

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use console::Term;
use tokio::signal::unix::{SignalKind, signal};

use self::{figures::Figures, screen::Screen};
use super::{
    admin::{AdminClient, AdminPort},
    output::{print, print_json},
};
use crate::admin::inspect::Snapshot;

const PACE: Duration = Duration::from_secs(1);
/// Live figures span this many snapshots.
const WINDOW: usize = 10;
/// The terminal's second screen, without a cursor, and the way back.
const ENTER: &str = "\x1b[?1049h\x1b[?25l";
const LEAVE: &str = "\x1b[?25h\x1b[?1049l";

#[derive(clap::Args)]
pub(crate) struct Top {
    /// Print the figures since the sidecar's start, once, as when the output is piped.
    #[arg(long)]
    once: bool,
    /// Print JSON, once.
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    admin: AdminPort,
}

impl Top {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let (admin, terminal) = (self.admin.client()?, Term::stdout());
        let first: Snapshot = admin.get("/v1/top").await?;
        if self.json {
            return print_json(&Figures::of(&first, None));
        }
        if self.once || !terminal.is_term() {
            let width = terminal.size_checked().map(|(_, width)| width.into());
            let screen = Screen { title: title(&admin, "since the start"), width, height: None };
            return print(screen.lines(&Figures::of(&first, None)).join("\n"));
        }

        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        terminal.write_str(ENTER)?;
        let watched = tokio::select! {
            failed = watch(&admin, &terminal, first) => failed,
            _ = interrupt.recv() => Ok(()),
            _ = terminate.recv() => Ok(()),
        };
        terminal.write_str(LEAVE)?;
        watched
    }
}

/// Keeps trying while the sidecar can't be reached. If its counts drop, it has restarted, and
/// the earlier snapshots are forgotten.
async fn watch(admin: &AdminClient, terminal: &Term, first: Snapshot) -> anyhow::Result<()> {
    let mut earlier = VecDeque::<(Instant, Snapshot)>::new();
    let (mut latest, mut trouble) = ((Instant::now(), first), None);
    loop {
        let since = earlier.front().map(|(then, snapshot)| (snapshot, latest.0 - *then));
        let span = since.map_or("since the start".into(), |(_, span)| {
            format!("last {:.0}s", span.as_secs_f64())
        });
        let title = trouble.take().unwrap_or_else(|| title(admin, &span) + "  Ctrl-C quits");
        let (height, width) = terminal.size();
        // A line that fills the last column would lose its end to the erasing below.
        let width = Some(usize::from(width).saturating_sub(1));
        let screen = Screen { title, width, height: Some(height.into()) };
        let lines = screen.lines(&Figures::of(&latest.1, since));
        // Draws over the last screen from its top, and erases what is left of each line and below.
        terminal.write_str(&format!("\x1b[H{}\x1b[J", lines.join("\x1b[K\n")))?;

        tokio::time::sleep(PACE).await;
        match admin.get("/v1/top").await {
            Ok(snapshot) => {
                earlier.push_back(std::mem::replace(&mut latest, (Instant::now(), snapshot)));
                earlier.drain(..earlier.len().saturating_sub(WINDOW));
                earlier.retain(|(_, old)| figures::requests(old) <= figures::requests(&latest.1));
            }
            Err(error) => trouble = Some(format!("NOT LIVE: {error:#}")),
        }
    }
}

fn title(admin: &AdminClient, span: &str) -> String {
    format!("seawall {}  {span}", admin.address)
}
