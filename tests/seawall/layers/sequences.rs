use std::ops::Range;

use futures_util::future::join_all;

use super::*;

const HEAD: &str = "seawall:test:live:v1:{46}:sequences:orders:head";
const ORDERS: &str = "[sequences.orders]";
const RESERVED: &str = r#"seawall_layer_reservations_total{layer="sequences.orders",result="ok"}"#;
const HOUR: u64 = 3_600_000_000;

fn range(answer: &Answer) -> Range<u64> {
    let [first, count] = ["first", "count"].map(|key| answer.json()[key].as_u64().unwrap());
    first..first + count
}

async fn take(sidecar: &Sidecar, count: u64) -> Range<u64> {
    let answer = sidecar.ids(count).await;
    answer.status(200);
    range(&answer)
}

/// Repeats the call while Redis is away.
async fn take_patiently(sidecar: &Sidecar, count: u64) -> Range<u64> {
    let mut ids = None;
    eventually("the sidecar gives ids", async || {
        let answer = sidecar.ids(count).await;
        assert!([200, 503].contains(&answer.code));
        ids = (answer.code == 200).then(|| range(&answer));
        ids.is_some()
    })
    .await;
    ids.unwrap()
}

/// Each sidecar makes so many calls, all sidecars at once.
async fn draw(fleet: &Fleet, calls: usize, counts: &[u64]) -> Vec<Range<u64>> {
    let draw = async |sidecar| {
        let mut given: Vec<Range<u64>> = Vec::new();
        for count in counts.iter().cycle().take(calls) {
            let ids = take_patiently(sidecar, *count).await;
            assert_eq!(ids.end - ids.start, *count);
            assert!(given.last().is_none_or(|last| last.end <= ids.start), "ids must rise");
            given.push(ids);
        }
        given
    };
    join_all(fleet.sidecars.iter().map(draw)).await.concat()
}

#[track_caller]
fn assert_unique(mut given: Vec<Range<u64>>) {
    given.sort_by_key(|ids| ids.start);
    for pair in given.windows(2) {
        assert!(pair[0].end <= pair[1].start, "ids were given twice: {pair:?}");
    }
    assert!(given.last().unwrap().end <= 1 << 53);
}

async fn now(redis: &RedisServer) -> u64 {
    let (seconds, micros): (u64, u64) = redis.query(&["TIME"]).await;
    seconds * 1_000_000 + micros
}

/// Leaves the key as if the sequence had begun on this server at that time.
async fn begin_at(redis: &RedisServer, time: u64) {
    let (time, server) = (time.to_string(), redis.info("master_replid").await.unwrap());
    let process = redis.info("run_id").await.unwrap();
    let fields = ["last", &time, "began", &time, "server", &server, "process", &process];
    redis.run(&[&["HSET", HEAD][..], &fields].concat()).await;
}

async fn restart_all(fleet: &mut Fleet) {
    for index in 0..fleet.sidecars.len() {
        fleet.restart(index).await;
    }
}

/// After each loss all sidecars are new, so nothing but the clock remembers the ids given.
#[tokio::test]
async fn a_million_ids_are_unique_through_kills_a_flush_a_restore_and_a_failover() {
    const COUNTS: &[u64] = &[1, 999, 1000, 10_000, 300, 1700];
    let mut fleet = Fleet::plan(ORDERS).relayed().processes().unconnected().start(3).await;
    let mut given = draw(&fleet, 24, COUNTS).await;

    let flushes = async {
        for _ in 0..20 {
            tokio::time::sleep(millis(15)).await;
            fleet.redis().flush().await;
        }
    };
    given.extend(tokio::join!(draw(&fleet, 24, COUNTS), flushes).0);
    fleet.redis().flush().await;
    restart_all(&mut fleet).await;
    given.extend(draw(&fleet, 24, COUNTS).await);

    fleet.redis().run(&["SAVE"]).await;
    given.extend(draw(&fleet, 24, COUNTS).await);
    fleet.redis_mut().restart().await;
    restart_all(&mut fleet).await;
    given.extend(draw(&fleet, 12, COUNTS).await);

    // The replica is promoted early, and so lacks the last reservations.
    let replica = RedisServer::start().await;
    replica.replicate(fleet.redis()).await;
    replica.run(&["REPLICAOF", "NO", "ONE"]).await;
    given.extend(draw(&fleet, 24, COUNTS).await);
    let last = async |node: &RedisServer| node.query::<u64>(&["HGET", HEAD, "last"]).await;
    assert!(last(&replica).await < last(fleet.redis()).await);
    fleet.redis().kill();
    (0..3).for_each(|sidecar| fleet.relay(sidecar).retarget(replica.addr()));
    restart_all(&mut fleet).await;
    given.extend(draw(&fleet, 12, COUNTS).await);

    assert!(given.iter().map(|ids| ids.end - ids.start).sum::<u64>() >= 1_000_000);
    assert_unique(given);
}

