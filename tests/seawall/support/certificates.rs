//! A private authority, and one certificate that servers and sidecars both use.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

pub struct Certificates(TempDir);

impl Certificates {
    pub fn issue() -> Self {
        Self::issue_for("127.0.0.1")
    }

    pub fn issue_for(host: &str) -> Self {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let name = format!("Test authority {}", fastrand::u64(..));
        authority.distinguished_name.push(DnType::CommonName, name);
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap());
        let (authority, key) = (authority.unwrap(), KeyPair::generate().unwrap());
        let leaf = CertificateParams::new([host.to_owned()]).unwrap();
        let leaf = leaf.signed_by(&key, &authority).unwrap();

        let issued = Self(tempfile::tempdir().unwrap());
        let files = [("ca", authority.pem()), ("cert", leaf.pem()), ("key", key.serialize_pem())];
        for (name, pem) in files {
            std::fs::write(issued.path(name), pem).unwrap();
        }
        issued
    }

    /// The file "ca", "cert" or "key".
    pub fn path(&self, name: &str) -> String {
        format!("{}/{name}.pem", self.0.path().display())
    }

    /// Gives each file a byte-order mark and CRLF. Servers must have read them before.
    pub fn save_as_windows_does(&self) {
        for path in ["ca", "cert", "key"].map(|name| self.path(name)) {
            let text = std::fs::read_to_string(&path).unwrap().replace('\n', "\r\n");
            std::fs::write(path, format!("\u{feff}{text}\r\n")).unwrap();
        }
    }

    /// Overwrites the files, as a renewal does.
    pub fn replace_with(&self, other: &Self) {
        for name in ["ca", "cert", "key"] {
            std::fs::copy(other.path(name), self.path(name)).unwrap();
        }
    }

    /// Top-level TOML that lets a sidecar in.
    pub fn toml(&self) -> String {
        ["ca", "cert", "key"].map(|key| format!("redis.{key} = {:?}\n", self.path(key))).concat()
    }

    pub(super) fn server_settings(&self) -> String {
        let [ca, cert, key] = ["ca", "cert", "key"].map(|name| self.path(name));
        format!(
            "tls-ca-cert-file {ca:?}\ntls-cert-file {cert:?}\ntls-key-file {key:?}
             tls-replication yes\ntls-cluster yes"
        )
    }
}
