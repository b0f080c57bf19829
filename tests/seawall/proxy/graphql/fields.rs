//! `graphql_fields`.

use super::*;

async fn blog(toml: &str) -> Fleet {
    let fleet = Fleet::without_redis(toml).await;
    fleet.origin.on("*", |seen| json!({ "data": seen.header("authorization") }));
    fleet
}

/// Which of posts 1 and 2, and of the list, a request purges.
async fn purged_by(fleet: &Fleet, write: Call) -> String {
    let reads = [
        ("1", with_id(POST, 1)),
        ("2", with_id(POST, 2)),
        ("list", json!({ "query": "{ posts }" })),
    ];
    all(reads.iter().map(|(_, body)| by_post(&fleet[0], body.clone()))).await;
    write.await.outcome(Bypass);
    let mut purged = Vec::new();
    for (name, body) in reads {
        purged.extend((by_post(&fleet[0], body).await.served() == Miss).then_some(name));
    }
    purged.join(" ")
}

#[tokio::test]
async fn a_route_takes_the_operations_whose_root_fields_it_lists() {
    let fleet = blog(BLOG).await;
    let (listed, plain) = ("/graphql#posts,tags", "/graphql");
    let query = |text: &str| json!({ "query": text });
    let two = "query A { posts } query B { me } mutation C { rename }";
    for (body, route) in [
        (query("{ posts { me } tags __typename }"), listed),
        (query("{ me: posts }"), listed),
        (query("{ ...F } fragment F on Q { ... on Q { tags ...F } }"), listed),
        (json!({ "query": two, "operationName": "A" }), listed),
        (json!([query("{ posts }"), query("{ tags }")]), listed),
        (json!({ "query": two, "operationName": "C" }), "/graphql#rename"),
        (json!({ "query": two, "operationName": "B" }), plain),
        (json!({ "query": two, "operationName": "D" }), plain),
        (query(two), plain),
        (query("{ posts: me }"), plain),
        (query("{ posts me @skip(if: true) }"), plain),
        (query("{ posts ...F } fragment F on Q { me }"), plain),
        (query("{ ...F } fragment F on Q { me } fragment F on Q { posts }"), plain),
        (query("{ posts ...Missing }"), plain),
        (query("{ __typename }"), plain),
        (query("{ posts __schema { types { name } } }"), plain),
        (json!([query("{ posts }"), query("{ me }")]), plain),
        (json!({ "query": "{ posts }", "Query": "{ me }" }), plain),
    ] {
        assert_eq!(explain(&fleet[0], body.clone()).await["route"], route, "{body}");
    }
}

