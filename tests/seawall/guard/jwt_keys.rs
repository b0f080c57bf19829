//! The keys of `auth.jwt`: their rotation, their outages, and what `check` says of them.

use seawall::internals::Body;

use super::jwt::{ROUTES, news, shop};
use crate::support::{peers::Service, *};

#[tokio::test]
async fn a_new_key_is_fetched_at_its_first_token_and_a_withdrawn_one_ends_its_tokens() {
    let (fleet, provider, first) = shop("").await;
    let (old, second) = (first.bearer(json!({})), Signer::new("second"));
    news(&fleet, &old).await.outcome(Miss);

    Signer::publish(&provider, &[&second]);
    let answers = all((0..20).map(|_| news(&fleet, &second.bearer(json!({}))))).await;
    assert_eq!(count(&answers, L1Hit), 20);
    news(&fleet, &old).await.outcome(Bypass);
    assert_eq!(provider.count("/jwks"), 2);
}

#[tokio::test]
async fn a_write_with_the_first_token_of_a_new_key_reaches_its_users_other_devices() {
    // Junk uses up the one early load of these ten seconds, so the write's token can't be verified.
    for (follows_junk, loads_new_key) in [(false, true), (true, false)] {
        let (fleet, provider, first) = shop("").await;
        let cart = |user| {
            fleet[0].get("/cart").header("authorization", first.bearer(json!({ "sub": user })))
        };
        cart("ann").await.outcome(Miss);
        cart("bob").await.outcome(Miss);
        if follows_junk {
            news(&fleet, &Signer::new("junk").bearer(json!({}))).await.outcome(Bypass);
        }
        let second = Signer::new("second");
        Signer::publish(&provider, &[&first, &second]);
        let laptop = second.bearer(json!({}));
        fleet[0].post("/checkout", "").header("authorization", &laptop).await.status(200);
        assert_eq!(provider.count("/jwks"), 2);
        cart("ann").await.outcome(Miss);
        cart("bob").await.outcome(L1Hit);
        assert_eq!(news(&fleet, &laptop).await.served() != Bypass, loads_new_key);
    }
}

#[tokio::test]
async fn a_key_that_is_withdrawn_or_replaced_ends_at_the_next_reload() {
    let replacement = Signer::new("first");
    for left in [&[][..], &[&replacement]] {
        let (fleet, provider, signer) = shop("auth.jwt.reload = '1s'").await;
        let bearer = signer.bearer(json!({}));
        news(&fleet, &bearer).await.outcome(Miss);
        Signer::publish(&provider, left);
        eventually("the token is refused", async || news(&fleet, &bearer).await.served() == Bypass)
            .await;
    }
}

#[tokio::test]
async fn junk_key_ids_cost_the_provider_one_call_in_ten_seconds() {
    let (fleet, provider, signer) = shop("").await;
    news(&fleet, &signer.bearer(json!({}))).await.outcome(Miss);
    for calls in [2, 3] {
        for _ in 0..4 {
            let junk =
                (0..50).map(|_| news(&fleet, &Signer::new(fastrand::u64(..)).bearer(json!({}))));
            assert_eq!(count(&all(junk).await, Bypass), 50);
        }
        assert_eq!(provider.count("/jwks"), calls);
        fleet.clock.advance(secs(10));
    }
}

#[tokio::test]
async fn while_the_provider_fails_the_old_keys_are_kept_for_an_hour() {
    let (fleet, provider, signer) = shop("").await;
    let bearer = signer.bearer(json!({}));
    news(&fleet, &bearer).await.outcome(Miss);
    for failure in [Reply::status(500), Reply::ok("<html>"), Reply::ok("{}"), Reply::hang_up()] {
        provider.reply("/jwks", failure);
        fleet.clock.advance(secs(600));
        news(&fleet, &Signer::new("other").bearer(json!({}))).await.outcome(Bypass);
        news(&fleet, &bearer).await.outcome(L1Hit);
    }
    assert_eq!(provider.count("/jwks"), 5);
    fleet.clock.advance(secs(1300));
    news(&fleet, &bearer).await.status(200).outcome(Bypass);

    Signer::publish(&provider, &[&signer]);
    fleet.clock.advance(secs(10));
    news(&fleet, &bearer).await.outcome(L1Hit);
}

