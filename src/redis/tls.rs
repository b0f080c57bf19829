//! TLS to Redis, with files that may be renewed while Seawall runs.

use std::path::PathBuf;

use anyhow::anyhow;
use parking_lot::Mutex;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio_rustls::{TlsConnector, client::TlsStream};

use crate::{config::redis::RedisTable, system::tls};

pub(super) struct Tls {
    files: Files,
    name: Option<String>,
    connector: Mutex<TlsConnector>,
}

struct Files {
    ca: Option<PathBuf>,
    identity: Option<(PathBuf, PathBuf)>,
}

impl Tls {
    pub(super) fn new(config: &RedisTable) -> anyhow::Result<Self> {
        let identity = config.cert.clone().zip(config.key.clone());
        let files = Files { ca: config.ca.clone(), identity };
        Ok(Self { connector: files.read()?.into(), files, name: config.tls_name.clone() })
    }

    pub(super) async fn connect(
        &self,
        host: &str,
        tcp: TcpStream,
    ) -> anyhow::Result<TlsStream<TcpStream>> {
        let name = ServerName::try_from(self.name.as_deref().unwrap_or(host).to_owned())?;
        let connector = self.connector.lock().clone();
        connector.connect(name, tcp).await.map_err(|error| {
            match error.to_string().contains("not valid for name") {
                true => anyhow!("{error}; redis.tls_name sets the name to expect"),
                false => error.into(),
            }
        })
    }

    /// Files that can't be used, as halfway through a renewal, leave the last ones in place.
    pub(super) fn read_files_again(&self) {
        let has_files = self.files.ca.is_some() || self.files.identity.is_some();
        if has_files && let Ok(connector) = self.files.read() {
            *self.connector.lock() = connector;
        }
    }
}

impl Files {
    fn read(&self) -> anyhow::Result<TlsConnector> {
        let identity = self.identity.as_ref().map(|(cert, key)| (&**cert, &**key));
        tls::client("redis", self.ca.as_deref(), self.ca.is_none(), identity)
    }
}
