//! HTTP/1.1, HTTP/2, TLS and Unix sockets, on the listener and towards the origin.

use hyper::{Request, Response, body::Incoming};
use seawall::internals::Body;
use tokio::net::UnixListener;

use crate::support::peers::{Link, Service, pipe, read_all};
use crate::support::*;

/// Says how it was reached.
async fn describe(request: Request<Incoming>) -> Response<Body> {
    let host = request.headers().get("host").map(|host| host.to_str().unwrap());
    let host = host.or(request.uri().host()).unwrap();
    Response::new(Body::held(format!("{:?} {host}", request.version())))
}

async fn miss_hit_and_write(origin_keys: &str, expected: &str) {
    let fleet = Fleet::without_redis(&format!("[origin]\n{origin_keys}\n{SHOPS}")).await;
    fleet[0].get("/shops/1").await.outcome(Miss).body(expected);
    fleet[0].get("/shops/1").await.outcome(L1Hit).body(expected);
    fleet[0].put("/shops/1", "new").await.status(200).body(expected);
}

#[tokio::test]
async fn an_https_origin_is_trusted_through_a_private_ca_and_picks_the_version() {
    let certificates = Certificates::issue_for("localhost");
    for (offered, keys, expected) in [
        (&["h2", "http/1.1"][..], "", "HTTP/2.0 api.test"),
        (&["h2", "http/1.1"], "http2 = false", "HTTP/1.1 api.test"),
        (&["http/1.1"], "", "HTTP/1.1 api.test"),
        (&[], "host = 'inner.test'", "HTTP/1.1 inner.test"),
    ] {
        let origin = Service::start_with(Some(certificates.acceptor(offered)), describe).await;
        let (port, ca) = (origin.addr.port(), certificates.path("ca"));
        miss_hit_and_write(
            &format!("url = 'https://localhost:{port}'\nca = '{ca}'\n{keys}"),
            expected,
        )
        .await;
    }
}

#[tokio::test]
async fn a_certificate_must_have_the_right_issuer_and_name() {
    let (certificates, strangers) =
        (Certificates::issue_for("localhost"), Certificates::issue_for("localhost"));
    let origin = Service::start_with(Some(certificates.acceptor(&[])), describe).await;
    for (ca, name, status) in [
        (&certificates, "tls_name = 'localhost'", 200),
        (&certificates, "", 502),
        (&strangers, "tls_name = 'localhost'", 502),
    ] {
        let toml = format!("[origin]\nurl = 'https://{}'\nca = '{}'\n", origin.addr, ca.path("ca"));
        Fleet::without_redis(&(toml + name)).await[0].get("/").await.status(status);
    }
}

#[tokio::test]
async fn a_reload_reads_the_origins_authority_again() {
    let (new, old) = (Certificates::issue(), Certificates::issue());
    let origin = Service::start_with(Some(new.acceptor(&[])), describe).await;
    let toml = format!("[origin]\nurl = 'https://{}'\nca = '{}'", origin.addr, old.path("ca"));
    let fleet = Fleet::without_redis(&toml).await;
    fleet[0].get("/").await.status(502);
    old.replace_with(&new);
    fleet[0].reload(&toml).await.unwrap();
    fleet[0].get("/").await.status(200);

    let connections = origin.connections();
    fleet[0].reload(&toml).await.unwrap();
    fleet[0].get("/").await.status(200);
    assert_eq!(origin.connections(), connections, "an unchanged file keeps the pool");
}

#[tokio::test]
async fn a_ca_file_works_as_windows_saves_it_and_one_without_a_certificate_is_named() {
    let certificates = Certificates::issue_for("localhost");
    let (ca, key) = (certificates.path("ca"), certificates.path("key"));
    certificates.save_as_windows_does();
    let origin = Service::start_with(Some(certificates.acceptor(&[])), describe).await;
    let trusting =
        |ca| format!("[origin]\nurl = 'https://localhost:{}'\nca = '{ca}'", origin.addr.port());

    let fleet = Fleet::without_redis(&trusting(&ca)).await;
    fleet[0].get("/").await.status(200);
    let refusal = format!("{:#}", fleet[0].reload(&trusting(&key)).await.unwrap_err());
    assert!(refusal.contains(&key) && refusal.contains("no PEM certificate"), "{refusal}");
}

#[tokio::test]
async fn an_origin_on_a_unix_socket_speaks_either_version() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("api.sock");
    let listener = UnixListener::bind(&path).unwrap();
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            tokio::spawn(Service::serve(socket, describe));
        }
    });
    let url = format!("url = 'unix://{}'", path.display());
    miss_hit_and_write(&url, "HTTP/1.1 api.test").await;
    miss_hit_and_write(&format!("{url}\nhttp2 = true"), "HTTP/2.0 api.test").await;
}

