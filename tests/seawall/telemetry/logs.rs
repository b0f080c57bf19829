//! What is written to standard error, and what never is.

use serde_json::Value;

use crate::support::*;

async fn process(settings: &str) -> Fleet {
    Fleet::one_process(&format!("{settings}\n{SHOPS}")).await
}

/// All of it, since the sidecar has ended.
async fn whole_log(sidecar: &Sidecar) -> String {
    sidecar.drain().await;
    sidecar.process().logs()
}

#[tokio::test]
async fn by_default_requests_write_nothing() {
    let fleet = process("").await;
    all([fleet[0].get("/shops/1"), fleet[0].get("/elsewhere"), fleet[0].put("/shops/1", "")]).await;
    let log = whole_log(&fleet[0]).await;
    assert_eq!(log.lines().count(), 2, "{log}");
    assert!(log.contains("INFO listening public=") && log.contains("INFO draining"), "{log}");
}

#[tokio::test]
async fn the_access_log_has_a_line_for_each_request_in_the_headers_words() {
    let fleet = process("log.access = true").await;
    fleet[0].get("/shops/1?page=2").await.outcome(Miss);
    fleet[0].get("/shops/1?page=2").await.outcome(L1Hit);
    fleet[0].delete("/shops/1").await.reason(Reason::Write);
    let log = whole_log(&fleet[0]).await;
    let lines: Vec<_> = log.lines().filter(|line| line.contains(" request ")).collect();
    let expected = [
        r#"peer=127.0.0.1 method=GET url=/shops/1?page=2 status=200 route="/shops/{id}" outcome="miss" cause="cold" micros="#,
        r#"outcome="l1_hit" micros="#,
        r#"method=DELETE url=/shops/1 status=204 route="/shops/{id}" outcome="bypass" reason="write""#,
    ];
    assert_eq!(lines.len(), expected.len(), "{log}");
    assert!(lines.iter().zip(expected).all(|(line, part)| line.contains(part)), "{log}");
}

#[tokio::test]
async fn every_json_line_is_an_object_with_its_fields_at_the_top() {
    let fleet = process("log = { format = 'json', access = true }").await;
    fleet[0].get("/shops/1").header("authorization", "ann").await;
    std::fs::write(fleet[0].config_path(), "two\nlines").unwrap();
    fleet[0].process().sighup();
    fleet[0].process().logged("the reload failed").await;

    let log = whole_log(&fleet[0]).await;
    let lines: Vec<Value> = log.lines().map(|it| serde_json::from_str(it).expect(it)).collect();
    assert!(lines.iter().all(|line| line["timestamp"].is_string() && line["level"].is_string()));
    let request = lines.iter().find(|line| line["message"] == "request").expect(&log);
    let fields = ["url", "status", "route", "outcome", "reason"].map(|name| &request[name]);
    assert_eq!(json!(fields), json!(["/shops/1", 200, "/shops/{id}", "bypass", "credentials"]));
}

