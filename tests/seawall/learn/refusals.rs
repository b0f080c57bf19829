//! An answer whose inputs aren't known is passed on and not stored, and no report gets out.

use super::blog::Blog;
use crate::support::{
    application::{REPORT_KEY, report, reported},
    database::Kind,
    *,
};

const READ: &str = "SELECT title FROM posts WHERE id = 1";

#[tokio::test(flavor = "multi_thread")]
async fn what_is_not_known_is_not_stored() {
    let blog = Blog::with(Kind::Postgres, "", Plan::processes).await;
    blog.change("CREATE TABLE unpublished (id INT)").await;
    blog.learn(&["/count"]).await;
    let (origin, sidecar) = (&blog.fleet.origin, &blog.fleet[0]);
    let incomplete = json!({ "v": 1, "complete": false, "reason": "cache", "statements": [] });
    let with = |field: &str, value: &str| {
        let mut report = report(&[READ]);
        report[field] = value.into();
        report
    };
    let ids = Vec::from_iter((0..200).map(|id| id.to_string())).join(",");
    let many_keys = format!("SELECT title FROM posts WHERE id IN ({ids})");
    let cases = [
        (incomplete, Some(Reason::IncompleteReport)),
        (json!({ "v": 2 }), Some(Reason::BadReport)),
        (with("id", "0123456789abcdef"), Some(Reason::BadReport)),
        (with("database", "staging"), Some(Reason::IncompleteReport)),
        (with("database", "postgres"), None),
        (report(&[many_keys.as_str(); 300]), Some(Reason::BadReport)),
        (report(&[]), Some(Reason::NoTable)),
        (report(&["BEGIN", "SELECT now()", "COMMIT"]), Some(Reason::NoTable)),
        (report(&[READ, "DELETE FROM likes"]), Some(Reason::Statement)),
        (report(&[READ, "SELEKT 'secret-value'"]), Some(Reason::Statement)),
        (report(&[READ, "SELECT * FROM unpublished"]), Some(Reason::Statement)),
        (report(&["SELECT random() FROM posts"]), Some(Reason::Statement)),
        (report(&["BEGIN", "SELECT now() FROM posts WHERE slug = 'secret-value'", "COMMIT"]), None),
    ];
    for (index, (report, reason)) in cases.into_iter().enumerate() {
        let path = format!("/cases/{index}");
        origin.on(&path, move |seen| reported(seen, Reply::ok("answer"), &report));
        sidecar.get(&path).await.body("answer").no_header("seawall-reads");
        let again = sidecar.get(&path).await;
        again.body("answer").no_header("seawall-reads");
        assert_eq!((again.why(), again.served() == L1Hit), (reason, reason.is_none()), "{path}");
    }
    origin.reply("/none", Reply::ok("answer"));
    sidecar.get("/none").await.body("answer").reason(Reason::NoReport);
    origin.reply("/garbled", Reply::ok("answer").header("seawall-reads", "not base64"));
    sidecar.get("/garbled").await.body("answer").reason(Reason::BadReport);

    let log = sidecar.process().logs();
    assert!(log.contains("unpublished") && log.contains("ALTER PUBLICATION"), "{log}");
    let metrics = sidecar.admin.get("/metrics").await.text();
    let mut seen = [log, metrics, sidecar.admin.get("/v1/top").await.text()].concat().into_bytes();
    for key in blog.fleet.redis().keys("*").await {
        seen.extend(blog.fleet.redis().query::<Vec<u8>>(&["DUMP", &key]).await);
    }
    let seen = String::from_utf8_lossy(&seen).to_lowercase();
    for secret in ["secret-value", REPORT_KEY, "seawall-reads"] {
        assert!(!seen.contains(secret), "{secret}");
    }
}

#[tokio::test]
async fn a_client_can_neither_ask_for_a_report_nor_get_one() {
    let fleet = Fleet::without_redis(SHOPS).await;
    fleet
        .origin
        .reply("*", Reply::ok("").header("seawall-reads", "x").header("seawall-report", "x"));
    let client = fleet[0].with("Seawall-Report", REPORT_KEY).with("Seawall-Reads", "x");
    for call in [client.get("/shops/1"), client.get("/unrouted"), client.post("/shops/1", "")] {
        call.await.status(200).no_header("seawall-reads").no_header("seawall-report");
        let seen = fleet.origin.last("*");
        assert_eq!((seen.header("seawall-report"), seen.header("seawall-reads")), (None, None));
    }
}

#[tokio::test]
async fn nothing_is_stored_while_the_database_cannot_be_followed() {
    let nowhere = Port::reserve();
    let fleet = Fleet::without_redis(&format!(
        "changes = {{ postgres = {:?}, report_key = {REPORT_KEY:?} }}
        defaults = {{ ttl = '10m', learn = true }}",
        Kind::Postgres.url_at(nowhere.addr())
    ))
    .await;
    fleet.origin.on("*", |seen| reported(seen, Reply::ok("answer"), &report(&[READ])));
    for _ in 0..2 {
        fleet[0].get("/posts/a").await.body("answer").reason(Reason::FeedDown);
    }
}
