//! `seawall run`.

use std::{path::PathBuf, time::Duration};

use tokio::signal::unix::{SignalKind, signal};

use crate::{
    app::{App, traces::Traces},
    config::{Config, Overrides},
    system::Clock,
};

const MOST_THREADS: usize = 4;
/// For compression, filter lists and name lookups.
const BLOCKING_THREADS: usize = 16;
/// Reading the file follows symlinks, so this also sees a Kubernetes ConfigMap being swapped.
const LOOK_EVERY: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub(crate) struct Run {
    /// The configuration file. It is reloaded when it changes, and on SIGHUP.
    #[arg(long, short, env = "SEAWALL_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    overrides: Overrides,
}

impl Run {
    pub(crate) fn serve(self) -> anyhow::Result<()> {
        let text = self.text();
        let config = self.load()?;
        let _traces = Traces::start_with_log(config.log.level, config.log.format);
        let _ = rlimit::increase_nofile_limit(u64::MAX);

        let cores =
            std::thread::available_parallelism().map_or(1, |cores| cores.get().min(MOST_THREADS));
        let mut runtime = match config.server.threads.map_or(cores, usize::from) {
            1 => tokio::runtime::Builder::new_current_thread(),
            threads => {
                let mut runtime = tokio::runtime::Builder::new_multi_thread();
                runtime.worker_threads(threads);
                runtime
            }
        };
        runtime.max_blocking_threads(BLOCKING_THREADS);
        let runtime = runtime.enable_all().build()?;
        let served = runtime.block_on(self.until_stopped(config, text));
        runtime.shutdown_background();
        served
    }

    async fn until_stopped(
        &self,
        config: Config,
        mut loaded: Option<Vec<u8>>,
    ) -> anyhow::Result<()> {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut hangup = signal(SignalKind::hangup())?;
        let app = App::start(config, Clock::default()).await?;
        tracing::info!(public = %app.public_addr(), admin = %app.admin_addr(), "listening");

        let mut seen = loaded.clone();
        loop {
            let asked = tokio::select! {
                _ = terminate.recv() => break,
                _ = interrupt.recv() => break,
                _ = hangup.recv() => true,
                () = tokio::time::sleep(LOOK_EVERY), if self.config.is_some() => false,
            };
            // A file that is being written may be valid and incomplete, so two reads must agree first.
            let before = std::mem::replace(&mut seen, self.text());
            if asked || (seen == before && seen != loaded) {
                loaded.clone_from(&seen);
                self.reload(&app).await;
            }
        }
        tracing::info!("draining");
        tokio::select! {
            () = app.drain() => {}
            _ = interrupt.recv() => {}
        }
        Ok(())
    }

    async fn reload(&self, app: &App) {
        let reloaded = async { app.reload(self.load()?).await }.await;
        app.state().metrics.reload_failed.set(reloaded.is_err().into());
        match reloaded {
            Ok(()) => tracing::info!("reloaded the configuration"),
            Err(error) => tracing::error!(
                cause = format!("{error:#}"),
                "the reload failed, and the old configuration goes on"
            ),
        }
    }

    fn text(&self) -> Option<Vec<u8>> {
        // A pipe can be read only once.
        self.config.as_ref().filter(|path| path.is_file()).and_then(|path| std::fs::read(path).ok())
    }

    fn load(&self) -> anyhow::Result<Config> {
        Ok(Config::load(self.config.as_deref(), &self.overrides)?)
    }
}
