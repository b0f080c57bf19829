//! `seawall run --origin URL --database URL`.

use super::blog::install;
use crate::support::{application::REPORT_KEY, database::Kind, *};

#[tokio::test(flavor = "multi_thread")]
async fn one_flag_learns_for_anyone_and_for_each_user() {
    let (database, application) = install(Kind::Postgres).await;
    let (origin, url) = (application.origin.url(), database.url());
    let command = |verb| {
        let mut command = binary();
        command.args([verb, "--origin", &origin, "--database", &url]);
        command.args(["--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0"]);
        command
    };
    run(&mut command("run")).await.fails().says("SEAWALL_REPORT_KEY");
    let short = run(command("run").env("SEAWALL_REPORT_KEY", "too-short")).await;
    short.fails().says("16 characters").never_says("too-short");
    run(command("check").env("SEAWALL_REPORT_KEY", REPORT_KEY)).await.succeeds().says("learned");

    let padded = format!(" {REPORT_KEY}\r\n");
    let sidecar = Sidecar::from_command(command("run").env("SEAWALL_REPORT_KEY", padded)).await;
    let ann = sidecar.with("cookie", "session=ann");
    eventually("both hit", async || {
        let answers = all([sidecar.get("/posts/a"), ann.get("/posts/a")]).await;
        count(&answers, L1Hit) == 2
    })
    .await;
    application.sql("UPDATE posts SET title = 'new' WHERE id = 1").await;
    sidecar.cli(&["sync"]).await.succeeds();
    sidecar.get("/posts/a").await.body("new");
    ann.get("/posts/a").await.body("new");
}
