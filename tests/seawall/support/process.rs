//! A child process with captured output: the Seawall binary, or any server that a story needs.

use std::{
    io::{BufRead, BufReader},
    process::{Child, ExitStatus, Stdio},
    sync::Arc,
    thread::JoinHandle,
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use parking_lot::Mutex;
use tokio::process::Command;

use super::eventually;

/// Dropping it kills the process, and prints its output if the test is failing.
pub struct Process {
    child: Mutex<Child>,
    output: Arc<Mutex<String>>,
    reader: JoinHandle<()>,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let (pipe, sink) = std::io::pipe().unwrap();
        let command = command.as_std_mut();
        let child =
            command.stdin(Stdio::null()).stdout(sink.try_clone().unwrap()).stderr(sink).spawn();
        let child = child.unwrap_or_else(|e| panic!("{command:?}: {e}; tests/run installs tools"));
        // The command keeps the pipe's writing end open otherwise.
        command.stdout(Stdio::null()).stderr(Stdio::null());

        let output = Arc::new(Mutex::new(String::new()));
        let captured = output.clone();
        let reader = std::thread::spawn(move || {
            for line in BufReader::new(pipe).split(b'\n').map_while(Result::ok) {
                *captured.lock() += &format!("{}\n", String::from_utf8_lossy(&line));
            }
        });
        Self { child: Mutex::new(child), output, reader }
    }

    pub fn id(&self) -> u32 {
        self.child.lock().id()
    }

    /// Both streams so far.
    pub fn logs(&self) -> String {
        self.output.lock().clone()
    }

    /// Waits for a line that holds `text`, and returns it.
    pub async fn logged(&self, text: &str) -> String {
        let find = || self.output.lock().lines().find(|line| line.contains(text)).map(String::from);
        let what = format!("the log says {text:?}");
        eventually(&what, async || self.reader.is_finished() || find().is_some()).await;
        find().unwrap_or_else(|| panic!("the process ended before {what}"))
    }

    pub(super) fn is_running(&self) -> bool {
        self.child.lock().try_wait().unwrap().is_none()
    }

    pub fn signal(&self, signal: Signal) {
        assert!(self.is_running(), "the process ended before {signal}");
        kill(Pid::from_raw(self.id() as i32), signal).unwrap();
    }

    pub fn freeze(&self) {
        self.signal(Signal::SIGSTOP);
    }

    pub fn thaw(&self) {
        self.signal(Signal::SIGCONT);
    }

    pub fn sighup(&self) {
        self.signal(Signal::SIGHUP);
    }

    pub fn sigterm(&self) {
        self.signal(Signal::SIGTERM);
    }

    /// SIGKILL. The process is gone when this returns.
    pub fn kill(&self) {
        let mut child = self.child.lock();
        child.kill().ok();
        child.wait().ok();
    }

    /// SIGQUIT, if it still runs. The process is gone when this returns.
    pub fn quit(&self) {
        if self.is_running() {
            kill(Pid::from_raw(self.id() as i32), Signal::SIGQUIT).ok();
            self.child.lock().wait().ok();
        }
    }

    /// Waits for the end of the process and of its output.
    pub async fn exited(&self) -> ExitStatus {
        eventually("the process ends", async || !self.is_running() && self.reader.is_finished())
            .await;
        self.child.lock().wait().unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("--- output of process {}\n{}", self.id(), self.logs());
        }
    }
}