#[tokio::test]
async fn a_reload_keeps_the_keys_of_a_provider_that_is_down_but_not_for_another_provider() {
    let (fleet, provider, signer) = shop("").await;
    let bearer = signer.bearer(json!({}));
    news(&fleet, &bearer).await.outcome(Miss);
    provider.reply("/jwks", 500);
    let toml = format!("{}{ROUTES}", Signer::settings(&provider));
    fleet[0].reload(&toml).await.unwrap();
    news(&fleet, &bearer).await.outcome(L1Hit);

    provider.reply("/other", 500);
    fleet[0].reload(&toml.replace("/jwks", "/other")).await.unwrap();
    news(&fleet, &bearer).await.outcome(Bypass);
}

#[tokio::test]
async fn a_provider_that_hangs_holds_up_no_token_of_a_known_key() {
    let (fleet, provider, signer) = shop("").await;
    news(&fleet, &signer.bearer(json!({}))).await.outcome(Miss);
    let load = provider.hold("/jwks");
    let unknown = news(&fleet, &Signer::new("other").bearer(json!({}))).spawn();
    load.reached().await;
    news(&fleet, &signer.bearer(json!({ "sub": "bob" }))).await.outcome(L1Hit);
    unknown.await.status(200).outcome(Bypass);
}

#[tokio::test]
async fn keys_over_https_need_a_trusted_certificate() {
    let (certificates, signer) = (Certificates::issue(), Signer::new("first"));
    let keys = json!({ "keys": [signer.jwk()] }).to_string();
    let serve = move |_| std::future::ready(http::Response::new(Body::held(keys.clone())));
    let provider =
        Service::start_with(Some(certificates.acceptor(&["h2", "http/1.1"])), serve).await;
    for (authority, outcome) in [(&certificates, Miss), (&Certificates::issue(), Bypass)] {
        let (url, ca) = (format!("https://{}/jwks", provider.addr), authority.path("ca"));
        let jwt =
            format!("keys = {url:?}, ca = {ca:?}, issuer = 'https://id.test', audience = 'shop'");
        let fleet = Fleet::without_redis(&format!("auth.jwt = {{ {jwt} }}{ROUTES}")).await;
        news(&fleet, &signer.bearer(json!({}))).await.outcome(outcome);
    }
}

/// Runs `check` on a configuration with a file `keys` beside it.
async fn check(toml: &str, keys: impl AsRef<[u8]>) -> Ran {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("seawall.toml");
    std::fs::write(&path, format!("origin.url = 'http://127.0.0.1:3000'\n{toml}")).unwrap();
    std::fs::write(folder.path().join("keys"), keys).unwrap();
    run(binary().args(["check", "--config"]).arg(path)).await
}

#[tokio::test]
async fn a_file_of_keys_is_read_however_it_was_saved() {
    let [jwks, pem] =
        ["jwks.json", "keys.pem"].map(|it| read(&format!("tests/seawall/guard/pyjwt/{it}")));
    let set: serde_json::Value = jwks.parse().unwrap();
    for keys in [
        format!("\u{feff}{}", jwks.replace('\n', "\r\n")),
        format!("\u{feff}{}", pem.replace('\n', " \r\n")),
        format!("# The provider's keys\n{}", pem.replace('\n', "\n    ")),
        pem.replace('\n', "\\n"),
        json!({ "2027": pem }).to_string(),
        set["keys"].to_string(),
        set["keys"][1].to_string(),
    ] {
        check("auth.jwt.keys = 'keys'", keys)
            .await
            .succeeds()
            .says("(ES256)")
            .never_says("Warning");
    }
}

