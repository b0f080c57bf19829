//! `seawall warm`.

use std::io::Write;

use crate::support::*;

async fn warm(sidecar: &Sidecar, urls: impl AsRef<[u8]>, args: &[&str]) -> Ran {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, urls).unwrap();
    sidecar.cli(&[&["warm", file.path().to_str().unwrap()], args].concat()).await
}

#[tokio::test]
async fn each_routes_usual_clients_hit_what_was_warmed() {
    let fleet = Fleet::without_redis(&format!("{SHOPS}[[routes]]\npath = '/news/{{id}}'")).await;
    let news = Reply::ok("{}").header("cache-control", "max-age=60");
    fleet.origin.reply("/news/*", news.header("vary", "accept-language"));
    let app = fleet[0].with("accept", "application/json").with("x-tenant", "acme");
    let browser = fleet[0].with("accept-language", "nb").with("x-forwarded-proto", "https");
    fleet[0].get("/shops/0").header("x-tenant", "rare").await;
    for _ in 0..3 {
        all([app.get("/shops/0"), browser.get("/news/0")]).await;
    }
    fleet[0].get("/shops/0").header("x-tenant", "rarer").await;
    fleet[0].reload(&format!("{SHOPS}[[routes]]\npath = '/news/{{id}}'")).await.unwrap();

    let urls = "/shops/0\n/shops/1\nhttps://API.test:443/shops/2?a=1#top\n/shops/café\n/news/1\n";
    warm(&fleet[0], urls, &[]).await.succeeds().says("4 fetched, 1 already cached, 0 failed");
    assert_eq!(fleet[0].metric("seawall_requests_total").await, 8.0, "only clients count");
    for url in ["/shops/1", "/shops/2?a=1", "/shops/caf%C3%A9"] {
        app.get(url).await.outcome(L1Hit);
    }
    browser.get("/news/1").await.outcome(L1Hit);
}

#[tokio::test]
async fn it_never_sends_a_clients_credentials() {
    let fleet = Fleet::without_redis(&format!("{SHOPS}credentials = 'strip'")).await;
    fleet.origin.reply("/shops/*", Reply::ok("{}").header("vary", "authorization, cookie"));
    let ann = fleet[0].with("authorization", "ann").with("cookie", "sid=1").with("x-api-key", "k");
    ann.get("/shops/0").await.outcome(Miss);
    // From here on, the route would pass credentials to the origin.
    fleet[0].reload(&format!("{SHOPS}credentials = 'per-user'")).await.unwrap();

    warm(&fleet[0], "/shops/1", &[]).await.succeeds();
    let seen = fleet.origin.last("/shops/1");
    assert_eq!(["authorization", "cookie", "x-api-key"].map(|name| seen.header(name)), [None; 3]);
}

#[tokio::test]
async fn on_a_new_sidecar_it_asks_for_headers_and_then_uses_just_those() {
    let fleet = Fleet::without_redis(SHOPS).await;
    for args in [&[][..], &["-H", "Accept: text/csv"]] {
        warm(&fleet[0], "/shops/1", args).await.fails().says("/shops/{id}: give them with -H");
    }
    assert_eq!(fleet.origin.count("*"), 0);

    let headers = ["-H", "Host: api.test", "-H", "Accept: text/csv"];
    warm(&fleet[0], "/shops/1", &headers).await.succeeds();
    warm(&fleet[0], "/shops/2", &[]).await.fails().says("give them with -H");
    fleet[0].get("/shops/1").header("accept", "text/csv").await.outcome(L1Hit);

    let ran = warm(&fleet[0], "/shops/3", &["-H", "Accept: text/html"]).await;
    ran.succeeds()
        .says("Most clients of /shops/{id} won't hit these entries. They differ in: accept");
}

#[tokio::test]
async fn bad_lines_are_reported_by_number_and_the_rest_is_warmed() {
    let fleet = Fleet::without_redis(&format!("{SHOPS}params.id = {{ type = 'integer' }}")).await;
    fleet[0].get("/shops/0").await;
    fleet.origin.reply("/shops/4", 404);
    fleet.origin.reply("/shops/5", 500);
    fleet.origin.reply("/shops/6", Reply::ok("{}").header("cache-control", "private"));
    let lines = [
        ("hunter2", "write a URL as"),
        ("/shops/\x1b[2J", "control characters"),
        ("/shops/1 /shops/2", "spaces"),
        ("/shops/4", "the origin answered 404"),
        ("/shops/5", "the origin answered 500"),
        ("/shops/6", "override_private"),
        ("/shops/x", "refused (parameter)"),
        ("/shops/8?api_key=hunter2", "bypass (credentials)"),
        ("/elsewhere", "no_route"),
        (&format!("/{}", "a".repeat(20_000)), "at most 16 KiB"),
        (&format!("/{}", "a".repeat(2_000_000)), "at most 16 KiB"),
    ];
    let urls = lines.map(|(line, _)| line).join("\n") + "\n/shops/7";

    let ran = warm(&fleet[0], &urls, &[]).await;
    ran.fails().says("1 fetched, 0 already cached, 11 failed");
    ran.never_says("hunter2").never_says("\x1b");
    let failures = &warm(&fleet[0], &urls, &["--json"]).await.fails().json()["failures"];
    for (index, (_, cause)) in lines.iter().enumerate() {
        let start = format!("line {}: ", index + 1);
        let said = ran.stderr.lines().find(|line| line.starts_with(&start));
        assert!(said.is_some_and(|line| line.contains(cause)), "{start}{cause}: {}", ran.stderr);
        assert_eq!(failures[index]["line"], index + 1);
    }
    fleet[0].get("/shops/7").await.outcome(L1Hit);
    assert_eq!(fleet.origin.count("/elsewhere"), 0);
}

