//! Automatic persisted queries.

use std::{collections::HashSet, sync::Mutex};

use sha2::{Digest, Sha256};

use super::*;

const NOT_FOUND: &str = "PersistedQueryNotFound";

fn hash(query: &str) -> String {
    format!("{:x}", Sha256::digest(query))
}

fn bare(query: &str, id: u32) -> Value {
    let persisted = json!({ "version": 1, "sha256Hash": hash(query) });
    json!({ "variables": { "id": id }, "extensions": { "persistedQuery": persisted } })
}

fn full(query: &str, id: u32) -> Value {
    let mut body = bare(query, id);
    body["query"] = query.into();
    body
}

fn asking() -> String {
    BLOG.replace("cache_methods", "ask_for_documents = true\ncache_methods")
}

/// The origin starts with these documents, and learns others without checking their hash.
fn serve(fleet: &Fleet, documents: &[&str]) {
    let known: Mutex<HashSet<_>> = Mutex::new(documents.iter().map(|it| hash(it)).collect());
    fleet.origin.on("*", move |seen| {
        let sent = match seen.query("extensions") {
            Some(it) => {
                json!({ "query": seen.query("query"), "extensions": it.parse::<Value>().unwrap() })
            }
            None => seen.json(),
        };
        let hash = sent["extensions"]["persistedQuery"]["sha256Hash"].as_str().unwrap_or_default();
        let mut known = known.lock().unwrap();
        known.extend(sent["query"].is_string().then(|| hash.to_owned()));
        match known.contains(hash) {
            true => json!({ "data": "ran" }),
            false => json!({ "errors": [{ "message": NOT_FOUND }] }),
        }
    });
}

#[tokio::test]
async fn a_hash_that_one_sidecar_learns_is_like_its_document_on_all() {
    for send in [by_post, by_get] {
        let fleet = Fleet::start(2, BLOG).await;
        serve(&fleet, &[]);
        send(&fleet[0], bare(POST, 1)).await.body_has(NOT_FOUND);
        send(&fleet[0], full(POST, 1)).await.outcome(Miss);
        send(&fleet[0], bare(POST, 1)).await.outcome(L1Hit);
        send(&fleet[0], with_id(POST, 1)).await.outcome(L1Hit);
        send(&fleet[1], bare(POST, 2)).await.outcome(Miss).body_has("ran");

        by_post(&fleet[1], full(RENAME, 3)).await;
        by_post(&fleet[0], bare(RENAME, 2)).await.reason(Reason::Write).body_has("ran");
        send(&fleet[0], bare(POST, 1)).await.outcome(L1Hit);
        send(&fleet[1], bare(POST, 2)).await.outcome(Miss);
    }
}

#[tokio::test]
async fn an_unknown_hash_is_a_write_unless_the_origin_asks_for_its_document() {
    let plain = "[[routes]]\npath = '/graphql'\nttl = '1h'\ncache_methods = ['GET', 'POST']";
    let fleet = Fleet::without_redis(plain).await;
    serve(&fleet, &[RENAME]);
    by_post(&fleet[0], full(POST, 1)).await.outcome(Miss);
    for send in [by_post, by_get, by_get] {
        send(&fleet[0], bare("{ new }", 1)).await.body_has(NOT_FOUND);
    }
    assert_eq!(fleet.origin.count("/graphql"), 4);
    by_post(&fleet[0], bare(POST, 1)).await.outcome(L1Hit);

    by_post(&fleet[0], bare(RENAME, 1)).await.reason(Reason::UnknownHash).body_has("ran");
    by_post(&fleet[0], bare(POST, 1)).await.outcome(Miss);
    let told = explain(&fleet[0], bare(RENAME, 1)).await;
    assert!(told["advice"].as_str().unwrap().contains("ask_for_documents"), "{told}");
}

#[tokio::test]
async fn a_client_that_has_only_hashes_gets_the_origins_answers() {
    let fleet = Fleet::without_redis(BLOG).await;
    serve(&fleet, &[POST, RENAME]);
    by_get(&fleet[0], bare(POST, 1)).await.body_has("ran");
    by_post(&fleet[0], bare(RENAME, 1)).await.reason(Reason::UnknownHash).body_has("ran");
    assert_eq!(fleet.origin.last("POST /graphql").json(), bare(RENAME, 1));
    by_get(&fleet[0], bare(POST, 1)).await.outcome(Miss);
}

