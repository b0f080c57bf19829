//! What can't be answered from a whole body reaches the origin as it came, once.

use crate::support::*;

/// As PostgREST and Dojo's stores do.
fn fifty_rows(seen: &Seen) -> Reply {
    let range = seen.header("range").map(|range| range.trim_start_matches("items="));
    let Some((first, last)) = range.and_then(|range| range.split_once('-')) else {
        return json!(Vec::from_iter(0..50)).into();
    };
    let rows = Vec::from_iter(first.parse::<u8>().unwrap()..=last.parse().unwrap());
    Reply::status(206)
        .header("content-range", format!("items {first}-{last}/50"))
        .body(json!(rows).to_string())
}

#[tokio::test]
async fn a_range_in_other_units_is_part_of_the_key() {
    let fleet = Fleet::without_redis(ONE_LINER).await;
    fleet.origin.on("/rows", fifty_rows);
    fleet[0].get("/rows").await.outcome(Miss);
    for (range, rows) in [("items=10-12", "[10,11,12]"), ("10-11", "[10,11]"), ("items=0-0", "[0]")]
    {
        for outcome in [Miss, L1Hit] {
            let answer = fleet[0].get("/rows").header("range", range).await;
            answer.status(206).outcome(outcome).body(rows);
            assert!(answer.value("content-range").unwrap().starts_with("items "));
        }
    }
    fleet[0].get("/rows").await.status(200).outcome(L1Hit);
}

#[tokio::test]
async fn a_fetch_spells_the_query_and_the_cookies_as_the_client_did() {
    let fleet =
        Fleet::without_redis(&merge(&[ONE_LINER, "defaults.credentials = 'per-user'"])).await;
    fleet.origin.on("*", |seen| {
        Reply::ok(format!("{} {}", seen.target, seen.header("cookie").unwrap_or_default()))
    });
    for (target, cookie) in [("/a?x=1&&y=2&", "p=\"a;b\""), ("/b?&", "p=1;q=2;")] {
        let answer = fleet[0].get(target).header("cookie", cookie).await;
        answer.outcome(Miss).body(format!("{target} {cookie}"));
    }
}

#[tokio::test]
async fn a_session_that_is_named_like_an_analytics_cookie_reaches_the_origin() {
    let fleet = Fleet::without_redis(ONE_LINER).await;
    fleet.origin.on("*", |seen| Reply::ok(seen.header("cookie").unwrap_or("nobody").to_owned()));
    fleet[0].get("/me").await.outcome(Miss);
    for cookie in ["_gateway_session=1", "_gate_token=1", "_hjem_session=1", "_pk_shop_key=1"] {
        fleet[0].get("/me").header("cookie", cookie).await.outcome(Bypass).body(cookie);
    }
    for cookie in ["_gat=1", "_gat_gtag_UA_1_1=1", "_hjSession_1=1", "_pk_ses.1.1fff=1"] {
        fleet[0].get("/me").header("cookie", cookie).await.outcome(L1Hit).body("nobody");
    }
}

#[tokio::test]
async fn a_head_that_misses_stays_a_head() {
    let fleet = Fleet::without_redis(ONE_LINER).await;
    fleet.origin.reply("/exists", 405);
    fleet.origin.reply("HEAD /exists", 200);
    fleet[0].head("/exists").await.status(200).outcome(Miss).reason(Reason::Partial);
    fleet[0].get("/exists").await.status(405);
    assert_eq!(fleet.origin.count("HEAD /exists"), 1);
}

#[tokio::test]
async fn a_range_or_a_condition_on_an_uncacheable_url_is_sent_once() {
    let fleet = Fleet::without_redis(ONE_LINER).await;
    fleet.origin.on("*", |seen| {
        let reply = match seen.header("range") {
            Some(_) => Reply::status(206).header("content-range", "bytes 0-1/4").body("ab"),
            None => Reply::ok("abcd"),
        };
        reply.header("cache-control", "no-store").header("etag", "\"1\"")
    });
    fleet[0].get("/range").header("range", "bytes=0-1").await.status(206).body("ab");
    fleet[0].get("/same").header("if-match", "\"1\"").await.status(200).body("abcd");
    fleet[0].get("/other").header("if-match", "\"0\"").await.status(412).body("");
    assert_eq!(["/range", "/same", "/other"].map(|path| fleet.origin.count(path)), [1; 3]);
}

#[tokio::test]
async fn a_head_or_a_range_still_gets_a_peers_entry_and_one_that_stands_in() {
    let fleet = Fleet::start(2, ONE_LINER).await;
    fleet.origin.reply("*", "abcd");
    for path in ["/a", "/b"] {
        fleet[0].get(path).await.outcome(Miss);
    }
    fleet[0].metric_reaches(r#"seawall_redis_duration_seconds_count{op="store"}"#, 2.0).await;
    fleet[1].head("/a").await.outcome(L2Hit).header("content-length", "4");
    fleet[1].get("/b").header("range", "bytes=1-2").await.outcome(L2Hit).body("bc");

    fleet.clock.advance(secs(61));
    fleet.origin.reply("*", 503);
    fleet[1].head("/a").await.status(200).reason(Reason::StaleIfError);
    fleet[1].get("/b").header("range", "bytes=1-2").await.body("bc").reason(Reason::StaleIfError);
}

#[tokio::test]
async fn a_health_check_asks_this_replicas_origin() {
    let named = format!("{SHOPS}[[routes]]\npath = '/{{*rest}}'\nttl = '30s'");
    for (toml, path, agent) in [
        (ONE_LINER, "/api/health", "curl/8"),
        (ONE_LINER, "/v2/_health/", "curl/8"),
        (ONE_LINER, "/", "kube-probe/1.31"),
        (&named, "/actuator/info", "curl/8"),
        (&named, "/shops/1", "ELB-HealthChecker/2.0"),
    ] {
        let mut fleet = Fleet::start(1, toml).await;
        let dead = Port::reserve();
        fleet.add_with(&format!("origin.url = 'http://{}'\n{toml}", dead.addr())).await;
        fleet[0].get(path).await.status(200);
        fleet[0].get(path).header("user-agent", agent).await.status(200).outcome(Bypass);
        fleet[1].get(path).header("user-agent", agent).await.status(502);
    }
}

#[tokio::test]
async fn a_named_routes_parameter_may_be_called_health() {
    let fleet = Fleet::without_redis(SHOPS).await;
    fleet[0].get("/shops/health").await.outcome(Miss);
    fleet[0].get("/shops/health").await.outcome(L1Hit);
}
