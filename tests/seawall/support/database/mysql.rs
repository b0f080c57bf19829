//! The commands of MariaDB; or of MySQL, if MYSQLD names its server program.

use std::path::{Path, PathBuf};

use mysql_async::{Conn, OptsBuilder, Row, prelude::Queryable};
use tokio::process::Command;

use super::Rows;

/// Small, and not durable beyond the process, so that it starts quickly.
const LEAN: &str = "--user=root --skip-name-resolve --performance-schema=OFF \
    --innodb-buffer-pool-size=16M --innodb-flush-log-at-trx-commit=2 --innodb-doublewrite=OFF \
    --innodb-use-native-aio=OFF";

fn mysqld() -> Option<PathBuf> {
    std::env::var_os("MYSQLD").map(PathBuf::from)
}

/// As opposed to MariaDB.
pub fn is_mysql() -> bool {
    mysqld().is_some()
}

fn command(program: PathBuf, folder: &Path) -> Command {
    let mut command = Command::new(program);
    command.arg("--no-defaults").args(LEAN.split_whitespace());
    command.arg(format!("--datadir={}/data", folder.display()));
    command.arg(format!("--tmpdir={}", folder.display()));
    command.args((!is_mysql()).then_some("--innodb-log-file-size=8M"));
    command
}

fn socket(folder: &Path) -> String {
    format!("{}/socket", folder.display())
}

pub(super) async fn install(folder: &Path) {
    let mut install = command(mysqld().unwrap_or("mariadb-install-db".into()), folder);
    match is_mysql() {
        true => install.arg("--initialize-insecure"),
        false => install.args(["--auth-root-authentication-method=normal", "--skip-test-db"]),
    };
    crate::support::run(&mut install).await.succeeds();
}

pub(super) fn server(folder: &Path) -> Command {
    let mut server = command(mysqld().unwrap_or("mariadbd".into()), folder);
    server.args(["--bind-address=127.0.0.1", &format!("--socket={}", socket(folder))]);
    server.args(["--log-bin=binlog", "--binlog-format=ROW", "--server-id=1", "--sync-binlog=0"]);
    server.args(is_mysql().then_some("--mysqlx=OFF"));
    server
}

pub(super) fn client(folder: &Path) -> std::process::Command {
    let program = mysqld().map_or("mariadb".into(), |server| server.with_file_name("mysql"));
    let mut client = std::process::Command::new(program);
    client.args(["--no-defaults", &format!("--socket={}", socket(folder)), "-uroot", "-BNe"]);
    client
}

pub(super) async fn connect(folder: &Path) -> mysql_async::Result<Conn> {
    Conn::new(OptsBuilder::default().user(Some("root")).socket(Some(socket(folder)))).await
}

pub(super) async fn rows(connection: &mut Conn, sql: &str) -> mysql_async::Result<Rows> {
    let text = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into_owned();
    let cells = |row: Row| (0..row.len()).map(|at| row.get_opt(at)?.ok().map(text)).collect();
    connection.query_map(sql, cells).await
}