#[tokio::test]
async fn the_client_can_be_asked_for_a_document_that_only_the_origin_has() {
    for send in [by_post, by_get] {
        let cors = "server.cors_origins = ['https://app.example']";
        let fleet = Fleet::without_redis(&format!("{cors}\n{}", asking())).await;
        serve(&fleet, &[POST, RENAME]);
        let asked = send(&fleet[0], bare(POST, 1)).header("origin", "https://app.example").await;
        asked.status(200).reason(Reason::UnknownHash).body_has(NOT_FOUND);
        asked.header("access-control-allow-origin", "https://app.example");
        send(&fleet[0], full(POST, 1)).await.outcome(Miss);
        let batch = by_post(&fleet[0], json!([bare(POST, 1), bare(RENAME, 1)])).await.json();
        assert_eq!(batch, json!([asked.json(), asked.json()]));
        send(&fleet[0], bare(POST, 1)).await.outcome(L1Hit);
        assert_eq!(fleet.origin.count("/graphql"), 1);

        let mixed = json!([full(POST, 1), bare(RENAME, 1)]);
        by_post(&fleet[0], mixed.clone()).await.outcome(Bypass);
        assert_eq!(fleet.origin.last("POST /graphql").json(), mixed);
    }
}

#[tokio::test]
async fn an_origin_that_has_forgotten_a_hash_gets_its_document_again() {
    let fleet = Fleet::without_redis(BLOG).await;
    serve(&fleet, &[]);
    all([full(POST, 1), full(RENAME, 3)].map(|body| by_post(&fleet[0], body))).await;
    by_post(&fleet[0], bare(POST, 1)).await;
    serve(&fleet, &[]);
    by_post(&fleet[0], bare(RENAME, 1)).await.body_has(NOT_FOUND);
    by_post(&fleet[0], bare(POST, 1)).await.outcome(L1Hit);

    by_post(&fleet[0], bare(POST, 2)).await.body_has(NOT_FOUND);
    by_post(&fleet[0], full(POST, 2)).await.outcome(Miss).body_has("ran");
    by_post(&fleet[0], bare(POST, 2)).await.outcome(L1Hit).body_has("ran");
}

#[tokio::test]
async fn a_forged_hash_is_a_write_and_teaches_nothing() {
    let fleet = Fleet::without_redis(BLOG).await;
    serve(&fleet, &[]);
    let list = || by_post(&fleet[0], full("{ posts }", 1));
    list().await.outcome(Miss);
    for (claimed, sent) in [(RENAME, POST), (POST, RENAME)] {
        let mut forged = bare(claimed, 1);
        forged["query"] = sent.into();
        for send in [by_get, by_post] {
            send(&fleet[0], forged.clone()).await.reason(Reason::Write).body_has("ran");
            list().await.outcome(Miss);
        }
        assert_eq!(fleet.origin.seen("POST /graphql").iter().nth_back(1).unwrap().json(), forged);
    }
    for query in [POST, RENAME] {
        by_post(&fleet[0], bare(query, 1)).await.reason(Reason::UnknownHash);
    }
}

#[tokio::test]
async fn redis_holds_no_literal_and_gets_back_what_it_loses() {
    let fleet = Fleet::start(2, BLOG).await;
    serve(&fleet, &[]);
    let query =
        r#"query($id: ID, $pin: ID = "secret") { post(id: $id, pin: $pin, code: "secret") }"#;
    by_post(&fleet[0], full(query, 1)).await;
    let [key] = &fleet.redis().keys("*document:*").await[..] else { panic!("not one outline") };
    let outline: String = fleet.redis().query(&["GET", key]).await;
    assert!(outline.contains("post") && !outline.contains("secret"), "{outline}");

    fleet.redis().run(&["SET", key, "garbled"]).await;
    by_post(&fleet[1], bare(query, 2)).await.reason(Reason::UnknownHash);
    fleet.clock.advance(secs(61));
    by_post(&fleet[0], bare(query, 3)).await;
    let is_back = async { while fleet.redis().query::<String>(&["GET", key]).await != outline {} };
    tokio::time::timeout(secs(10), is_back).await.unwrap();
    by_post(&fleet[1], bare(query, 2)).await.outcome(Miss).body_has("ran");
}

#[tokio::test]
async fn explain_learns_nothing_and_advises_nothing_that_is_set() {
    let fleet = Fleet::without_redis(&asking()).await;
    assert_eq!(explain(&fleet[0], full(POST, 1)).await["tags"], json!(["post:1"]));
    for (body, reason) in [(bare(POST, 1), "unknown_hash"), (full(RENAME, 1), "write")] {
        let told = explain(&fleet[0], body).await;
        assert_eq!(told["reason"], reason);
        let advice = told["advice"].as_str().unwrap();
        assert!(!advice.contains("cache_methods") && !advice.contains("ask_for"), "{advice}");
    }
    assert_eq!(explain(&fleet[0], full(RENAME, 7)).await["purges"], json!(["tag post:7"]));
}
