//! A real database server on loopback, of either kind.

mod mysql;
mod postgres;

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
};

use tempfile::TempDir;

pub use self::mysql::is_mysql;
use super::{Port, Process, eventually, within};

pub const PASSWORD: &str = "s3cret/pass@word";

#[derive(Clone, Copy, Debug, PartialEq, strum::EnumString)]
#[strum(ascii_case_insensitive)]
pub enum Kind {
    /// MariaDB; or MySQL, if MYSQLD names its server program.
    Mysql,
    /// Debian's; or the one whose programs are in the folder POSTGRES_BIN.
    Postgres,
}

impl Kind {
    /// The user `seawall`'s URL for a server or relay.
    pub fn url_at(self, addr: SocketAddr) -> String {
        let password = PASSWORD.replace('/', "%2F").replace('@', "%40");
        match self {
            Self::Mysql => format!("mysql://seawall:{password}@{addr}"),
            Self::Postgres => format!("postgres://seawall:{password}@{addr}/postgres"),
        }
    }
}

/// Dropping it kills it.
pub struct Database {
    pub kind: Kind,
    process: Process,
    port: Port,
    folder: TempDir,
}

impl Database {
    /// With a row-format binlog or `wal_level = logical`, and otherwise the server's defaults, unless
    /// `options` such as `--wal_level=replica` differ. The user `seawall` has no privileges yet.
    pub async fn start(kind: Kind, options: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let user = match kind {
            Kind::Mysql => {
                mysql::install(folder.path()).await;
                format!("CREATE USER seawall@'127.0.0.1' IDENTIFIED BY '{PASSWORD}'")
            }
            Kind::Postgres => {
                postgres::install(folder.path()).await;
                format!("CREATE USER seawall PASSWORD '{PASSWORD}'")
            }
        };
        let database = Self::launch(kind, folder, options).await;
        database.sql(&user).await;
        database
    }

    /// A streaming standby of this PostgreSQL, which `SELECT pg_promote()` makes a primary.
    pub async fn standby(&self) -> Self {
        let folder = tempfile::tempdir().unwrap();
        postgres::back_up(self.folder(), self.addr().port(), folder.path()).await;
        Self::launch(Kind::Postgres, folder, &[]).await
    }

    async fn launch(kind: Kind, folder: TempDir, options: &[&str]) -> Self {
        let port = Port::reserve();
        let process = spawn(kind, &port, folder.path(), options);
        let database = Self { kind, process, port, folder };
        database.ready().await;
        database
    }

    pub fn addr(&self) -> SocketAddr {
        self.port.addr()
    }

    pub fn url(&self) -> String {
        self.kind.url_at(self.addr())
    }

