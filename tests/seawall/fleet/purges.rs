//! Each kind of purge reaches what it names, on every sidecar, and nothing else.

use super::*;

pub const ROUTES: &str = r#"
    [defaults]
    ttl = "60s"

    [[routes]]
    path = "/shops"

    [[routes]]
    path = "/shops/{id}"
    tags = ["shop:{id}"]
    invalidates = ["rankings"]

    [[routes]]
    path = "/shops/{id}/items"

    [[routes]]
    path = "/cards/{id}"
    tags = ["shop:{id}"]
    on_write = "none"

    [[routes]]
    path = "/top"
    tags = ["rankings"]

    [[routes]]
    path = "/notes"

    [[routes]]
    path = "/notes/{id}"
    on_write = "path"
"#;

const PATHS: [&str; 9] = [
    "/shops",
    "/shops/1",
    "/shops/1/items",
    "/shops/10",
    "/cards/1",
    "/cards/2",
    "/top",
    "/notes",
    "/notes/1",
];

/// The paths that the second sidecar must fetch again after `action`.
async fn cleared_by(fleet: &Fleet, action: impl IntoFuture<Output = Answer>) -> Vec<&'static str> {
    for path in PATHS {
        fleet[1].get(path).await.status(200);
    }
    action.await.status(200);
    let mut cleared = Vec::new();
    for path in PATHS {
        cleared.extend((fleet[1].get(path).await.served() == Miss).then_some(path));
    }
    cleared
}

/// For a fleet of two with [`ROUTES`], on any kind of Redis.
pub async fn every_kind_works(fleet: &Fleet) {
    fleet.origin.reply("GET /notes", Reply::ok("").header("surrogate-key", "paper  ink"));
    fleet.origin.reply("GET /notes/1", Reply::ok("").header("cache-tag", "ink, pen"));
    fleet[0].purge(json!({ "all": true })).await.status(200);

    let purges: [(_, &[&str]); 8] = [
        (json!({ "paths": ["/shops/1"] }), &["/shops/1"]),
        (json!({ "prefixes": ["/shops/1"] }), &["/shops/1", "/shops/1/items"]),
        (json!({ "tags": ["shop:1"] }), &["/shops/1", "/cards/1"]),
        (json!({ "tags": ["paper"] }), &["/notes"]),
        (json!({ "tags": ["pen"] }), &["/notes/1"]),
        (json!({ "tags": ["ink"], "paths": ["/top"] }), &["/top", "/notes", "/notes/1"]),
        (json!({ "tags": ["unknown"] }), &[]),
        (json!({ "all": true }), &PATHS),
    ];
    for (purge, expected) in purges {
        assert_eq!(cleared_by(fleet, fleet[0].purge(purge.clone())).await, expected, "{purge}");
    }

    let writes: [(_, &[&str]); 2] = [
        ("/shops/1", &["/shops", "/shops/1", "/shops/1/items", "/cards/1", "/top"]),
        ("/notes/1", &["/notes/1"]),
    ];
    for (path, expected) in writes {
        assert_eq!(cleared_by(fleet, fleet[0].put(path, "")).await, expected, "PUT {path}");
    }

    fleet.origin.set("/top", "new");
    fleet[0].purge(json!({ "tags": ["rankings"], "soft": true })).await.status(200);
    fleet[1].get("/top").await.outcome(Stale);
    eventually("it is refreshed", async || fleet[1].get("/top").await.text() == "new").await;
}

#[tokio::test]
async fn every_kind_of_purge_reaches_what_it_names_and_nothing_else() {
    let fleet = Fleet::start(2, ROUTES).await;
    every_kind_works(&fleet).await;
    assert_eq!(fleet.redis().calls("keys").await + fleet.redis().calls("scan").await, 0);
}

