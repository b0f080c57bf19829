//! How commands reach a running sidecar.

use std::{
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    path::PathBuf,
    time::Duration,
};

use anyhow::{Context, bail};
use bytes::Bytes;
use http::{
    Method, Request,
    header::{AUTHORIZATION, CONTENT_TYPE, HOST},
};
use http_body_util::BodyExt;
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::net::TcpStream;

use crate::{
    config::{Config, Overrides, server::Admin},
    origin::Body,
};

const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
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
}

impl AdminPort {
    pub fn client(self) -> anyhow::Result<AdminClient> {
        // Any origin will do: the file may leave it to the sidecar's command line.
        let overrides =
            Overrides { origin: Some("http://localhost".into()), ..Overrides::default() };
        let admin: Admin = Config::load(self.config.as_deref(), &overrides)?.admin;
        let named = self
            .admin
            .map(|address| address.trim_start_matches("http://").trim_end_matches('/').to_owned());
        Ok(AdminClient {
            address: named.unwrap_or_else(|| reachable(admin.address()).to_string()),
            token: self.token.or(admin.token.map(|token| token.0)),
        })
    }

    pub async fn ready(self) -> anyhow::Result<()> {
        self.client()?.call(Method::GET, "/readyz", None).await.map(drop)
    }
}

/// A port that listens on all addresses is reached on loopback.
pub fn reachable(mut address: SocketAddr) -> SocketAddr {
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
    /// The body of a 2xx answer.
    pub async fn call(
        &self,
        method: Method,
        path: &str,
        json: Option<Value>,
    ) -> anyhow::Result<Bytes> {
        let mut request = Request::builder()
            .method(method)
            .uri(path)
            .header(HOST, &self.address)
            .header(CONTENT_TYPE, "application/json");
        if let Some(token) = &self.token {
            request = request.header(AUTHORIZATION, format!("Bearer {}", token.trim()));
        }
        let request =
            request.body(Body::held(json.map(|json| json.to_string()).unwrap_or_default()))?;
        let exchange = async {
            let stream = TcpStream::connect(&self.address).await?;
            let (mut sender, connection) =
                hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
            tokio::spawn(connection);
            let (head, body) = sender.send_request(request).await?.into_parts();
            anyhow::Ok((head.status, body.collect().await?.to_bytes()))
        };
        let answered = async { tokio::time::timeout(TIMEOUT, exchange).await? }.await;
        let (status, body) =
            answered.with_context(|| format!("can't reach the admin port at {}", self.address))?;
        if !status.is_success() {
            let problem: Value = serde_json::from_slice(&body).unwrap_or_default();
            let detail = problem["detail"].as_str().unwrap_or("is that Seawall's admin port?");
            bail!("{} answered {status}: {}", self.address, detail.replace(char::is_control, " "));
        }
        Ok(body)
    }
}
