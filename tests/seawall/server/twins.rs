//! Two sidecars that get the same bytes: one through the head reader, and one through hyper alone.
//! The fuzzer `reader` includes this file too.

use std::{
    cell::Cell,
    convert::Infallible,
    sync::{Arc, Mutex},
};

use futures_util::FutureExt;
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use regex::bytes::Regex;
use seawall::{App, Clock, Config, internals::Body};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, duplex},
    net::TcpListener,
    runtime::{self, Runtime},
    task::{spawn_blocking, yield_now},
};

const ROUTES: &str = r#"routes = [
    { path = "/items/{id}", ttl = "1h", params.id = { type = "integer" } },
    { path = "/mine/{id}", ttl = "1h", credentials = "per-user" },
    { path = "/fixed/{name}", ttl = "1h", on_write = "none" },
]"#;

pub struct Twins {
    runtime: Runtime,
    /// The first has the reader.
    twins: [Twin; 2],
    /// What goes by the clock.
    times: Regex,
    /// For each twin, the requests that hyper has had.
    pub hyper_had: [Cell<u64>; 2],
}

struct Twin {
    app: App,
    /// The whole requests that its origin got.
    calls: Arc<Mutex<Vec<String>>>,
}

/// All that a connection has led to.
#[derive(Debug, PartialEq)]
pub struct Outcome {
    pub sent_back: String,
    pub origin_got: Vec<String>,
    pub counts: Vec<String>,
}

impl Twins {
    pub fn start() -> Self {
        let mut runtime = runtime::Builder::new_current_thread();
        let runtime = runtime.max_blocking_threads(1).enable_all().build().unwrap();
        let twins = [(); 2].map(|()| runtime.block_on(Twin::start()));
        let times = Regex::new(r"(?m)^(date|age): .*|ttl=-?\d+").unwrap();
        Self { runtime, twins, times, hyper_had: Default::default() }
    }

    /// Sends the pieces on a new connection to each, and panics unless the outcomes are equal.
    pub fn compare(&self, pieces: &[&[u8]]) -> Outcome {
        let [read, unread] = [0, 1].map(|index| {
            let twin = &self.twins[index];
            let (sent_back, had) = self.runtime.block_on(twin.converse(pieces, index == 0));
            self.hyper_had[index].update(|sum| sum + had);
            let metrics = twin.app.state().catalogue.render().unwrap();
            let counted =
                ["seawall_requests_total", "seawall_reasons_total", "seawall_misses_total"];
            let counts =
                metrics.lines().filter(|it| counted.iter().any(|name| it.starts_with(name)));
            Outcome {
                sent_back: self.times.replace_all(&sent_back, b"$1").escape_ascii().to_string(),
                origin_got: std::mem::take(&mut twin.calls.lock().unwrap()),
                counts: counts.map(str::to_owned).collect(),
            }
        });
        let pieces: Vec<_> = pieces.iter().map(|it| it.escape_ascii().to_string()).collect();
        assert!(read == unread, "{pieces:#?}\nwith the reader: {read:#?}\nwithout: {unread:#?}");
        read
    }
}

impl Twin {
    async fn start() -> Self {
        let origin = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = origin.local_addr().unwrap();
        let ports = "server.listen = '127.0.0.1:0'\nadmin.listen = '127.0.0.1:0'";
        let config =
            Config::from_toml(&format!("origin.url = 'http://{address}'\n{ports}\n{ROUTES}"));
        let calls = Arc::<Mutex<Vec<String>>>::default();
        let noted = calls.clone();
        tokio::spawn(async move {
            while let Ok((socket, _)) = origin.accept().await {
                let noted = noted.clone();
                let service = service_fn(move |request| answer(request, noted.clone()));
                tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
            }
        });
        Self { app: App::start(config.unwrap(), Clock::default()).await.unwrap(), calls }
    }

    async fn converse(&self, pieces: &[&[u8]], has_reader: bool) -> (Vec<u8>, u64) {
        let (mut client, server) = duplex(16 << 20);
        let mut sent_back = Vec::new();
        let send = async {
            for piece in pieces {
                let _ = client.write_all(piece).await;
                // Until the sidecar has done all that it can with the bytes so far.
                loop {
                    settle().await;
                    if !matches!(client.read_buf(&mut sent_back).now_or_never(), Some(Ok(1..))) {
                        break;
                    }
                }
            }
            let _ = client.shutdown().await;
            let _ = client.read_to_end(&mut sent_back).await;
        };
        let (hyper_had, ()) = tokio::join!(self.app.converse(server, has_reader), send);
        settle().await;
        (sent_back, hyper_had)
    }
}

/// Gives every task many turns. The one blocking thread compresses in order, so it is waited for too.
async fn settle() {
    for _ in 0..3 {
        for _ in 0..12 {
            yield_now().await;
        }
        spawn_blocking(|| ()).await.unwrap();
    }
}

async fn answer(
    request: Request<Incoming>,
    calls: Arc<Mutex<Vec<String>>>,
) -> Result<Response<Body>, Infallible> {
    let (head, body) = request.into_parts();
    let call = format!("{} {} {:?}", head.method, head.uri, head.headers);
    if let Ok(body) = Body::Incoming(body).whole(1 << 20).await {
        calls.lock().unwrap().push(format!("{call} {body:?}"));
    }
    let text = format!("answer to {} {:?};", head.uri, head.headers.get("authorization"));
    let (status, text) = match head.uri.path() {
        "/fixed/empty" | "/other/empty" => (204, String::new()),
        "/fixed/gone" => (404, text),
        "/other/unchanged" => (304, String::new()),
        "/fixed/long" => (200, text.repeat(40)),
        "/fixed/large" | "/other/large" => (200, text.repeat(400)),
        _ => (200, text),
    };
    let response = Response::builder().status(status).header("content-type", "application/json");
    let is_chunked = head.uri.path() == "/other/chunked";
    let response =
        if is_chunked { response.header("transfer-encoding", "chunked") } else { response };
    let body = match is_chunked {
        true => Body::stream(Body::held(text).map_frame(|frame| frame)),
        false => Body::held(text),
    };
    Ok(response.header("etag", "\"1\"").header("x-own", "1").body(body).unwrap())
}
