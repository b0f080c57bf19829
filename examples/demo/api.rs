//! The origin: a thousand shops, a slow database, and no idea that it is being cached.

use std::{
    collections::BTreeMap,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::Result;
use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::{Request, Response, body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;

pub const DELAY: Duration = Duration::from_millis(200);

pub struct Api {
    pub addr: SocketAddr,
    names: Mutex<BTreeMap<u64, String>>,
    requests: AtomicUsize,
}

impl Api {
    pub async fn start() -> Result<Arc<Self>> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let api = Arc::new(Self {
            addr: listener.local_addr()?,
            names: Mutex::new((1..=1000).map(|id| (id, format!("Shop {id}"))).collect()),
            requests: AtomicUsize::new(0),
        });
        tokio::spawn(api.clone().serve(listener));
        Ok(api)
    }

    /// How many requests have reached it.
    pub fn requests(&self) -> usize {
        self.requests.load(Relaxed)
    }

    async fn serve(self: Arc<Self>, listener: TcpListener) {
        while let Ok((socket, _)) = listener.accept().await {
            let api = self.clone();
            tokio::spawn(async move {
                let service = service_fn(|request| api.respond(request));
                http1::Builder::new().serve_connection(TokioIo::new(socket), service).await
            });
        }
    }

    async fn respond(&self, request: Request<Incoming>) -> Result<Response<Full<Bytes>>> {
        self.requests.fetch_add(1, Relaxed);
        let (head, body) = request.into_parts();
        let body = Limited::new(body, 1024).collect().await.map_err(anyhow::Error::from_boxed)?;
        tokio::time::sleep(DELAY).await;

        let (status, json) =
            match self.query(head.method.as_str(), head.uri.path(), body.to_bytes()) {
                Some(json) => (200, json),
                None => (404, json!({ "error": "not found" })),
            };
        let response =
            Response::builder().status(status).header("content-type", "application/json");
        Ok(response.body(format!("{json}\n").into())?)
    }

    fn query(&self, method: &str, path: &str, body: Bytes) -> Option<Value> {
        let mut names = self.names.lock();
        let shop = path.strip_prefix("/shops/").and_then(|id| id.parse::<u64>().ok());
        match (method, path, shop) {
            ("GET", "/internal/shop-ids", _) => Some(names.keys().copied().collect()),
            ("GET", "/ranking", _) => Some(names.values().take(3).cloned().collect()),
            ("GET", _, Some(id)) => Some(json!({ "id": id, "name": names.get(&id)? })),
            ("PUT", _, Some(id)) => {
                *names.get_mut(&id)? = String::from_utf8_lossy(&body).into_owned();
                Some(json!({ "id": id, "name": names[&id] }))
            }
            _ => None,
        }
    }
}