#[tokio::test]
async fn on_write_none_keeps_the_path_but_not_the_routes_tags() {
    let quiet = "[[routes]]\npath = '/shops/{id}'\nttl = '60s'\non_write = 'none'";
    let fleet = Fleet::start(2, quiet).await;
    warm(&fleet, "/shops/1").await;
    fleet[0].put("/shops/1", "").await.status(200);
    fleet[1].get("/shops/1").await.outcome(L1Hit).version(0);

    let fleet = Fleet::start(2, ROUTES).await;
    assert_eq!(cleared_by(&fleet, fleet[0].put("/cards/1", "")).await, ["/shops/1", "/cards/1"]);
}

#[tokio::test]
async fn one_purge_clears_every_host_query_and_variant_of_a_path() {
    let fleet = Fleet::start(2, SHOPS).await;
    fleet.origin.reply("/shops/1", Reply::ok("shop").header("vary", "user-agent"));
    let variants = |sidecar: usize| {
        let get = |target| fleet[sidecar].get(target);
        [
            get("/shops/1"),
            get("/shops/1?page=2"),
            get("/shops/001"),
            get("/shops/1").header("host", "other.test"),
            get("/shops/1").header("x-tenant", "acme"),
            get("/shops/1").header("user-agent", "phone"),
        ]
    };
    for expected in [Miss, L1Hit] {
        for variant in variants(1) {
            variant.await.outcome(expected);
        }
    }
    fleet[0].purge(json!({ "paths": ["/shops/1"] })).await.status(200);
    for variant in variants(1) {
        variant.await.outcome(Miss);
    }
}

#[tokio::test]
async fn a_purge_costs_one_event_however_many_entries_it_clears() {
    let fleet = Fleet::start(2, SHOPS).await;
    let paths: Vec<_> = (0..100).map(|id| format!("/shops/{id}")).collect();
    all(paths.iter().map(|path| fleet[1].get(path))).await;
    let events = fleet.redis().calls("xadd").await;
    fleet[0].purge(json!({ "prefixes": ["/shops"] })).await.status(200);
    assert_eq!(fleet.redis().calls("xadd").await, events + 1);
    assert_eq!(count(&all(paths.iter().map(|path| fleet[1].get(path))).await, Miss), 100);
}

#[tokio::test]
async fn a_hard_purge_outranks_a_soft_one_and_an_outage() {
    let fleet = Fleet::start(2, SHOPS).await;
    warm(&fleet, "/shops/1").await;
    fleet.origin.reply("/shops/1", 503);
    fleet[0].purge(json!({ "all": true, "soft": true })).await.status(200);
    fleet[1].get("/shops/1").await.status(200).outcome(Stale);
    fleet[0].purge(json!({ "all": true })).await.status(200);
    fleet[0].purge(json!({ "all": true, "soft": true })).await.status(200);
    fleet[1].get("/shops/1").await.status(503);
}

#[tokio::test]
async fn a_tag_from_the_origin_is_purged_even_while_its_fetch_is_under_way() {
    let fleet = Fleet::start(2, SHOPS).await;
    let slow = fleet.origin.hold("/shops/1");
    let reader = fleet[1].spawn_get("/shops/1");
    slow.reached().await;
    fleet[0].purge(json!({ "tags": ["sale"] })).await.status(200);
    slow.reply(Reply::ok("old").header("surrogate-key", "sale"));
    reader.await.body("old");
    fleet[1].get("/shops/1").await.outcome(Miss).version(0);
}

#[tokio::test]
async fn invalidate_again_clears_what_a_lagging_replica_gave() {
    let fleet = Fleet::start(2, &format!("{SHOPS}invalidate_again = '400ms'")).await;
    fleet.origin.reply("GET /shops/1", "lagging");
    fleet[0].put("/shops/1", "new").await.status(200);
    fleet[1].get("/shops/1").await.body("lagging");
    fleet.origin.unscript("GET /shops/1");
    eventually("it is purged again", async || fleet[1].get("/shops/1").await.text() == "new").await;
}
