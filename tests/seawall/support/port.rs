//! A loopback port that stays ours while nothing listens on it.

use std::net::SocketAddr;

use tokio::net::{TcpListener, TcpSocket};

/// Refuses connections until something listens. No other test is handed the port meanwhile,
/// yet on Linux a server that sets SO_REUSEADDR, as nearly all do, can bind it.
pub struct Port(TcpSocket);

impl Port {
    pub fn reserve() -> Self {
        Self(bind(SocketAddr::from(([127, 0, 0, 1], 0))))
    }

    pub fn addr(&self) -> SocketAddr {
        self.0.local_addr().unwrap()
    }

    pub fn listen(&self) -> TcpListener {
        bind(self.addr()).listen(4096).unwrap()
    }
}

fn bind(addr: SocketAddr) -> TcpSocket {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    #[cfg(not(target_os = "linux"))]
    socket.set_reuseport(true).unwrap();
    socket.bind(addr).unwrap();
    socket
}