#[tokio::test]
async fn redis_sees_about_one_call_a_segment() {
    let (fleet, _) = start(1, "").await;
    begin_at(fleet.redis(), now(fleet.redis()).await - HOUR).await;
    let answers = all((0..400).map(|_| fleet[0].ids(50))).await;
    assert_unique(answers.iter().map(range).collect());
    // Twenty segments are used up, and one is held.
    fleet[0].metric_is(RESERVED, 21.0).await;
    let calls = r#"seawall_redis_duration_seconds_count{op="layer_reserve"}"#;
    assert_eq!(fleet[0].metric(calls).await, 21.0);
}

#[tokio::test]
async fn without_redis_a_sidecar_gives_what_it_holds_and_then_503() {
    let (fleet, _) = start_with(1, "sequences.orders.segment = 10", Plan::relayed).await;
    let mut given = vec![take(&fleet[0], 1).await];
    fleet[0].metric_is(RESERVED, 2.0).await;
    fleet.relay(0).cut();

    // A call that it can't serve costs none of them.
    fleet[0].ids(11).await.status(503);
    given.extend(draw(&fleet, 19, &[1]).await);
    fleet[0].ids(1).await.status(503).header("retry-after", "1");
    fleet.relay(0).restore();
    given.push(take_patiently(&fleet[0], 1).await);
    assert_unique(given);
}

#[tokio::test]
async fn a_reservation_whose_reply_is_lost_leaves_a_gap() {
    let (fleet, _) = start_with(1, "", Plan::relayed).await;
    take(&fleet[0], 1).await;
    fleet[0].metric_is(RESERVED, 2.0).await;
    begin_at(fleet.redis(), now(fleet.redis()).await).await;
    tokio::time::sleep(millis(20)).await;
    fleet.relay(0).stall_replies("sequences:orders");
    fleet[0].ids(5000).await.status(503);
    let lost: u64 = fleet.redis().query(&["HGET", HEAD, "last"]).await;
    fleet.relay(0).restore();
    assert!(take_patiently(&fleet[0], 5000).await.start > lost);
}

#[tokio::test]
async fn two_primaries_give_different_ids_and_the_former_stops_once_it_learns_of_the_other() {
    let (fleet, _) = start_with(2, "", Plan::relayed).await;
    let (old, new) = (fleet.redis(), RedisServer::start().await);
    begin_at(old, now(old).await - HOUR).await;
    new.replicate(old).await;
    let mut given = draw(&fleet, 5, &[1000]).await;

    new.run(&["REPLICAOF", "NO", "ONE"]).await;
    fleet.relay(1).retarget(new.addr());
    given.extend(draw(&fleet, 30, &[10_000]).await);
    assert_unique(given);

    fleet.relay(1).retarget(old.addr());
    for sidecar in [&fleet[1], &fleet[0]] {
        let refuses = async || sidecar.ids(10_000).await.text().contains("former primary");
        eventually("the former primary is refused", refuses).await;
    }
}

