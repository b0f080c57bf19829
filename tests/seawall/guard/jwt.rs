//! `auth.jwt`: which tokens are accepted, and what their holders share.

use ring::hmac;

use crate::support::*;

pub const ROUTES: &str = r#"
    auth.fields.role = "/role"
    routes = [
        { path = "/prices", ttl = "1d", credentials = "authenticated", share_by = ["role"] },
        { path = "/news", ttl = "1d", credentials = "authenticated" },
        { path = "/cart", ttl = "1d", credentials = "per-user" },
    ]
"#;

/// A sidecar, and the identity provider whose one key it trusts.
pub async fn shop(toml: &str) -> (Fleet, Origin, Signer) {
    let (provider, signer) = (Origin::start().await, Signer::new("first"));
    Signer::publish(&provider, &[&signer]);
    let fleet =
        Fleet::without_redis(&format!("{}{toml}{ROUTES}", Signer::settings(&provider))).await;
    (fleet, provider, signer)
}

pub fn news(fleet: &Fleet, bearer: &str) -> Call {
    fleet[0].get("/news").header("authorization", bearer)
}

#[tokio::test]
async fn fetches_grow_with_the_roles_and_not_with_the_users() {
    const ROLES: [&str; 5] = ["guest", "buyer", "trade", "staff", "admin"];
    let (fleet, provider, signer) = shop("").await;
    fleet.origin.on("/prices", |seen| {
        Signer::claims(seen.header("authorization").unwrap()).unwrap()["role"].clone()
    });
    let users: Vec<_> = (0..10_000).map(|id| (id, ROLES[id % ROLES.len()])).collect();
    for users in users.chunks(50) {
        let bearer = |(id, role): &(usize, &str)| {
            signer.bearer(json!({ "sub": format!("u{id}"), "role": role }))
        };
        let calls =
            users.iter().map(|user| fleet[0].get("/prices").header("authorization", bearer(user)));
        for ((_, role), answer) in users.iter().zip(all(calls).await) {
            assert_eq!(answer.json(), *role);
        }
    }
    assert_eq!(fleet.origin.count("/prices"), ROLES.len());
    assert_eq!(provider.count("/jwks"), 1);
}

