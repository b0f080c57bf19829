//! A server that sends one fixed answer and does nothing else, to show what no cache can beat.
//!
//!     floor sockets|hyper PORT BODY

use std::{convert::Infallible, env};

use anyhow::bail;
use bytes::Bytes;
use http::{HeaderName, HeaderValue, Request, Response, header::*};
use http_body_util::Full;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Those of a hit in the benchmarks.
const HEADERS: [(HeaderName, &str); 7] = [
    (SERVER, "nginx/1.22.1"),
    (DATE, "Sun, 06 Nov 1994 08:49:37 GMT"),
    (CONTENT_TYPE, "application/json"),
    (CACHE_CONTROL, "max-age=3600"),
    (VARY, "Accept-Encoding"),
    (AGE, "10"),
    (CACHE_STATUS, "seawall; hit; ttl=3590; detail=l1"),
];

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let [_, mode, port, body] = &env::args().collect::<Vec<_>>()[..] else {
        bail!("usage: floor sockets|hyper PORT BODY");
    };
    let head = HEADERS.map(|(name, value)| format!("{name}: {value}\r\n")).concat();
    let answer = format!("HTTP/1.1 200 OK\r\n{head}content-length: {}\r\n\r\n{body}", body.len());
    let (answer, body) = (&*answer.leak(), &*body.clone().leak());

    let listener = TcpListener::bind(("127.0.0.1", port.parse()?)).await?;
    loop {
        let (stream, _) = listener.accept().await?;
        stream.set_nodelay(true)?;
        match mode.as_str() {
            "sockets" => tokio::spawn(answer_each_read(stream, answer)),
            "hyper" => tokio::spawn(answer_each_request(stream, body)),
            _ => bail!("{mode} is neither sockets nor hyper"),
        };
    }
}

async fn answer_each_read(mut stream: TcpStream, answer: &str) -> anyhow::Result<()> {
    let mut unread = vec![0; 4096];
    while stream.read(&mut unread).await? > 0 {
        stream.write_all(answer.as_bytes()).await?;
    }
    Ok(())
}

async fn answer_each_request(stream: TcpStream, body: &'static str) -> anyhow::Result<()> {
    let answer = service_fn(async |request: Request<Incoming>| {
        let mut response = Response::new(Full::new(Bytes::from_static(body.as_bytes())));
        let headers = response.headers_mut();
        *headers = request.into_parts().0.headers;
        headers.clear();
        for (name, value) in HEADERS {
            headers.append(name, HeaderValue::from_static(value));
        }
        Ok::<_, Infallible>(response)
    });
    Ok(http1::Builder::new().serve_connection(TokioIo::new(stream), answer).await?)
}