#[tokio::test]
async fn a_key_that_goes_back_on_the_same_server_repeats_no_id() {
    let (mut fleet, _) = start(1, "").await;
    let long_ago = now(fleet.redis()).await - HOUR;
    begin_at(fleet.redis(), long_ago).await;
    let mut given = draw(&fleet, 3, &[1000]).await;

    // Nobody notices, and the floor has moved on.
    fleet.restart(0).await;
    tokio::time::sleep(millis(500)).await;
    begin_at(fleet.redis(), long_ago).await;
    given.extend(draw(&fleet, 3, &[1000]).await);

    // The sidecar notices, since its ids are of a later run.
    fleet.redis().flush().await;
    given.extend(draw(&fleet, 5, &[1000]).await);
    begin_at(fleet.redis(), long_ago).await;
    given.extend(draw(&fleet, 5, &[1000]).await);
    assert!(given.is_sorted_by_key(|ids| ids.start));
    assert_unique(given);
}

#[tokio::test]
async fn ids_never_run_ahead_of_the_clock() {
    let (fleet, _) = start(1, "sequences.orders.segment = 100000").await;
    for _ in 0..25 {
        assert!(take(&fleet[0], 10_000).await.end <= now(fleet.redis()).await);
    }
}

#[tokio::test]
async fn after_the_clock_steps_back_ids_wait_until_it_has_caught_up() {
    let (fleet, _) = start(1, "").await;
    begin_at(fleet.redis(), now(fleet.redis()).await + HOUR).await;
    assert!(fleet[0].ids(1).await.status(503).text().contains("clock is behind"));

    let before_the_step = now(fleet.redis()).await + 300_000;
    begin_at(fleet.redis(), before_the_step).await;
    assert_eq!(take(&fleet[0], 1).await.start, before_the_step + 1);
    assert!(now(fleet.redis()).await > before_the_step);
}

#[tokio::test]
async fn a_reload_keeps_what_is_held_and_changes_the_segment() {
    let (fleet, _) = start(1, "").await;
    let first = take(&fleet[0], 1).await;
    fleet[0].metric_is(RESERVED, 2.0).await;
    fleet[0].reload(&merge(&[LAYERS, "sequences.orders.segment = 7"])).await.unwrap();
    assert_eq!(take(&fleet[0], 999).await.start, first.end);
    let mut given = vec![first];
    given.extend(draw(&fleet, 1000 / 5, &[5]).await);
    given.extend(draw(&fleet, 70, &[1]).await);
    fleet[0].metric_is(RESERVED, 13.0).await;

    fleet[0].reload("").await.unwrap();
    fleet[0].ids(1).await.status(404);
    fleet[0].reload(ORDERS).await.unwrap();
    given.push(take(&fleet[0], 1).await);
    assert!(given.is_sorted_by_key(|ids| ids.start));
    assert_unique(given);
}

#[tokio::test]
async fn a_full_redis_still_reserves_and_the_key_has_no_lifetime() {
    let (fleet, _) = start(1, "").await;
    fleet.redis().run(&["CONFIG", "SET", "maxmemory", "1"]).await;
    take(&fleet[0], 1).await;
    assert_eq!(fleet.redis().query::<i64>(&["PTTL", HEAD]).await, -1);
}

#[tokio::test]
async fn a_bad_call_is_refused_and_reserves_nothing() {
    let (fleet, _) = start(1, "").await;
    let post = |path, body: &'static str| fleet[0].call("POST", path).body(body);
    for body in [
        "",
        "{}",
        r#"{"count": 0}"#,
        r#"{"count": -1}"#,
        r#"{"count": 1.5}"#,
        r#"{"count": "1"}"#,
        r#"{"count": 1e30}"#,
        r#"{"count": 1, "by": 1}"#,
    ] {
        post("sequences/orders", body).await.status(400);
    }
    fleet[0].ids(10_001).await.status(413);
    fleet[0].ids(u64::MAX).await.status(413);
    post("sequences/orders?count=2", r#"{"count": 1}"#).await.status(400);
    post("sequences/views", r#"{"count": 1}"#).await.status(404);
    post("sequences/orders/7", r#"{"count": 1}"#).await.status(404);
    fleet[0].call("GET", "sequences/orders").await.status(405);
    fleet[0].batch(["sequences/orders"]).await.status(400);
    assert!(fleet.redis().keys("*sequences*").await.is_empty());
}
