//! One Ed25519 key of an identity provider, and the JSON Web Tokens that it signs.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use ring::signature::{Ed25519KeyPair, KeyPair};
use serde_json::{Value, json};

use super::Origin;

pub struct Signer {
    id: String,
    pair: Ed25519KeyPair,
}

impl Signer {
    pub fn new(id: impl ToString) -> Self {
        let seed: [u8; 32] = std::array::from_fn(|_| fastrand::u8(..));
        Self { id: id.to_string(), pair: Ed25519KeyPair::from_seed_unchecked(&seed).unwrap() }
    }

    /// The `[auth]` keys for tokens whose keys `provider` publishes.
    pub fn settings(provider: &Origin) -> String {
        let keys = format!("{}/jwks", provider.url());
        format!(
            "auth.jwt.keys = {keys:?}\nauth.jwt.issuer = 'https://id.test'\nauth.jwt.audience = 'shop'\n"
        )
    }

    pub fn publish(provider: &Origin, signers: &[&Self]) {
        provider
            .reply("/jwks", json!({ "keys": Vec::from_iter(signers.iter().map(|it| it.jwk())) }));
    }

    pub fn public_key(&self) -> &[u8] {
        self.pair.public_key().as_ref()
    }

    pub fn jwk(&self) -> Value {
        let x = URL_SAFE_NO_PAD.encode(self.public_key());
        json!({ "kty": "OKP", "crv": "Ed25519", "use": "sig", "kid": self.id, "x": x })
    }

    /// An Authorization value. `claims` are laid over good ones, and a null removes one.
    pub fn bearer(&self, claims: Value) -> String {
        let header = json!({ "alg": "EdDSA", "kid": self.id });
        Self::forge(header, claims, |message| self.pair.sign(message).as_ref().to_vec())
    }

    /// As `bearer`, with any header and signature.
    pub fn forge(header: Value, claims: Value, sign: impl Fn(&[u8]) -> Vec<u8>) -> String {
        let mut all =
            json!({ "iss": "https://id.test", "aud": "shop", "sub": "ann", "exp": 1u64 << 32 });
        let fields = all.as_object_mut().unwrap();
        fields.extend(claims.as_object().unwrap().clone());
        fields.retain(|_, value| !value.is_null());
        let message = [header, all].map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        format!("Bearer {message}.{}", URL_SAFE_NO_PAD.encode(sign(message.as_bytes())))
    }

    /// A token's claims, unverified.
    pub fn claims(bearer: &str) -> Option<Value> {
        serde_json::from_slice(&URL_SAFE_NO_PAD.decode(bearer.split('.').nth(1)?).ok()?).ok()
    }
}
