//! A real MariaDB on loopback; or MySQL, if MYSQLD names its server program.

use std::{net::SocketAddr, path::PathBuf};

use mysql_async::{Conn, OptsBuilder, prelude::Queryable};
use tempfile::TempDir;
use tokio::process::Command;

use super::{Port, Process, eventually, run, within};

pub const PASSWORD: &str = "s3cret/pass@word";

/// Small, and not durable beyond the process, so that it starts quickly.
const LEAN: &str = "--user=root --skip-name-resolve --performance-schema=OFF \
    --innodb-buffer-pool-size=16M --innodb-flush-log-at-trx-commit=2 --innodb-doublewrite=OFF \
    --innodb-use-native-aio=OFF";

/// Dropping it kills it.
pub struct Database {
    process: Process,
    port: Port,
    folder: TempDir,
}

fn mysqld() -> Option<PathBuf> {
    std::env::var_os("MYSQLD").map(PathBuf::from)
}

pub fn is_mysql() -> bool {
    mysqld().is_some()
}

fn command(program: impl Into<PathBuf>, folder: &TempDir) -> Command {
    let mut command = Command::new(program.into());
    command.arg("--no-defaults").args(LEAN.split_whitespace());
    command.arg(format!("--datadir={}/data", folder.path().display()));
    command.arg(format!("--tmpdir={}", folder.path().display()));
    command.args((!is_mysql()).then_some("--innodb-log-file-size=8M"));
    command
}

impl Database {
    /// With a row-format binlog and otherwise the server's defaults, unless `options` differ.
    /// The user `seawall` has no privileges yet.
    pub async fn start(options: &[&str]) -> Self {
        let (port, folder) = (Port::reserve(), tempfile::tempdir().unwrap());
        let mut install = command(mysqld().unwrap_or("mariadb-install-db".into()), &folder);
        match is_mysql() {
            true => install.arg("--initialize-insecure"),
            false => install.args(["--auth-root-authentication-method=normal", "--skip-test-db"]),
        };
        run(&mut install).await.succeeds();
        let database = Self { process: spawn(&port, &folder, options), port, folder };
        database.ready().await;
        database.sql(&format!("CREATE USER seawall@'127.0.0.1' IDENTIFIED BY '{PASSWORD}'")).await;
        database
    }

    pub fn addr(&self) -> SocketAddr {
        self.port.addr()
    }

    pub fn url(&self) -> String {
        url_at(self.addr())
    }

    /// Runs statements as root, on a connection of their own.
    pub async fn sql(&self, sql: &str) {
        let mut connection = self.connect().await.unwrap();
        let ran = within(sql, connection.query_drop(sql)).await;
        ran.unwrap_or_else(|error| panic!("{sql}: {error}"));
        connection.disconnect().await.unwrap();
    }

    /// The server's own command-line client, which prints bare values.
    pub fn client(&self) -> impl Fn(&str) -> String + use<> {
        let program = mysqld().map_or("mariadb".into(), |server| server.with_file_name("mysql"));
        let socket = format!("--socket={}", self.socket());
        move |sql| {
            let mut client = std::process::Command::new(&program);
            let ran = client.args(["--no-defaults", &socket, "-uroot", "-BNe", sql]).output();
            let ran = ran.unwrap();
            assert!(ran.status.success(), "{sql}: {}", String::from_utf8_lossy(&ran.stderr));
            String::from_utf8(ran.stdout).unwrap().trim_end().to_owned()
        }
    }

    pub async fn shut_down(&self) {
        self.process.sigterm();
        self.process.exited().await;
    }

    /// Kills it if it runs, and starts it on the same port and data.
    pub async fn restart(&mut self, options: &[&str]) {
        self.process.kill();
        self.process = spawn(&self.port, &self.folder, options);
        self.ready().await;
    }

    fn socket(&self) -> String {
        format!("{}/socket", self.folder.path().display())
    }

    async fn connect(&self) -> mysql_async::Result<Conn> {
        Conn::new(OptsBuilder::default().user(Some("root")).socket(Some(self.socket()))).await
    }

    async fn ready(&self) {
        eventually("the database answers", async || {
            assert!(self.process.is_running(), "the database ended");
            self.connect().await.is_ok()
        })
        .await;
    }
}

/// The user `seawall`'s URL for a server or relay.
pub fn url_at(addr: SocketAddr) -> String {
    format!("mysql://seawall:{}@{addr}", PASSWORD.replace('/', "%2F").replace('@', "%40"))
}

fn spawn(port: &Port, folder: &TempDir, options: &[&str]) -> Process {
    let mut server = command(mysqld().unwrap_or("mariadbd".into()), folder);
    server.args(["--bind-address=127.0.0.1", &format!("--port={}", port.addr().port())]);
    server.arg(format!("--socket={}/socket", folder.path().display()));
    server.args(["--log-bin=binlog", "--binlog-format=ROW", "--server-id=1", "--sync-binlog=0"]);
    Process::spawn(server.args(is_mysql().then_some("--mysqlx=OFF")).args(options))
}
