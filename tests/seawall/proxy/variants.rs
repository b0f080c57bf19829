//! Which differences between requests split the cache, and which don't.

use crate::support::*;

#[tokio::test]
async fn each_site_gets_its_own_cors_headers_even_without_vary() {
    let fleet = Fleet::without_redis(SHOPS).await;
    fleet.origin.on("/shops/1", |seen| match seen.header("origin") {
        Some(site) => Reply::ok("{}").header("access-control-allow-origin", site),
        None => Reply::ok("{}"),
    });
    for outcome in [Miss, L1Hit] {
        fleet[0].get("/shops/1").await.outcome(outcome).no_header("access-control-allow-origin");
        for site in ["https://a.test", "https://b.test"] {
            let answer = fleet[0].get("/shops/1").header("origin", site).await;
            answer.outcome(outcome).header("access-control-allow-origin", site);
        }
    }
}

#[tokio::test]
async fn hosts_never_share_entries() {
    let fleet = Fleet::without_redis(SHOPS).await;
    fleet.origin.on("/shops/1", |seen| seen.header("host").unwrap().to_owned());
    for outcome in [Miss, L1Hit] {
        for host in ["a.test", "b.test", "a.test:8443"] {
            fleet[0].get("/shops/1").header("host", host).await.outcome(outcome).body(host);
        }
    }
}

#[tokio::test]
async fn a_forwarded_host_or_scheme_cannot_poison_a_redirect() {
    for route in [SHOPS, "[[routes]]\npath = '/shops/{id}'"] {
        let fleet = Fleet::without_redis(route).await;
        fleet.origin.on("/shops/1", |seen| {
            let [scheme, host] =
                ["x-forwarded-proto", "x-forwarded-host"].map(|it| seen.header(it));
            Reply::status(301)
                .header("location", format!("{}://{}/new", scheme.unwrap(), host.unwrap()))
                .header("cache-control", "max-age=60")
        });
        fleet[0].get("/shops/1").header("x-forwarded-host", "evil.test").await.status(301);
        fleet[0].get("/shops/1").header("x-forwarded-proto", "evil").await.status(301);
        fleet[0].get("/shops/1").await.header("location", "http://api.test/new");
    }
}

#[tokio::test]
async fn a_browser_never_makes_a_json_client_get_html() {
    let fleet = Fleet::without_redis(SHOPS).await;
    fleet.origin.on("/shops/1", |seen| match seen.header("accept") {
        Some(accept) if accept.starts_with("text/html") => "<html>",
        _ => "{}",
    });
    let get = |accept| fleet[0].get("/shops/1").header("accept", accept);
    for outcome in [Miss, L1Hit] {
        get("text/html,application/xhtml+xml,*/*;q=0.8").await.outcome(outcome).body("<html>");
        get("application/json").await.outcome(outcome).body("{}");
        get("*/*").await.outcome(outcome).body("{}");
    }
}

#[tokio::test]
async fn order_analytics_and_spellings_of_accept_encoding_cost_one_fetch() {
    let fleet = Fleet::without_redis(SHOPS).await;
    fleet.origin.reply("/shops/1", Reply::ok("{}").header("vary", "Accept-Encoding, Cookie"));
    let spellings = ["gzip", "gzip, deflate, br", "br,GZIP", "gzip;q=1.0, *;q=0.5", "identity"];
    for (number, codings) in spellings.into_iter().enumerate() {
        let call = fleet[0].get(["/shops/1?a=1&b=2", "/shops/1?b=2&a=1"][number % 2]);
        let call = call.header("cookie", format!("_ga=GA1.{number}; _ga_X1=GS1.{number}"));
        let call = call.header("user-agent", number).header("x-request-id", number);
        call.header("accept-encoding", codings).await.status(200);
    }
    assert_eq!(fleet.origin.count("/shops/1"), 1);
}

#[tokio::test]
async fn repeated_parameters_keep_their_order() {
    let fleet = Fleet::without_redis(SHOPS).await;
    fleet[0].get("/shops/1?sort=a&sort=b").await.outcome(Miss);
    fleet[0].get("/shops/1?sort=b&sort=a").await.outcome(Miss);
}

#[tokio::test]
async fn ignored_parameters_are_left_out_of_the_key_and_the_fetch() {
    let fleet = Fleet::without_redis(&format!("{SHOPS}ignore_query = ['utm_*']")).await;
    fleet[0].get("/shops/1?utm_source=mail&page=2").await.outcome(Miss);
    fleet[0].get("/shops/1?page=2&utm_medium=ad").await.outcome(L1Hit);
    assert_eq!(fleet.origin.last("/shops/1").target, "/shops/1?page=2");
}

#[tokio::test]
async fn an_ignored_header_splits_only_where_the_origin_varies_on_it() {
    let fleet = Fleet::without_redis(&format!("{SHOPS}ignore_headers = ['X-Device']")).await;
    let device = |seen: &Seen| seen.header("x-device").unwrap_or("none").to_owned();
    fleet.origin.on("/shops/2", move |seen| Reply::ok(device(seen)).header("vary", "X-Device"));
    let get = |path, device| fleet[0].get(path).header("x-device", device);

    get("/shops/1", "phone").await.outcome(Miss);
    get("/shops/1", "desk").await.outcome(L1Hit);
    for outcome in [Miss, L1Hit] {
        get("/shops/2", "phone").await.outcome(outcome).body("phone");
        get("/shops/2", "desk").await.outcome(outcome).body("desk");
    }
}

#[tokio::test]
async fn a_header_that_connection_names_cannot_poison_its_variant() {
    let fleet = Fleet::without_redis(SHOPS).await;
    fleet.origin.on("/shops/1", |seen| seen.header("x-tenant").unwrap_or("none").to_owned());
    let acme = fleet[0].with("x-tenant", "acme");
    acme.get("/shops/1").header("connection", "x-tenant").await.body("none");
    acme.get("/shops/1").await.body("acme");
}

#[tokio::test]
async fn a_variant_that_comes_again_displaces_one_that_came_once() {
    let fleet = Fleet::without_redis(SHOPS).await;
    fleet.origin.reply("/shops/1", Reply::ok("{}").header("vary", "User-Agent"));
    let get = |agent: &str| fleet[0].get("/shops/1").header("user-agent", agent);
    for number in 0..128 {
        get(&format!("rare {number}")).await.outcome(Miss);
    }
    for (number, outcome) in [Bypass, Miss, L1Hit].into_iter().enumerate() {
        let ran =
            fleet[0].cli(&["explain", "/shops/1", "-H", "User-Agent: common", "--json"]).await;
        assert_eq!(ran.json()["outcome"], outcome.name());
        get("common").await.outcome(outcome);
        get(&format!("rarer {number}")).await.reason(Reason::Variants);
    }
}
