use super::*;

#[tokio::test]
async fn keys_in_version_1_of_the_format_open_change_and_flush() {
    let (fleet, database) = start(1, "").await;
    for line in include_str!("version-1.redis").lines().filter(|line| line.starts_with('[')) {
        let words: Vec<String> = serde_json::from_str(line).unwrap();
        fleet.redis().run(&Vec::from_iter(words.iter().map(String::as_str))).await;
    }
    let sidecar = &fleet[0];
    sidecar.reload(&merge(&[LAYERS, QUICK])).await.unwrap();
    all_is_flushed(fleet.redis()).await;
    assert_eq!(database.views("7"), 9_007_199_254_740_993);
    let mut rows = fleet.origin.last("POST /internal/likes").json();
    rows.as_array_mut().unwrap().sort_by_key(|row| row["version"].as_u64());
    let row = |member, present, version: u64| json!({ "id": "café", "member": member, "present": present, "version": version });
    assert_eq!(
        rows,
        json!([row("u2", true, 1767225600000001), row("u3", false, 1767225600000002)])
    );
    assert!(expires(fleet.redis(), "sets:likes:body", "café").await);

    sidecar
        .add("7", 1)
        .header("idempotency-key", "visit-1")
        .await
        .body(r#"{"value":9007199254740993}"#);
    sidecar.add("7", 1).await.body(r#"{"value":9007199254740994}"#);
    for (path, count) in [("likes/caf%C3%A9/u1", 2), ("days/u1/1", 3), ("days/u1/9", 3)] {
        let flag = json!({ "present": true, "changed": false, "count": count });
        assert_eq!(sidecar.ok("PUT", &format!("sets/{path}")).await, flag);
    }

    sidecar.push("feed", json!({ "ids": ["u1"], "member": 9, "score": 170 })).await.status(200);
    assert_eq!(sidecar.members("feed/u1").await, ["10", "9", "a:b"]);
    let rest = sidecar.read("lists/feed/u1?cursor=loVoDDE3MC4wIDAwMjoxMA").await;
    assert_eq!(members_of(&rest), ["9", "a:b"]);

    sidecar.push("board", json!({ "ids": ["all"], "member": "u3", "by": 10 })).await.status(200);
    assert_eq!(sidecar.members("board/all").await, ["u1", "u2", "u3"]);
    assert_eq!(sidecar.read("lists/board/all/u2").await, json!({ "rank": 2, "score": 10 }));
    assert_eq!(fleet.origin.count("GET *"), 0);
    assert_eq!(sidecar.read("counters/views/8").await["value"], 100);
}
