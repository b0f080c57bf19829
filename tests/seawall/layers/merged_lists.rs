use std::collections::{HashMap, HashSet};

use super::*;
use crate::support::redis::{Cluster, Setup};

const READS: &str = r#"seawall_redis_duration_seconds_count{op="layer_read"}"#;

async fn put(sidecar: &Sidecar, list: &str, member: impl ToString, score: impl Into<Value>) {
    let (name, id) = list.split_once('/').unwrap();
    let item = json!({ "ids": [id], "member": member.to_string(), "score": score.into() });
    assert_eq!(sidecar.push(name, item).await.status(200).json()["pushed"], 1);
}

fn rows(items: impl IntoIterator<Item = (u64, u64)>) -> Value {
    items.into_iter().map(|(member, score)| json!({ "member": member, "score": score })).collect()
}

fn path(lists: &[String], limit: usize, before: &Value) -> String {
    let (with, cursor) = (lists[1..].join(","), before["next"].as_str().unwrap_or(""));
    format!("lists/{}?with={with}&limit={limit}&cursor={cursor}", lists[0])
}

/// The members and scores of all pages.
async fn page_through(sidecar: &Sidecar, lists: &[String], limit: usize) -> Vec<(u64, u64)> {
    let (mut page, mut seen) = (Value::Null, Vec::new());
    while page.is_null() || !page["next"].is_null() {
        page = sidecar.read(&path(lists, limit, &page)).await;
        let items = page["items"].as_array().unwrap();
        assert!(items.len() <= limit);
        let member = |item: &Value| item["member"].as_str().unwrap().parse::<u64>().unwrap();
        seen.extend(items.iter().map(|item| (member(item), item["score"].as_u64().unwrap())));
    }
    seen
}

async fn ties_across_lists_page_through_once_while_items_arrive(fleet: &Fleet) {
    let lists: Vec<_> = (0..8).map(|id| format!("{}/{id}", ["feed", "board"][id % 2])).collect();
    fleet[0].read(&path(&lists, 1, &Value::Null)).await;
    // Every third member is in a second list with the same score, and every fifth with a lower one.
    for member in 0..100 {
        let score = member / 25 + 1;
        put(&fleet[0], &lists[member % 8], member, score).await;
        if member % 3 == 0 {
            put(&fleet[0], &lists[(member + 1) % 8], member, score).await;
        }
        if member % 5 == 0 {
            put(&fleet[0], &lists[(member + 2) % 8], member, score - 1).await;
        }
    }
    let at_first = page_through(&fleet[0], &lists, 1000).await;
    assert_eq!(at_first.len(), 100);
    assert!(at_first.iter().all(|(member, score)| *score == member / 25 + 1));
    assert!(at_first.is_sorted_by(|one, next| one.1 >= next.1));

    let (mut page, mut seen) = (Value::Null, Vec::new());
    for turn in 0.. {
        page = fleet[turn % 2].read(&path(&lists, 7, &page)).await;
        seen.extend(members_of(&page));
        if page["next"].is_null() {
            break;
        }
        // One arrives on top and one in the very tie, and now and then the cursor's own item goes.
        let last = &page["items"][6];
        put(&fleet[0], &lists[turn % 8], format!("top{turn}"), 9).await;
        put(&fleet[0], &lists[turn % 8], format!("tie{turn}"), last["score"].clone()).await;
        for list in lists.iter().filter(|_| turn % 3 == 0) {
            let member = last["member"].as_str().unwrap();
            fleet[0].ok("DELETE", &format!("lists/{list}/{member}")).await;
        }
    }
    assert_eq!(HashSet::<_>::from_iter(&seen).len(), seen.len());
    seen.retain(|member| !member.starts_with("tie"));
    assert_eq!(seen, Vec::from_iter(at_first.iter().map(|(member, _)| member.to_string())));
}

