//! Every way in which a write teaches the filter an id.

use super::shops::{self, *};
use crate::support::*;

fn created(body: &'static str) -> Reply {
    Reply::status(201).header("content-type", "application/json").body(body)
}

/// The origin answers the write with `reply`, and has `id` from then on.
async fn create(fleet: &Fleet, write: &str, reply: Reply, id: &str) {
    refuses(&fleet[0], id).await;
    fleet.origin.reply(write, reply);
    fleet.origin.set(&format!("/shops/{id}"), "new");
    let (method, path) = write.split_once(' ').unwrap();
    fleet[0].request(method, path).body("{}").await;
}

#[tokio::test]
async fn a_create_teaches_its_id_and_the_filter_stays_closed() {
    let fleet = alone("").await;
    let at = |location: &str| Reply::status(201).header("location", location);
    for (write, reply, id) in [
        ("PUT /shops/500", Reply::status(204), "500"),
        ("PUT /shops/0501", Reply::status(201), "501"),
        ("POST /shops", at("/shops/502"), "502"),
        ("POST /shops", at("https://api.example.com/shops/503/?new=1"), "503"),
        ("POST /shops/", at("504"), "504"),
        ("POST /shops", Reply::status(303).header("location", "/shops/505"), "505"),
        ("POST /shops", created(r#"{"owner":{"id":1},"id":506}"#), "506"),
        ("POST /shops", created(r#"{"id":"caf\u00e9 noir"}"#), "caf%C3%A9%20noir"),
        ("POST /shops", created(r#"{"id":18446744073709551617}"#), "18446744073709551617"),
        ("POST /shops", created(r#"{"id":507}"#).header("location", "/jobs/9"), "507"),
        ("POST /shops", Reply::status(303).header("location", "/shops/510?back=/shops"), "510"),
        ("POST /shops", at("/shops/bakery"), "bakery"),
        ("POST /signup", created(r#"{"id":508}"#), "508"),
        ("POST /signup", at("/shops/509"), "509"),
        ("PATCH /shops/1", Reply::ok(r#"{"id":"renamed"}"#), "renamed"),
    ] {
        create(&fleet, write, reply, id).await;
        serves(&fleet[0], id).await;
    }
    refuses(&fleet[0], 900).await;
    assert_eq!(fleet.origin.count(SOURCE), 1);
}

#[tokio::test]
async fn a_create_whose_id_is_unknown_opens_the_filter_until_it_has_reloaded() {
    let large = format!(r#"{{"notes":"{}","id":500}}"#, "x".repeat(3 << 20));
    let stories = [
        ("POST /shops", Reply::status(204)),
        ("POST /shops", created(r#"{"shop_number":500}"#)),
        ("POST /shops", created(r#"{"id":null}"#)),
        ("POST /shops", created(r#"{"id":500}"#).cut_after(8)),
        ("POST /shops", Reply::ok(large)),
        ("POST /shops", Reply::hang_up()),
        ("POST /shops", Reply::status(302).header("location", "/shops")),
        ("POST /shops", Reply::status(307).header("location", "https://primary.example/shops")),
        ("POST /shops", Reply::status(302).header("location", "/shops/new")),
        ("POST /shops", Reply::status(500)),
        ("POST /signup", Reply::status(302).header("location", "/login")),
        ("POST /signup", Reply::ok("<p>Welcome</p>")),
    ];
    let stories = stories.into_iter().map(async |(write, reply)| {
        let fleet = alone("").await;
        let reload = fleet.origin.hold(SOURCE);
        fleet.origin.reply(write, reply);
        fleet.origin.set("/shops/500", "new");
        fleet[0].post(&write["POST ".len()..], "{}").attempt().await.ok();
        lets_through(&fleet[0], 900).await;

        reload.reached().await;
        reload.release();
        let mut absent = 901..;
        let mut is_closed = async || {
            let path = format!("/shops/{}", absent.next().unwrap());
            fleet[0].get(&path).await.served() == Refused
        };
        eventually("the filter closes", &mut is_closed).await;
        serves(&fleet[0], 500).await;
    });
    futures_util::future::join_all(stories).await;
}

#[tokio::test]
async fn a_list_from_before_an_unknown_create_does_not_close_the_filter() {
    let fleet = alone("reload = '100ms'").await;
    let old = fleet.origin.hold(SOURCE);
    old.reached().await;
    let _next = fleet.origin.hold(SOURCE);
    create(&fleet, "POST /shops", Reply::status(204), "500").await;

    let loaded = fleet[0].metric(&loads("listed")).await;
    old.release();
    fleet[0].metric_is(&loads("listed"), loaded + 1.0).await;
    serves(&fleet[0], 500).await;
}

#[tokio::test]
async fn a_compressed_answer_does_not_hide_its_id() {
    use std::io::Write;
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(br#"{"id":500}"#).unwrap();
    let reply = created("").header("content-encoding", "gzip").body(gzip.finish().unwrap());

    let fleet = alone("").await;
    create(&fleet, "POST /shops", reply, "500").await;
    serves(&fleet[0], 500).await;
    refuses(&fleet[0], 900).await;
}

#[tokio::test]
async fn a_write_that_creates_nothing_teaches_nothing() {
    let fleet = alone("").await;
    for (write, reply) in [
        ("PUT /shops/500", Reply::status(403)),
        ("POST /shops", Reply::status(422).body(r#"{"id":500}"#)),
        ("DELETE /shops/500", Reply::status(204)),
        ("POST /shops/1/reviews", created(r#"{"id":500}"#)),
        ("PATCH /shops/1", Reply::status(204)),
    ] {
        create(&fleet, write, reply, "500").await;
    }
    refuses(&fleet[0], 500).await;
}

#[tokio::test]
async fn a_create_is_learned_though_its_client_hangs_up() {
    let fleet = alone("").await;
    let slow = fleet.origin.hold("POST /shops");
    let writer = fleet[0].post("/shops", "new").spawn();
    slow.reached().await;
    writer.hang_up();
    refuses(&fleet[0], 900).await;

    slow.release();
    eventually("101 is learned", async || fleet[0].get("/shops/101").await.code == 200).await;
}

#[tokio::test]
async fn a_create_under_way_teaches_a_filter_that_a_reload_adds() {
    let origin = shops::origin().await;
    origin.reply("POST /shops", created(r#"{"id":500}"#));
    let fleet = Fleet::plan(SHOPS).origin(&origin).no_redis().start(1).await;
    let slow = origin.hold("POST /shops");
    let writer = fleet[0].post("/shops", "{}").spawn();
    slow.reached().await;

    fleet[0].reload(&toml("")).await.unwrap();
    let fleet = ready(fleet).await;
    origin.set("/shops/500", "new");
    slow.release();
    writer.await.status(201);
    serves(&fleet[0], 500).await;
    refuses(&fleet[0], 900).await;
}

#[tokio::test]
async fn the_field_is_named_like_the_routes_parameter() {
    let route = r#"
        [[routes]]
        path = "/shops/{slug}"
        ttl = "60s"
        exists = { filter = "shops", id = "{slug}" }
    "#;
    let origin = shops::origin().await;
    let plan = Fleet::plan(&merge(&[&toml(""), route])).origin(&origin).no_redis();
    let fleet = ready(plan.start(1).await).await;

    create(&fleet, "POST /shops", created(r#"{"id":500,"slug":"tea"}"#), "tea").await;
    serves(&fleet[0], "tea").await;
    refuses(&fleet[0], 500).await;
}

#[tokio::test]
async fn the_application_can_teach_ids_on_the_admin_port() {
    let fleet = together(2, "").await;
    let teach = |name, ids| fleet[0].admin.request("POST", name).json(json!({ "ids": ids }));
    teach("/v1/filters/shops", json!([500, "tea", 9007199254740993_u64])).await.status(200);
    for id in ["500", "tea", "9007199254740993"] {
        lets_through(&fleet[1], id).await;
    }

    teach("/v1/filters/shoes", json!([501])).await.status(404);
    teach("/v1/filters/shops", json!([501, null])).await.status(400);
    refuses(&fleet[1], 501).await;
}

#[tokio::test]
async fn an_id_may_come_from_the_query_or_from_several_parameters() {
    let routes = r#"
        [[routes]]
        path = "/shop"
        params.id = { type = "integer" }
        ttl = "60s"
        exists = { filter = "shops", id = "{id}" }

        [[routes]]
        path = "/malls/{mall}/shops/{id}"
        ttl = "60s"
        exists = { filter = "shops", id = "{mall}/{id}" }
    "#;
    let origin = Origin::start().await;
    origin.reply(SOURCE, "7\n1/7");
    origin.reply("POST /malls/2/shops", created(r#"{"id":8}"#));
    let plan = Fleet::plan(&merge(&[&toml(""), routes])).origin(&origin).no_redis();
    let fleet = ready(plan.start(1).await).await;
    fleet[0].post("/malls/2/shops", "{}").await.status(201);

    for path in
        ["/shop?id=07", "/shop", "/malls/1/shops/7", "/malls/01/shops/007", "/malls/2/shops/8"]
    {
        fleet[0].get(path).await.status(200);
    }
    for path in ["/shop?id=8", "/malls/2/shops/7"] {
        fleet[0].get(path).await.outcome(Refused);
    }
}

#[tokio::test]
async fn a_create_below_another_resource_teaches_its_id() {
    let fleet = shops::alone("").await;
    for (id, reply) in [
        (901, Reply::status(201).header("location", "/shops/901")),
        (902, Reply::status(201).body(r#"{"id": 902}"#)),
    ] {
        shops::refuses(&fleet[0], id).await;
        fleet.origin.set(&format!("/shops/{id}"), "new");
        fleet.origin.reply("POST /owners/3/shops", reply);
        fleet[0].post("/owners/3/shops", "").await.status(201);
        shops::serves(&fleet[0], id).await;
    }
}

#[tokio::test]
async fn a_create_through_a_sidecar_that_lacks_the_filter_is_not_denied() {
    let mut fleet = shops::together(1, "").await;
    let old = fleet.add_with(SHOPS).await;
    shops::refuses(&fleet[0], 101).await;
    fleet[old].post("/shops", "new").await.status(201);
    shops::serves(&fleet[0], 101).await;
}
