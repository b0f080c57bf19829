use super::*;

#[tokio::test]
async fn a_bad_call_is_refused_and_changes_nothing() {
    let (fleet, _) = start(1, "").await;
    let long = format!("sets/likes/7/{}", "x".repeat(257));
    let paths = |path: &str, count| json!({ "get": vec![path; count] }).to_string();
    let crowd = json!({ "ids": Vec::from_iter(0..10_001), "member": "a", "score": 1 }).to_string();
    let calls = [
        (404, "GET", "counters/likes/7", ""),
        (404, "PUT", "sets/unknown/7/u1", ""),
        (404, "GET", "counters/views", ""),
        (404, "GET", "counters/views/7/8", ""),
        (404, "POST", "batch", r#"{"get": ["/v1/counters/views/7", "/v1/sets/unknown/7/u1"]}"#),
        (404, "POST", "batch", r#"{"get": ["/metrics"]}"#),
        (405, "DELETE", "counters/views/7", ""),
        (405, "GET", "lists/feed", ""),
        (405, "GET", "batch", ""),
        (400, "POST", "counters/views/7", ""),
        (400, "POST", "counters/views/7", "{}"),
        (400, "POST", "counters/views/7", r#"{"by": 1.5}"#),
        (400, "POST", "counters/views/7", r#"{"by": "1"}"#),
        (400, "POST", "counters/views/7", r#"{"by": 1, "to": 2}"#),
        (400, "POST", "counters/views/7", r#"{"by": 9223372036854775808}"#),
        (400, "POST", "counters/views/7?by=5", r#"{"by": 1}"#),
        (400, "PUT", "sets/likes/7/", ""),
        (400, "PUT", "sets/likes/%2E%2E/u1", ""),
        (400, "PUT", "sets/likes/7/a%0Ab", ""),
        (400, "PUT", "sets/likes/7/%FF", ""),
        (400, "PUT", &long, ""),
        (400, "PUT", "sets/days/7/monday", ""),
        (400, "PUT", "sets/days/7/-1", ""),
        (400, "PUT", "sets/days/7/007", ""),
        (400, "PUT", "sets/days/7/16777216", ""),
        (400, "GET", "sets/days/7/1.5", ""),
        (400, "POST", "lists/board", r#"{"ids": ["7"], "member": "a"}"#),
        (400, "POST", "lists/board", r#"{"ids": ["7"], "member": "a", "score": 1, "by": 1}"#),
        (400, "POST", "lists/board", r#"{"ids": ["7", null], "member": "a", "score": 1}"#),
        (400, "POST", "lists/board", r#"{"ids": ["7"], "member": "a", "score": 9007199254740993}"#),
        (400, "POST", "lists/board", r#"{"ids": ["7"], "member": "a", "score": 1e999}"#),
        (400, "POST", "lists/feed", r#"{"ids": ["7"], "member": "a", "by": 1}"#),
        (400, "GET", "lists/feed/7?cursor=junk", ""),
        (400, "GET", "lists/feed/7?limit=0", ""),
        (400, "GET", "lists/feed/7?limit=1001", ""),
        (400, "GET", "lists/feed/7?offset=20", ""),
        (400, "POST", "batch", r#"{"get": ["/v1/counters/views/7", "/v1/sets/days/7/monday"]}"#),
        (400, "POST", "batch", r#"{"get": ["/v1/lists/feed"]}"#),
        (413, "POST", "batch", &paths("/v1/counters/views/7", 257)),
        (413, "POST", "batch", &paths("/v1/lists/feed/7?limit=1000", 11)),
        (413, "POST", "lists/board", &crowd),
    ];
    for (status, method, path, body) in calls {
        let answer = fleet[0].call(method, path).body(body.to_owned()).await;
        assert_eq!(answer.code, status, "{method} {path} {body:.80}: {}", answer.text());
        answer.header("content-type", "application/problem+json");
    }
    for token in [String::new(), "k".repeat(257)] {
        fleet[0].add("7", 1).header("idempotency-key", token).await.status(400);
    }
    let mut keys = fleet.redis().keys("*:live:*").await;
    keys.retain(|key| !key.ends_with(":birth"));
    assert_eq!(keys, [""; 0]);
    assert_eq!(fleet.origin.count("*"), 0);
}

#[tokio::test]
async fn the_layers_are_behind_the_admin_token() {
    let (fleet, _) = start(1, "admin.token = 'secret'").await;
    fleet[0].add("7", 1).await.status(401);
    fleet[0].batch(["counters/views/7"]).await.status(401);
    fleet[0].add("7", 1).header("authorization", "Bearer secret").await.body(r#"{"value":101}"#);
}
