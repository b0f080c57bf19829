//! A private certificate authority, and a certificate for "localhost" that it signed.

use std::{net::SocketAddr, sync::Arc};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::{
    ClientConfig, RootCertStore, ServerConfig,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tempfile::TempDir;
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector, client::TlsStream};

#[expect(deprecated, reason = "ring is the provider that Seawall is built with")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

pub struct Certificates(TempDir);

impl Certificates {
    pub fn issue() -> Self {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "Test authority");
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap());
        let (authority, key) = (authority.unwrap(), KeyPair::generate().unwrap());
        let cert = CertificateParams::new(["localhost".to_owned()]).unwrap();
        let cert = cert.signed_by(&key, &authority).unwrap();

        let files = Self(tempfile::tempdir().unwrap());
        for (name, pem) in
            [("ca", authority.pem()), ("cert", cert.pem()), ("key", key.serialize_pem())]
        {
            std::fs::write(files.path(name), pem).unwrap();
        }
        files
    }

    /// The PEM file "ca", "cert" or "key".
    pub fn path(&self, name: &str) -> String {
        format!("{}/{name}.pem", self.0.path().display())
    }

    pub fn acceptor(&self, protocols: &[&str]) -> TlsAcceptor {
        let cert = CertificateDer::from_pem_file(self.path("cert")).unwrap();
        let key = PrivateKeyDer::from_pem_file(self.path("key")).unwrap();
        let config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth();
        let mut config = config.with_single_cert(vec![cert], key).unwrap();
        config.alpn_protocols = protocols.iter().copied().map(Vec::from).collect();
        Arc::new(config).into()
    }

    pub async fn connect(&self, addr: SocketAddr, protocol: &str) -> TlsStream<TcpStream> {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(self.path("ca")).unwrap()).unwrap();
        let mut config = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth();
        config.alpn_protocols = vec![protocol.into()];
        let socket = TcpStream::connect(addr).await.unwrap();
        let connector = TlsConnector::from(Arc::new(config));
        let stream = connector.connect("localhost".try_into().unwrap(), socket).await.unwrap();
        assert_eq!(stream.get_ref().1.alpn_protocol(), Some(protocol.as_bytes()));
        stream
    }
}