    /// Holds the server's socket, and its files under `data`.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn logs(&self) -> String {
        self.process.logs()
    }

    /// Runs statements as the superuser, on a connection of their own. PostgreSQL runs them in one
    /// transaction unless they have BEGIN and COMMIT.
    pub async fn sql(&self, sql: &str) {
        self.session().await.run(sql).await;
    }

    /// The first column of the first row, as text. NULL and no row are empty.
    pub async fn value(&self, sql: &str) -> String {
        self.session().await.run(sql).await
    }

    /// On MySQL or MariaDB, semi-synchronous replication with no replica holds a commit for 1.5 s
    /// after it has been streamed.
    pub async fn hold_next_commit(&self) {
        self.sql(match is_mysql() {
            true => {
                "INSTALL PLUGIN rpl_semi_sync_source SONAME 'semisync_source.so';
                SET GLOBAL rpl_semi_sync_source_timeout = 1500, rpl_semi_sync_source_enabled = ON"
            }
            false => {
                "SET GLOBAL rpl_semi_sync_master_wait_point = AFTER_SYNC,
                rpl_semi_sync_master_timeout = 1500, rpl_semi_sync_master_enabled = ON"
            }
        })
        .await;
    }

    pub async fn session(&self) -> Session {
        self.connector().connect().await.unwrap()
    }

    /// The server's own command-line client, which prints bare values.
    pub fn client(&self) -> impl Fn(&str) -> String + use<> {
        let Connector { kind, folder, port } = self.connector();
        move |sql| {
            let mut client = match kind {
                Kind::Mysql => mysql::client(&folder),
                Kind::Postgres => postgres::client(&folder, port),
            };
            let ran = client.arg(sql).output().unwrap();
            assert!(ran.status.success(), "{sql}: {}", String::from_utf8_lossy(&ran.stderr));
            String::from_utf8(ran.stdout).unwrap().trim_end().to_owned()
        }
    }

    /// In good order, without waiting for clients to leave.
    pub async fn shut_down(&self) {
        match self.kind {
            Kind::Mysql => self.process.sigterm(),
            Kind::Postgres => self.process.signal(nix::sys::signal::Signal::SIGINT),
        }
        self.process.exited().await;
    }

    /// As in a crash. SIGKILL would leave PostgreSQL's other processes and its shared memory behind.
    pub fn kill(&self) {
        match self.kind {
            Kind::Mysql => self.process.kill(),
            Kind::Postgres => self.process.quit(),
        }
    }

    /// Kills it if it runs, and starts it on the same port and data.
    pub async fn restart(&mut self, options: &[&str]) {
        self.kill();
        self.process = spawn(self.kind, &self.port, self.folder(), options);
        self.ready().await;
    }

    pub fn connector(&self) -> Connector {
        Connector { kind: self.kind, folder: self.folder().to_owned(), port: self.addr().port() }
    }

    async fn ready(&self) {
        eventually("the database answers", async || {
            assert!(self.process.is_running(), "the database ended");
            self.connector().connect().await.is_ok()
        })
        .await;
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Every value as text, and None for NULL.
pub type Rows = Vec<Vec<Option<String>>>;

/// Makes sessions, also while the database is being restarted.
#[derive(Clone)]
pub struct Connector {
    pub kind: Kind,
    folder: PathBuf,
    port: u16,
}

impl Connector {
    pub async fn connect(&self) -> anyhow::Result<Session> {
        Ok(match self.kind {
            Kind::Mysql => Session::Mysql(mysql::connect(&self.folder).await?),
            Kind::Postgres => Session::Postgres(postgres::connect(&self.folder, self.port).await?),
        })
    }
}

/// A connection of the superuser.
pub enum Session {
    Mysql(mysql_async::Conn),
    Postgres(tokio_postgres::Client),
}

impl Session {
    /// Returns the first column of the first row.
    pub async fn run(&mut self, sql: &str) -> String {
        within(sql, self.attempt(sql)).await.unwrap_or_else(|error| panic!("{sql}: {error:#}"))
    }

    pub async fn attempt(&mut self, sql: &str) -> anyhow::Result<String> {
        let first = self.rows(sql).await?.into_iter().flatten().next();
        Ok(first.flatten().unwrap_or_default())
    }

    pub async fn rows(&mut self, sql: &str) -> anyhow::Result<Rows> {
        Ok(match self {
            Self::Mysql(connection) => mysql::rows(connection, sql).await?,
            Self::Postgres(client) => postgres::rows(client, sql).await?,
        })
    }

    pub async fn changed_rows(&mut self, write: &str) -> anyhow::Result<u64> {
        Ok(match self {
            Self::Mysql(connection) => {
                mysql::rows(connection, write).await.map(|_| connection.affected_rows())?
            }
            Self::Postgres(client) => client.execute(write, &[]).await?,
        })
    }
}

fn spawn(kind: Kind, port: &Port, folder: &Path, options: &[&str]) -> Process {
    let mut server = match kind {
        Kind::Mysql => mysql::server(folder),
        Kind::Postgres => postgres::server(folder),
    };
    Process::spawn(server.arg(format!("--port={}", port.addr().port())).args(options))
}
