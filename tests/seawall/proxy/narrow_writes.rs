//! Whose entries a write purges: `on_write = "own"` and `"none"`, a user's devices, and tags that go one way.

use crate::support::*;

const CART: &str = r#"
    routes = [
        { path = "/cart", ttl = "60s", credentials = "per-user" },
        { path = "/cart/items", on_write = "own" },
        { path = "/cart/views", on_write = "none" },
        { path = "/orders", ttl = "60s", credentials = "per-user" },
    ]
"#;
const AUTH: &str = "auth.path = '/auth/me'";

/// A token is `USER DEVICE`.
fn name_users(origin: &Origin) {
    origin.on(
        "/auth/me",
        |seen| json!({ "id": seen.header("authorization").and_then(|it| it.split(' ').next()) }),
    );
}

async fn outcomes<const N: usize>(reads: [Call; N]) -> Vec<Outcome> {
    all(reads).await.iter().map(Answer::served).collect()
}

#[tokio::test]
async fn an_apps_key_and_a_consent_cookie_link_nobody() {
    let fleet = Fleet::without_redis(CART).await;
    let app = fleet[0].with("x-api-key", "the app's");
    let consent = "consent=necessary,statistics,marketing";
    let user = |id: usize| match id % 2 {
        0 => app.with("authorization", id).with("cookie", consent),
        _ => app.with("cookie", format!("{consent}; session={id}")),
    };
    let hits = async || count(&all((0..100).map(|id| user(id).get("/cart"))).await, L1Hit);
    assert_eq!(hits().await, 0);
    for writer in [0, 1] {
        user(writer).post("/checkout", "").await.status(200);
        assert_eq!(hits().await, 99);
    }
}

#[tokio::test]
async fn own_purges_the_writers_entries_and_none_keeps_even_those() {
    let fleet = Fleet::without_redis(CART).await;
    let [ann, bob] = ["ann", "bob"].map(|user| fleet[0].with("authorization", user));
    let reads = || [ann.get("/cart"), ann.get("/orders"), bob.get("/cart"), fleet[0].get("/cart")];
    outcomes(reads()).await;
    for (path, status, expected) in [
        ("/cart/items", 201, [Miss, Miss, L1Hit, L1Hit]),
        ("/cart/items", 404, [Miss, Miss, L1Hit, L1Hit]),
        ("/cart/items", 422, [L1Hit; 4]),
        ("/cart/views", 201, [L1Hit; 4]),
        ("/cart/other", 201, [Miss; 4]),
    ] {
        fleet
            .origin
            .reply(&format!("POST {path}"), Reply::status(status).header("location", "/cart"));
        ann.post(path, "").await.status(status);
        assert_eq!(outcomes(reads()).await, expected, "{path}, {status}");
    }
}

#[tokio::test]
async fn with_own_a_cart_hits_though_one_request_in_fifty_is_a_write() {
    let fleet = Fleet::without_redis(CART).await;
    let (mut rng, mut answers) = (fastrand::Rng::with_seed(1), Vec::new());
    let mut user = || fleet[0].with("authorization", rng.u8(..50));
    for _ in 0..40 {
        user().post("/cart/items", "").await;
        answers.extend(all((0..49).map(|_| user().get("/cart"))).await);
    }
    assert!(count(&answers, Miss) <= 50 + 40, "a miss for each user, and one for each write");
}

#[tokio::test]
async fn a_write_reaches_its_users_other_devices_from_a_sidecar_that_never_saw_them() {
    let fleet = Fleet::start(2, &format!("{AUTH}{CART}")).await;
    name_users(&fleet.origin);
    let reads =
        || ["ann phone", "bob phone"].map(|it| fleet[0].get("/cart").header("authorization", it));
    outcomes(reads()).await;
    let laptop = fleet[1].with("authorization", "ann laptop");

    laptop.post("/cart/views", "").await.status(200);
    assert_eq!(fleet.origin.count("/auth/me"), 2, "a write that purges no user asks for none");

    let write = laptop.post("/cart/items", "").header("idempotency-key", "1");
    write.header("x-csrf-token", "once").await.status(200);
    let check = fleet.origin.last("/auth/me");
    assert_eq!(["idempotency-key", "x-csrf-token"].map(|name| check.header(name)), [None; 2]);
    assert_eq!(outcomes(reads()).await, [Miss, L1Hit]);
}

#[tokio::test]
async fn a_write_by_a_user_whom_auth_fails_to_name_purges_every_users_entries() {
    let fleet = Fleet::without_redis(&format!("{AUTH}{CART}")).await;
    name_users(&fleet.origin);
    let read = || fleet[0].get("/cart").header("authorization", "ann phone");
    read().await.outcome(Miss);
    let _hung = fleet.origin.hold("/auth/me");
    fleet[0].post("/cart/items", "").header("authorization", "ann laptop").await.status(200);
    read().await.outcome(Miss);
}

