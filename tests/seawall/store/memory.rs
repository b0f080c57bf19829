//! What Seawall holds stays bounded: waiters, variants and both tiers.

use futures_util::{StreamExt, stream::FuturesUnordered};
use hyper::{Request, client::conn::http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use seawall::internals::Body;

use crate::support::*;

#[tokio::test]
async fn waiters_past_the_limit_get_503_at_once() {
    const LEADER_AND_WAITERS: usize = 10_001;
    let fleet = Fleet::without_redis(SHOPS).await;
    let slow = fleet.origin.hold("/shops/1");
    // Over HTTP/2, so that the test needs few descriptors.
    let mut answers = FuturesUnordered::new();
    for _ in 0..51 {
        let socket = TokioIo::new(fleet[0].wire().await.socket);
        let (mut sender, driver) = http2::handshake(TokioExecutor::new(), socket).await.unwrap();
        tokio::spawn(driver);
        for _ in 0..197 {
            let request = Request::get("http://api.test/shops/1").body(Body::empty()).unwrap();
            answers.push(sender.send_request(request));
        }
    }
    while answers.len() > LEADER_AND_WAITERS {
        assert_eq!(within("a refusal", answers.next()).await.unwrap().unwrap().status(), 503);
    }

    slow.reply(204);
    while let Some(answer) = within("an answer", answers.next()).await {
        assert_eq!(answer.unwrap().status(), 204);
    }
    assert_eq!(fleet.origin.count("/shops/1"), 1);
}

#[tokio::test]
async fn variants_past_the_limit_are_passed_through() {
    let fleet = Fleet::without_redis(SHOPS).await;
    fleet.origin.on("/shops/1", |request| {
        Reply::ok(request.header("user-agent").unwrap().to_owned()).header("vary", "User-Agent")
    });
    let get = |agent: usize| fleet[0].get("/shops/1").header("user-agent", agent);
    for agent in 0..200 {
        get(agent).await.body(agent.to_string());
    }
    assert_eq!(fleet[0].metric("seawall_l1_entries").await, 128.0);
    get(200).await.outcome(Bypass).reason(Reason::Variants);
    get(1).await.outcome(L1Hit).body("1");
}

#[tokio::test]
async fn junk_and_not_found_entries_cannot_push_the_hot_set_out_of_l1() {
    const SIZE: f64 = (1 << 20) as f64;
    let fleet =
        Fleet::without_redis(&merge(&[SHOPS, "l1 = { size = '1MiB', max_entry = '64KiB' }"])).await;
    let body = "x".repeat(4000);
    fleet.origin.reply("/shops/*", body.clone());
    fleet.origin.reply("/shops/missing-*", Reply::status(404).body(body));
    let read_hot_set = async || all((0..50).map(|id| fleet[0].get(&format!("/shops/{id}")))).await;
    // A wave of junk is larger than L1, and would flush a cache that keeps the most recent.
    let flood = async |ids: std::ops::Range<u32>| {
        for junk in ids {
            fleet[0].get(&format!("/shops/1?junk={junk}")).await.status(200);
            fleet[0].get(&format!("/shops/missing-{junk}")).await.status(404);
        }
    };
    // L1 starts to count requests once it is half full.
    flood(0..70).await;
    fleet[0].metric_reaches("seawall_l1_bytes", SIZE / 2.0).await;
    read_hot_set().await;

    for wave in 1..4 {
        flood(wave * 1000..wave * 1000 + 150).await;
        let hits = count(&read_hot_set().await, L1Hit);
        assert!(hits >= 48, "{hits} hits after wave {wave}");
    }
    assert!((SIZE / 2.0..=SIZE).contains(&fleet[0].metric("seawall_l1_bytes").await));
}

#[tokio::test]
async fn l2_stays_near_its_size_though_entries_are_kept_for_ever() {
    const SIZE: usize = 2 << 20;
    let fleet = Fleet::start(2, &format!("redis.size = '2MiB'\n{SHOPS}\nstale = 'forever'")).await;
    fleet.origin.reply("/shops/*", "x".repeat(20_000));
    let stored = async || {
        let mut bytes = 0;
        for key in fleet.redis().keys("*:e:*").await {
            assert!(fleet.redis().query::<i64>(&["TTL", &key]).await > 0, "{key} never expires");
            bytes += fleet.redis().query::<usize>(&["STRLEN", &key]).await;
        }
        bytes
    };
    for id in 0..400 {
        fleet[id % 2].get(&format!("/shops/{id}")).await.status(200);
    }
    let bytes = stored().await;
    assert!((SIZE / 2..SIZE * 3 / 2).contains(&bytes), "L2 holds {bytes} bytes");
    fleet[1].get("/shops/399").await.outcome(L1Hit);
    fleet[1].get("/shops/0").await.outcome(L2Hit);

    fleet.redis().flush().await;
    let mut id = 400;
    eventually("L2 takes entries again", async || {
        id += 1;
        fleet[0].get(&format!("/shops/{id}")).await;
        stored().await > 0
    })
    .await;
}
