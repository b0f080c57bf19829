//! `share_by`: entries that are shared among the callers of one role or tenant.

use crate::support::*;

const PRICES: &str = r#"
    [auth]
    path = "/auth/me"
    fields = { role = "/role", tenant = "header:X-Tenant" }

    [[routes]]
    path = "/prices"
    ttl = "60s"
    credentials = "authenticated"
    share_by = ["tenant", "role"]
    tags = ["prices:{tenant}"]
    on_write = "none"
"#;

/// A token is `USER ROLE TENANT`, and `promoted` is an admin whatever the token says.
fn script(origin: &Origin, promoted: &'static str) {
    let who = move |seen: &Seen| {
        let token = seen.header("authorization").unwrap_or_default();
        let mut words = token.split(' ').map(String::from);
        let [user, role, tenant] = [(); 3].map(|()| words.next().unwrap_or_default());
        [user.clone(), if user == promoted { "admin".into() } else { role }, tenant]
    };
    origin.on("/auth/me", move |seen| {
        let [user, role, tenant] = who(seen);
        Reply::from(json!({ "id": user, "role": role })).header("x-tenant", tenant)
    });
    origin.on("/prices", move |seen| who(seen)[1..].join(" "));
}

async fn shop() -> Fleet {
    let fleet = Fleet::without_redis(PRICES).await;
    script(&fleet.origin, "nobody");
    fleet
}

fn prices(fleet: &Fleet, token: &str) -> Call {
    fleet[0].get("/prices").header("authorization", token)
}

#[tokio::test]
async fn there_is_one_entry_for_each_combination_of_fields() {
    let fleet = shop().await;
    for (user, outcome) in [("ann", Miss), ("bob", L1Hit)] {
        for fields in ["buyer acme", "admin acme", "buyer globex", "acme buyer"] {
            prices(&fleet, &format!("{user} {fields}")).await.outcome(outcome).body(fields);
        }
    }
}

#[tokio::test]
async fn a_caller_who_lacks_a_field_shares_nothing() {
    let fleet = shop().await;
    for token in ["ann buyer", "ann buyer", "bob buyer"] {
        prices(&fleet, token).await.outcome(Bypass).reason(Reason::MissingField);
    }
}

#[tokio::test]
async fn a_promoted_user_does_not_fill_the_entry_of_the_old_role() {
    let fleet = shop().await;
    prices(&fleet, "ann buyer acme").await.outcome(Miss);
    script(&fleet.origin, "ann");

    let fetch = fleet.origin.hold("/prices?page=2");
    let page = |token| fleet[0].get("/prices?page=2").header("authorization", token);
    let ann = page("ann buyer acme").spawn();
    fetch.reached().await;
    let bob = page("bob buyer acme").spawn();
    fleet.origin.reached("/auth/me", 3).await;
    fetch.release();

    ann.await.body("admin acme").reason(Reason::CallerChanged);
    bob.await.body("buyer acme");
    page("cat buyer acme").await.outcome(L1Hit).body("buyer acme");
    prices(&fleet, "ann buyer acme").await.body("admin acme");
}

#[tokio::test]
async fn a_check_that_began_before_the_users_write_on_another_device_is_made_again() {
    let fleet = shop().await;
    prices(&fleet, "bob buyer acme").await.outcome(Miss);
    let check = fleet.origin.hold("/auth/me");
    let early = prices(&fleet, "ann buyer acme phone").spawn();
    check.reached().await;

    script(&fleet.origin, "ann");
    fleet[0].post("/plan", "").header("authorization", "ann buyer acme laptop").await.status(200);
    let late = prices(&fleet, "ann buyer acme phone").spawn();
    // A later connection is answered, so the late request has been read.
    fleet[0].get("/other").alone().await;
    check.reply(Reply::from(json!({ "id": "ann", "role": "buyer" })).header("x-tenant", "acme"));

    early.await.status(200);
    late.await.body("admin acme");
}

#[tokio::test]
async fn a_field_in_a_tag_keeps_a_write_within_its_tenant() {
    let fleet = shop().await;
    let readers = ["ann buyer acme", "bob admin acme", "cat buyer globex"];
    let outcomes = async || {
        all(readers.map(|it| prices(&fleet, it)))
            .await
            .iter()
            .map(Answer::served)
            .collect::<Vec<_>>()
    };
    outcomes().await;

    // The query can't speak for the caller.
    fleet[0].put("/prices?tenant=globex", "").header("authorization", "dan admin acme").await;
    assert_eq!(outcomes().await, [Miss, Miss, L1Hit]);

    fleet[0].put("/prices", "").header("authorization", "eve admin").await;
    assert_eq!(outcomes().await, [Miss; 3]);
}

#[tokio::test]
async fn a_field_that_the_sharers_may_differ_in_makes_its_tag_wide() {
    let fleet = Fleet::without_redis(&PRICES.replace(r#"["tenant", "role"]"#, "['role']")).await;
    script(&fleet.origin, "nobody");
    prices(&fleet, "ann buyer acme").await.outcome(Miss);
    fleet[0].put("/prices", "").header("authorization", "cat admin globex").await;
    prices(&fleet, "cat buyer globex").await.outcome(Miss);
}

#[tokio::test]
async fn explain_names_the_fields_and_shows_none_of_their_values() {
    let fleet = shop().await;
    let explain =
        async || fleet[0].cli(&["explain", "/prices", "-H", "Authorization: zoe buyer acme"]).await;
    let shared = "everyone whom [auth] accepts with the same tenant and role";
    explain().await.succeeds().says(shared).says("doesn't know yet").never_says("\nkey ");
    assert_eq!(fleet.origin.count("/auth/me"), 0);

    prices(&fleet, "zoe buyer acme").await.outcome(Miss);
    let ran = explain().await;
    ran.says("l1_hit").says(shared).says("prices:{tenant}");
    ran.never_says("zoe").never_says("buyer").never_says("acme");
}