#[tokio::test]
async fn a_burst_shares_one_http2_connection() {
    let origin = Service::start(describe).await;
    let fleet = Fleet::without_redis(&format!("{}origin.http2 = true", origin.setting())).await;
    let burst = (0..Service::STREAMS_PER_CONNECTION).map(|id| fleet[0].get(&format!("/{id}")));
    assert!(all(burst).await.iter().all(|answer| answer.text() == "HTTP/2.0 api.test"));
    assert_eq!(origin.connections(), 1);
}

#[tokio::test]
async fn endless_http2_streams_do_not_block_the_next_request() {
    let origin = Service::start(async |_| {
        let (open_end, body) = pipe();
        tokio::spawn(async move { (std::future::pending::<()>().await, open_end) });
        Response::new(body)
    })
    .await;
    let toml = format!("{}origin.http2 = true\n{SHOPS}", origin.setting());
    let fleet = Fleet::without_redis(&toml).await;
    let mut streams = Vec::new();
    for _ in 0..=Service::STREAMS_PER_CONNECTION {
        streams.push(fleet[0].get("/events").open().await);
    }
    assert_eq!(origin.connections(), 2);
}

#[tokio::test]
async fn http2_and_http1_clients_share_entries() {
    let fleet = Fleet::without_redis(SHOPS).await;
    fleet.origin.reply("/shops/1", "shop");
    let mut link = Link::connect(fleet[0].addr(), "h2").await;
    assert_eq!(read_all(link.ask("GET", "/shops/1").await.into_body()).await.0, "shop");
    assert_eq!(fleet.origin.last("/shops/1").header("host"), Some("api.test"));
    fleet[0].get("/shops/1").await.outcome(L1Hit).body("shop");
}

#[tokio::test]
async fn head_over_http2_has_a_length_and_no_body() {
    let fleet = Fleet::without_redis(&format!("{SHOPS}params.id = {{ type = 'integer' }}")).await;
    let mut link = Link::connect(fleet[0].addr(), "h2").await;
    for path in ["/shops/1", "/shops/1", "/unrouted", "/shops/refused"] {
        let (head, body) = link.ask("HEAD", path).await.into_parts();
        let length = fleet[0].get(path).await.bytes.len();
        assert_eq!(head.headers["content-length"], length.to_string(), "{path}");
        assert_eq!(read_all(body).await.0, "", "{path}");
    }
}

#[tokio::test]
async fn the_cookies_of_an_http2_client_reach_the_origin_on_one_line() {
    let fleet = Fleet::without_redis(SHOPS).await;
    let mut link = Link::connect(fleet[0].addr(), "h2").await;
    let call = link.request("GET", "/shops/1").header("cookie", "a=1").header("cookie", "b=2");
    link.send(call, Body::empty()).await;
    assert_eq!(fleet.origin.last("/shops/1").header("cookie"), Some("a=1; b=2"));
}

#[tokio::test]
async fn the_listener_speaks_tls_with_either_version() {
    let certificates = Certificates::issue_for("localhost");
    certificates.save_as_windows_does();
    let (cert, key) = (certificates.path("cert"), certificates.path("key"));
    let toml = format!("server.tls = {{ cert = '{cert}', key = '{key}' }}\n{SHOPS}");
    let fleet = Fleet::without_redis(&toml).await;
    fleet.origin.reply("/shops/1", "shop");
    // Neither a silent peer nor a plain-text one stops the listener.
    let _silent = fleet[0].wire().await;
    assert!(fleet[0].get("/shops/1").attempt().await.is_err());

    for protocol in ["http/1.1", "h2"] {
        let socket = within("TLS", certificates.connect(fleet[0].addr(), protocol)).await;
        let response = Link::over(socket, protocol).await.ask("GET", "/shops/1").await;
        assert_eq!(read_all(response.into_body()).await.0, "shop");
    }
    assert_eq!(fleet.origin.count("/shops/1"), 1);
    assert_eq!(fleet.origin.last("/shops/1").header("x-forwarded-proto"), Some("https"));
}

#[tokio::test]
async fn an_http_1_0_client_and_origin_both_work() {
    let fleet = Fleet::without_redis(SHOPS).await;
    fleet.origin.reply("/shops/1", Reply::raw("HTTP/1.0 200 OK\r\nContent-Length: 4\r\n\r\nshop"));
    let mut old = fleet[0].wire().await;
    old.send("GET /shops/1 HTTP/1.0\r\nHost: api.test\r\n\r\n").await;
    assert!(old.read_to_end().await.ends_with("\r\n\r\nshop"));
    fleet[0].get("/shops/1").await.outcome(L1Hit).body("shop");
}
