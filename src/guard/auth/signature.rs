//! Has jsonwebtoken verify signatures with ring, which TLS uses too.

use jsonwebtoken::{
    Algorithm, DecodingKey, DecodingKeyKind,
    crypto::{CryptoProvider, JwtVerifier, KeyUtils},
    errors::ErrorKind,
    signature::{Error, Verifier},
};
use ring::{
    error::Unspecified,
    hmac,
    signature::{
        self as ring_signature, RsaParameters, RsaPublicKeyComponents, UnparsedPublicKey,
        VerificationAlgorithm,
    },
};

static PROVIDER: CryptoProvider = CryptoProvider {
    signer_factory: |_, _| Err(ErrorKind::UnsupportedAlgorithm.into()),
    verifier_factory: |algorithm, key| match algorithm.family() == key.family() {
        true => Ok(Box::new(RingVerifier(*algorithm, key.clone()))),
        false => Err(ErrorKind::InvalidAlgorithm.into()),
    },
    // These derive a JWK from a key, which Seawall never does.
    key_utils: KeyUtils::new_unimplemented(),
};

/// Must run before the first token is verified.
pub(super) fn install() {
    let _already_installed = PROVIDER.install_default();
}

/// Some providers write a modulus with a leading zero, which ring refuses.
pub(super) fn without_zeros(number: &[u8]) -> &[u8] {
    &number[number.iter().take_while(|byte| **byte == 0).count()..]
}

struct RingVerifier(Algorithm, DecodingKey);

impl JwtVerifier for RingVerifier {
    fn algorithm(&self) -> Algorithm {
        self.0
    }
}

impl Verifier<Vec<u8>> for RingVerifier {
    fn verify(&self, message: &[u8], signature: &Vec<u8>) -> Result<(), Error> {
        let Self(algorithm, key) = self;
        let bytes = || key.try_get_as_bytes().map_err(|_| Unspecified);
        let mac = |hash| hmac::verify(&hmac::Key::new(hash, bytes()?), message, signature);
        let public = |scheme: &'static dyn VerificationAlgorithm| {
            UnparsedPublicKey::new(scheme, bytes()?).verify(message, signature)
        };
        let rsa = |scheme: &'static RsaParameters| match key.kind() {
            DecodingKeyKind::RsaModulusExponent { n, e } => {
                let key = RsaPublicKeyComponents { n: without_zeros(n), e: without_zeros(e) };
                key.verify(scheme, message, signature)
            }
            DecodingKeyKind::SecretOrDer(_) => public(scheme),
        };
        let verified = match algorithm {
            Algorithm::HS256 => mac(hmac::HMAC_SHA256),
            Algorithm::HS384 => mac(hmac::HMAC_SHA384),
            Algorithm::HS512 => mac(hmac::HMAC_SHA512),
            Algorithm::RS256 => rsa(&ring_signature::RSA_PKCS1_2048_8192_SHA256),
            Algorithm::RS384 => rsa(&ring_signature::RSA_PKCS1_2048_8192_SHA384),
            Algorithm::RS512 => rsa(&ring_signature::RSA_PKCS1_2048_8192_SHA512),
            Algorithm::PS256 => rsa(&ring_signature::RSA_PSS_2048_8192_SHA256),
            Algorithm::PS384 => rsa(&ring_signature::RSA_PSS_2048_8192_SHA384),
            Algorithm::PS512 => rsa(&ring_signature::RSA_PSS_2048_8192_SHA512),
            Algorithm::ES256 => public(&ring_signature::ECDSA_P256_SHA256_FIXED),
            Algorithm::ES384 => public(&ring_signature::ECDSA_P384_SHA384_FIXED),
            Algorithm::EdDSA => public(&ring_signature::ED25519),
            _ => Err(Unspecified),
        };
        verified.map_err(|Unspecified| Error::new())
    }
}