#[tokio::test]
async fn a_file_is_read_as_people_save_it_or_refused_with_the_cause() {
    let fleet = Fleet::without_redis(SHOPS).await;
    fleet[0].get("/shops/0").await;
    let saved = "\u{feff}/shops/1\r\n\r\n# the rest\r  /shops/2\t \r\nHTTP://api.test/shops/3";
    warm(&fleet[0], saved, &[]).await.succeeds().says("3 fetched");
    for id in 1..=3 {
        fleet[0].get(&format!("/shops/{id}")).await.outcome(L1Hit);
    }
    warm(&fleet[0], "\n# nothing\n", &[]).await.fails().says("has no URLs");
    warm(&fleet[0], b"\xff\xfe/\0", &[]).await.fails().says("UTF-8");
    warm(&fleet[0], "/shops/4", &["-H", "hunter2"]).await.fails().says("header 1 is malformed");
    fleet[0].cli(&["warm", "no-such-file"]).await.fails().says("no-such-file");
}

#[tokio::test]
async fn concurrency_is_bounded() {
    let fleet = Fleet::without_redis(SHOPS).await;
    fleet[0].get("/shops/0").await;
    let gate = fleet.origin.hold_all("/shops/*");
    let urls: String = (1..=40).map(|id| format!("/shops/{id}\n")).collect();
    let (ran, ()) = tokio::join!(warm(&fleet[0], urls, &["--concurrency", "3"]), async {
        gate.reached_by(3).await;
        fleet.origin.reply("/shops/*", Reply::ok("{}").after(millis(5)));
        gate.release();
    });
    ran.succeeds().says("40 fetched");
    assert_eq!(fleet.origin.peak(), 3);
}

#[tokio::test]
async fn the_endpoint_sends_no_write_and_reaches_no_internal_path() {
    let toml = "filters.shops.source = '/internal/ids'\n[[routes]]\npath = '/{*all}'\nttl = '1m'";
    let fleet = Fleet::without_redis(toml).await;
    let call = |asked| fleet[0].admin.request("POST", "/v1/warm").json(asked);
    let headers = ["host: api.test", "seawall-internal: 1", "x-forwarded-for: 10.0.0.1"];
    call(json!({ "url": "/shops/1", "method": "DELETE", "headers": headers })).await.status(400);
    let internal = call(json!({ "url": "/internal/ids", "headers": headers })).await;
    assert_eq!(internal.json()["reason"], "internal");
    call(json!({ "url": "/shops/1", "headers": headers })).await.status(200);
    assert_eq!(fleet.origin.count("/shops/1"), 1);
    assert_eq!(fleet.origin.last("/shops/1").header("seawall-internal"), None);
}

#[tokio::test]
async fn a_gzipped_log_warms_each_successful_get_once_and_the_commonest_first() {
    let fleet = Fleet::without_redis(SHOPS).await;
    fleet[0].get("/shops/0").await;
    let mut log = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    log.write_all(b"nginx: starting \xff\n").unwrap();
    for request in ["GET /shops/1", "GET /shops/2", "PUT /shops/3", "GET /shops/2", "GET /logout"] {
        let line =
            format!(r#"::1 - - [10/Oct/2026:13:55:36 +0000] "{request} HTTP/1.1" 200 5 "-" "-""#);
        writeln!(log, "{line}").unwrap();
    }
    let ran = warm(&fleet[0], log.finish().unwrap(), &["--concurrency", "1"]).await;
    ran.succeeds().says("2 fetched, 0 already cached, 0 failed").says("2 lines skipped");
    ran.says("1 not cacheable: bypass (no_route)");
    assert_eq!((fleet.origin.count("*"), &*fleet.origin.last("*").target), (3, "/shops/1"));
}

#[tokio::test]
async fn a_sitemap_is_warmed_and_another_document_gets_one_message() {
    let fleet = Fleet::without_redis(SHOPS).await;
    let page = |id| format!("<url><loc>https://api.test/shops/{id}</loc></url>\n");
    let sitemap = format!("<urlset>{}</urlset>", String::from_iter((1..=50).map(page)));
    let ran = warm(&fleet[0], &sitemap, &[]).await;
    assert_eq!(ran.fails().says("50 failed").stderr.matches("give them with -H").count(), 10);
    fleet[0].get("/shops/0").await;
    warm(&fleet[0], &sitemap, &[]).await.succeeds().says("50 fetched");
    fleet[0].get("/shops/50").await.outcome(L1Hit);
    for (text, cause) in [
        ("<sitemapindex><sitemap/></sitemapindex>", "an index of sitemaps"),
        ("[\n  {\n", "one object a line"),
        ("<html></html>", "no sitemap"),
        (&sitemap[..100], "no well-formed sitemap"),
    ] {
        warm(&fleet[0], text, &[]).await.fails().says(cause);
    }
}
