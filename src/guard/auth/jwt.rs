//! Verifies JSON Web Tokens, and remembers those that it has verified.

use std::sync::Arc;

use http::HeaderMap;
use jsonwebtoken::{Algorithm, Validation, dangerous::insecure_decode, errors::ErrorKind};
use moka::sync::Cache;
use serde_json::Value;

use super::{NoVerdict, Remembered, User, Verdict, key_set::KeySet, keys::Keys, verdicts};
use crate::{
    config::auth::JwtSettings,
    policy::{
        Digest, Key, Keyed, Prehashed,
        key::{identity::Locators, token::TokenPlace},
    },
    system::{Clock, Millis},
};

/// Limit: Size of a JSON Web Token. It isn't accepted.
const MAX_TOKEN: usize = 16 << 10;

/// Why a token isn't accepted. None of these repeats any part of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("the request has no token where `auth.jwt.from` says, or several")]
    NoToken,
    #[error("it is no signed JSON Web Token, or its algorithm is unknown")]
    Malformed,
    #[error("`auth.jwt.keys` couldn't be read; `seawall check` says why")]
    NoKeys,
    #[error("no key has its `kid` and its algorithm")]
    UnknownKey,
    #[error("its signature is wrong")]
    Signature,
    #[error("its `iss` isn't `auth.jwt.issuer`")]
    Issuer,
    #[error("its `aud` doesn't agree with `auth.jwt.audience`")]
    Audience,
    #[error("its `exp` is missing, or its `exp` or `nbf` is no number")]
    Times,
    #[error("it has expired")]
    Expired,
    #[error("its `nbf` is still to come")]
    Early,
    #[error("its claims name no user at `auth.user`")]
    NoUser,
}

/// A token with a good signature, issuer and audience. Only such tokens take up memory.
#[derive(Clone)]
struct Verified {
    user: User,
    not_before: Millis,
    expires: Millis,
    /// The fingerprint of its key, which may be withdrawn.
    signer: u128,
}

#[derive(Clone, Copy)]
enum Checks {
    Signature,
    /// And the signature.
    IssuerAndAudience,
}

pub(crate) struct JwtCheck {
    pub(super) place: TokenPlace,
    issuer: Option<String>,
    audience: Option<String>,
    locators: Locators,
    keys: Arc<Keys>,
    clock: Clock,
    verified: Cache<Key, Verified, Prehashed>,
}

impl JwtCheck {
    pub(super) fn new(settings: JwtSettings, locators: Locators, clock: Clock) -> Self {
        let JwtSettings { keys, issuer, audience, place, reload } = settings;
        let keys = Keys::start(keys, reload, clock.clone());
        let verified = verdicts(|it: &Verified| it.user.size());
        Self { place, issuer, audience, locators, keys, clock, verified }
    }

    pub(super) fn inherit(&self, old: &Self) {
        self.keys.inherit(&old.keys);
    }

    pub(super) fn remembered(&self, request: &Keyed) -> Remembered {
        let Ok(token) = self.token(request) else { return Remembered::Current(None) };
        let now = self.clock.now();
        let known = self.known(token, now);
        known.map_or(Remembered::Nothing, |it| Remembered::Current(it.user_at(now).ok()))
    }

    pub(super) fn last_user(&self, request: &Keyed) -> Option<User> {
        let known = self.verified.get(&digest(self.token(request).ok()?))?;
        Some(self.unless_rivalled(request, known.user))
    }

    pub(super) async fn user(&self, request: &Keyed<'_>) -> Verdict {
        match self.judge(request).await {
            Err(Refusal::NoKeys) => Err(NoVerdict),
            judged => Ok(judged.ok().map(|user| self.unless_rivalled(request, user))),
        }
    }

    /// Whom a write's token names. Its times, issuer and audience aren't checked, since the origin
    /// may accept a token that has just expired, or one for another client.
    pub(super) async fn writer(&self, request: &Keyed<'_>) -> Option<User> {
        let token = self.token(request).ok()?;
        let user = match self.known(token, self.clock.now()) {
            Some(known) => known.user,
            None => match self.verify(token, Checks::Signature).await {
                Ok((claims, _)) => self.user_in(&claims)?,
                // The origin may have a key that couldn't be loaded yet. If the token is a
                // forgery, it costs one user's entries.
                Err(Refusal::NoKeys | Refusal::UnknownKey) => {
                    self.user_in(&insecure_decode::<Value>(token).ok()?.claims)?.doubted()
                }
                Err(_) => return None,
            },
        };
        Some(self.unless_rivalled(request, user))
    }

    /// The origin may go by a session or an Authorization beside the token, which may be another user's.
    fn unless_rivalled(&self, request: &Keyed, user: User) -> User {
        let token = self.place.only(request).map(|it| it.credential);
        let is_rivalled = request.credentials.iter().any(|it| Some(*it) != token && it.is_login());
        if is_rivalled { user.doubted() } else { user }
    }

    pub(crate) async fn judge(&self, request: &Keyed<'_>) -> Result<User, Refusal> {
        self.verified(request).await?.user_at(self.clock.now())
    }

