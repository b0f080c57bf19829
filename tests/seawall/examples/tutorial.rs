//! Follows both paths of the tutorial, on free ports.
//!
//! A `toml` block becomes `seawall.toml`, and each line of an `sh` block is run. Its output must
//! have what the line's comment says. A path's first block installs packages, and is left out:
//! `tests/run` has installed them.

use std::{os::unix::fs::symlink, path::Path};

use regex::{Captures, Regex};
use tempfile::TempDir;
use tokio::process::Command;

use crate::support::*;

/// Seawall's defaults, and then the ports that the tutorial names.
const PORTS: [u16; 10] = [9900, 9901, 9910, 9911, 9920, 9921, 3000, 8000, 5544, 6390];

struct Reader {
    servers: Vec<Process>,
    /// The variables and functions that earlier lines have defined.
    definitions: String,
    ports: [Port; PORTS.len()],
    folder: TempDir,
}

impl Reader {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let link = |target: &Path, name| symlink(target, folder.path().join(name)).unwrap();
        link(binary().as_std().get_program().as_ref(), "seawall");
        link(&repository("target/reporters"), "venv");
        link(&repository("tests/json-server/node_modules"), "node_modules");
        let ports = PORTS.map(|_| Port::reserve());
        Self { servers: Vec::new(), definitions: String::new(), ports, folder }
    }

    async fn follow(mut self, title: &str) {
        let page = self.on_free_ports(&read("docs/tutorial.md"));
        let path = page.split("\n## ").find(|part| part.starts_with(title)).unwrap();
        let block = Regex::new(r"(?ms)^```(sh|toml)\n(.*?)^```").unwrap();
        for (_, [language, text]) in block.captures_iter(path).skip(1).map(|it| it.extract()) {
            if language == "toml" {
                self.save(text).await;
            } else {
                for line in text.replace("\\\n", "").lines() {
                    self.enter(line).await;
                }
            }
        }
        assert!(!self.servers.is_empty());
    }

    fn on_free_ports(&self, page: &str) -> String {
        let free = |found: &Captures| match PORTS.iter().position(|it| it.to_string() == found[0]) {
            Some(place) => self.ports[place].addr().port().to_string(),
            None => found[0].to_owned(),
        };
        Regex::new(r"\b\d{4}\b").unwrap().replace_all(page, free).into_owned()
    }

    /// Once the file exists, the last server is the sidecar that reloads it.
    async fn save(&self, toml: &str) {
        let file = self.folder.path().join("seawall.toml");
        let reloads = || self.servers.last().unwrap().logs().matches("reloaded").count();
        let before = file.exists().then(reloads);
        std::fs::write(file, toml).unwrap();
        if let Some(before) = before {
            eventually("the file is reloaded", async || reloads() > before).await;
        }
    }

    async fn enter(&mut self, line: &str) {
        let (line, expected) = line.split_once("  # ").unwrap_or((line, ""));
        let line = line.trim_end();
        if line.starts_with("export ") || line.contains("() {") {
            self.definitions += &format!("{line}\n");
        } else if let Some(line) = line.strip_suffix('&') {
            let server = Process::spawn(&mut self.shell(&format!("exec {line}")));
            server.logged(expected).await;
            self.servers.push(server);
        } else if expected.is_empty() {
            run(&mut self.shell(line)).await.succeeds();
        } else {
            let ran = run(&mut self.shell(line)).await;
            for part in expected.split(" … ") {
                ran.says(part);
            }
        }
    }

    fn shell(&self, line: &str) -> Command {
        let folder = self.folder.path();
        let mut bash = Command::new("bash");
        bash.arg("-c").arg(format!("{}{line}", self.definitions)).current_dir(folder);
        bash.env("PATH", format!("{}:{}", folder.display(), std::env::var("PATH").unwrap()))
            .env("TMPDIR", folder)
            .env("CHECKOUT", repository(""))
            .env("PYTHONPATH", repository("reporters/python"))
            .env("PYTHONDONTWRITEBYTECODE", "1")
            .env("SEAWALL_LISTEN", self.ports[0].addr().to_string())
            .env("SEAWALL_ADMIN_LISTEN", self.ports[1].addr().to_string());
        bash
    }
}

impl Drop for Reader {
    /// Unlike SIGKILL, this lets PostgreSQL end its children and free its shared memory.
    fn drop(&mut self) {
        self.servers.iter().filter(|it| it.logs().contains("PostgreSQL")).for_each(Process::quit);
    }
}

#[tokio::test]
async fn the_path_that_learns_works_as_written() {
    Reader::new().follow("Learn from the SQL").await;
}

#[tokio::test]
async fn the_path_by_hand_works_as_written() {
    Reader::new().follow("Write the rules by hand").await;
}