#[tokio::test]
async fn operations_have_their_own_credentials_lifetime_and_metrics() {
    for send in [by_post, by_get] {
        let fleet = blog(BLOG).await;
        let ask =
            |user, query| send(&fleet[0], json!({ "query": query })).header("authorization", user);
        ask("ann", "{ posts }").await.outcome(Miss).body(r#"{"data":null}"#);
        ask("bob", "{ posts }").await.outcome(L1Hit);
        for user in ["ann", "bob"] {
            ask(user, "{ posts me }").await.outcome(Miss).body_has(user);
            ask(user, "{ posts me }").await.outcome(L1Hit).body_has(user);
        }
        fleet.clock.advance(secs(60));
        ask("ann", "{ posts }").await.outcome(L1Hit);
        ask("ann", "{ posts me }").await.outcome(Miss);
        let hits = r#"seawall_requests_total{route="/graphql#posts,tags",outcome="l1_hit"}"#;
        fleet[0].metric_is(hits, 2.0).await;
        fleet[0].cli(&["top"]).await.says("/graphql#posts,tags");
    }
}

#[tokio::test]
async fn with_auth_operations_are_stored_for_a_user_or_a_role() {
    let by_role = "credentials = 'authenticated'\nshare_by = ['role']";
    let routes = BLOG.replace("credentials = \"strip\"", by_role);
    for send in [by_post, by_get] {
        let fleet =
            blog(&format!("auth = {{ path = '/me', fields.role = '/role' }}{routes}")).await;
        fleet.origin.on("/me", |seen| {
            let (id, role) = seen.header("authorization").unwrap().split_once(' ').unwrap();
            json!({ "id": id, "role": role })
        });
        for (user, query, outcome) in [
            ("ann buyer", "{ me }", Miss),
            ("ann buyer", "{ me }", L1Hit),
            ("bob buyer", "{ me }", Miss),
            ("ann buyer", "{ posts }", Miss),
            ("bob buyer", "{ posts }", L1Hit),
            ("cat admin", "{ posts }", Miss),
        ] {
            let call = send(&fleet[0], json!({ "query": query })).header("authorization", user);
            call.await.outcome(outcome);
        }
    }
}

#[tokio::test]
async fn a_mutation_purges_the_tags_that_its_variables_fill() {
    let fleet = blog(BLOG).await;
    let edit = "mutation($input: Edit) { edit(input: $input) }";
    for (body, expected) in [
        (with_id(RENAME, 2), "2"),
        (json!({ "query": RENAME, "variables": { "id": "1" } }), "1"),
        (json!({ "query": RENAME, "variables": { "id": [2, 3] } }), "2"),
        (json!({ "query": "mutation($id: ID = \"2\", $b: ID) { rename(id: $id) }" }), "2"),
        (json!({ "query": edit, "variables": { "input": { "id": 1 } } }), "1 list"),
        (json!([with_id(RENAME, 1), with_id(RENAME, 3)]), "1"),
        // Where the variable doesn't say which post is meant, the tag goes wide.
        (json!({ "query": RENAME }), "1 2"),
        (json!({ "query": RENAME, "variables": { "id": 1.0 } }), "1 2"),
        (with_id("mutation { rename(id: 2) }", 1), "1 2"),
        (with_id("mutation($id: ID) { rename(id: 2, title: $id) }", 1), "1 2"),
        (with_id("mutation($id: ID) { rename(id: $id) b: rename(id: 2) }", 1), "1 2"),
        // The plain route purges the path.
        (json!({ "query": "mutation { other }" }), "1 2 list"),
    ] {
        assert_eq!(purged_by(&fleet, by_post(&fleet[0], body.clone())).await, expected, "{body}");
    }
    assert_eq!(purged_by(&fleet, by_get(&fleet[0], with_id(RENAME, 2))).await, "2");
}

#[tokio::test]
async fn an_entry_is_tagged_by_a_default_or_else_for_every_value() {
    let fleet = blog(BLOG).await;
    let (first, literal) = (json!({ "query": POST }), json!({ "query": "{ post(id: 1) }" }));
    for (id, of_first) in [(2, L1Hit), (1, Miss)] {
        all([&first, &literal].map(|body| by_post(&fleet[0], body.clone()))).await;
        by_post(&fleet[0], with_id(RENAME, id)).await;
        by_post(&fleet[0], first.clone()).await.outcome(of_first);
        by_post(&fleet[0], literal.clone()).await.outcome(Miss);
    }
}

#[tokio::test]
async fn a_write_that_no_route_takes_obeys_each_route_that_it_may_concern() {
    let fleet = blog(&BLOG.replace("credentials = \"per-user\"", "on_write = \"none\"")).await;
    let mixed = with_id("mutation($id: ID) { rename(id: $id) other(id: $id) }", 2);
    assert_eq!(purged_by(&fleet, by_post(&fleet[0], mixed)).await, "2");
    let other = by_post(&fleet[0], json!({ "query": "mutation { other }" }));
    assert_eq!(purged_by(&fleet, other).await, "");
    let upload = fleet[0].post("/graphql", "--").header("content-type", "multipart/form-data");
    assert_eq!(purged_by(&fleet, upload).await, "1 2 list");
}

#[tokio::test]
async fn another_root_field_does_not_get_a_mutation_past_its_limit() {
    let limit = "limit = { rate = '1/h', by = 'route' }";
    let fleet = blog(&format!("{BLOG}\n{limit}")).await;
    for (query, status) in
        [("mutation { edit }", 200), ("mutation { edit other }", 429), ("{ posts }", 200)]
    {
        by_post(&fleet[0], json!({ "query": query })).await.status(status);
    }
}

#[tokio::test]
async fn a_query_is_no_write_where_the_plain_route_caches_no_post() {
    let fleet = blog(&BLOG.replace("cache_methods", "# cache_methods")).await;
    assert_eq!(purged_by(&fleet, by_post(&fleet[0], json!({ "query": "{ me }" }))).await, "");
}

#[tokio::test]
async fn warm_sends_a_query_by_get_and_no_mutation() {
    let fleet = blog(BLOG).await;
    for (query, is_stored) in [("mutation%7Brename%7D", false), ("%7Bposts%7D", true)] {
        let asked =
            json!({ "url": format!("/graphql?query={query}"), "headers": ["host: a.test"] });
        let warmed = fleet[0].admin.request("POST", "/v1/warm").json(asked).await.json();
        assert_eq!(warmed["stored"], is_stored, "{warmed}");
        assert_eq!(fleet.origin.count("/graphql") > 0, is_stored);
    }
}

#[tokio::test]
async fn check_names_each_route_and_mistakes_are_refused() {
    let fleet = blog(BLOG).await;
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("seawall.toml");
    let listing =
        |fields| format!("{BLOG}\n[[routes]]\npath = '/graphql'\ngraphql_fields = {fields}");
    for (toml, said) in [
        (BLOG.to_owned(), "/graphql#posts,tags"),
        (listing("[]"), "must list a field"),
        (listing("['a.b']"), "names of root fields"),
        (listing("['post']"), "an earlier route"),
        ("[[routes]]\npath = '/gql'\ngraphql_fields = ['a']".into(), "for the other operations"),
    ] {
        std::fs::write(&file, format!("origin.url = '{}'\n{toml}", fleet.origin.url())).unwrap();
        seawall(&["check", "--config", file.to_str().unwrap()]).await.says(said);
    }
}
