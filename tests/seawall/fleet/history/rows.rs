//! An origin of version numbers that keeps no record of requests, so that it can take millions.

use std::{
    convert::Infallible,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
};

use hyper::{Method, Request, Response, body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use crate::support::millis;

/// `PUT /any/7` raises row 7's version. PUT and GET both answer with the version.
pub struct Rows {
    pub(super) addr: SocketAddr,
    _serving: AbortOnDropHandle<()>,
}

impl Rows {
    pub async fn serve(count: usize) -> Self {
        let versions: Arc<[AtomicU64]> = (0..count).map(|_| 0.into()).collect();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let addr = listener.local_addr().unwrap();
        let serving = tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                socket.set_nodelay(true).ok();
                let versions = versions.clone();
                let service = service_fn(move |request| answer(request, versions.clone()));
                tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
            }
        });
        Self { addr, _serving: AbortOnDropHandle::new(serving) }
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.addr)
    }
}

async fn answer(
    request: Request<Incoming>,
    versions: Arc<[AtomicU64]>,
) -> Result<Response<String>, Infallible> {
    let row: usize = request.uri().path().rsplit('/').next().unwrap().parse().unwrap();
    let step = u64::from(request.method() == Method::PUT);
    let version = versions[row % versions.len()].fetch_add(step, SeqCst) + step;
    // Some answers are late, so that writes overtake fetches.
    if fastrand::u8(..10) == 0 {
        tokio::time::sleep(millis(fastrand::u64(1..15))).await;
    }
    Ok(Response::new(version.to_string()))
}
