//! One running Seawall. It derefs to a [`Client`] of its public port.

use std::{net::SocketAddr, ops::Deref, path::PathBuf};

use regex::Regex;
use seawall::Clock;
use tempfile::TempDir;
use tokio::process::Command;

use super::{
    Answer, Client, Metrics, Process, Ran, binary, eventually, hosted::Hosted, merge, run,
};

/// Clients name the same host on every sidecar, as they do behind a load balancer.
const HOST: &str = "api.test";

const DEFAULTS: &str = r#"
    server.drain_delay = "0s"
    server.listen = "127.0.0.1:0"
    admin.listen = "127.0.0.1:0"
"#;

/// Dropping it kills it.
pub struct Sidecar {
    public: Client,
    /// The admin port. It sends no token: `sidecar.admin.with("authorization", "Bearer ...")` does.
    pub admin: Client,
    /// What a reload's TOML is laid over.
    base: String,
    body: Body,
}

enum Body {
    Hosted(Hosted),
    Process(Process, Option<TempDir>),
}

impl Sidecar {
    /// Runs `toml`, laid over `base`, in this process.
    pub async fn hosted(base: &str, toml: &str, clock: Clock) -> Self {
        let base = merge(&[DEFAULTS, base]);
        let hosted = Hosted::start(&merge(&[&base, toml]), clock).await;
        Self::new(hosted.public, hosted.admin, base, Body::Hosted(hosted))
    }

    /// Runs `toml`, laid over `base`, in a process of the binary.
    pub async fn spawned(base: &str, toml: &str) -> Self {
        Self::spawned_with(base, toml, &[]).await
    }

    /// The same, with these environment variables.
    pub async fn spawned_with(base: &str, toml: &str, variables: &[(&str, &str)]) -> Self {
        let base = merge(&[DEFAULTS, base]);
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("seawall.toml");
        std::fs::write(&file, merge(&[&base, toml])).unwrap();
        let mut command = binary();
        command.args(["run", "--config"]).arg(file).envs(variables.iter().copied());
        Self::listening(Process::spawn(&mut command), base, Some(folder)).await
    }

    /// Runs a `seawall run` that the test has put together from [`binary`].
    pub async fn from_command(command: &mut Command) -> Self {
        Self::listening(Process::spawn(command), String::new(), None).await
    }

    async fn listening(process: Process, base: String, folder: Option<TempDir>) -> Self {
        let line = process.logged("listening").await;
        let [public, admin] = ["public", "admin"].map(|name| {
            let port = Regex::new(&format!(r"{name}\W+[\d.]+:(\d+)")).unwrap();
            let port = port.captures(&line).expect(&line)[1].parse().unwrap();
            SocketAddr::from(([127, 0, 0, 1], port))
        });
        Self::new(public, admin, base, Body::Process(process, folder))
    }

    fn new(public: SocketAddr, admin: SocketAddr, base: String, body: Body) -> Self {
        Self {
            public: Client::new(public).with("host", HOST),
            admin: Client::new(admin),
            base,
            body,
        }
    }

    /// `POST /v1/purge`
    pub async fn purge(&self, what: serde_json::Value) -> Answer {
        self.admin.request("POST", "/v1/purge").json(what).await
    }

    pub async fn metrics(&self) -> Metrics {
        Metrics(self.admin.get("/metrics").await.status(200).text())
    }

    /// See [`Metrics::sum`].
    pub async fn metric(&self, selector: &str) -> f64 {
        self.metrics().await.sum(selector)
    }

    /// Waits until a metric is exactly `value`.
    pub async fn metric_is(&self, selector: &str, value: f64) {
        let what = format!("{selector} is {value}");
        eventually(&what, async || self.metrics().await.find(selector) == Some(value)).await;
    }

    /// Waits until a metric is at least `value`.
    pub async fn metric_reaches(&self, selector: &str, value: f64) {
        let what = format!("{selector} reaches {value}");
        eventually(&what, async || self.metric(selector).await >= value).await;
    }

    /// Waits until it follows the log in Redis.
    pub async fn connected(&self) {
        self.metric_is("seawall_fleet_connected", 1.0).await;
    }

    /// Waits until it has found Redis unreachable.
    pub async fn cut_off(&self) {
        self.metric_is("seawall_fleet_connected", 0.0).await;
    }

    /// Runs a command against this sidecar: `sidecar.cli(&["purge", "--all"])`.
    pub async fn cli(&self, args: &[&str]) -> Ran {
        run(binary().args(args).env("SEAWALL_ADMIN_LISTEN", self.admin.addr().to_string())).await
    }

    /// Replaces the story's TOML in a hosted sidecar. For a process, see [`Sidecar::rewrite`].
    pub async fn reload(&self, toml: &str) -> anyhow::Result<()> {
        let Body::Hosted(hosted) = &self.body else { panic!("a process reloads from its file") };
        hosted.reload(merge(&[&self.base, toml])).await
    }

    /// Replaces the story's TOML in a process's file, in one step.
    pub fn rewrite(&self, toml: &str) {
        let draft = self.config_path().with_extension("new");
        std::fs::write(&draft, merge(&[&self.base, toml])).unwrap();
        std::fs::rename(draft, self.config_path()).unwrap();
    }

    pub fn config_path(&self) -> PathBuf {
        let Body::Process(_, Some(folder)) = &self.body else { panic!("it has no file") };
        folder.path().join("seawall.toml")
    }

    /// For signals and logs. Only for a fleet that was planned with `processes()`.
    #[track_caller]
    pub fn process(&self) -> &Process {
        let Body::Process(process, _) = &self.body else { panic!("this sidecar is no process") };
        process
    }

    /// Shuts down in good order, as on SIGTERM.
    pub async fn drain(&self) {
        match &self.body {
            Body::Hosted(hosted) => hosted.drain().await,
            Body::Process(process, _) => {
                process.sigterm();
                assert!(process.exited().await.success(), "a drain exits 0");
            }
        }
    }

    /// Ends it at once, with no goodbye to anybody.
    pub fn kill(&self) {
        match &self.body {
            Body::Hosted(hosted) => hosted.kill(),
            Body::Process(process, _) => process.kill(),
        }
    }
}

impl Deref for Sidecar {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.public
    }
}