#[tokio::test]
async fn a_failed_check_spares_other_users_where_the_writer_can_still_be_told() {
    let fleet = Fleet::without_redis(&format!("{AUTH}{CART}")).await;
    let failures = std::sync::Arc::new(parking_lot::Mutex::new(0..0));
    let left = failures.clone();
    fleet.origin.on("/auth/me", move |seen| {
        let token = seen.header("authorization").unwrap_or_default();
        let has_junk = token == "junk" || seen.header("x-api-key").is_some();
        match has_junk || left.lock().next().is_some() {
            true => Reply::status(500),
            false => json!({ "id": token.split(' ').next() }).into(),
        }
    });
    let device = |token| fleet[0].with("authorization", token);
    let reads = || ["ann phone", "bob phone"].map(|it| device(it).get("/cart"));
    outcomes(reads()).await;

    device("ann laptop").post("/cart/items", "").header("x-api-key", "junk").await.status(200);
    assert_eq!(outcomes(reads()).await, [Miss, L1Hit], "junk beside a login");

    *failures.lock() = 0..1;
    device("ann laptop").post("/cart/items", "").await.status(200);
    assert_eq!(outcomes(reads()).await, [Miss, L1Hit], "one failure");

    fleet.clock.advance(secs(15));
    *failures.lock() = 0..100;
    device("ann phone").post("/cart/items", "").await.status(200);
    *failures.lock() = 0..0;
    assert_eq!(outcomes(reads()).await, [Miss, L1Hit], "a verdict that has only aged");

    fleet.origin.reply(
        "POST /cart/items",
        Reply::status(302).header("location", "/login?next=/cart/items"),
    );
    device("junk").post("/cart/items", "").await.status(302);
    assert_eq!(outcomes(reads()).await, [L1Hit; 2], "sent to log in");

    fleet.origin.reply("POST /cart/items", Reply::status(303).header("location", "/cart"));
    device("junk").post("/cart/items", "").await.status(303);
    assert_eq!(outcomes(reads()).await, [Miss; 2], "it may be anyone's new token");
}

#[tokio::test]
async fn user_in_a_tag_is_the_caller_unless_the_route_has_such_a_parameter() {
    let routes = r#"
        routes = [
            { path = "/inbox", ttl = "60s", credentials = "per-user", tags = ["mail:{user}"], on_write = "none" },
            { path = "/mail/{user}", invalidates = ["mail:{user}"], on_write = "none" },
        ]
    "#;
    let fleet = Fleet::without_redis(&format!("{AUTH}{routes}")).await;
    name_users(&fleet.origin);
    let [ann, bob] = ["ann", "bob"].map(|user| fleet[0].with("authorization", user));
    let reads = || [ann.get("/inbox"), bob.get("/inbox")];
    outcomes(reads()).await;
    ann.post("/inbox", "").await;
    assert_eq!(outcomes(reads()).await, [Miss, L1Hit]);
    ann.post("/mail/bob", "").await;
    assert_eq!(outcomes(reads()).await, [L1Hit, Miss]);
}

#[tokio::test]
async fn depends_on_is_purged_from_elsewhere_and_not_by_its_own_route() {
    let routes = r#"
        routes = [
            { path = "/books/{id}", ttl = "60s", depends_on = ["authors"] },
            { path = "/authors/{id}", ttl = "60s", tags = ["authors"] },
        ]
    "#;
    let fleet = Fleet::without_redis(routes).await;
    let reads = || ["/books/1", "/books/2", "/authors/1"].map(|path| fleet[0].get(path));
    outcomes(reads()).await;
    fleet[0].put("/books/1", "").await;
    assert_eq!(outcomes(reads()).await, [Miss, L1Hit, L1Hit]);
    fleet[0].put("/authors/2", "").await;
    assert_eq!(outcomes(reads()).await, [Miss; 3]);
}

#[tokio::test]
async fn the_answer_to_a_write_invalidates_the_cache_groups_that_it_names() {
    let fleet = Fleet::start(2, SHOPS).await;
    fleet.origin.reply("/shops/1", Reply::ok("").header("cache-groups", r#""shops", "new york""#));
    fleet.origin.reply("/shops/2", Reply::ok("").header("cache-groups", r#""shops", "york""#));
    let reads = || ["/shops/1", "/shops/2"].map(|path| fleet[0].get(path));
    outcomes(reads()).await;
    for (method, status, groups, expected) in [
        ("POST", 200, r#""new york", "paris""#, [Miss, L1Hit]),
        ("DELETE", 403, r#""york""#, [L1Hit, Miss]),
        ("PUT", 500, r#""shops""#, [Miss, Miss]),
        ("GET", 200, r#""shops""#, [L1Hit, L1Hit]),
    ] {
        fleet
            .origin
            .reply("/other", Reply::status(status).header("cache-group-invalidation", groups));
        fleet[1].request(method, "/other").await.status(status);
        assert_eq!(outcomes(reads()).await, expected, "{method}");
    }
    fleet[1].purge(json!({ "tags": ["york"] })).await.status(200);
    assert_eq!(outcomes(reads()).await, [L1Hit, Miss]);
}
