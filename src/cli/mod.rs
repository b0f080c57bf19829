//! The commands.

mod admin;
mod check;
mod explain;
mod output;
mod purge;
mod run;
mod schema;
mod shadow;
mod sync;
mod top;
mod warm;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use clap_complete::Shell;

use self::output::{complain, print_json, print_own};

/// A caching sidecar for HTTP APIs.
#[derive(Parser)]
#[command(name = "seawall", version)]
enum Command {
    /// Serve, until SIGTERM or SIGINT.
    Run(run::Run),
    /// Check a configuration without serving it.
    Check(check::Check),
    /// Say which route and key a request gets, what is cached for it, and why or why not.
    Explain(explain::Explain),
    /// Show live figures for each route, the hottest keys and the largest entries.
    Top(top::Top),
    /// Report what shadow mode and `verify` have found.
    Shadow(shadow::Shadow),
    /// Fill the cache with the URLs of a list, an access log or a sitemap.
    Warm(warm::Warm),
    /// Invalidate entries on every sidecar.
    Purge(purge::Purge),
    /// Wait until every sidecar has applied what the database has committed.
    Sync(sync::Sync),
    /// Exit 0 if a running sidecar is ready.
    Ready(admin::AdminPort),
    /// Make a running sidecar unready, and send its clients away, ahead of SIGTERM.
    Drain(admin::AdminPort),
    /// Print the configuration's JSON Schema, for editors.
    Schema,
    /// Print a shell's completion script.
    Completions { shell: Shell },
}

pub fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Run(run) => run.serve(),
        Command::Check(check) => block_on(check.run()),
        Command::Explain(explain) => block_on(explain.run()),
        Command::Top(top) => block_on(top.run()),
        Command::Shadow(shadow) => block_on(shadow.run()),
        Command::Warm(warm) => block_on(warm.run()),
        Command::Purge(purge) => block_on(purge.run()),
        Command::Sync(sync) => block_on(sync.run()),
        Command::Ready(admin) => block_on(admin.ready()),
        Command::Drain(admin) => block_on(admin.drain()),
        Command::Schema => print_json(&schema::schema()),
        Command::Completions { shell } => completions(shell),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            complain(format!("error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}

fn block_on(command: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(command)
}

fn completions(shell: Shell) -> anyhow::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "seawall", &mut script);
    print_own(String::from_utf8(script)?.trim_end())
}
