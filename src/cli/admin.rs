//! How commands reach a running sidecar.

use std::{
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    path::PathBuf,
    time::Duration,
};

use anyhow::Context;
use bytes::Bytes;
use http::{
    Method, Request, StatusCode,
    header::{AUTHORIZATION, CONTENT_TYPE, HOST},
};
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use tokio::net::TcpStream;

use super::output::one_line;
use crate::config::{Config, Overrides};

type Body = Full<Bytes>;

const TIMEOUT: Duration = Duration::from_secs(30);
/// For calls that wait for the origin, which the sidecar's own time-outs end.
const PATIENT_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(clap::Args)]
#[command(next_help_heading = "Admin port")]
pub struct AdminPort {
    /// The sidecar's admin address [default: from --config, else SEAWALL_ADMIN_LISTEN, else 127.0.0.1:9901].
    #[arg(long, value_name = "HOST:PORT")]
    admin: Option<String>,
    /// The admin token [default: from --config].
    #[arg(long, env = "SEAWALL_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// A configuration file to take the address and token from.
    #[arg(long, short, env = "SEAWALL_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
}

pub struct AdminClient {
    pub address: String,
    token: Option<String>,
    timeout: Duration,
    idle: Mutex<Vec<SendRequest<Body>>>,
}

/// An answer that is no 2xx.
#[derive(Debug, thiserror::Error)]
#[error("{address} answered {status}: {detail}")]
pub struct Refusal {
    address: String,
    pub status: StatusCode,
    pub detail: String,
}

impl AdminPort {
    pub fn client(self) -> anyhow::Result<AdminClient> {
        // Any origin will do: the file may leave it to the sidecar's command line.
        let overrides =
            Overrides { origin: Some("http://localhost".into()), ..Overrides::default() };
        let admin = Config::load(self.config.as_deref(), &overrides)?.admin;
        let named = self
            .admin
            .map(|address| address.trim_start_matches("http://").trim_end_matches('/').to_owned());
        Ok(AdminClient {
            address: named.unwrap_or_else(|| reachable(admin.address()).to_string()),
            token: self.token.or(admin.token.map(|token| token.0)),
            timeout: TIMEOUT,
            idle: Mutex::default(),
        })
    }

    pub async fn ready(self) -> anyhow::Result<()> {
        self.client()?.call(Method::GET, "/readyz", Vec::new()).await.map(drop)
    }
}

/// A port that listens on all addresses is reached on loopback.
fn reachable(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            Ipv6Addr::LOCALHOST.into()
        });
    }
    address
}

impl AdminClient {
    pub fn patient(self) -> Self {
        Self { timeout: PATIENT_TIMEOUT, ..self }
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> anyhow::Result<T> {
        self.parse(&self.call(Method::GET, path, Vec::new()).await?)
    }

    pub async fn delete<T: DeserializeOwned>(&self, path: &str) -> anyhow::Result<T> {
        self.parse(&self.call(Method::DELETE, path, Vec::new()).await?)
    }

    pub async fn post<T: DeserializeOwned>(
        &self,
        path: &str,
        json: &impl Serialize,
    ) -> anyhow::Result<T> {
        self.parse(&self.call(Method::POST, path, serde_json::to_vec(json)?).await?)
    }

    /// The body of a 2xx answer.
    async fn call(&self, method: Method, path: &str, json: Vec<u8>) -> anyhow::Result<Bytes> {
        let mut request = Request::builder()
            .method(method)
            .uri(path)
            .header(HOST, &self.address)
            .header(CONTENT_TYPE, "application/json");
        if let Some(token) = &self.token {
            request =
                request.header(AUTHORIZATION, format!("Bearer {}", crate::config::trimmed(token)));
        }
        let exchange = self.exchange(request.body(json.into())?);
        let answered = async { tokio::time::timeout(self.timeout, exchange).await? }.await;
        let (status, body) =
            answered.with_context(|| format!("can't reach the admin port at {}", self.address))?;
        if !status.is_success() {
            let problem: Value = serde_json::from_slice(&body).unwrap_or_default();
            let detail = problem["detail"].as_str().unwrap_or("is that Seawall's admin port?");
            let (address, detail) = (self.address.clone(), one_line(detail));
            return Err(Refusal { address, status, detail }.into());
        }
        Ok(body)
    }

    async fn exchange(&self, request: Request<Body>) -> anyhow::Result<(StatusCode, Bytes)> {
        let mut sender = self.connection().await?;
        let (head, body) = sender.send_request(request).await?.into_parts();
        let body = body.collect().await?.to_bytes();
        self.idle.lock().push(sender);
        Ok((head.status, body))
    }

    /// Connections are kept, or a long `warm` would run out of ports.
    async fn connection(&self) -> anyhow::Result<SendRequest<Body>> {
        let idle = self.idle.lock().pop();
        if let Some(mut sender) = idle
            && sender.ready().await.is_ok()
        {
            return Ok(sender);
        }
        let stream = TcpStream::connect(&self.address).await?;
        stream.set_nodelay(true)?;
        let (sender, connection) = handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        Ok(sender)
    }

    fn parse<T: DeserializeOwned>(&self, body: &[u8]) -> anyhow::Result<T> {
        serde_json::from_slice(body).with_context(|| {
            format!("is {} the admin port of this version of Seawall?", self.address)
        })
    }
}
