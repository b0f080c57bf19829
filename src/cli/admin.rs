//! How commands reach a running sidecar.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    path::PathBuf,
    time::Duration,
};

use anyhow::Context;
use bytes::Bytes;
use http::{
    Method, Request, StatusCode,
    header::{AUTHORIZATION, CONTENT_TYPE},
};
use http_body_util::{BodyExt, Full};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::output::one_line;
use crate::{config::Config, system::text};

const TIMEOUT: Duration = Duration::from_secs(30);
/// For calls that wait for the origin, which the sidecar's own time-outs end.
const PATIENT_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(clap::Args)]
#[command(next_help_heading = "Admin port")]
pub(crate) struct AdminPort {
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

pub(crate) struct AdminClient {
    pub address: String,
    token: Option<String>,
    timeout: Duration,
    http: Client<HttpConnector, Full<Bytes>>,
}

/// An answer that is no 2xx.
#[derive(Debug, thiserror::Error)]
#[error("{address} answered {status}: {detail}")]
pub(crate) struct Refusal {
    address: String,
    pub status: StatusCode,
    pub detail: String,
}

impl AdminPort {
    pub(crate) fn client(self) -> anyhow::Result<AdminClient> {
        let admin = Config::load_admin(self.config.as_deref())?;
        let named = self
            .admin
            .map(|address| address.trim_start_matches("http://").trim_end_matches('/').to_owned());
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        Ok(AdminClient {
            address: named.unwrap_or_else(|| reachable(admin.address()).to_string()),
            token: self.token.or(admin.token.map(|token| token.0)),
            timeout: TIMEOUT,
            http: Client::builder(TokioExecutor::new()).build(connector),
        })
    }

    pub(crate) async fn drain(self) -> anyhow::Result<()> {
        self.client()?.call(Method::POST, "/v1/drain", Vec::new()).await.map(drop)
    }

    pub(crate) async fn ready(self) -> anyhow::Result<()> {
        self.client()?.call(Method::GET, "/readyz", Vec::new()).await.map(drop)
    }
}

/// A port that listens on all addresses is reached on loopback.
fn reachable(address: SocketAddr) -> SocketAddr {
    match address.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => (Ipv4Addr::LOCALHOST, address.port()).into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => (Ipv6Addr::LOCALHOST, address.port()).into(),
        _ => address,
    }
}

impl AdminClient {
    pub(crate) fn patient(self) -> Self {
        Self { timeout: PATIENT_TIMEOUT, ..self }
    }

    pub(crate) async fn get<T: DeserializeOwned>(&self, path: &str) -> anyhow::Result<T> {
        self.parse(&self.call(Method::GET, path, Vec::new()).await?)
    }

    pub(crate) async fn delete<T: DeserializeOwned>(&self, path: &str) -> anyhow::Result<T> {
        self.parse(&self.call(Method::DELETE, path, Vec::new()).await?)
    }

    pub(crate) async fn post<T: DeserializeOwned>(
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
            .uri(format!("http://{}{path}", self.address))
            .header(CONTENT_TYPE, "application/json");
        if let Some(token) = &self.token {
            request = request.header(AUTHORIZATION, format!("Bearer {}", text::trimmed(token)));
        }
        let exchange = async {
            let (head, body) = self.http.request(request.body(json.into())?).await?.into_parts();
            anyhow::Ok((head.status, body.collect().await?.to_bytes()))
        };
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

    fn parse<T: DeserializeOwned>(&self, body: &[u8]) -> anyhow::Result<T> {
        serde_json::from_slice(body).with_context(|| {
            format!("is {} the admin port of this version of Seawall?", self.address)
        })
    }
}
