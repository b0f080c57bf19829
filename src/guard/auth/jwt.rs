//! Verifies JSON Web Tokens, and remembers those that it has verified.

use std::sync::Arc;

use http::HeaderMap;
use jsonwebtoken::{Algorithm, Validation, errors::ErrorKind};
use moka::sync::Cache;
use serde_json::Value;

use super::{
    NoVerdict, Remembered, User, Verdict,
    key_set::{KeySet, VerifyingKey},
    keys::Keys,
    verdicts,
};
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

    pub(super) fn remembered(&self, request: &Keyed) -> Remembered {
        let Ok(token) = self.token(request) else { return Remembered::Current(None) };
        let now = self.clock.now();
        let known = self.known(token, now);
        known.map_or(Remembered::Nothing, |it| Remembered::Current(it.user_at(now).ok()))
    }

    pub(super) fn last_user(&self, request: &Keyed) -> Option<User> {
        Some(self.verified.get(&digest(self.token(request).ok()?))?.user)
    }

    pub(super) async fn user(&self, request: &Keyed<'_>) -> Verdict {
        match self.judge(request).await {
            Err(Refusal::NoKeys) => Err(NoVerdict),
            judged => Ok(judged.ok()),
        }
    }

    /// Whom a write's token names, if its signature is good. Its times and audience aren't checked,
    /// since the origin may accept a token that has just expired, or one for another client.
    pub(super) fn writer(&self, request: &Keyed) -> Option<User> {
        let (token, keys) = (self.token(request).ok()?, self.keys.current()?);
        let header = jsonwebtoken::decode_header(token).ok()?;
        let mut validation = Validation::new(header.alg);
        (validation.validate_exp, validation.validate_aud) = (false, false);
        validation.required_spec_claims.clear();
        let decode =
            |key: &VerifyingKey| jsonwebtoken::decode::<Value>(token, &key.key, &validation).ok();
        let decoded = keys.candidates(header.kid.as_deref(), header.alg).find_map(decode)?;
        self.locators.read(&HeaderMap::new(), &decoded.claims).map(Arc::new)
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
        let keys = self.keys.current();
        let verified = match self.verify(token, keys.as_deref()) {
            // The provider may have a new key. In a file without ids, that shows as a wrong signature.
            Err(Refusal::NoKeys | Refusal::UnknownKey | Refusal::Signature)
                if self.keys.load_early(keys.as_ref()).await =>
            {
                self.verify(token, self.keys.current().as_deref())
            }
            verified => verified,
        }?;
        self.verified.insert(digest(token), verified.clone());
        Ok(verified)
    }

    /// The token's header only picks among the configured keys. Its `jku`, `jwk` and `x5u` are ignored.
    fn verify(&self, token: &[u8], keys: Option<&KeySet>) -> Result<Verified, Refusal> {
        let header = jsonwebtoken::decode_header(token).map_err(|_| Refusal::Malformed)?;
        let (keys, mut result) = (keys.ok_or(Refusal::NoKeys)?, Err(Refusal::UnknownKey));
        for key in keys.candidates(header.kid.as_deref(), header.alg) {
            result = self.verify_with(token, key, header.alg);
            if !matches!(result, Err(Refusal::Signature)) {
                break;
            }
        }
        result
    }

    fn verify_with(
        &self,
        token: &[u8],
        key: &VerifyingKey,
        algorithm: Algorithm,
    ) -> Result<Verified, Refusal> {
        let decoded = jsonwebtoken::decode::<Value>(token, &key.key, &self.validation(algorithm));
        let claims = decoded.map_err(|error| refusal(error.kind()))?.claims;
        let time = |claim: &Value| Ok((claim.as_f64().ok_or(Refusal::Times)? * 1000.0) as Millis);
        Ok(Verified {
            expires: time(claims.get("exp").ok_or(Refusal::Times)?)?,
            not_before: claims.get("nbf").map_or(Ok(0), time)?,
            user: self.locators.read(&HeaderMap::new(), &claims).ok_or(Refusal::NoUser)?.into(),
            signer: key.fingerprint,
        })
    }

    /// The times are left to `Verified::user_at`, which checks them on every request.
    fn validation(&self, algorithm: Algorithm) -> Validation {
        let mut validation = Validation::new(algorithm);
        validation.validate_exp = false;
        validation.iss = self.issuer.clone().map(|issuer| [issuer].into());
        validation.aud = self.audience.clone().map(|audience| [audience].into());
        let required = [self.issuer.as_ref().map(|_| "iss"), self.audience.as_ref().map(|_| "aud")];
        validation.required_spec_claims = required.into_iter().flatten().map(Into::into).collect();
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