    fn token<'a>(&self, request: &Keyed<'a>) -> Result<&'a [u8], Refusal> {
        let found = self.place.only(request).filter(|_| !request.has_connection_login);
        let token = found.ok_or(Refusal::NoToken)?.token;
        if token.len() > MAX_TOKEN { Err(Refusal::Malformed) } else { Ok(token) }
    }

    fn known(&self, token: &[u8], now: Millis) -> Option<Verified> {
        self.verified.get(&digest(token)).filter(|it| self.keys.has(it.signer, now))
    }

    async fn verified(&self, request: &Keyed<'_>) -> Result<Verified, Refusal> {
        let token = self.token(request)?;
        if let Some(known) = self.known(token, self.clock.now()) {
            return Ok(known);
        }
        let (claims, signer) = self.verify(token, Checks::IssuerAndAudience).await?;
        let time = |claim: &Value| Ok((claim.as_f64().ok_or(Refusal::Times)? * 1000.0) as Millis);
        let verified = Verified {
            expires: time(claims.get("exp").ok_or(Refusal::Times)?)?,
            not_before: claims.get("nbf").map_or(Ok(0), time)?,
            user: self.user_in(&claims).ok_or(Refusal::NoUser)?,
            signer,
        };
        self.verified.insert(digest(token), verified.clone());
        Ok(verified)
    }

    fn user_in(&self, claims: &Value) -> Option<User> {
        self.locators.read(&HeaderMap::new(), claims).map(Arc::new)
    }

    /// Gives the token's claims, and the fingerprint of its key.
    async fn verify(&self, token: &[u8], checks: Checks) -> Result<(Value, u128), Refusal> {
        let header = jsonwebtoken::decode_header(token).map_err(|_| Refusal::Malformed)?;
        let validation = self.validation(header.alg, checks);
        // The header only picks among the configured keys. Its `jku`, `jwk` and `x5u` are ignored.
        let verify_with = |keys: Option<&KeySet>| {
            let mut result = Err(Refusal::UnknownKey);
            for key in keys.ok_or(Refusal::NoKeys)?.candidates(header.kid.as_deref(), header.alg) {
                result = jsonwebtoken::decode(token, &key.key, &validation)
                    .map(|decoded| (decoded.claims, key.fingerprint))
                    .map_err(|error| refusal(error.kind()));
                if !matches!(result, Err(Refusal::Signature)) {
                    break;
                }
            }
            result
        };
        let keys = self.keys.current();
        match verify_with(keys.as_deref()) {
            // The provider may have a new key. In a file without ids, that shows as a wrong signature.
            Err(Refusal::NoKeys | Refusal::UnknownKey | Refusal::Signature)
                if self.keys.load_early(keys.as_ref()).await =>
            {
                verify_with(self.keys.current().as_deref())
            }
            result => result,
        }
    }

    /// The times are left to `Verified::user_at`, which checks them on every request.
    fn validation(&self, algorithm: Algorithm, checks: Checks) -> Validation {
        let mut validation = Validation::new(algorithm);
        (validation.validate_exp, validation.validate_aud) = (false, false);
        validation.required_spec_claims.clear();
        if let Checks::IssuerAndAudience = checks {
            validation.validate_aud = true;
            validation.iss = self.issuer.clone().map(|issuer| [issuer].into());
            validation.aud = self.audience.clone().map(|audience| [audience].into());
            let required =
                [self.issuer.as_ref().map(|_| "iss"), self.audience.as_ref().map(|_| "aud")];
            validation.required_spec_claims.extend(required.into_iter().flatten().map(Into::into));
        }
        validation
    }
}

impl Verified {
    fn user_at(self, now: Millis) -> Result<User, Refusal> {
        if now >= self.expires {
            Err(Refusal::Expired)
        } else if now < self.not_before {
            Err(Refusal::Early)
        } else {
            Ok(self.user)
        }
    }
}

fn digest(token: &[u8]) -> Key {
    Key(Digest::new(b'J').field(token).wide())
}

fn refusal(error: &ErrorKind) -> Refusal {
    match error {
        ErrorKind::InvalidSignature => Refusal::Signature,
        ErrorKind::InvalidIssuer => Refusal::Issuer,
        ErrorKind::InvalidAudience => Refusal::Audience,
        ErrorKind::MissingRequiredClaim(claim) | ErrorKind::InvalidClaimFormat(claim) => {
            if claim == "iss" { Refusal::Issuer } else { Refusal::Audience }
        }
        _ => Refusal::Malformed,
    }
}

#[cfg(test)]
mod tests {
    use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
    use ring::hmac;

    use super::*;
    use crate::{
        config::{Config, auth::AuthMethod},
        policy::Route,
    };

    fn request(secret: &str) -> http::request::Parts {
        let parts = [r#"{"alg":"HS256"}"#, r#"{"sub":"ann","exp":4102444800}"#];
        let message = parts.map(|part| URL_SAFE_NO_PAD.encode(part)).join(".");
        let mac =
            hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()), message.as_bytes());
        let bearer = format!("Bearer {message}.{}", URL_SAFE_NO_PAD.encode(mac));
        http::Request::get("/").header("authorization", bearer).body(()).unwrap().into_parts().0
    }

    #[tokio::test]
    async fn a_good_token_is_verified_once_and_junk_is_not_remembered() {
        let toml = "origin.url = 'http://127.0.0.1:3000'\nauth.jwt.secret = 'right'";
        let auth = Config::from_toml(toml).unwrap().auth.unwrap();
        let AuthMethod::Jwt(settings) = auth.method else { panic!("{auth:?}") };
        let (check, route) =
            (JwtCheck::new(settings, auth.locators, Clock::default()), Route::default());

        let good = request("right");
        let good = Keyed::of(&route, &good);
        assert!(matches!(check.remembered(&good), Remembered::Nothing));
        let user = check.judge(&good).await.unwrap();
        for junk in (0..1000).map(|serial| request(&serial.to_string())) {
            assert_eq!(
                check.judge(&Keyed::of(&route, &junk)).await.unwrap_err(),
                Refusal::Signature
            );
        }
        assert!(
            matches!(check.remembered(&good), Remembered::Current(Some(it)) if Arc::ptr_eq(&it, &user))
        );
        assert_eq!(check.verified.iter().count(), 1);
    }
}
