//! Runs a command to its end: Seawall's own, or a tool's.

use std::{ffi::OsString, process::Stdio};

use tokio::process::Command;

use super::within;

/// The binary under test, with no settings from the environment. SEAWALL_BIN names another build.
pub fn binary() -> Command {
    let built = || OsString::from(env!("CARGO_BIN_EXE_seawall"));
    let mut command = Command::new(std::env::var_os("SEAWALL_BIN").unwrap_or_else(built));
    for (name, _) in std::env::vars_os() {
        if ["SEAWALL_", "OTEL_"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            command.env_remove(name);
        }
    }
    command
}

/// `seawall(&["check", "--config", path]).await.succeeds()`
pub async fn seawall(args: &[&str]) -> Ran {
    run(binary().args(args)).await
}

pub async fn run(command: &mut Command) -> Ran {
    let line = format!("{:?}", command.as_std());
    let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true).spawn();
    let child = child.unwrap_or_else(|error| panic!("{line}: {error}; tests/run installs tools"));
    let output = within(&line, child.wait_with_output()).await.unwrap();
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    Ran {
        line,
        code: output.status.code(),
        stdout: text(&output.stdout),
        stderr: text(&output.stderr),
    }
}

pub struct Ran {
    line: String,
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    #[track_caller]
    pub fn succeeds(&self) -> &Self {
        self.expect(self.code == Some(0), "success")
    }

    /// Exits non-zero, by neither a signal nor a panic.
    #[track_caller]
    pub fn fails(&self) -> &Self {
        let clean = !matches!(self.code, None | Some(0)) && !self.stderr.contains("panicked");
        self.expect(clean, "a clean failure")
    }

    /// On either stream.
    #[track_caller]
    pub fn says(&self, text: &str) -> &Self {
        self.expect(self.printed(text), &format!("{text:?}"))
    }

    #[track_caller]
    pub fn never_says(&self, text: &str) -> &Self {
        self.expect(!self.printed(text), &format!("no {text:?}"))
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        let json = serde_json::from_str(&self.stdout);
        self.expect(json.is_ok(), "JSON");
        json.unwrap()
    }

    fn printed(&self, text: &str) -> bool {
        self.stdout.contains(text) || self.stderr.contains(text)
    }

    #[track_caller]
    fn expect(&self, holds: bool, what: &str) -> &Self {
        let Self { line, code, stdout, stderr } = self;
        assert!(holds, "expected {what}, but {line} ended with {code:?}:\n{stdout}{stderr}");
        self
    }
}
