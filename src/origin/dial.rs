//! Opens a byte stream to the origin: TCP, TLS or a Unix socket.

use std::{io, time::Duration};

use anyhow::Context;
use rustls::pki_types::ServerName;
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpStream, UnixStream},
    time::timeout,
};
use tokio_rustls::TlsConnector;

use crate::{
    config::{self, origin::Address},
    system::{dns, tls},
};

/// How long one of a name's addresses may stay silent before the next is tried.
const NEXT_ADDRESS_AFTER: Duration = Duration::from_secs(2);
/// Finds a vanished origin under a stream or tunnel, which has no time-out.
const PROBE_AFTER: Duration = Duration::from_secs(60);

pub(crate) trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

pub(crate) struct Dialled {
    pub socket: Box<dyn Socket>,
    pub is_http2: bool,
}

pub(crate) struct Dialler {
    address: Address,
    tls: Option<Tls>,
    http2: Option<bool>,
}

struct Tls {
    connector: TlsConnector,
    name: ServerName<'static>,
}

impl Dialler {
    /// `table` names the settings in an error.
    pub(crate) fn new(table: &str, config: &config::origin::OriginTable) -> anyhow::Result<Self> {
        let address = config.address()?;
        let tls = match &address {
            Address::Tcp { tls: true, host, .. } => Some(Tls {
                connector: tls::client(table, config.ca.as_deref(), true, None)?,
                name: ServerName::try_from(config.tls_name.as_ref().unwrap_or(host).clone())
                    .context("origin.url: no certificate can carry this host; set tls_name")?,
            }),
            _ => None,
        };
        Ok(Self { address, tls, http2: config.http2 })
    }

    pub(crate) fn is_tls(&self) -> bool {
        self.tls.is_some()
    }

    pub(crate) fn may_speak_http2(&self) -> bool {
        self.http2.unwrap_or(self.is_tls())
    }

    pub(crate) async fn dial(&self, http1_only: bool) -> io::Result<Dialled> {
        let offers_http2 = self.may_speak_http2() && !http1_only;
        let socket: Box<dyn Socket> = match &self.address {
            Address::Unix(path) => Box::new(UnixStream::connect(path).await?),
            Address::Tcp { host, port, .. } => Box::new(connect_tcp(host, *port).await?),
        };
        let Some(Tls { connector, name }) = &self.tls else {
            return Ok(Dialled { socket, is_http2: offers_http2 });
        };
        let protocols = offers_http2.then_some("h2").into_iter().chain(["http/1.1"]);
        let connector = connector.with_alpn(protocols.map(Vec::from).collect());
        let socket = connector.connect(name.clone(), socket).await?;
        let is_http2 = socket.get_ref().1.alpn_protocol() == Some(b"h2");
        Ok(Dialled { socket: Box::new(socket), is_http2 })
    }
}

async fn connect_tcp(host: &str, port: u16) -> io::Result<TcpStream> {
    let mut addresses = dns::lookup(host, port).await?.into_iter().peekable();
    let stream = loop {
        let address =
            addresses.next().ok_or_else(|| io::Error::other("the name has no address"))?;
        let connecting = TcpStream::connect(address);
        if addresses.peek().is_none() {
            break connecting.await?;
        }
        if let Ok(Ok(stream)) = timeout(NEXT_ADDRESS_AFTER, connecting).await {
            break stream;
        }
    };
    stream.set_nodelay(true)?;
    SockRef::from(&stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(PROBE_AFTER))?;
    Ok(stream)
}
