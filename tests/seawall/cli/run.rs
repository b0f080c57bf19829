//! `seawall run` and `seawall ready`, as typed.

use tokio::process::Command;

use crate::support::*;

fn seawall_run(args: &[&str]) -> Command {
    let mut command = binary();
    command.env("SEAWALL_LISTEN", "127.0.0.1:0").env("SEAWALL_ADMIN_LISTEN", "127.0.0.1:0");
    command.arg("run").args(args);
    command
}

#[tokio::test]
async fn an_origin_and_a_ttl_need_no_file_and_no_redis() {
    let origin = Origin::start().await;
    let mut command = seawall_run(&["--origin", &origin.url(), "--ttl", "30s"]);
    let sidecar = Sidecar::from_command(&mut command).await;

    assert!((20..=30).contains(&sidecar.get("/any/path").await.outcome(Miss).ttl()));
    sidecar.get("/any/path").await.outcome(L1Hit);
    sidecar.put("/any/path", "new").await;
    sidecar.get("/any/path").await.outcome(Miss).body("new");
    sidecar.drain().await;
}

#[tokio::test]
async fn flags_alone_make_a_fleet() {
    let (origin, redis) = (Origin::start().await, RedisServer::start().await);
    let (origin_url, redis_url) = (origin.url(), redis.url());
    let flags = ["--origin", &origin_url, "--ttl", "5m", "--redis", &redis_url, "--namespace", "n"];
    let first = Sidecar::from_command(&mut seawall_run(&flags)).await;
    let second = Sidecar::from_command(&mut seawall_run(&flags)).await;
    tokio::join!(first.connected(), second.connected());

    first.get("/shops/1").await.outcome(Miss);
    second.get("/shops/1").await.hit();
    first.put("/shops/1", "new").await;
    second.get("/shops/1").await.body("new");
}

#[tokio::test]
async fn flags_overrule_the_file() {
    let (origin, port, nobody) = (Origin::start().await, Port::reserve(), Port::reserve());
    let taken = origin.addr();
    let file = tempfile::NamedTempFile::new().unwrap();
    let toml = format!(
        "server.listen = '{taken}'\nadmin.listen = '{taken}'\norigin.url = 'http://{}'\n{SHOPS}",
        nobody.addr()
    );
    std::fs::write(&file, toml).unwrap();
    let (url, listen) = (origin.url(), port.addr().to_string());
    let mut command =
        seawall_run(&["--origin", &url, "--listen", &listen, "--admin", "127.0.0.1:0"]);
    let sidecar = Sidecar::from_command(command.env("SEAWALL_CONFIG", file.path())).await;

    assert_eq!(sidecar.addr(), port.addr());
    sidecar.get("/shops/1").await.status(200).outcome(Miss);
    sidecar.get("/other").await.reason(Reason::NoRoute);
}

#[tokio::test]
async fn a_port_in_use_is_named() {
    let origin = Origin::start().await;
    let taken = origin.addr().to_string();
    for variable in ["SEAWALL_LISTEN", "SEAWALL_ADMIN_LISTEN"] {
        let mut command = seawall_run(&["--origin", &origin.url()]);
        run(command.env(variable, &taken)).await.fails().says(&taken).says("in use");
    }
}

#[tokio::test]
async fn bad_flags_are_named() {
    let url = "http://127.0.0.1:1";
    let mistakes = [
        (&[][..], "--origin"),
        (&["--origin", "localhost:3000"], "http://"),
        (&["--origin", url, "--ttl", "30"], "30s"),
        (&["--origin", url, "--listen", "everywhere"], "everywhere"),
        (&["--origin", url, "--redis", "redis://127.0.0.1:1"], "namespace"),
        (&["--config", "no-such-file.toml"], "no-such-file.toml"),
    ];
    for (flags, cause) in mistakes {
        run(&mut seawall_run(flags)).await.fails().says(cause);
    }
}

#[tokio::test]
async fn ready_tells_whether_a_sidecar_answers() {
    let fleet = Fleet::without_redis(SHOPS).await;
    fleet[0].cli(&["ready"]).await.succeeds();

    let nobody = Port::reserve();
    let addr = nobody.addr().to_string();
    run(binary().arg("ready").env("SEAWALL_ADMIN_LISTEN", &addr)).await.fails().says(&addr);
}

#[tokio::test]
async fn commands_need_only_the_admin_table_of_a_file() {
    let fleet = Fleet::without_redis(&format!("admin.token = 'secret'\n{SHOPS}")).await;
    let admin = format!("[admin]\nlisten = '{}'\ntoken = 'secret'\n", fleet[0].admin.addr());
    let file = tempfile::NamedTempFile::new().unwrap();
    let purge = async |text: String| {
        std::fs::write(&file, text).unwrap();
        run(binary().args(["purge", "--all", "--config"]).arg(file.path())).await
    };
    for rest in [
        "[defaults]\nlearn = true\n",
        "[redis]\nurl = '${UNSET_IN_THIS_SHELL}'\n",
        "[[routes]]\npaht = '/a'\n",
        "[[routes]]\npath = '/a\nttl = 30s\n",
    ] {
        purge(format!("{admin}{rest}")).await.succeeds();
        purge(format!("\u{feff}{rest}{admin}").replace('\n', "\r\n")).await.succeeds();
    }
    purge(admin.replace("token", "tokn")).await.fails().says("line 3");
}

#[tokio::test]
async fn the_version_is_the_crates() {
    seawall(&["--version"]).await.succeeds().says(env!("CARGO_PKG_VERSION"));
}