#[tokio::test]
async fn check_says_what_is_wrong_with_the_keys() {
    let with = |name: &str, value: &str| {
        let mut jwk = Signer::new("first").jwk();
        jwk[name] = value.into();
        jwk
    };
    let private = std::fs::read_to_string(Certificates::issue().path("key")).unwrap();
    for (keys, cause) in [
        ("hunter2".into(), "neither a JSON Web Key Set nor PEM"),
        (r#"{"keys": ["#.into(), "JSON is malformed"),
        (r#"{"keys": []}"#.into(), "has no keys"),
        (
            r#"{"jwks_uri": "https://id.test/jwks"}"#.into(),
            r#"set `keys` to "https://id.test/jwks""#,
        ),
        (with("use", "enc").to_string(), r#"key "first" isn't for verifying"#),
        (with("alg", "HS256").to_string(), "doesn't go with its type"),
        (with("x", "AAAA").to_string(), "no point"),
        (with("crv", "Ed448").to_string(), "isn't supported"),
        (r#"{"kty": "RSA", "n": "AQAB", "e": "AQAB"}"#.into(), "2048"),
        ("-----BEGIN PUBLIC KEY-----\nAAAA".into(), "no whole PEM"),
        (private, "is a private key"),
    ] {
        check("auth.jwt.keys = 'keys'", keys).await.fails().says(cause).never_says("hunter2");
    }
    check("auth.jwt.keys = 'missing'", "").await.fails().says("missing: No such file");
    let one_of_two = json!([with("use", "enc"), with("kid", "second")]).to_string();
    let ran = check("auth.jwt.keys = 'keys'", one_of_two).await;
    ran.succeeds().says(r#""second" (EdDSA)"#).says(r#"Warning: auth.jwt.keys: key "first""#);

    let provider = Origin::start().await;
    for (reply, cause) in [
        (Reply::status(404), "answered 404"),
        (Reply::status(301).header("location", "/keys"), "redirects to /keys"),
        (json!({ "keys": [{ "kty": "oct", "k": "aHVudGVyMg" }] }).into(), "shared secret"),
        (Reply::ok(" ".repeat(2 << 20)), "is over 1"),
    ] {
        provider.reply("/jwks", reply);
        check(&Signer::settings(&provider), "").await.fails().says(cause);
    }
}

#[tokio::test]
async fn check_says_what_is_wrong_with_the_settings() {
    let route = |keys| format!("auth.path = '/me'\nroutes = [{{ path = '/a', {keys} }}]");
    for (toml, cause) in [
        ("auth.user = '/id'".to_owned(), "either `path` or `jwt`"),
        ("auth = { path = '/me', jwt.keys = 'keys' }".into(), "either `path` or `jwt`"),
        ("auth.jwt = { keys = 'keys', secret = 'hunter2' }".into(), "either `keys` or `secret`"),
        ("auth.jwt.secret = ''".into(), "is empty"),
        ("auth.jwt.keys = 'https://id.test/jwks'".into(), "issuer: is required"),
        ("auth.jwt.keys = 'https://a:hunter2@id.test/jwks'".into(), "without a login"),
        ("auth.jwt = { keys = 'keys', from = 'header:X-Id' }".into(), "named like a credential"),
        ("auth = { jwt.keys = 'keys', user = 'header:X-Id' }".into(), "pointer into the claims"),
        ("auth = { jwt.keys = 'keys', fields.role = '/https://a.test/role' }".into(), "~1"),
        ("auth = { path = '/me', fields.user = '/id' }".into(), "not \"user\""),
        (route("share_by = ['role']"), "needs credentials"),
        (route("credentials = 'authenticated', share_by = ['role']"), "not in auth.fields"),
        (route("credentials = 'authenticated', share_by = ['user']"), "per-user"),
        ("routes = [{ path = '/a', depends_on = ['a:{user}'] }]".into(), "needs [auth]"),
    ] {
        check(&toml, "").await.fails().says("line ").says(cause).never_says("hunter2");
    }
}
