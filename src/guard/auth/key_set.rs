//! The keys that verify tokens, read from a JSON Web Key Set or from PEM.

use anyhow::{Context, bail, ensure};
use jsonwebtoken::{
    Algorithm, AlgorithmFamily, DecodingKey, DecodingKeyKind,
    jwk::{AlgorithmParameters, EllipticCurve, Jwk, KeyOperations, PublicKeyUse},
};
use serde::Deserialize;
use serde_json::Value;

use super::signature;
use crate::{policy::Digest, system::text};

/// A token without a `kid` is tried with each.
///
/// Limit: Keys in `auth.jwt.keys`. The last keys that could be read stay in use.
const MAX_KEYS: usize = 64;
/// The bytes of a modulus of 2,048 to 8,192 bits, which is what ring verifies.
const RSA_BYTES: std::ops::RangeInclusive<usize> = 256..=1024;
/// What DER adds to a modulus, with the usual exponent.
const RSA_DER_BYTES: usize = 14;

pub(super) struct VerifyingKey {
    id: Option<String>,
    algorithms: Vec<Algorithm>,
    pub key: DecodingKey,
    /// A hash of all the above.
    pub fingerprint: u128,
}

#[derive(Default)]
pub(crate) struct KeySet {
    keys: Vec<VerifyingKey>,
    /// Each key that can't be used, with the cause.
    pub skipped: Vec<String>,
}

impl KeySet {
    pub(super) fn of_secret(secret: &[u8]) -> anyhow::Result<Self> {
        let key = VerifyingKey::new(None, DecodingKey::from_secret(secret)?, None)?;
        Ok(Self { keys: vec![key], skipped: Vec::new() })
    }

    /// `is_private`: nobody else can read these bytes, so they may hold a shared secret.
    ///
    /// An empty `keys` array withdraws all keys. Anything else that gives no key is an error.
    pub(super) fn parse(bytes: &[u8], is_private: bool) -> anyhow::Result<Self> {
        let text =
            text::trimmed(str::from_utf8(bytes).ok().context("it isn't UTF-8: save it as that")?);
        let mut set = Self::default();
        if text.starts_with(['{', '[']) {
            set.add_json(
                &serde_json::from_str(text).context("its JSON is malformed")?,
                is_private,
            )?;
        } else {
            ensure!(text.contains("-----BEGIN"), "it is neither a JSON Web Key Set nor PEM");
            set.add_pem(None, text);
        }
        ensure!(set.keys.len() <= MAX_KEYS, "it has over {MAX_KEYS} keys");
        set.skipped.truncate(MAX_KEYS);
        ensure!(
            !set.keys.is_empty() || set.skipped.is_empty(),
            "it has no usable key: {}",
            set.skipped.join("; ")
        );
        Ok(set)
    }

    /// Each key's id and algorithms.
    pub(crate) fn described(&self) -> Vec<String> {
        let describe = |key: &VerifyingKey| {
            let algorithms = Vec::from_iter(key.algorithms.iter().map(|it| format!("{it:?}")));
            let id = key.id.as_ref().map_or("no id".into(), |id| format!("{id:?}"));
            format!("{id} ({})", algorithms.join(" "))
        };
        self.keys.iter().map(describe).collect()
    }

    pub(super) fn has(&self, fingerprint: u128) -> bool {
        self.keys.iter().any(|key| key.fingerprint == fingerprint)
    }

    /// The keys that may have signed a token with this `kid` and `alg`.
    pub(super) fn candidates(
        &self,
        id: Option<&str>,
        algorithm: Algorithm,
    ) -> impl Iterator<Item = &VerifyingKey> {
        self.keys.iter().filter(move |key| {
            key.algorithms.contains(&algorithm)
                && key.id.as_deref().zip(id).is_none_or(|(own, asked)| own == asked)
        })
    }

    fn add_json(&mut self, json: &Value, is_private: bool) -> anyhow::Result<()> {
        let as_pem =
            |value: &Value| value.as_str().filter(|it| it.contains("-----BEGIN")).map(String::from);
        let jwks = match (json.get("keys").unwrap_or(json), json["jwks_uri"].as_str()) {
            (Value::Array(jwks), _) => jwks.as_slice(),
            (_, Some(url)) => bail!("it is a provider's discovery document: set `keys` to {url:?}"),
            (jwk, _) if jwk.get("kty").is_some() => std::slice::from_ref(jwk),
            // Firebase publishes certificates by their ids.
            (Value::Object(by_id), _) if by_id.values().any(|it| as_pem(it).is_some()) => {
                by_id
                    .iter()
                    .for_each(|(id, pem)| self.add_pem(Some(id), &as_pem(pem).unwrap_or_default()));
                return Ok(());
            }
            _ => bail!("its JSON has no `keys` array"),
        };
        for jwk in jwks {
            self.add(jwk["kid"].as_str(), VerifyingKey::of_jwk(jwk, is_private));
        }
        Ok(())
    }

