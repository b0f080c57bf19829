//! Users with roles, tenants and several tokens read and write, while tokens are revoked and roles
//! change. Each gets what the origin would give them now.
//!
//! The one allowance is the manual's: after a change that passed through no sidecar, its own user may
//! get for `auth.ttl` what they would have got before it.

use std::sync::Arc;

use fastrand::Rng;
use parking_lot::Mutex;

use super::SEEDS;
use crate::support::*;

const ROUNDS: usize = 150;
const USERS: usize = 8;
const ROLES: [&str; 2] = ["buyer", "admin"];
const AUTH_TTL: u64 = 10;
const PATHS: [&str; 3] = ["/prices", "/news", "/cart"];

const ROUTES: &str = r#"
    auth.fields = { role = "/role", tenant = "/tenant" }
    routes = [
        { path = "/prices", ttl = "1h", credentials = "authenticated", share_by = ["tenant", "role"], tags = ["prices:{tenant}"], on_write = "none" },
        { path = "/news", ttl = "1h", credentials = "authenticated" },
        { path = "/cart", ttl = "1h", credentials = "per-user" },
        { path = "/cart/items", on_write = "own" },
        { path = "/account", on_write = "own" },
    ]
"#;

#[derive(Clone, Debug)]
struct Token {
    text: String,
    user: usize,
    role: &'static str,
    /// One user's tokens differ in what they show of the cart.
    is_limited: bool,
    is_revoked: bool,
    /// A JWT's `exp`.
    expires: u64,
}

/// What the origin knows.
#[derive(Clone, Default)]
struct World {
    tokens: Vec<Token>,
    carts: [u32; USERS],
    prices: [u32; 2],
}

/// The last user has none.
fn tenant(user: usize) -> Option<usize> {
    (user + 1 < USERS).then_some(user % 2)
}

impl World {
    fn answer(&self, text: &str, path: &str) -> Option<String> {
        self.answer_to(self.tokens.iter().find(|token| token.text == text)?, path)
    }

    /// None is a 401.
    fn answer_to(&self, token: &Token, path: &str) -> Option<String> {
        let Token { user, role, is_limited, .. } = *token;
        let answer = match (path, tenant(user)) {
            ("/auth/me", tenant) => {
                json!({ "id": format!("u{user}"), "role": role, "tenant": tenant }).to_string()
            }
            ("/prices", Some(tenant)) => format!("v{} for {role} at {tenant}", self.prices[tenant]),
            ("/prices", None) => format!("a quote for {user}"),
            ("/cart", _) => format!("v{} of {user}, limited: {is_limited}", self.carts[user]),
            _ => "for members".into(),
        };
        (!token.is_revoked).then_some(answer)
    }

    fn change(&mut self, is_hit: impl Fn(&Token) -> bool, change: impl Fn(&mut Token)) {
        self.tokens.iter_mut().filter(|token| is_hit(token)).for_each(change);
    }
}

struct Game {
    rng: Rng,
    fleet: Fleet,
    world: Arc<Mutex<World>>,
    /// With JWTs: the identity provider and its current key.
    provider: Option<(Origin, Signer)>,
    /// Tokens as they were before changes that no sidecar saw, within the last `auth.ttl`.
    before: Vec<Token>,
}

impl Game {
    async fn start(seed: u64, has_jwts: bool) -> Self {
        let (provider, signer) = (Origin::start().await, Signer::new(0));
        Signer::publish(&provider, &[&signer]);
        let auth =
            if has_jwts { Signer::settings(&provider) } else { "auth.path = '/auth/me'".into() };
        let toml = format!("{auth}{ROUTES}");
        let fleet = match seed.is_multiple_of(2) {
            true => Fleet::start(2, &toml).await,
            false => Fleet::without_redis(&toml).await,
        };
        let world = Arc::<Mutex<World>>::default();
        for path in PATHS.into_iter().chain(["/auth/me", "/cart/items", "/account"]) {
            let world = world.clone();
            fleet.origin.on(path, move |seen| {
                let text = seen.header("authorization").unwrap_or_default();
                world.lock().answer(text, path).map_or(Reply::status(401), Reply::ok)
            });
        }
        let provider = has_jwts.then_some((provider, signer));
        let mut game =
            Self { rng: Rng::with_seed(seed), fleet, world, provider, before: Vec::new() };
        (0..2 * USERS).for_each(|serial| _ = game.log_in(serial % USERS));
        game
    }

    fn log_in(&mut self, user: usize) -> Token {
        let (role, is_limited) = (ROLES[self.rng.usize(..ROLES.len())], self.rng.bool());
        let (serial, mut expires) = (self.rng.u64(..), u64::MAX);
        let mut text = format!("Bearer {serial}");
        if let Some((_, signer)) = &self.provider {
            // Halfway between two steps of the clock, so that no token ends during a round.
            expires = self.fleet.clock.now() / 1000 + 1000 * self.rng.u64(..4) + 500;
            let sub = format!("u{user}");
            text = signer.bearer(json!({ "sub": sub, "role": role, "tenant": tenant(user), "exp": expires, "jti": serial }));
        }
        let token = Token { text, user, role, is_limited, is_revoked: false, expires };
        self.world.lock().tokens.push(token.clone());
        token
    }

