//! Redis and the sidecar stay bounded.

use futures_util::{StreamExt, stream};

use super::*;

async fn used_memory(redis: &RedisServer) -> u64 {
    redis.info("used_memory").await.unwrap().parse().unwrap()
}

async fn read_all(sidecar: &Sidecar, ids: std::ops::Range<u64>) {
    let read = async |id| _ = sidecar.get(&format!("/shops/{id}")).await.status(200);
    stream::iter(ids).for_each_concurrent(16, read).await;
}

#[tokio::test]
async fn redis_returns_to_its_baseline_when_entries_expire() {
    let toml = "[[routes]]\npath = '/shops/{id}'\nttl = '1s'\nstale = '0s'\ntags = ['shop:{id}']";
    let fleet = Fleet::start(2, toml).await;
    read_all(&fleet[0], 0..200).await;
    shares_entries(&fleet[0], &fleet[1]).await;
    fleet[0].purge(json!({ "tags": ["shop:1"] })).await.status(200);
    let mut fixed = ["floors", "log", "roster", "shapes"].map(control).to_vec();
    fixed.insert(0, "seawall:test:usage".into());
    eventually("only these keys are left", async || fleet.redis().keys("*").await == fixed).await;
}

#[tokio::test]
async fn past_its_size_redis_takes_no_more_and_l1_goes_on() {
    let fleet = Fleet::start(2, &format!("redis.size = '1MiB'\n{SHOPS}")).await;
    let noise: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..)).take(20_000).collect();
    fleet.origin.reply("/shops/*", Reply::status(200).body(noise));
    let baseline = used_memory(fleet.redis()).await;
    tokio::join!(read_all(&fleet[0], 0..200), read_all(&fleet[1], 200..400));

    let grown = used_memory(fleet.redis()).await - baseline;
    assert!((500_000..3_500_000).contains(&grown), "8 MB of entries took {grown} bytes");
    fleet[0].get("/shops/199").await.outcome(L1Hit);
    fleet.origin.unscript("/shops/*");
    writes_reach_everyone(&fleet, "/shops/1").await;
}

#[tokio::test]
#[ignore = "takes minutes; see docs/internals/history-check.md"]
async fn memory_levels_off_under_a_million_urls() {
    let origin = history::Rows::serve(1).await;
    let toml = format!(
        "origin.url = {:?}\nl1.size = '32MiB'\nredis.size = '32MiB'
         [[routes]]\npath = '/shops/{{id}}'\nttl = '1h'",
        origin.url()
    );
    let fleet = Fleet::plan(&toml).processes().start(1).await;
    let mut sizes = Vec::new();
    for quarter in 0..4 {
        read_all(&fleet[0], quarter * 250_000..(quarter + 1) * 250_000).await;
        let sidecar = fleet[0].metric("process_resident_memory_bytes").await as u64 >> 20;
        let redis = used_memory(fleet.redis()).await >> 20;
        println!("{} URLs: sidecar {sidecar} MiB, Redis {redis} MiB", (quarter + 1) * 250_000);
        sizes.push([sidecar, redis]);
    }
    for (half, whole) in sizes[1].into_iter().zip(sizes[3]) {
        assert!(0 < whole && whole <= half + half / 10, "{sizes:?}");
    }
}
