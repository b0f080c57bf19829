use super::*;

const PAGE: &str = r#"
    auth.path = "/me"
    server.cors_origins = ["https://blog.test"]
    defaults.ttl = "60s"

    [[routes]]
    path = "/blogs/{id}"
    credentials = "strip"

    [[routes]]
    path = "/comments/{id}"
    params.id = { type = "integer", max = 99 }

    [[routes]]
    path = "/pages/{id}"
    params.id = { type = "integer" }
    compose.blog = { get = "/blogs/{id}" }
    compose.comments = { get = "/comments/{id}", fallback = [] }
    compose.views = { counter = "views", id = "{id}", fallback = "?" }
    compose.likes = { count = "likes", id = "{id}", fallback = "?" }
    compose.liked = { set = "likes", id = "{id}", member = "{user}", fallback = false }

    [[routes]]
    path = "/home"
    compose.me = { get = "/users/{user}" }
    compose.feed = { list = "feed", id = "{user}", limit = 1 }
    compose.first = { get = "/pages/1" }
"#;

const BLOG: &str = r#"{"z": 12345678901234567890123, "a": 1.10}"#;

async fn blog() -> Fleet {
    let (fleet, _) = start(1, PAGE).await;
    fleet.origin.reply("GET /blogs/*", BLOG);
    fleet.origin.reply("GET /comments/*", r#"["hello"]"#);
    fleet.origin.on("/me", |seen| match seen.header("authorization") {
        Some(token) if token.starts_with("Bearer u") => Reply::from(json!({ "id": token[7..] })),
        _ => Reply::status(401),
    });
    fleet
}

fn user(fleet: &Fleet, name: &str) -> Client {
    fleet[0].with("authorization", format!("Bearer {name}"))
}

#[tokio::test]
async fn parts_run_at_once_and_are_spliced_as_bytes() {
    let fleet = blog().await;
    let gates = ["/blogs/7", "/comments/7", "/internal/views/7", "/internal/likes/7"]
        .map(|path| fleet.origin.hold(path));
    let page = fleet[0].spawn_get("/pages/7");
    for gate in &gates {
        gate.reached().await;
    }
    drop(gates);

    let body =
        format!(r#"{{"blog":{BLOG},"comments":["hello"],"liked":false,"likes":0,"views":100}}"#);
    let page = page.await;
    page.status(200).body(&body).outcome(Bypass).reason(Reason::Composed);
    page.header("cache-control", "no-store").header("seawall-fallback", "liked");
    fleet[0].head("/pages/7").await.body("").header("content-length", &body.len().to_string());
    assert_eq!(fleet[0].metric("seawall_requests_total").await, 2.0);
    assert_eq!(fleet.origin.count("/pages/*"), 0);
}

#[tokio::test]
async fn no_id_takes_a_client_to_a_load_path_that_is_not_its_own() {
    let page = "[sets.fans]
        load = '/likers/{id}/all'
        [[routes]]
        path = '/internal/feeds/{id}/about'
        [[routes]]
        path = '/stars/{file}'
        compose.is_liked = { set = 'likes', id = '1', member = '{file}' }
        [[routes]]
        path = '/authors/{id}'
        compose.feed = { list = 'feed', id = '{id}' }";
    let (fleet, _) = start(1, page).await;
    for path in [
        "/internal/feeds/acme%2F7",
        "/internal/feeds/acme%252f7",
        "/internal/feeds/acme/7",
        "/internal/feeds/DOMAIN%5Cann",
        "/internal%2Ffeeds/DOMAIN%5Cann",
        "/internal/feeds/a%2Fb;v=1",
        "/internal/feeds/;x",
        "/internal/feeds/\\",
        "/internal/feeds/7/.../...",
        "/internal;a%2Fb/feeds/%3Bx",
        "/internal/feeds/7%2F..",
        "/internal/x/..;/feeds/7%2F..%2F..",
        "/likers/acme/7/all.json",
        "/likers/DOMAIN%5Cann%2Fall",
        "/likers/7;a%2Fall",
        "/likers%2F7/all%3Bx%252Fy",
    ] {
        fleet[0].get(path).await.status(404).reason(Reason::Internal);
    }
    fleet[0].get("/authors/..%2Flikes%2F7").await.status(400);
    assert_eq!(fleet.origin.count("/internal/*"), 0);
    fleet[0].get("/authors/acme%2F7").await.status(200);
    fleet[0].get("/stars/.%2FREADME").await.status(200);

    for path in [
        "/internal/feeds;jsessionid=1",
        "/internal/feeds/caf%C3%A9/about",
        "/likers/all",
        "/likers/a%2Fb/some",
        "/v2/likers/a%2Fb/all",
    ] {
        assert_ne!(fleet[0].get(path).await.why(), Some(Reason::Internal), "{path}");
    }
}

#[tokio::test]
async fn a_write_to_one_part_leaves_the_others_cached() {
    let fleet = blog().await;
    fleet[0].get("/pages/7").await.status(200);
    fleet[0].get("/blogs/7").await.outcome(L1Hit);
    fleet.origin.reply("GET /comments/7", r#"["new"]"#);
    fleet[0].put("/comments/7", "new").await;
    fleet[0].add("7", 1).await.status(200);

    let page = fleet[0].get("/pages/7").await.json();
    assert_eq!([&page["comments"][0], &page["views"]], [&json!("new"), &json!(101)]);
    assert_eq!(fleet.origin.count("/blogs/7"), 1);
}

#[tokio::test]
async fn two_users_never_see_each_others_flags_or_private_parts() {
    let fleet = blog().await;
    fleet.origin.on("/comments/7", |seen| json!(seen.header("authorization")));
    fleet[0].ok("PUT", "sets/likes/7/u1").await;
    let names = ["u1", "u2", "junk"].repeat(10);
    let pages = all(names.iter().map(|name| user(&fleet, name).get("/pages/7?user=u1"))).await;
    for (name, page) in names.iter().zip(pages) {
        assert_eq!(page.json()["liked"], *name == "u1");
        assert_eq!(page.json()["comments"], format!("Bearer {name}"));
        assert_eq!(page.value("seawall-fallback").is_some(), *name == "junk");
    }
    let stranger = fleet[0].get("/pages/7?user=u1").header("x-forwarded-user", "u1").await.json();
    assert_eq!([&stranger["liked"], &stranger["comments"]], [&json!(false), &Value::Null]);
    assert_eq!(fleet.origin.last("/blogs/7").header("authorization"), None);
}

#[tokio::test]
async fn the_callers_conditions_range_and_codings_do_not_reach_a_part() {
    let fleet = blog().await;
    let long = json!("words ".repeat(1000));
    fleet.origin.reply("GET /blogs/7", Reply::from(long.clone()).header("etag", "\"v1\""));
    let headers = [
        ("if-none-match", "*"),
        ("if-match", "\"x\""),
        ("range", "bytes=0-1"),
        ("accept-encoding", "gzip, br"),
        ("accept", "text/html,*/*"),
    ];
    for (name, value) in headers {
        let page = user(&fleet, "u1").get("/pages/7").header(name, value).await;
        assert_eq!(page.status(200).no_header("seawall-fallback").json()["blog"], long);
        assert_ne!(fleet.origin.last("/comments/7").header(name), Some(value));
    }
}

#[tokio::test]
async fn a_part_that_fails_falls_back_or_else_fails_the_page() {
    let fleet = blog().await;
    let (client, mut id) = (user(&fleet, "u1"), 0);
    let too_large = json!("x".repeat(1 << 20));
    for (reply, status) in [
        (Reply::status(404), 404),
        (Reply::status(403), 403),
        (Reply::status(500), 502),
        (Reply::status(302).header("location", "/login"), 502),
        (Reply::hang_up(), 502),
        (Reply::ok("<html>"), 502),
        (Reply::ok(r#"1, "liked": true"#), 502),
        (Reply::ok("123").cut_after(2), 502),
        (too_large.into(), 502),
    ] {
        id += 2;
        fleet.origin.reply(&format!("/comments/{id}"), reply.clone());
        let page = client.get(&format!("/pages/{id}")).await;
        assert_eq!(page.header("seawall-fallback", "comments").json()["comments"], json!([]));
        fleet.origin.reply(&format!("/blogs/{}", id + 1), reply);
        client.get(&format!("/pages/{}", id + 1)).await.status(status).body_has("part blog");
    }
    assert_eq!(fleet[0].metric("seawall_page_fallbacks_total").await, 9.0);
}

#[tokio::test]
async fn a_date_or_time_in_a_fallback_becomes_a_string() {
    let page = r#"
        [[routes]]
        path = "/page"
        compose.day = { get = "/gone", fallback = 2031-02-03 }
        compose.more = { get = "/gone", fallback = { at = [07:32:00, 2031-02-03T07:32:00Z], n = 1.5, none = {} } }
    "#;
    let fleet = Fleet::without_redis(page).await;
    fleet.origin.reply("/gone", 404);
    let more = json!({ "at": ["07:32:00", "2031-02-03T07:32:00Z"], "n": 1.5, "none": {} });
    assert_eq!(fleet[0].get("/page").await.json(), json!({ "day": "2031-02-03", "more": more }));
}

#[tokio::test]
async fn with_redis_down_a_page_uses_its_fallbacks() {
    let fleet = blog().await;
    fleet.redis().kill();
    let page = user(&fleet, "u1").get("/pages/7").await;
    page.status(200).header("seawall-fallback", "liked, likes, views").body_has(BLOG);
    assert_eq!(page.json()["views"], "?");
    user(&fleet, "u1").get("/home").await.status(503).body_has("part feed: it is unavailable");
}

#[tokio::test]
async fn a_late_part_is_left_behind_and_still_fills_its_cache() {
    let page = r#"
        [[routes]]
        path = "/page"
        compose.late = { get = "/shops/1", timeout = "50ms", fallback = {} }
        [[routes]]
        path = "/strict"
        timeout = "50ms"
        compose.late.get = "/shops/1"
    "#;
    let fleet = Fleet::without_redis(&format!("{page}{SHOPS}")).await;
    let slow = fleet.origin.hold("/shops/1");
    fleet[0].get("/page").await.body(r#"{"late":{}}"#).header("seawall-fallback", "late");
    fleet[0].get("/strict").await.status(504);
    slow.reached().await;
    slow.reply("1");
    eventually("it is stored", async || fleet[0].get("/page").await.text() == r#"{"late":1}"#)
        .await;
    assert_eq!(fleet.origin.count("/shops/1"), 1);
}

#[tokio::test]
async fn the_guards_of_the_page_and_of_each_part_apply() {
    let fleet = blog().await;
    fleet[0].get("/pages/x").await.status(400).reason(Reason::Parameter);
    assert_eq!(fleet.origin.count("*"), 0);
    user(&fleet, "u1").get("/pages/100").await.header("seawall-fallback", "comments");
    assert_eq!(fleet.origin.count("/comments/100"), 0);

    let guarded = r#"
        filters.blogs = { source = "/ids", probe = "0/s" }
        [[routes]]
        path = "/pages/{id}"
        exists = { filter = "blogs", id = "{id}" }
        limit = { rate = "2/h", by = "route" }
        compose.views = { counter = "views", id = "{id}" }
        [[routes]]
        path = "/any/{first}/{second}"
        compose.it.get = "/{first}/{second}/{second}"
    "#;
    fleet.origin.reply("/ids", "[7]");
    fleet[0].reload(&merge(&[LAYERS, guarded])).await.unwrap();
    fleet[0].metric_is("seawall_filter_ready", 1.0).await;
    fleet[0].get("/pages/7").await.body(r#"{"views":100}"#);
    fleet[0].get("/pages/8").await.status(404).reason(Reason::Filter);
    fleet[0].get("/pages/7").await.status(429);
    assert_eq!(fleet.origin.count("/internal/views/8"), 0);

    // Values that lead a part to an internal path, or round in a circle.
    fleet[0].get("/any/internal/views").await.status(404).reason(Reason::Internal);
    fleet[0].get("/any/any/any").await.status(508);
}

#[tokio::test]
async fn a_page_may_hold_a_list_and_another_page_and_need_a_user() {
    let fleet = blog().await;
    fleet[0].get("/home").await.status(401).reason(Reason::Unauthenticated);

    fleet.origin.reply("/users/u1", Reply::status(204));
    fleet.origin.reply("/comments/1", 500);
    fleet.origin.reply(
        "/internal/feeds/u1",
        json!([{ "member": 1, "score": 1 }, { "member": 2, "score": 2 }]),
    );
    let home = user(&fleet, "u1").get("/home").await;
    let home = home.status(200).header("seawall-fallback", "first.comments").json();
    assert_eq!([&home["me"], &home["first"]["views"]], [&Value::Null, &json!(100)]);
    assert_eq!(home["feed"], fleet[0].read("lists/feed/u1?limit=1").await);
}

#[tokio::test]
async fn a_failed_auth_check_is_a_fault_of_the_origin_and_not_of_the_caller() {
    let fleet = blog().await;
    user(&fleet, "junk").get("/home").await.status(401);
    let counted = async || fleet[0].metric("seawall_page_fallbacks_total").await;
    for failure in [Reply::status(500), Reply::status(429), Reply::hang_up()] {
        fleet.origin.reply("/me", failure);
        user(&fleet, "u1").get("/home").await.status(502).body_has("who the user is");
    }
    let before = counted().await;
    user(&fleet, "u1").get("/pages/7").await.status(200).header("seawall-fallback", "liked");
    assert_eq!(counted().await, before + 1.0);
    fleet[0].get("/home").await.status(401);
}

#[tokio::test]
async fn only_listed_sites_may_read_a_page() {
    let fleet = blog().await;
    let preflight = |site| {
        let call = fleet[0].request("OPTIONS", "/pages/7").header("origin", site);
        call.header("access-control-request-method", "GET")
            .header("access-control-request-headers", "authorization")
    };
    let allowed = preflight("https://blog.test").await;
    allowed.status(204).header("access-control-allow-origin", "https://blog.test");
    allowed.header("access-control-allow-headers", "authorization");
    preflight("https://other.test")
        .await
        .no_header("access-control-allow-origin")
        .no_header("access-control-allow-headers");
    assert_eq!(fleet.origin.count("*"), 0);

    let page = fleet[0].get("/pages/7").header("origin", "https://blog.test").await;
    page.header("access-control-allow-origin", "https://blog.test").header("vary", "Origin");
    assert!(page.value("access-control-expose-headers").unwrap().contains("Seawall-Fallback"));
    fleet[0]
        .get("/pages/7")
        .header("origin", "https://other.test")
        .await
        .no_header("access-control-allow-origin");
}
