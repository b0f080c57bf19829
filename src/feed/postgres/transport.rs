//! A socket to the server, with TLS, on which tokio-postgres logs in.
//!
//! tokio-postgres can't ask for a replication session, which takes one more parameter in the first
//! message. So that message is sent from here, and tokio-postgres's own is dropped.

use std::{
    future::{Ready, ready},
    io,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use bytes::BytesMut;
use postgres_protocol::message::frontend;
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf},
    net::{TcpStream, UnixStream},
    time::timeout,
};
use tokio_postgres::{
    Client, Config, Connection,
    config::{self, SslNegotiation},
    tls::{ChannelBinding, MakeTlsConnect, TlsConnect, TlsStream},
};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{error::Error, tls};
use crate::{
    config::{
        database::postgres::{self, Endpoint, Postgres, SslMode},
        redis::Address,
    },
    system::dns,
};

/// How long one of a name's addresses may take to accept, before the next is tried.
const CONNECT_PATIENCE: Duration = Duration::from_secs(3);
const KEEPALIVE: Duration = Duration::from_secs(30);

pub(super) trait Socket: AsyncRead + AsyncWrite + Send + Sync + Unpin {}
impl<S: AsyncRead + AsyncWrite + Send + Sync + Unpin> Socket for S {}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mode {
    Queries,
    Replication,
}

/// Connects, and asks for a session. Also returns what binds the login to this TLS channel.
pub(super) async fn dial(
    server: &Postgres,
    mode: Mode,
) -> Result<(Box<dyn Socket>, ChannelBinding), Error> {
    let (mut socket, binding): (Box<dyn Socket>, _) = match &server.endpoint {
        Endpoint::Socket(path) => {
            (Box::new(UnixStream::connect(path).await?), ChannelBinding::none())
        }
        Endpoint::Tcp { address, name } => negotiate(address, name, &server.tls).await?,
    };
    let mut parameters = vec![
        ("user", server.user.as_str()),
        ("database", &server.database),
        ("application_name", "seawall"),
        ("client_encoding", "UTF8"),
    ];
    parameters.extend(server.options.as_deref().map(|options| ("options", options)));
    parameters.extend((mode == Mode::Replication).then_some(("replication", "database")));
    let mut message = BytesMut::new();
    frontend::startup_message(parameters, &mut message)?;
    socket.write_all(&message).await?;
    socket.flush().await?;
    Ok((socket, binding))
}

/// Takes what `dial` gave. The socket may be lent, and then outlives the client.
pub(super) async fn log_in<S: Socket>(
    server: &Postgres,
    socket: S,
    binding: ChannelBinding,
) -> Result<(Client, Connection<S, Started<S>>), Error> {
    let mut config = Config::new();
    config.user(&server.user).channel_binding(match server.tls.channel_binding {
        postgres::ChannelBinding::Disable => config::ChannelBinding::Disable,
        postgres::ChannelBinding::Prefer => config::ChannelBinding::Prefer,
        postgres::ChannelBinding::Require => config::ChannelBinding::Require,
    });
    if let Some(password) = &server.password {
        config.password(&password.0);
    }
    // With these, tokio-postgres hands the socket to `Negotiated` without a word to the server.
    config.ssl_mode(config::SslMode::Require).ssl_negotiation(SslNegotiation::Direct);
    Ok(config.connect_raw(socket, Negotiated(binding)).await?)
}

async fn negotiate(
    address: &Address,
    name: &str,
    settings: &postgres::Tls,
) -> Result<(Box<dyn Socket>, ChannelBinding), Error> {
    let plain = |socket| Ok((Box::new(socket) as Box<dyn Socket>, ChannelBinding::none()));
    let mut socket = connect(address).await?;
    if settings.mode == SslMode::Disable {
        return plain(socket);
    }
    let mut request = BytesMut::new();
    frontend::ssl_request(&mut request);
    socket.write_all(&request).await?;
    match socket.read_u8().await? {
        b'S' => {}
        b'N' if settings.mode == SslMode::Prefer => return plain(socket),
        b'N' => return Err(Error::new("the server doesn't offer TLS")),
        _ => return Err(Error::new("the server doesn't answer as PostgreSQL does")),
    }
    let client = tls::client(settings).map_err(|cause| Error::new(format_args!("{cause:#}")))?;
    let mut connector = MakeRustlsConnect::new(client);
    let handshake = MakeTlsConnect::<TcpStream>::make_tls_connect(&mut connector, name);
    match handshake.map_err(Error::new)?.connect(socket).await {
        Ok(secured) => {
            let binding = secured.channel_binding();
            Ok((Box::new(secured), binding))
        }
        Err(_) if settings.mode == SslMode::Prefer => plain(connect(address).await?),
        Err(cause) => Err(Error::new(format_args!("TLS failed: {cause}"))),
    }
}

async fn connect(address: &Address) -> io::Result<TcpStream> {
    let mut last = io::Error::other("the name has no address");
    for address in dns::lookup(&address.host, address.port).await? {
        match timeout(CONNECT_PATIENCE, TcpStream::connect(address)).await {
            Ok(Ok(socket)) => {
                socket.set_nodelay(true)?;
                SockRef::from(&socket)
                    .set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE))?;
                return Ok(socket);
            }
            Ok(Err(error)) => last = error,
            Err(_) => last = io::ErrorKind::TimedOut.into(),
        }
    }
    Err(last)
}

/// Stands in for the TLS handshake, which `dial` has already made or done without.
struct Negotiated(ChannelBinding);

impl<S: Socket> TlsConnect<S> for Negotiated {
    type Stream = Started<S>;
    type Error = io::Error;
    type Future = Ready<io::Result<Started<S>>>;

    fn connect(self, socket: S) -> Self::Future {
        ready(Ok(Started { socket, binding: Some(self.0).into(), drops_next_write: true }))
    }
}

/// A socket whose startup message has been sent.
pub(super) struct Started<S> {
    socket: S,
    /// The login asks for it once, and it can't be copied.
    binding: std::cell::Cell<Option<ChannelBinding>>,
    drops_next_write: bool,
}

impl<S: Socket> TlsStream for Started<S> {
    fn channel_binding(&self) -> ChannelBinding {
        self.binding.take().unwrap_or_else(ChannelBinding::none)
    }
}

impl<S: Socket> AsyncRead for Started<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_read(cx, buffer)
    }
}

impl<S: Socket> AsyncWrite for Started<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        if std::mem::take(&mut self.drops_next_write) {
            return Poll::Ready(Ok(bytes.len()));
        }
        Pin::new(&mut self.socket).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}