#[tokio::test]
async fn credentials_and_control_characters_never_reach_the_log_or_a_metric() {
    for format in ["text", "json"] {
        let settings = format!(
            "log = {{ level = 'debug', access = true, format = '{format}' }}
             admin.token = 'hunter2'
             auth.path = '/me'
             defaults = {{ credentials = 'authenticated', verify = '100%' }}"
        );
        let fleet = process(&settings).await;
        fleet.origin.reply("/me", json!({ "id": 7 }));
        let user = fleet[0].with("authorization", "Bearer hunter2").with("cookie", "sid=hunter2");
        let url = "/shops/1;jsessionid=hunter2?access_token=hunter2&code=hunter2&API%5FKEY=hunter2";
        for reply in [Reply::ok("{}").header("set-cookie", "a=hunter2"), Reply::raw("hunter2\x1b")]
        {
            fleet.origin.reply("/shops/*", reply);
            all([user.get(url), user.post(url, "password=hunter2")]).await;
        }
        fleet[0].admin.get("/v1/top").header("authorization", "Bearer hunter2x").await.status(401);
        for target in [
            "/a\u{9b}2J\u{85}b\u{2028}c",
            "/a\x1b[2J",
            "/a\rb",
            "/a%0a%1b[2J",
            "http://ann:hunter2@api.test/a",
        ] {
            let mut wire = fleet[0].wire().await;
            wire.send(format!("GET {target} HTTP/1.1\r\nhost: api.test\r\n\r\n")).await;
            wire.read_head().await;
        }
        fleet.origin.stop().await;
        user.get(url).await.status(502);
        std::fs::write(fleet[0].config_path(), "\"\\u001b[2J\\n\" = '\u{9b}'").unwrap();
        fleet[0].process().sighup();
        fleet[0].process().logged("the reload failed").await;

        assert!(!fleet[0].metrics().await.0.contains("hunter2"));
        let log = whole_log(&fleet[0]).await;
        assert!(log.contains("access_token=***") && log.contains("/a%0a%1b[2J"), "{log}");
        assert!(!log.contains("hunter2"), "{log}");
        assert!(
            !log.contains(|c: char| (c.is_control() && c != '\n') || c == '\u{2028}'),
            "{log:?}"
        );
        assert!(log.lines().all(|line| line.starts_with(['2', '{'])), "{log}");
    }
}

#[tokio::test]
async fn trace_headers_reach_the_origin_unchanged_and_split_nothing() {
    let fleet = Fleet::without_redis(SHOPS).await;
    let parent =
        |span: u8| format!("00-0af7651916cd43dd8448eb211c80319c-b7ad6b71692033{span:02}-01");
    let traced = |span| fleet[0].with("traceparent", parent(span)).with("tracestate", "a=1");
    traced(1).get("/shops/1").await.outcome(Miss);
    traced(9).get("/shops/1").await.outcome(L1Hit);
    fleet.clock.advance(secs(61));
    traced(2).get("/shops/1").await.outcome(Stale);
    fleet.origin.reached("/shops/1", 2).await;
    traced(3).get("/elsewhere").await.outcome(Bypass);
    traced(4).put("/shops/1", "new").await;

    let seen = fleet.origin.seen("*");
    let parents: Vec<_> = seen.iter().filter_map(|seen| seen.header("traceparent")).collect();
    assert_eq!(parents, [1, 2, 3, 4].map(parent));
    assert!(seen.iter().all(|seen| seen.header("tracestate") == Some("a=1")));
}

#[tokio::test]
async fn the_debug_level_tells_each_requests_story() {
    let fleet = Fleet::plan(&format!("log.level = 'debug'\n{SHOPS}")).processes().start(1).await;
    fleet[0].get("/shops/1").await.outcome(Miss);
    fleet[0].put("/shops/2", "").await.status(200);
    fleet.origin.stop().await;
    fleet[0].get("/shops/3").await.status(502);

    let stories = [
        ("/shops/1", &["plan=miss", "fill{", "origin{", "result=fetched", "outcome=miss"][..]),
        ("/shops/2", &["plan=write", "origin{", "publish{", "Applied", "reason=\"write\""]),
        ("/shops/3", &["Connection refused", "reason=\"origin_down\""]),
    ];
    for (url, steps) in stories {
        eventually(&format!("the log has {steps:?} for {url}"), async || {
            let log = fleet[0].process().logs();
            let story: String = log.lines().filter(|line| line.contains(url)).collect();
            steps.iter().try_fold(&*story, |rest, step| Some(rest.split_once(step)?.1)).is_some()
        })
        .await;
    }
}

#[tokio::test]
async fn the_cause_of_a_502_is_logged_once() {
    let origin = peers::Service::start_with(
        Some(Certificates::issue_for("localhost").acceptor(&[])),
        async |_| hyper::Response::new(seawall::internals::Body::empty()),
    )
    .await;
    let fleet = process(&format!("origin.url = 'https://{}'", origin.addr)).await;
    for path in ["/shops/1", "/shops/2", "/unrouted"] {
        fleet[0].get(path).await.status(502);
    }
    assert_eq!(whole_log(&fleet[0]).await.matches("invalid peer certificate").count(), 1);
}
