use super::report;
use crate::support::*;

const SHADOW: &str = r#"
    [[routes]]
    path = "/shops/{id}"
    ttl = "60s"
    shadow = true
"#;

/// Notes are taken after the answer, so each read waits for its own.
async fn read(sidecar: &Sidecar, call: Call) -> Answer {
    let noted = sidecar.metric("seawall_shadow_requests_total").await;
    let answer = call.await;
    answer.outcome(Bypass).reason(Reason::Shadow);
    sidecar.metric_is("seawall_shadow_requests_total", noted + 1.0).await;
    answer
}

#[tokio::test]
async fn the_origin_answers_all_and_the_report_has_the_fleets_hit_rate() {
    let fleet = Fleet::start(2, SHADOW).await;
    for sidecar in [&fleet[0], &fleet[0], &fleet[0], &fleet[0], &fleet[1]] {
        read(sidecar, sidecar.get("/shops/1")).await.status(200);
    }
    assert_eq!(fleet.origin.count("/shops/1"), 5);
    fleet[0].metric_is(r#"seawall_shadow_comparisons_total{result="same"}"#, 3.0).await;
    let first = report(&fleet[0]).await;
    assert_eq!((&first["hit_rate"], &first["differed"]), (&json!(0.75), &json!(0)));
    assert_eq!(report(&fleet[1]).await["would"]["l2_hit"], 1);

    fleet[1].put("/shops/1", "new").await.status(200);
    read(&fleet[0], fleet[0].get("/shops/1")).await.body("new");
    assert_eq!(report(&fleet[0]).await["would"]["miss"], 2);
}

#[tokio::test]
async fn a_difference_is_reported_by_path_and_field_without_values() {
    let fleet = Fleet::one_process(&format!("{SHADOW}ignore_fields = ['at']")).await;
    for (at, price) in [(1, "old-price"), (2, "old-price"), (3, "new-price")] {
        fleet.origin.reply("/shops/1", json!({ "at": at, "items": [{ "price": price }] }));
        read(&fleet[0], fleet[0].get("/shops/1")).await.body_has(price);
    }
    let line = fleet[0].process().logged("differs from the origin's").await;
    let report = report(&fleet[0]).await;
    let expected = json!([{ "field": "/items/*/price", "path": "/shops/1", "between_users": false, "diagnosis": "stale", "count": 1 }]);
    assert_eq!((&report["differences"], &report["compared"]), (&expected, &json!(2)));
    assert!(line.contains("/items/*/price") && !line.contains("-price"), "{line}");
}

#[tokio::test]
async fn an_answer_that_differs_between_users_is_called_out_and_stays_out_of_redis() {
    let fleet = Fleet::start(2, &format!("{SHADOW}credentials = \"strip\"")).await;
    fleet.origin.on("/shops/1", |seen| json!({ "viewer": seen.header("authorization") }));
    for (sidecar, user) in [(&fleet[0], "ann"), (&fleet[0], "bob"), (&fleet[1], "cy")] {
        read(sidecar, sidecar.get("/shops/1").header("authorization", user)).await.body_has(user);
    }
    fleet[0].metric_is(r#"seawall_shadow_comparisons_total{result="different_user"}"#, 1.0).await;
    assert_eq!(report(&fleet[0]).await["differences"][0]["field"], "/viewer");
    assert_eq!(report(&fleet[1]).await["would"]["miss"], 1);

    let stripped = format!("{SHADOW}credentials = 'strip'\n");
    fleet[0].reload(&format!("{stripped}[[routes]]\npath = '/other'")).await.unwrap();
    assert_eq!(report(&fleet[0]).await["differences"][0]["field"], "/viewer");
    fleet[0].reload(&format!("{stripped}ignore_fields = ['viewer']")).await.unwrap();
    assert_eq!(report(&fleet[0]).await["differences"], json!([]));
}

#[tokio::test]
async fn a_body_that_cannot_be_decoded_does_not_count_as_the_same() {
    let fleet = Fleet::one_process(SHADOW).await;
    read(&fleet[0], fleet[0].get("/shops/1")).await;
    fleet.origin.reply("/shops/1", Reply::ok("other").header("content-encoding", "unheard-of"));
    read(&fleet[0], fleet[0].get("/shops/1")).await;
    fleet[0].metric_is("seawall_shadow_comparisons_total", 1.0).await;
    assert_eq!(fleet[0].metric(r#"seawall_shadow_comparisons_total{result="failed"}"#).await, 1.0);
}

#[tokio::test]
async fn guards_only_count() {
    let origin = Origin::start().await;
    origin.reply("/ids", "1\n");
    let guards = r#"
        params.id = { type = "integer" }
        exists = { filter = "shops", id = "{id}" }
        [filters.shops]
        source = "/ids"
        probe = "0/s"
    "#;
    let fleet = Fleet::plan(&format!("{SHADOW}{guards}")).origin(&origin).no_redis().start(1).await;
    fleet[0].metric_is("seawall_filter_ids", 1.0).await;
    for path in ["/shops/abc", "/shops/2"] {
        read(&fleet[0], fleet[0].get(path)).await.status(200);
    }
    assert_eq!(report(&fleet[0]).await["would"]["refused"], 2);
    fleet[0].get("/ids").await.status(404);
}

#[tokio::test]
async fn a_query_by_post_that_the_filter_would_refuse_is_no_write() {
    let origin = Origin::start().await;
    origin.reply("/ids", "1\n");
    let guards = r#"
        cache_methods = ["GET", "POST"]
        exists = { filter = "shops", id = "{id}" }
        [filters.shops]
        source = "/ids"
        probe = "0/s"
    "#;
    let fleet = Fleet::plan(&format!("{SHADOW}{guards}")).origin(&origin).no_redis().start(1).await;
    fleet[0].metric_is("seawall_filter_ids", 1.0).await;
    read(&fleet[0], fleet[0].post("/shops/2", "query")).await.status(200);
    assert_eq!(report(&fleet[0]).await["would"]["refused"], 1);
}

#[tokio::test]
async fn shadow_entries_are_never_served() {
    let fleet = Fleet::without_redis(SHADOW).await;
    read(&fleet[0], fleet[0].get("/shops/1")).await;
    fleet[0].reload(SHOPS).await.unwrap();
    fleet[0].get("/shops/1").await.outcome(Miss);
}

async fn shared_shadow() -> Fleet {
    let writes = "[[routes]]\npath = '/likes/{id}'\n[[routes]]\npath = '/track'";
    Fleet::without_redis(&format!("{SHADOW}credentials = 'strip'\n{writes}")).await
}

async fn read_as(fleet: &Fleet, path: &str, users: &[&str]) {
    for user in users {
        read(&fleet[0], fleet[0].get(path).header("authorization", user)).await;
    }
}

async fn printed(fleet: &Fleet, comparisons: u8) -> Ran {
    fleet[0].metric_is("seawall_shadow_comparisons_total", comparisons.into()).await;
    fleet[0].cli(&["shadow"]).await
}

#[tokio::test]
async fn a_route_that_is_merely_stale_is_called_so_and_its_write_is_named() {
    let fleet = shared_shadow().await;
    for id in 1..=3 {
        let path = format!("/shops/{id}");
        fleet.origin.reply(&path, json!({ "likes": 0 }));
        read_as(&fleet, &path, &["ann"]).await;
        fleet[0].post("/track", "").await;
        fleet[0].post("/likes/99", "").await;
        read_as(&fleet, &path, &["bob"]).await;
        fleet[0].post(&format!("/likes/{id}"), "").await;
        fleet.origin.reply(&path, json!({ "likes": 1 }));
        read_as(&fleet, &path, &["cy", "dan", "eve"]).await;
    }
    let ran = printed(&fleet, 12).await;
    ran.says("STALE: /likes")
        .never_says("DON'T SHARE")
        .says("12 of the comparisons were across users");
    ran.says("The likeliest cause is POST /likes/{id}");
}

#[tokio::test]
async fn a_field_that_few_users_differ_in_is_unclear_until_the_old_answer_comes_back() {
    let fleet = shared_shadow().await;
    fleet
        .origin
        .on("/shops/1", |seen| json!({ "liked": seen.header("authorization") == Some("cy") }));
    read_as(&fleet, "/shops/1", &["ann", "ann"]).await;
    printed(&fleet, 1).await.says("0 of 1").says("No comparison was across users");
    read_as(&fleet, "/shops/1", &["bob", "cy"]).await;
    printed(&fleet, 3).await.says("UNCLEAR: /liked").never_says("STALE");
    read_as(&fleet, "/shops/1", &["dan"]).await;
    printed(&fleet, 4).await.says("DON'T SHARE: /liked is personal").never_says("UNCLEAR");
}
