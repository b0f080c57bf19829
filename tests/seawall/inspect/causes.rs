//! Each miss names its cause, and a purged entry its purger.

use crate::support::*;

const LIKES: &str = r#"
    [[routes]]
    path = "/likes/{id}"
    invalidates = ["shop:{id}"]
"#;

fn shops_and_likes() -> String {
    format!("{SHOPS}tags = ['shop:{{id}}']\nstale = '0s'\n{LIKES}")
}

#[tokio::test]
async fn the_header_and_the_metric_agree_on_each_cause() {
    let fleet = Fleet::plan(&shops_and_likes()).relayed().start(1).await;
    let read = || fleet[0].get("/shops/1");
    read().await.outcome(Miss).cause(Cause::Cold);
    assert_eq!(read().await.hit().cache_status("cause"), None);
    fleet[0].post("/likes/1", "").await;
    fleet[0].request("HEAD", "/shops/1").await.cause(Cause::Purged);
    read().await.cause(Cause::Purged);
    fleet.clock.advance(secs(61));
    read().await.cause(Cause::Expired);

    // A purge of what had expired anyway costs no hit.
    fleet.clock.advance(secs(61));
    fleet[0].post("/likes/1", "").await;
    read().await.cause(Cause::Expired);

    fleet.redis().kill();
    fleet[0].cut_off().await;
    read().await.cause(Cause::Unconfirmed);
    for (cause, count) in [("cold", 1.0), ("purged", 2.0), ("expired", 2.0), ("unconfirmed", 1.0)] {
        assert_eq!(
            fleet[0].metric(&format!("seawall_misses_total{{cause={cause:?}}}")).await,
            count
        );
    }
    assert_eq!(fleet[0].metric(r#"seawall_purged_misses_total{kind="write"}"#).await, 2.0);
}

#[tokio::test]
async fn another_sidecar_names_the_write_also_if_only_redis_has_the_entry() {
    let mut fleet = Fleet::start(2, &shops_and_likes()).await;
    for path in ["/shops/1", "/shops/2"] {
        fleet[0].get(path).await;
    }
    eventually("Redis has both", async || fleet.redis().keys("*:e:*").await.len() == 2).await;
    fleet[1].post("/likes/1", "").await;
    fleet[1].purge(json!({ "paths": ["/shops/2"], "soft": true })).await.status(200);
    fleet.clock.advance(secs(30));
    let late = fleet.add().await;
    for sidecar in [&fleet[0], &fleet[1], &fleet[late]] {
        for (path, purger) in [("/shops/1", "POST /likes/{id}"), ("/shops/2", "a purge by hand")] {
            let ran = sidecar.cli(&["explain", path, "-H", "Host: api.test", "--json"]).await;
            let cause = &ran.json()["cause"];
            assert_eq!(cause["purged_by"], purger, "{}", ran.stdout);
            assert!((30..60).contains(&cause["purged_seconds_ago"].as_u64().unwrap()));
        }
    }
    fleet[late].get("/shops/1").await.outcome(Miss).cause(Cause::Purged);
    fleet[late].cli(&["top"]).await.says("100.0%  POST /likes/{id}");
}

#[tokio::test]
async fn the_cause_outlasts_the_sweep() {
    let brief = "[[routes]]\npath = '/brief'\nttl = '1s'\nstale = '0s'\nstale_if_error = '0s'";
    let fleet = Fleet::without_redis(&format!("{SHOPS}{brief}")).await;
    fleet.origin.reply("/brief", Reply::ok("no validator"));
    all(["/shops/1", "/shops/2", "/brief"].map(|path| fleet[0].get(path))).await;
    all(["/shops/1", "/shops/2"].map(|path| fleet[0].put(path, "new"))).await;
    tokio::time::sleep(secs(19)).await;
    fleet[0].metric_is("seawall_l1_entries", 0.0).await;

    fleet[0].cli(&["explain", "/shops/1"]).await.says("purged by PUT /shops/{id}, ");
    fleet[0].get("/shops/1").await.cause(Cause::Purged);
    fleet[0].get("/brief").await.cause(Cause::Expired);
    // Only the first of the answers that aren't stored is the write's fault.
    fleet.origin.reply("/shops/2", Reply::ok("").header("cache-control", "private"));
    for cause in [Cause::Purged, Cause::Cold] {
        fleet[0].get("/shops/2").await.reason(Reason::Private).cause(cause);
    }
}

#[tokio::test]
async fn a_writes_path_reaches_neither_redis_nor_a_metric() {
    let fleet = Fleet::start(2, ONE_LINER).await;
    fleet[0].get("/feed").await;
    fleet[0].post("/users/hedwig/7", "").await;
    fleet[0].cli(&["explain", "/feed"]).await.says("purged by POST /{*path} at /users/hedwig/*, ");
    fleet[0].get("/feed").await.cause(Cause::Purged);
    let mut seen = fleet[0].admin.get("/metrics").await.bytes.to_vec();
    fleet.redis().query::<()>(&["CONFIG", "SET", "rdbcompression", "no"]).await;
    for key in fleet.redis().keys("*").await {
        seen.extend(fleet.redis().query::<Vec<u8>>(&["DUMP", &key]).await);
    }
    assert!(!String::from_utf8_lossy(&seen).contains("hedwig"));
}

#[tokio::test]
async fn explain_lists_what_a_write_would_purge_and_purges_nothing() {
    let more = r#"
        [[routes]]
        path = "/cart"
        ttl = "1m"
        credentials = "per-user"
        [[routes]]
        path = "/clicks"
        on_write = "none"
        [[routes]]
        path = "/{*rest}"
        ttl = "1m"
    "#;
    let fleet = Fleet::without_redis(&(shops_and_likes() + more)).await;
    fleet[0].get("/shops/7").await;
    let own = "the per-user entries of these credentials";
    for (args, expected) in [
        (
            &["PUT", "/shops/7"][..],
            &["path /shops/7", "path /shops", "path /", "all below /shops/7", "tag shop:7"][..],
        ),
        (
            &["POST", "/cart", "-H", "Cookie: sid=1"],
            &["path /cart", "path /", "not-found entries below /cart", own],
        ),
        (&["POST", "/clicks"], &[]),
        (&["DELETE", "/other"], &["every entry: on_write is \"all\""]),
    ] {
        let ran = fleet[0].cli(&[&["explain", "--json", "-X"], args].concat()).await;
        assert_eq!(ran.json()["purges"], json!(expected), "{args:?}");
    }
    fleet[0].cli(&["explain", "-X", "POST", "/clicks"]).await.says("purges       nothing");
    fleet[0].get("/shops/7").await.hit();
}
