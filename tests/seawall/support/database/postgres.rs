//! The commands of Debian's PostgreSQL, or of the one whose programs are in POSTGRES_BIN.

use std::{
    os::unix::fs::{MetadataExt, chown},
    path::{Path, PathBuf},
};

use tokio::{net::UnixStream, process::Command, sync::Mutex};
use tokio_postgres::{Client, Config, NoTls, SimpleQueryMessage};

use super::Rows;
use crate::support;

/// The server refuses to run as root.
const NOBODY: u32 = 65534;
/// Small, and not durable beyond the process, so that it starts quickly.
const LEAN: &str = "--fsync=off --shared_buffers=16MB --dynamic_shared_memory_type=mmap";

fn program(name: &str) -> PathBuf {
    let newest_of_debian = || {
        let versions = std::fs::read_dir("/usr/lib/postgresql").ok()?;
        let folders = versions.map(|version| version.unwrap().path().join("bin"));
        folders.filter(|folder| folder.join("postgres").exists()).max()
    };
    let folder = std::env::var_os("POSTGRES_BIN").map(PathBuf::from).or_else(newest_of_debian);
    folder.unwrap_or_default().join(name)
}

/// Runs in `folder` as its owner. Root first gives the folder away.
fn command(program: PathBuf, folder: &Path) -> Command {
    let mut command = Command::new(program);
    if folder.metadata().unwrap().uid() == 0 {
        chown(folder, Some(NOBODY), Some(NOBODY)).unwrap();
    }
    let owner = folder.metadata().unwrap();
    command.uid(owner.uid()).gid(owner.gid()).current_dir(folder);
    command
}

/// Copies a cluster that is kept between runs, since initdb takes a second.
pub(super) async fn install(folder: &Path) {
    static MAKING: Mutex<()> = Mutex::const_new(());
    let version = support::run(Command::new(program("postgres")).arg("--version")).await;
    let version = version.succeeds().stdout.replace(|c: char| !c.is_alphanumeric(), "");
    let owner = folder.metadata().unwrap().uid();
    let kept = std::env::temp_dir().join(format!("seawall-{version}-{owner}"));
    let making = MAKING.lock().await;
    if !kept.exists() {
        let fresh = tempfile::tempdir().unwrap();
        let mut initdb = command(program("initdb"), fresh.path());
        initdb.args(["--pgdata=data", "--username=postgres", "--encoding=UTF8", "--locale=C"]);
        initdb.args(["--auth-local=trust", "--auth-host=scram-sha-256", "--wal-segsize=1", "-N"]);
        support::run(&mut initdb).await.succeeds();
        // It fails if another run was quicker.
        std::fs::rename(fresh.path(), &kept).ok();
    }
    drop(making);
    let mut copy = command("cp".into(), folder);
    support::run(copy.arg("-Rp").arg(kept.join("data")).arg("data")).await.succeeds();
    // The usual size, which initdb has scaled down with the segments.
    std::fs::write(folder.join("data/postgresql.auto.conf"), "max_wal_size = '1GB'\n").unwrap();
}

pub(super) async fn back_up(primary: &Path, port: u16, folder: &Path) {
    let mut backup = command(program("pg_basebackup"), folder);
    backup.args(["--pgdata=data", "--username=postgres", "--checkpoint=fast", "--no-sync", "-R"]);
    support::run(backup.arg("-h").arg(primary).arg(format!("--port={port}"))).await.succeeds();
}

pub(super) fn server(folder: &Path) -> Command {
    let mut server = command(program("postgres"), folder);
    server.args(["-D", "data", "-h", "127.0.0.1", "-k"]).arg(folder).args(LEAN.split(' '));
    server.arg("--wal_level=logical");
    server
}

pub(super) fn client(folder: &Path, port: u16) -> std::process::Command {
    let mut client = std::process::Command::new(program("psql"));
    client.arg("-h").arg(folder).args([&format!("--port={port}"), "-Upostgres", "-XqAtF\t", "-c"]);
    client
}

pub(super) async fn connect(folder: &Path, port: u16) -> anyhow::Result<Client> {
    let socket = UnixStream::connect(folder.join(format!(".s.PGSQL.{port}"))).await?;
    let (client, traffic) = Config::new().user("postgres").connect_raw(socket, NoTls).await?;
    tokio::spawn(traffic);
    Ok(client)
}

pub(super) async fn rows(client: &Client, sql: &str) -> anyhow::Result<Rows> {
    let rows = client.simple_query(sql).await?.into_iter().filter_map(|message| match message {
        SimpleQueryMessage::Row(row) => {
            Some((0..row.len()).map(|at| row.get(at).map(str::to_owned)).collect())
        }
        _ => None,
    });
    Ok(rows.collect())
}
