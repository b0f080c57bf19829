//! The commands.

mod admin;
mod check;
mod purge;
mod run;

use std::process::ExitCode;

use clap::Parser;

/// A caching sidecar for HTTP APIs.
#[derive(Parser)]
#[command(name = "seawall", version)]
enum Command {
    /// Serve, until SIGTERM or SIGINT.
    Run(run::Run),
    /// Check a configuration without serving it.
    Check(check::Check),
    /// Invalidate entries on every sidecar.
    Purge(purge::Purge),
    /// Exit 0 if a running sidecar is ready.
    Ready(admin::AdminPort),
}

pub fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Run(run) => run.serve(),
        Command::Check(check) => block_on(check.run()),
        Command::Purge(purge) => block_on(purge.run()),
        Command::Ready(admin) => block_on(admin.ready()),
    };
    result.map_or_else(
        |error| {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn block_on(command: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(command)
}

/// Unlike `println!`, takes a closed pipe as the reader's choice.
fn print(text: impl std::fmt::Display) -> anyhow::Result<()> {
    use std::io::{ErrorKind, Write, stdout};
    match writeln!(stdout(), "{text}") {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