/// All members have one score. After each page, one that is still to come and one that was given
/// are pushed to a second list.
async fn members_that_reach_a_second_list_still_come_once(fleet: &Fleet) {
    let kinds = [["board", "board"], ["feed", "board"], ["board", "feed"], ["feed", "feed"]];
    for (case, [first, second]) in kinds.into_iter().enumerate() {
        let lists = [format!("{first}/first{case}"), format!("{second}/second{case}")];
        fleet[0].read(&path(&lists, 1, &Value::Null)).await;
        for member in 10..40 {
            put(&fleet[0], &lists[0], member, 5).await;
        }
        let mut to_come = fleet[0].members(&lists[0]).await;
        let (mut page, mut given) = (Value::Null, Vec::new());
        while page.is_null() || !page["next"].is_null() {
            page = fleet[0].read(&path(&lists, 4, &page)).await;
            given.extend(members_of(&page));
            to_come.retain(|member| !given.contains(member));
            for member in to_come.last().into_iter().chain(given.last()) {
                put(&fleet[0], &lists[1], member, 5).await;
            }
        }
        given.sort();
        assert_eq!(given, Vec::from_iter((10..40).map(|it| it.to_string())), "{lists:?}");
    }
}

/// Lists of very different lengths share members, and two are longer than a reply reports.
async fn random_lists_give_their_union(fleet: &Fleet) {
    let mut random = fastrand::Rng::with_seed(7);
    let (mut lists, mut best) = (Vec::new(), HashMap::new());
    for (id, length) in [2500, 0, 1, 30, 1800, 200, 200, 5].into_iter().enumerate() {
        let items: HashMap<_, _> =
            (0..length).map(|_| (random.u64(..4000), random.u64(..300))).collect();
        for (member, score) in &items {
            best.insert(*member, *score.max(best.get(member).unwrap_or(&0)));
        }
        fleet.origin.reply(&format!("/internal/feeds/r{id}"), rows(items));
        lists.push(format!("feed/r{id}"));
    }
    let mut union = Vec::from_iter(best);
    union.sort_by_key(|(member, score)| std::cmp::Reverse((*score, *member)));
    for limit in [37, 1000] {
        assert_eq!(page_through(&fleet[0], &lists, limit).await, union);
    }
}

#[tokio::test]
async fn each_member_comes_once_on_one_node() {
    let (fleet, _) = start(2, "").await;
    ties_across_lists_page_through_once_while_items_arrive(&fleet).await;
    members_that_reach_a_second_list_still_come_once(&fleet).await;
    random_lists_give_their_union(&fleet).await;
}

#[tokio::test]
async fn each_member_comes_once_on_a_cluster() {
    let cluster = Cluster::start(&Setup::redis()).await;
    let (fleet, _) = start_with(2, "", |plan| plan.redis_url(cluster.url())).await;
    ties_across_lists_page_through_once_while_items_arrive(&fleet).await;
    members_that_reach_a_second_list_still_come_once(&fleet).await;
    random_lists_give_their_union(&fleet).await;
    for node in &cluster.nodes {
        assert!(!node.keys("*:lists:*:body:*").await.is_empty());
    }
}

#[tokio::test]
async fn a_page_of_a_hundred_lists_is_one_call_to_redis() {
    let (fleet, _) = start(1, "").await;
    let lists: Vec<_> = (0..100).map(|id| format!("feed/{id}")).collect();
    for id in 0..100 {
        // The last list has the top 30 items, and all have the one that comes next.
        let own = (0..30).map(|n| id * 30 + n).map(|member| (member, 2 * member));
        fleet.origin.reply(&format!("/internal/feeds/{id}"), rows(own.chain([(9999, 5939)])));
    }
    let mut page = fleet[0].read(&path(&lists, 20, &Value::Null)).await;
    assert_eq!(fleet.origin.count("GET /internal/feeds/*"), 100);

    let before = fleet[0].metric(READS).await;
    for first in ["2979", "2960", "2940"] {
        page = fleet[0].read(&path(&lists, 20, &page)).await;
        assert_eq!((&*members_of(&page)[0], members_of(&page).len()), (first, 20));
    }
    assert_eq!(fleet[0].metric(READS).await - before, 3.0);
}