    fn add_pem(&mut self, id: Option<&str>, text: &str) {
        // A key that has been through an environment variable may have `\n` for its line ends.
        let text = text.replace("\\n", "\n");
        let text = Vec::from_iter(text::lines(&text).filter(|line| !line.is_empty())).join("\n");
        for block in text.split("-----BEGIN").skip(1) {
            self.add(id, VerifyingKey::of_pem(id, &format!("-----BEGIN{block}")));
        }
    }

    fn add(&mut self, id: Option<&str>, key: anyhow::Result<VerifyingKey>) {
        let number = self.keys.len() + self.skipped.len() + 1;
        let name = id.map_or(number.to_string(), |id| format!("{id:.64?}"));
        match key {
            Ok(key) => self.keys.push(key),
            Err(cause) => self.skipped.push(format!("key {name} {cause}")),
        }
    }
}

impl VerifyingKey {
    /// `only` is the algorithm that the key is published for.
    fn new(id: Option<&str>, key: DecodingKey, only: Option<Algorithm>) -> anyhow::Result<Self> {
        signature::install();
        let (material, exponent, rsa_bytes) = match key.kind() {
            DecodingKeyKind::SecretOrDer(bytes) => {
                (&bytes[..], &[][..], bytes.len().saturating_sub(RSA_DER_BYTES))
            }
            DecodingKeyKind::RsaModulusExponent { n, e } => {
                (&n[..], &e[..], signature::without_zeros(n).len())
            }
        };
        let mut algorithms = match (key.family(), material.len()) {
            (AlgorithmFamily::Rsa, _) if !RSA_BYTES.contains(&rsa_bytes) => {
                bail!("is an RSA key that doesn't have 2048 to 8192 bits")
            }
            (AlgorithmFamily::Ec, 65) => vec![Algorithm::ES256],
            (AlgorithmFamily::Ec, 97) => vec![Algorithm::ES384],
            (family @ (AlgorithmFamily::Rsa | AlgorithmFamily::Hmac), _)
            | (family @ AlgorithmFamily::Ed, 32) => family.algorithms().to_vec(),
            _ => bail!("is no point on P-256, P-384 or Ed25519"),
        };
        algorithms.retain(|algorithm| only.is_none_or(|only| only == *algorithm));
        ensure!(!algorithms.is_empty(), "has an `alg` that doesn't go with its type");
        let mut digest = Digest::new(b'j');
        digest.list(id).field(format!("{algorithms:?}")).field(material).field(exponent);
        Ok(Self { id: id.map(String::from), algorithms, fingerprint: digest.wide(), key })
    }

    fn of_jwk(json: &Value, is_private: bool) -> anyhow::Result<Self> {
        // Some providers write plain or padded base64.
        let mut json = json.clone();
        for name in ["n", "e", "x", "y", "k"] {
            if let Some(Value::String(text)) = json.get_mut(name) {
                *text = text.trim_end_matches('=').replace('+', "-").replace('/', "_");
            }
        }
        // The error of serde might quote a secret.
        let jwk = Jwk::deserialize(&json).ok().context("is no JSON Web Key")?;
        let common = &jwk.common;
        ensure!(
            common.public_key_use.as_ref().is_none_or(|it| *it == PublicKeyUse::Signature)
                && common
                    .key_operations
                    .as_ref()
                    .is_none_or(|it| it.contains(&KeyOperations::Verify)),
            "isn't for verifying signatures"
        );
        match &jwk.algorithm {
            AlgorithmParameters::OctetKey(_) if !is_private => {
                bail!("is a shared secret, with which anyone who reads this URL could sign")
            }
            AlgorithmParameters::EllipticCurve(point) if point.curve == EllipticCurve::P521 => {
                bail!("is on P-521, which isn't supported")
            }
            AlgorithmParameters::Other(_) => {
                bail!("lacks a member, or has a `kty` or `crv` that isn't supported")
            }
            _ => {}
        }
        let only = common.key_algorithm.map(Algorithm::try_from).transpose();
        let only = only.ok().context("has an `alg` that isn't supported")?;
        let key = DecodingKey::from_jwk(&jwk).ok().context("has a member that isn't base64")?;
        Self::new(common.key_id.as_deref(), key, only)
    }

    fn of_pem(id: Option<&str>, pem: &str) -> anyhow::Result<Self> {
        ensure!(
            !pem.contains("PRIVATE KEY-----"),
            "is a private key: give its public key, as from `openssl pkey -pubout`"
        );
        let readers =
            [DecodingKey::from_rsa_pem, DecodingKey::from_ec_pem, DecodingKey::from_ed_pem];
        let key = readers.iter().find_map(|read| read(pem.as_bytes()).ok());
        Self::new(
            id,
            key.context("is no whole PEM public key or certificate of RSA, ECDSA or Ed25519")?,
            None,
        )
    }
}
