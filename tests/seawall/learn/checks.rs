//! Seawall checks what it has learned against the origin.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::blog::{Blog, TITLE};
use crate::support::{
    application::{report, reported},
    database::Kind,
    *,
};

const SAME: &str = r#"seawall_verify_checks_total{result="same"}"#;

#[tokio::test(flavor = "multi_thread")]
async fn a_difference_that_no_change_explains_stops_its_statements_from_being_stored() {
    let ignoring = "defaults = { ignore_fields = ['served_at'], verify = '0%' }";
    let blog = Blog::with(Kind::Mysql, ignoring, |plan| plan).await;
    let (origin, fleet) = (&blog.fleet.origin, &blog.fleet);
    for (path, field, sql) in [
        ("/weather/*", "degrees", "SELECT views FROM posts WHERE id = 1"),
        ("/stamped", "served_at", "SELECT slug FROM posts WHERE id = 1"),
    ] {
        let count = AtomicU64::new(0);
        origin.on(path, move |seen| {
            let body = json!({ field: count.fetch_add(1, Relaxed) }).to_string();
            reported(seen, Reply::ok(body), &report(&[sql]))
        });
    }
    blog.change("UPDATE marks SET n = 1").await;

    fleet[0].get("/stamped").await.outcome(Miss);
    for checks in [1.0, 2.0, 3.0, 3.0, 3.0] {
        fleet[0].get("/stamped").await.outcome(L1Hit);
        fleet[0].metric_is(SAME, checks).await;
    }
    assert_eq!(origin.count("/stamped"), 4);

    fleet[1].get("/weather/oslo").await.outcome(Miss);
    fleet[0].get("/weather/rome").await.outcome(Miss);
    fleet[0].get("/weather/rome").await.outcome(L1Hit);
    eventually("the field is named", async || {
        fleet[0].cli(&["shadow"]).await.stdout.contains("/degrees")
    })
    .await;
    blog.sync().await;
    for _ in 0..2 {
        fleet[1].get("/weather/oslo").await.reason(Reason::Unexplained);
    }
    fleet[0].get("/stamped").await.outcome(L1Hit);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_check_that_races_a_change_is_no_fault() {
    let blog = Blog::with(Kind::Postgres, "defaults.verify = '100%'", |plan| plan).await;
    blog.learn(&["/posts/a"]).await;
    for round in 0..100 {
        blog.application.sql(&format!("UPDATE posts SET title = '{round}' WHERE id = 1")).await;
        for _ in 0..3 {
            blog.fleet[0].get("/posts/a").await.status(200);
        }
    }
    tokio::time::sleep(millis(2500)).await;
    blog.fleet[0].get("/posts/a").await;
    blog.fleet[0].get("/posts/a").await.outcome(L1Hit);
}

#[tokio::test(flavor = "multi_thread")]
async fn neither_a_changing_error_page_nor_a_new_cookie_discredits_other_answers() {
    let blog = Blog::with(Kind::Mysql, "defaults.verify = '100%'", |plan| plan).await;
    let (sidecar, sql) = (&blog.fleet[0], report(&[&TITLE.replace("{}", "a")]));
    blog.learn(&["/posts/a", "/posts/b"]).await;
    blog.fleet.origin.reply("/posts/b", Reply::ok("second").header("set-cookie", "session=new"));
    blog.fleet.origin.on("/posts/none", move |seen| {
        reported(seen, Reply::status(404).body(seen.serial.to_string()), &sql)
    });
    eventually("both differences are found", async || {
        all([sidecar.get("/posts/b"), sidecar.get("/posts/none")]).await;
        // The other sidecar's check of its first hit may be the one that sees the cookie.
        let found = all(blog.fleet.sidecars.iter().map(|it| it.admin.get("/v1/shadow"))).await;
        let found = String::from_iter(found.iter().map(Answer::text));
        found.contains("/posts/b") && found.contains("/posts/none")
    })
    .await;
    sidecar.get("/posts/none").await.reason(Reason::Unexplained);
    sidecar.get("/posts/a").await.outcome(L1Hit);
}
