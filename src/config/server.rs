//! The `[server]` and `[admin]` tables.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    num::NonZeroUsize,
    path::PathBuf,
    sync::Arc,
};

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Invalid, Secret, units::Span};
use crate::system::tls;

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ServerTable {
    /// Default: SEAWALL_LISTEN from the environment, else "127.0.0.1:9900".
    pub listen: Option<SocketAddr>,
    /// Serve TLS instead of plain text. A reload reads the files again.
    pub tls: Option<TlsTable>,
    /// Addresses or CIDRs whose X-Forwarded-For names the client. A limit by ip needs this written out, even as [].
    pub trusted_proxies: Option<Vec<Network>>,
    /// Sites that may read Seawall's own responses (errors and composed pages), such as "https://shop.example", or "*". Default: none.
    pub cors_origins: Vec<String>,
    /// Threads that serve requests. Default: one for each core that Seawall may use, and at most 4.
    pub threads: Option<NonZeroUsize>,
    /// At this many, the longest idle are closed and new ones wait. Default: 10000.
    pub max_connections: usize,
    /// How long a connection may go without a whole request head. Keep it above the load balancer's. Default: "75s".
    pub idle_timeout: Span,
    /// How long a client may take no bytes of a response, or spend on sending a query by POST. Default: "30s".
    pub stall_timeout: Span,
    /// After SIGTERM, how long `/readyz` fails before the port closes. Default: "1s".
    pub drain_delay: Span,
    /// After that, how long requests in flight have to finish. Default: "25s".
    pub drain_timeout: Span,
}

impl Default for ServerTable {
    fn default() -> Self {
        Self {
            listen: None,
            tls: None,
            trusted_proxies: None,
            cors_origins: Vec::new(),
            threads: None,
            max_connections: 10_000,
            idle_timeout: Span::secs(75),
            stall_timeout: Span::secs(30),
            drain_delay: Span::secs(1),
            drain_timeout: Span::secs(25),
        }
    }
}

impl ServerTable {
    pub(crate) fn address(&self) -> SocketAddr {
        self.listen.unwrap_or((Ipv4Addr::LOCALHOST, 9900).into())
    }

    /// Reads the files of `tls`, if it is set.
    pub(crate) fn load_tls(&self) -> anyhow::Result<Option<Arc<rustls::ServerConfig>>> {
        self.tls.as_ref().map(|it| tls::server("server.tls", (&it.cert, &it.key))).transpose()
    }

    pub(super) fn validate(&self) -> Result<(), Invalid> {
        let connections_fit = (1..=1_000_000).contains(&self.max_connections);
        Invalid::first([
            (!connections_fit, "max_connections", "must be from 1 to 1000000"),
            (self.threads.is_some_and(|it| it.get() > 256), "threads", "must be at most 256"),
            (self.idle_timeout.0.is_zero(), "idle_timeout", "must be above zero"),
            (self.stall_timeout.0.is_zero(), "stall_timeout", "must be above zero"),
        ])?;
        let is_origin = |site: &str| {
            url::Url::parse(site).is_ok_and(|url| {
                url.has_host() && matches!(url.path(), "" | "/") && url.query().is_none()
            })
        };
        match self.cors_origins.iter().find(|site| *site != "*" && !is_origin(site)) {
            Some(site) => Err(Invalid::new(
                "cors_origins",
                format!("{site:?} must be \"*\", or look like \"https://shop.example\""),
            )),
            None => Ok(()),
        }
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct TlsTable {
    /// A PEM file with the certificate and its chain.
    pub cert: PathBuf,
    /// A PEM file with its private key.
    pub key: PathBuf,
}

/// An address or a CIDR.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub(crate) struct Network(pub IpNet);

impl TryFrom<String> for Network {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let network =
            text.trim().parse().or_else(|_| text.trim().parse::<IpAddr>().map(IpNet::from));
        network
            .map(Self)
            .map_err(|_| format!("{text:?} is no address, and no CIDR such as \"10.0.0.0/8\""))
    }
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AdminTable {
    /// Default: SEAWALL_ADMIN_LISTEN from the environment, else "127.0.0.1:9901".
    pub listen: Option<SocketAddr>,
    /// The bearer token for `/v1`. Without one, `/v1` is served only on a loopback listener, and never to a browser page.
    pub token: Option<Secret>,
}

impl AdminTable {
    pub fn address(&self) -> SocketAddr {
        self.listen.unwrap_or((Ipv4Addr::LOCALHOST, 9901).into())
    }

    pub(super) fn validate(&self) -> Result<(), Invalid> {
        let is_empty = self.token.as_ref().is_some_and(|Secret(token)| token.trim().is_empty());
        Invalid::first([(is_empty, "token", "must not be empty")])
    }
}