    /// Mostly one of the newest, since the others are revoked sooner or later.
    fn any_token(&mut self) -> Token {
        let tokens = &self.world.lock().tokens;
        let among = if self.rng.u8(..8) == 0 { tokens.len() } else { 2 * USERS };
        tokens[tokens.len() - 1 - self.rng.usize(..among)].clone()
    }

    fn any_sidecar(&mut self) -> usize {
        self.rng.usize(..self.fleet.sidecars.len())
    }

    /// The origin commits while it holds the write, so `[auth]` sees the world before it.
    async fn write(&mut self, token: &Token, path: &str, commit: impl FnOnce(&mut World)) {
        let (sidecar, held) = (self.any_sidecar(), self.fleet.origin.hold(&format!("POST {path}")));
        let write = self.fleet[sidecar].post(path, "").header("authorization", &token.text).spawn();
        held.reached().await;
        commit(&mut self.world.lock());
        held.reply(204);
        write.await.status(204);
    }

    async fn happen(&mut self) {
        let token = self.any_token();
        let (user, role) = (token.user, if token.role == ROLES[0] { ROLES[1] } else { ROLES[0] });
        let (is_it, is_theirs) = (|it: &Token| it.text == token.text, |it: &Token| it.user == user);
        let revoke = |token: &mut Token| token.is_revoked = true;
        match (self.rng.u8(..16), self.provider.is_some()) {
            _ if token.is_revoked => _ = self.log_in(user),
            (0..3, _) => self.write(&token, "/cart/items", |world| world.carts[user] += 1).await,
            (3..6, _) => {
                let raise = |world: &mut World| {
                    tenant(user).into_iter().for_each(|it| world.prices[it] += 1)
                };
                self.write(&token, "/prices", raise).await
            }
            (6, false) => self.write(&token, "/account", |world| world.change(is_it, revoke)).await,
            (7, false) => {
                self.write(&token, "/account", |world| world.change(is_theirs, revoke)).await
            }
            (8, false) => {
                self.write(&token, "/account", |world| world.change(is_theirs, |it| it.role = role))
                    .await
            }
            (unseen @ 9..13, false) => {
                let change = |it: &mut Token| if unseen == 9 { revoke(it) } else { it.role = role };
                self.world.lock().change(is_it, change);
                self.before.push(token.clone());
            }
            (13, false) => {
                self.fleet.clock.advance(secs(AUTH_TTL));
                self.before.clear();
            }
            (6, true) => self.pass_time(),
            (7, true) if self.rng.u8(..3) == 0 => self.withdraw_key().await,
            _ => {}
        }
    }

    fn pass_time(&mut self) {
        self.fleet.clock.advance(secs(1000));
        let now = self.fleet.clock.now() / 1000;
        self.world.lock().change(|token| token.expires <= now, |token| token.is_revoked = true);
    }

    /// Each sidecar finds out at its first token of the new key.
    async fn withdraw_key(&mut self) {
        let (provider, signer) = self.provider.as_mut().unwrap();
        *signer = Signer::new(self.rng.u64(..));
        Signer::publish(provider, &[signer]);
        self.world.lock().change(|_| true, |token| token.is_revoked = true);
        self.pass_time();
        let tokens: Vec<_> = (0..2 * USERS).map(|serial| self.log_in(serial % USERS)).collect();
        for sidecar in &self.fleet.sidecars {
            sidecar.get("/news").header("authorization", &tokens[0].text).await.status(200);
        }
    }

    async fn read(&mut self, story: &str) -> Vec<Answer> {
        let reads: Vec<_> = (0..8)
            .map(|_| (self.any_token(), PATHS[self.rng.usize(..PATHS.len())], self.any_sidecar()))
            .collect();
        let calls = reads.iter().map(|(token, path, to)| {
            self.fleet[*to].get(path).header("authorization", &token.text)
        });
        let answers = all(calls).await;
        let world = self.world.lock();
        for ((token, path, _), answer) in reads.iter().zip(&answers) {
            let earlier = self.before.iter().filter(|it| it.text == token.text);
            let allowed: Vec<_> =
                earlier.chain([token]).map(|it| world.answer_to(it, path)).collect();
            let got = (answer.code != 401).then(|| answer.text());
            assert!(
                allowed.contains(&got),
                "{story}: {token:?} may get {allowed:?}, but {answer:?}"
            );
        }
        answers
    }
}

async fn play(has_jwts: bool) {
    let mut answers = Vec::new();
    for seed in SEEDS {
        let mut game = Game::start(seed, has_jwts).await;
        for round in 0..ROUNDS {
            game.happen().await;
            answers.extend(game.read(&format!("seed {seed}, round {round}")).await);
        }
    }
    assert_many_hits(&answers);
    assert!(answers.iter().filter(|answer| answer.code == 401).count() > 100);
}

#[tokio::test]
async fn nobody_whom_the_origin_checks_gets_what_it_would_not_give_them() {
    play(false).await;
}

#[tokio::test]
async fn nobody_with_a_jwt_gets_what_the_origin_would_not_give_them() {
    play(true).await;
}
