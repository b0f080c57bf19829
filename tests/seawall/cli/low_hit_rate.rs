//! Five configurations that hit seldom. A user who runs `top`, and then `explain` on the hottest
//! URL that it shows, learns the cause and the setting that cures it.

use crate::support::*;

const PRODUCTS: &str = "[[routes]]\npath = '/products/{id}'\n";

/// What the two commands print.
async fn diagnose(sidecar: &Sidecar) -> (Ran, Ran) {
    let top = sidecar.cli(&["top"]).await;
    let hottest = top.succeeds().stdout.split_once("HOTTEST KEYS").map(|(_, list)| list);
    let url = hottest.and_then(|list| list.split_whitespace().nth(1)).unwrap_or("/products/0");
    let explained = sidecar.cli(&["explain", url]).await;
    explained.succeeds();
    (top, explained)
}

fn product(turn: usize) -> String {
    format!("/products/{}", turn % 4)
}

#[tokio::test]
async fn a_header_that_splits() {
    let fleet = Fleet::one_process(ONE_LINER).await;
    for turn in 0..60 {
        fleet[0].get(&product(turn)).header("x-acme-visit", turn).await;
    }
    let (top, explained) = diagnose(&fleet[0]).await;
    top.says("0.0% of 60 reads, cold 100%").says("header x-acme-visit on /{*path}");
    explained.says("x-acme-visit").says("add it to ignore_headers");
}

#[tokio::test]
async fn a_write_that_purges_too_much() {
    let fleet = Fleet::one_process(ONE_LINER).await;
    for turn in 0..50 {
        fleet[0].get(&product(turn)).await;
        if turn % 5 == 4 {
            fleet[0].post(&format!("/track/{turn}"), "").await;
        }
    }
    let (top, explained) = diagnose(&fleet[0]).await;
    top.says("20.0% of 50 reads, purged 72%").says("72.0%  POST /{*path}, most often at /track/*");
    explained.says("purged by POST /{*path} at /track/*").says("on_write");
}

#[tokio::test]
async fn a_short_ttl() {
    let fleet = Fleet::one_process(&format!("{PRODUCTS}ttl = '100ms'")).await;
    for _ in 0..5 {
        all((0..4).map(|turn| fleet[0].get(&product(turn)))).await;
        tokio::time::sleep(millis(300)).await;
    }
    let (top, explained) = diagnose(&fleet[0]).await;
    top.says("expired 80%").says("expired on /products/{id}: raise ttl");
    explained.says("cause        expired").says("`ttl`");
}

#[tokio::test]
async fn a_cookie() {
    let fleet = Fleet::one_process(ONE_LINER).await;
    for turn in 0..60 {
        let call = fleet[0].get(&product(turn));
        if turn % 3 == 0 { call } else { call.header("cookie", "layout=grid") }.await;
    }
    let (top, explained) = diagnose(&fleet[0]).await;
    top.says("26.7% of 60 reads, credentials 67%").says("cookie layout on /{*path}");
    explained.says("cookie layout").says("add it to ignore_cookies");
}

#[tokio::test]
async fn a_small_l1() {
    let fleet = Fleet::one_process(&format!("l1.size = '2MiB'\n{PRODUCTS}ttl = '10m'")).await;
    fleet.origin.reply("/products/*", Reply::ok(vec![b'x'; 100_000]));
    for turn in 0..300 {
        fleet[0].get(&format!("/products/{}", turn % 100)).await;
    }
    // The hottest key may be among those that fit, so `top` alone must tell.
    let top = fleet[0].cli(&["top"]).await;
    top.says("300 reads, evicted").says("evicted on /products/{id}: raise l1.size");
}