#[tokio::test]
async fn a_bad_token_goes_to_the_origin_alone_and_explain_says_why() {
    let (fleet, _provider, signer) = shop("").await;
    let good = signer.bearer(json!({}));
    news(&fleet, &good).await.outcome(Miss);

    let now = fleet.clock.now() / 1000;
    let unsigned =
        |alg| Signer::forge(json!({ "alg": alg, "kid": "first" }), json!({}), |_| Vec::new());
    let public_as_secret = hmac::Key::new(hmac::HMAC_SHA256, signer.public_key());
    let mac = |message: &[u8]| hmac::sign(&public_as_secret, message).as_ref().to_vec();
    let other_claims = signer.bearer(json!({ "sub": "bob" }));
    let spliced = format!(
        "{}.{}",
        other_claims.rsplit_once('.').unwrap().0,
        good.rsplit_once('.').unwrap().1
    );
    for (bearer, cause) in [
        (unsigned("none"), "algorithm is unknown"),
        (unsigned("None"), "algorithm is unknown"),
        (unsigned("EdDSA"), "signature is wrong"),
        (unsigned("ES256"), "no key has"),
        (Signer::forge(json!({ "alg": "HS256", "kid": "first" }), json!({}), mac), "no key has"),
        (Signer::new("second").bearer(json!({})), "no key has"),
        (Signer::new("first").bearer(json!({})), "signature is wrong"),
        (spliced, "signature is wrong"),
        (signer.bearer(json!({ "aud": "bank" })), "`aud`"),
        (signer.bearer(json!({ "aud": [] })), "`aud`"),
        (signer.bearer(json!({ "aud": null })), "`aud`"),
        (signer.bearer(json!({ "iss": "https://id.test/" })), "`iss`"),
        (signer.bearer(json!({ "iss": null })), "`iss`"),
        (signer.bearer(json!({ "exp": null })), "`exp` is missing"),
        (signer.bearer(json!({ "nbf": "soon" })), "no number"),
        (signer.bearer(json!({ "exp": now })), "has expired"),
        (signer.bearer(json!({ "nbf": now + 3600 })), "still to come"),
        (signer.bearer(json!({ "sub": null })), "name no user"),
        (signer.bearer(json!({ "padding": "a".repeat(13_000) })), "no signed"),
        ("Bearer ..".into(), "no signed"),
    ] {
        for path in ["/news", "/cart", "/cart"] {
            let answer = fleet[0].get(path).header("authorization", &bearer).await;
            answer.outcome(Bypass).reason(Reason::Unauthenticated);
            assert_eq!(fleet.origin.last(path).header("authorization"), Some(&*bearer));
        }
        let asked = json!({ "url": "/news", "headers": [format!("authorization: {bearer}")] });
        let told = fleet[0].admin.request("POST", "/v1/explain").json(asked).await;
        told.body_has(cause).body_has(r#""nobody""#);
    }
    news(&fleet, &good).also("authorization", "Bearer other").await.outcome(Bypass);
    news(&fleet, &good).await.outcome(L1Hit);
}

#[tokio::test]
async fn a_token_counts_from_its_nbf_until_its_exp() {
    let (fleet, _provider, signer) = shop("").await;
    let now = fleet.clock.now() / 1000;
    let bearer = signer.bearer(json!({ "nbf": now + 100, "exp": now + 200 }));
    for outcomes in [[Bypass, Bypass], [Miss, L1Hit], [Bypass, Bypass]] {
        for outcome in outcomes {
            news(&fleet, &bearer).await.outcome(outcome);
        }
        fleet.clock.advance(secs(101));
    }
}

#[tokio::test]
async fn what_the_origin_might_go_by_in_place_of_the_token_is_keyed() {
    let (fleet, _provider, signer) = shop("").await;
    let [ann, bob] = ["ann", "bob"].map(|user| signer.bearer(json!({ "sub": user })));
    for (bearer, outcome) in [(ann, Miss), (bob, L1Hit)] {
        news(&fleet, &bearer).header("cookie", "session=admin").await.outcome(outcome);
        news(&fleet, &bearer).header("x-api-key", "the app's").await.outcome(outcome);
        news(&fleet, &bearer.replace("Bearer", "Basic")).await.outcome(outcome);
        news(&fleet, &bearer).await.outcome(outcome);
    }
}

#[tokio::test]
async fn the_token_may_stand_in_a_cookie_or_another_header() {
    for (from, header, lead) in
        [("cookie:jwt", "cookie", "_ga=1; jwt="), ("header:X-Auth-Token", "x-auth-token", "")]
    {
        let (fleet, _provider, signer) = shop(&format!("auth.jwt.from = '{from}'")).await;
        for (user, outcome) in [("ann", Miss), ("bob", L1Hit)] {
            let bearer = signer.bearer(json!({ "sub": user }));
            fleet[0]
                .get("/news")
                .header(header, bearer.replace("Bearer ", lead))
                .await
                .outcome(outcome);
            news(&fleet, &bearer).await.outcome(Bypass);
        }
    }
}

#[tokio::test]
async fn a_write_reaches_the_users_other_tokens_even_if_only_the_origin_accepts_its_own() {
    let (fleet, _provider, signer) = shop("").await;
    let cart = |claims| fleet[0].get("/cart").header("authorization", signer.bearer(claims));
    let guest = || fleet[0].get("/cart").header("cookie", "cart=7");
    for read in [cart(json!({ "jti": "phone" })), cart(json!({ "sub": "bob" })), guest()] {
        read.await.outcome(Miss);
    }
    let forged = signer.bearer(json!({ "sub": "bob" }));
    let forged = format!("{}.AAAA", forged.rsplit_once('.').unwrap().0);
    fleet[0].post("/checkout", "").header("authorization", forged).await.status(200);
    let laptop = signer.bearer(json!({ "exp": fleet.clock.now() / 1000 - 1, "aud": "app" }));
    fleet[0].post("/checkout", "").header("authorization", laptop).await.status(200);
    cart(json!({ "jti": "phone" })).await.outcome(Miss);
    cart(json!({ "sub": "bob" })).await.outcome(L1Hit);
    guest().await.outcome(L1Hit);
}

#[tokio::test]
async fn a_token_fills_tags_only_if_it_is_verified_and_no_other_login_stands_beside_it() {
    let (provider, signer) = (Origin::start().await, Signer::new("first"));
    Signer::publish(&provider, &[&signer]);
    let tagged = "share_by = [\"role\"], tags = ['prices:{role}'], on_write = 'none'";
    let routes = ROUTES.replace("share_by = [\"role\"]", tagged);
    let fleet = Fleet::without_redis(&format!("{}{routes}", Signer::settings(&provider))).await;
    let with = |signer: &Signer, role| {
        fleet[0].with("authorization", signer.bearer(json!({ "role": role })))
    };
    let (buyer, admin) = (with(&signer, "buyer"), with(&signer, "admin"));
    let with_session = buyer.with("cookie", "session=an-admins");
    let reads = || [&buyer, &admin, &with_session].map(|it| it.get("/prices"));
    all(reads()).await;
    for (writer, expected) in [
        (&admin, [L1Hit, Miss, Miss]),
        (
            &buyer.with("cookie", "csrftoken=1; theme=dark").with("x-api-key", "app"),
            [Miss, L1Hit, Miss],
        ),
        (&with_session, [Miss; 3]),
        (&with(&Signer::new("unknown"), "buyer"), [Miss; 3]),
    ] {
        writer.put("/prices", "").await.status(200);
        assert_eq!(Vec::from_iter(all(reads()).await.iter().map(Answer::served)), expected);
    }
}

/// The tokens, the key set and the PEM file were made with PyJWT and cryptography.
#[tokio::test]
async fn pyjwts_tokens_are_accepted_in_every_algorithm_by_their_own_keys_only() {
    const FOLDER: &str = "tests/seawall/guard/pyjwt";
    let made: serde_json::Value = read(&format!("{FOLDER}/tokens.json")).parse().unwrap();
    let file = |name| format!("keys = {:?}", repository(FOLDER).join(name));
    for keys in [file("jwks.json"), file("keys.pem"), format!("secret = {}", made["secret"])] {
        let toml = format!("auth.jwt = {{ {keys}, audience = 'shop' }}{ROUTES}");
        let fleet = Fleet::without_redis(&toml).await;
        for (algorithm, token) in made["tokens"].as_object().unwrap() {
            let bearer = format!("Bearer {}", token.as_str().unwrap());
            let is_accepted = news(&fleet, &bearer).await.served() != Bypass;
            let is_its_key = algorithm.starts_with("HS") == keys.starts_with("secret");
            assert_eq!(is_accepted, is_its_key, "{algorithm} with {keys}");

            let (signed, signature) = bearer.rsplit_once('.').unwrap();
            let other = if signature.starts_with('A') { 'B' } else { 'A' };
            news(&fleet, &format!("{signed}.{other}{}", &signature[1..])).await.outcome(Bypass);
        }
    }
}
