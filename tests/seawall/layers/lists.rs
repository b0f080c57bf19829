use super::*;

fn item(id: &str, member: impl ToString, score: impl Into<Value>) -> Value {
    json!({ "ids": [id], "member": member.to_string(), "score": score.into() })
}

fn after(list: &str, limit: usize, page: &Value) -> String {
    format!("lists/{list}?limit={limit}&cursor={}", page["next"].as_str().unwrap_or(""))
}

#[tokio::test]
async fn a_hundred_items_with_ties_of_25_page_through_once_while_items_arrive() {
    let (fleet, _) = start(2, "").await;
    for list in ["feed", "board"] {
        let path = format!("{list}/7");
        fleet[0].members(&path).await;
        all((0..100).map(|member| fleet[0].push(list, item("7", member, member / 25)))).await;
        let at_first = fleet[0].members(&path).await;
        assert_eq!(at_first.len(), 100);

        let (mut page, mut seen) = (Value::Null, Vec::new());
        for turn in 0.. {
            page = fleet[turn % 2].read(&after(&path, 7, &page)).await;
            seen.extend(members_of(&page));
            if page["next"].is_null() {
                break;
            }
            // One arrives on top and one in the very tie, and now and then the cursor's own item goes.
            let last = &page["items"][6];
            fleet[0].push(list, item("7", format!("top{turn}"), 9)).await.status(200);
            fleet[0]
                .push(list, item("7", format!("tie{turn}"), last["score"].clone()))
                .await
                .status(200);
            if turn % 3 == 0 {
                fleet[0]
                    .ok("DELETE", &format!("lists/{path}/{}", last["member"].as_str().unwrap()))
                    .await;
            }
        }
        assert_eq!(std::collections::HashSet::<_>::from_iter(&seen).len(), seen.len());
        seen.retain(|member| !member.starts_with("tie"));
        assert_eq!(seen, at_first, "{list}");
    }
}

#[tokio::test]
async fn a_cursor_outlives_the_expiry_of_its_list() {
    let (fleet, _) = start(1, "").await;
    let rows =
        |members: [u8; 4]| json!(members.map(|member| json!({ "member": member, "score": 1 })));
    fleet.origin.reply("/internal/feeds/7", rows([8, 9, 10, 11]));
    let page = fleet[0].read("lists/feed/7?limit=2").await;
    assert_eq!(members_of(&page), ["11", "10"]);

    fleet.redis().run(&["DEL", &key("lists:feed:head", "7"), &key("lists:feed:body", "7")]).await;
    fleet.origin.reply("/internal/feeds/7", rows([9, 11, 8, 10]));
    let rest = fleet[0].read(&after("feed/7", 2, &page)).await;
    let items = json!([{ "member": "9", "score": 1 }, { "member": "8", "score": 1 }]);
    assert_eq!(rest, json!({ "items": items, "next": null }));
    fleet[0].call("GET", &after("feed/8", 2, &page)).await.status(400);
}

#[tokio::test]
async fn a_push_skips_absent_inboxes_caps_the_others_and_does_not_keep_them_alive() {
    let (fleet, _) = start(1, "lists.feed.keep = 3").await;
    let rows =
        [5, 1, 4, 2, 4].map(|score| json!({ "member": format!("m{score}"), "score": score }));
    fleet.origin.reply("/internal/feeds/1", json!(rows));
    assert_eq!(fleet[0].members("feed/1").await, ["m5", "m4", "m2"]);
    assert_eq!(fleet[0].members("feed/2").await, [""; 0]);
    fleet.redis().run(&["PEXPIRE", &key("lists:feed:head", "2"), "60000"]).await;

    let push = json!({ "ids": Vec::from_iter(0..10_000), "member": "m3", "score": 3 });
    assert_eq!(fleet[0].push("feed", push).await.json(), json!({ "pushed": 2, "skipped": 9998 }));
    for role in ["lists:feed:head", "lists:feed:body"] {
        let left: i64 = fleet.redis().query(&["PTTL", &key(role, "2")]).await;
        assert!((0..=60_000).contains(&left));
    }
    assert_eq!(fleet[0].members("feed/1").await, ["m5", "m4", "m3"]);
    assert_eq!(fleet[0].members("feed/2").await, ["m3"]);
    assert_eq!(fleet.redis().keys("*:feed:*").await.len(), 4);
}

#[tokio::test]
async fn changes_during_a_load_are_in_the_loaded_list() {
    let (fleet, _) = start(2, "").await;
    let slow = fleet.origin.hold("/internal/feeds/7");
    let reader = fleet[0].call("GET", "lists/feed/7").spawn();
    slow.reached().await;
    fleet[1].push("feed", item("7", "new", 3)).await.status(200);
    fleet[1].ok("DELETE", "lists/feed/7/deleted").await;
    slow.reply(json!([{ "member": "deleted", "score": 2 }, { "member": "old", "score": 1 }]));
    assert_eq!(members_of(&reader.await.json()), ["new", "old"]);
}

#[tokio::test]
async fn the_first_to_reach_a_score_ranks_first() {
    let (fleet, _) = start(1, "").await;
    let add =
        |member, by| fleet[0].push("board", json!({ "ids": ["all"], "member": member, "by": by }));
    for (member, by) in [("b", 5), ("c", 10), ("a", 10), ("b", 5), ("d", 11), ("c", 0)] {
        add(member, by).await.status(200);
    }
    fleet[0].push("board", item("all", "a", 10)).await.status(200);
    assert_eq!(fleet[0].members("board/all").await, ["d", "c", "a", "b"]);
    assert_eq!(fleet[0].read("lists/board/all/a").await, json!({ "rank": 3, "score": 10 }));

    for _ in 0..2 {
        let answer = add("b", 7).header("idempotency-key", "k").await;
        assert_eq!(answer.json(), json!({ "pushed": 1, "skipped": 0, "scores": [17] }));
    }
    assert_eq!(fleet[0].ok("DELETE", "lists/board/all/b").await, json!({ "rank": 1, "score": 17 }));
    assert_eq!(fleet[0].read("lists/board/all/b").await, json!({ "rank": null, "score": null }));
    for role in ["lists:board:head", "lists:board:body", "lists:board:ties"] {
        assert!(!expires(fleet.redis(), role, "all").await);
    }
}

#[tokio::test]
async fn scores_keep_every_digit_and_an_overflow_changes_no_list() {
    const MOST: i64 = (1 << 53) - 1;
    let (fleet, _) = start(1, "").await;
    for score in
        [json!(-MOST), json!(0.1), json!(1e-300), json!(1_767_225_600_000_001_i64), json!(MOST)]
    {
        fleet[0].push("board", item("full", "a", score.clone())).await.status(200);
        assert_eq!(fleet[0].read("lists/board/full/a").await["score"], score);
    }
    let both = json!({ "ids": ["empty", "full"], "member": "a", "by": 1 });
    fleet[0].push("board", both).await.status(400);
    assert_eq!(fleet[0].members("board/empty").await, [""; 0]);
}

#[tokio::test]
async fn a_capped_record_forgets_what_it_drops() {
    let (fleet, _) = start(1, "lists.board.keep = 2").await;
    for score in [1, 2, 3, 0] {
        fleet[0].push("board", item("7", format!("m:{score}"), score)).await.status(200);
    }
    assert_eq!(fleet[0].members("board/7").await, ["m:3", "m:2"]);
    assert_eq!(fleet.redis().query::<u8>(&["HLEN", &key("lists:board:ties", "7")]).await, 2);
    fleet[0].push("board", json!({ "ids": [7], "member": "a", "by": 1 })).await.status(400);
}
