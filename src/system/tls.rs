//! TLS for the public port, the origin, Redis and the database, from the PEM files that a configuration names.

use std::{path::Path, sync::Arc};

use anyhow::{Context, ensure};
use rustls::{
    ClientConfig, ConfigBuilder, RootCertStore, ServerConfig,
    client::WantsClientCert,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio_rustls::TlsConnector;

use super::text;

/// The files of a certificate chain and of its private key.
pub(crate) type Identity<'a> = (&'a Path, &'a Path);

/// `table` is the table of the configuration that names the files, for error messages.
pub(crate) fn server(table: &str, identity: Identity) -> anyhow::Result<Arc<ServerConfig>> {
    let builder = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth();
    let mut config = identify(table, identity, |chain, key| builder.with_single_cert(chain, key))?;
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(Arc::new(config))
}

/// Trusts the authorities in `ca`, and the system's if `trusts_system`.
pub(crate) fn client(
    table: &str,
    ca: Option<&Path>,
    trusts_system: bool,
    identity: Option<Identity>,
) -> anyhow::Result<TlsConnector> {
    let builder = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots(table, ca, trusts_system)?);
    Ok(Arc::new(with_identity(table, builder, identity)?).into())
}

pub(crate) fn roots(
    table: &str,
    ca: Option<&Path>,
    trusts_system: bool,
) -> anyhow::Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    if let Some(path) = ca {
        roots.add_parsable_certificates(certificates(&format!("{table}.ca"), path)?);
        ensure!(!roots.is_empty(), "{table}.ca: {} holds no valid certificate", path.display());
    }
    if trusts_system {
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    }
    ensure!(!roots.is_empty(), "the system has no root certificates: set {table}.ca");
    Ok(roots)
}

pub(crate) fn with_identity(
    table: &str,
    builder: ConfigBuilder<ClientConfig, WantsClientCert>,
    identity: Option<Identity>,
) -> anyhow::Result<ClientConfig> {
    match identity {
        Some(own) => identify(table, own, |chain, key| builder.with_client_auth_cert(chain, key)),
        None => Ok(builder.with_no_client_auth()),
    }
}

/// Reads a chain and its key, and hands them to `build`.
fn identify<T>(
    table: &str,
    (cert, key): Identity,
    build: impl FnOnce(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>) -> Result<T, rustls::Error>,
) -> anyhow::Result<T> {
    let chain = certificates(&format!("{table}.cert"), cert)?;
    build(chain, private_key(&format!("{table}.key"), key)?)
        .with_context(|| format!("{table}: the certificate and key can't be used together"))
}

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds far faster")]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// `key` names the setting in an error.
pub fn certificates(key: &str, path: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let found = sections(key, path)?;
    ensure!(!found.is_empty(), "{key}: {} holds no PEM certificate", path.display());
    Ok(found)
}

pub fn private_key(key: &str, path: &Path) -> anyhow::Result<PrivateKeyDer<'static>> {
    let first = sections(key, path)?.into_iter().next();
    first.with_context(|| format!("{key}: {} holds no unencrypted PEM key", path.display()))
}

fn sections<T: PemObject>(key: &str, path: &Path) -> anyhow::Result<Vec<T>> {
    let unreadable = || format!("{key}: can't read {}", path.display());
    let bytes = std::fs::read(path).with_context(unreadable)?;
    let pem = Vec::from_iter(text::lines(&String::from_utf8_lossy(&bytes))).join("\n");
    T::pem_slice_iter(pem.as_bytes()).collect::<Result<_, _>>().with_context(unreadable)
}