#[tokio::test]
async fn a_deep_cursor_in_many_lists_costs_a_bounded_reply() {
    let (fleet, _) = start(1, "").await;
    let lists: Vec<_> = (0..100).map(|id| format!("feed/{id}")).collect();
    for id in 0..100 {
        // All have the member 1, one list at its top and the others near their end.
        let own = (0..400).map(|n| 100_000 + n * 100 + id).map(|member| (member, member));
        let shared = (1, if id == 99 { 999_999 } else { 100_095 });
        fleet.origin.reply(&format!("/internal/feeds/{id}"), rows(own.chain([shared])));
        fleet[0].read(&format!("lists/feed/{id}")).await;
    }
    let deep = fleet[0].read("lists/feed/0?limit=399").await;
    let sent = async || fleet.redis().info("total_net_output_bytes").await.unwrap().parse::<u64>();

    let pairs = Vec::from_iter(
        lists
            .chunks(2)
            .map(|pair| path(&["feed/0".into(), pair[0].clone(), pair[1].clone()], 2, &deep)),
    );
    for paths in [vec![path(&lists, 10, &deep)], pairs] {
        let before = sent().await.unwrap();
        fleet[0].batch(paths).await.status(200);
        let bytes = sent().await.unwrap() - before;
        assert!(bytes < 200_000, "{bytes}");
    }
    let page = fleet[0].read(&path(&lists, 10, &deep)).await;
    assert_eq!(
        members_of(&page),
        Vec::from_iter((100_090..100_100).rev().map(|it| it.to_string()))
    );
}

#[tokio::test]
async fn a_long_stretch_of_members_already_given_makes_short_pages() {
    let (fleet, _) = start(1, "").await;
    let lists: Vec<_> = (0..100).map(|id| format!("feed/{id}")).collect();
    fleet.origin.reply("/internal/feeds/0", rows((1..=900).map(|member| (member, 5000))));
    fleet.origin.reply("/internal/feeds/1", rows((0..=900).map(|member| (member, member))));
    let top = fleet[0].read("lists/feed/0?limit=899").await;

    let short = fleet[0].read(&path(&lists, 5, &top)).await;
    assert_eq!(members_of(&short), ["1"]);
    let rest = fleet[0].read(&path(&lists, 5, &short)).await;
    assert_eq!(rest, json!({ "items": [{ "member": "0", "score": 0 }], "next": null }));
}

#[tokio::test]
async fn a_batch_and_a_composed_page_merge_too() {
    let page = r#"
        [[routes]]
        path = "/home/{id}"
        compose.feed = { list = "board", id = "news", with = ["board/{id}"] }
    "#;
    let (fleet, _) = start(1, page).await;
    put(&fleet[0], "board/news", "a", 1.5).await;
    put(&fleet[0], "board/x,y", "b", 2).await;
    put(&fleet[0], "board/é", "c", -1).await;

    let paths = [
        "lists/board/news?with=board/x%252Cy&with=board/%C3%A9",
        "lists/board/news?with=",
        "lists/board/news?with=board%2Fnews%2Cboard%2F%25C3%25A9",
    ];
    let pages = fleet[0].batch(paths).await.status(200).json();
    let members = Vec::from_iter(pages.as_array().unwrap().iter().map(members_of));
    assert_eq!(members, [&["b", "a", "c"][..], &["a"], &["a", "c"]]);
    let home = fleet[0].get("/home/x,y").await.status(200).json();
    assert_eq!(members_of(&home["feed"]), ["b", "a"]);
}

#[tokio::test]
async fn a_bad_merge_is_refused_and_loads_nothing() {
    let (fleet, _) = start(1, "").await;
    let many = |count| Vec::from_iter((0..count).map(|id| format!("feed/{id}")));
    for (query, status) in [
        ("7?with=nothing/3", 404),
        ("7?with=likes/3", 404),
        ("7?with=feed", 400),
        ("7?with=feed/", 400),
        ("7?with=feed/3,", 400),
        ("7?with=feed/..", 400),
        ("7?with=feed/%0A", 400),
        ("7?with=feed/3&cursor=abc", 400),
        ("7/member?with=feed/3", 400),
    ] {
        fleet[0].call("GET", &format!("lists/feed/{query}")).await.status(status);
    }
    for too_much in [path(&many(101), 1, &Value::Null), path(&many(11), 1000, &Value::Null)] {
        fleet[0].call("GET", &too_much).await.status(413);
        fleet[0].batch([too_much]).await.status(413);
    }
    fleet[0].batch(vec![path(&many(100), 1, &Value::Null); 3]).await.status(413);
    assert_eq!(fleet.origin.count("GET *"), 0);

    fleet.origin.reply("/internal/feeds/3", 500);
    fleet[0].call("GET", "lists/feed/7?with=feed/3").await.status(503);
}
