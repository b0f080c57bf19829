//! HTTP/1 heads are read ahead of hyper, and no client can tell.

use std::time::Duration;

use fastrand::Rng;
use tokio::{io::AsyncWriteExt, net::TcpListener, time::sleep};

use super::twins::Twins;
use crate::support::*;

const GET: &str = "GET /shops/1 HTTP/1.1\r\nhost: api.test\r\n\r\n";
/// Is cached, and is only ever sent inside a body.
const INNER: &str = "GET /fixed/inner HTTP/1.1\r\nhost: a\r\n\r\n";

fn pick<'a>(rng: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[rng.usize(..choices.len())]
}

/// Mostly a plain read, and now and then one with anything that could mislead a reader.
fn request(rng: &mut Rng) -> String {
    let is_odd = rng.u8(..4) == 0;
    let mut or_odd = |usual: &[&'static str], odd: &[&'static str]| {
        let choices = if is_odd && rng.u8(..4) == 0 { odd } else { usual };
        pick(rng, choices)
    };
    let method = or_odd(
        &["GET", "GET", "GET", "GET", "GET", "HEAD", "PUT", "PUT"],
        &["POST", "get", "OPTIONS", "G\0T", "\r\nGET"],
    );
    let target = or_odd(
        &[
            "/items/1",
            "/items/2?a=1",
            "/items/x",
            "/mine/1",
            "/fixed/long",
            "/fixed/large",
            "/fixed/empty",
            "/fixed/gone",
            "/other",
            "/other/large",
            "/other/empty",
            "/other/unchanged",
            "/other/chunked",
        ],
        &[
            "/items/1#part",
            "http://a/items/1",
            "*",
            "/items/../items/1",
            "/items/%31",
            "/items/1?_method=PUT",
            "items",
        ],
    );
    let version = or_odd(&["HTTP/1.1"], &["HTTP/1.0", "HTTP/1.0", "HTTP/1.2"]);
    let host =
        or_odd(&["host: a\r\n", "Host:  a \r\n"], &["", "host: a\r\nhost: a\r\n", "host: a b\r\n"]);
    let header = or_odd(
        &[
            "",
            "",
            "accept-encoding: gzip\r\n",
            "if-none-match: \"1\"\r\n",
            "range: bytes=2-5\r\n",
            "authorization: Bearer a\r\n",
            "authorization: Bearer b\r\n",
            "x-a: 1\r\nx-b: 1\r\nx-a: 2\r\n",
        ],
        &[
            "if-match: \"2\"\r\n",
            "x-a: 1\r\n more\r\n",
            "x a: 1\r\n",
            "x-a: \u{7f}\r\n",
            "upgrade: other\r\n",
            "expect: 100-continue\r\n",
            "authorization: NTLM a\r\n",
            "seawall-internal: 1\r\n",
            "te: trailers\r\n",
        ],
    );
    let connection = or_odd(
        &["", "", "Connection: keep-alive\r\n"],
        &[
            "connection: Close\r\n",
            "connection: close, x-a\r\n",
            "connection: x-a\r\n",
            "connection: close\r\nconnection: keep-alive\r\n",
        ],
    );
    let length = INNER.len();
    let chunks = format!("{length:x}\r\n{INNER}\r\n0\r\n\r\n");
    let (framing, body) = match rng.u8(..if method == "PUT" || is_odd { 12 } else { 1 }) {
        1..5 => (format!("Content-Length: {length}\r\n"), INNER),
        5..7 => ("transfer-encoding: chunked\r\n".into(), &*chunks),
        7 => (format!("content-length: {length}\r\ncontent-length: {length}\r\n"), INNER),
        8 => (format!("content-length: 0\r\ncontent-length: {length}\r\n"), INNER),
        9 => ("content-length: 0\r\ntransfer-encoding: chunked\r\n".into(), &*chunks),
        10 => ("content-length: 0\r\n".into(), ""),
        _ => (String::new(), ""),
    };
    let head = format!("{method} {target} {version}\r\n{host}{header}{connection}{framing}\r\n");
    let head = if is_odd && rng.u8(..8) == 0 { head.replace("\r\n", "\n") } else { head };
    head + body
}

#[test]
fn any_bytes_split_anywhere_are_answered_and_counted_as_by_hyper_alone() {
    let (twins, mut hits) = (Twins::start(), 0);
    let again = twins.compare(&[INNER.repeat(2).as_bytes()]).sent_back;
    assert!(again.contains("answer to /fixed/inner") && again.contains("; hit"), "{again}");
    for seed in 0..500 {
        let rng = &mut Rng::with_seed(seed);
        let bytes: String = (0..rng.usize(1..7)).map(|_| request(rng)).collect();
        let mut cuts: Vec<_> = (0..rng.usize(..5)).map(|_| rng.usize(..bytes.len())).collect();
        // Between a head and its body too.
        cuts.extend(bytes.match_indices("\r\n\r\n").map(|(at, _)| at + 4).filter(|_| rng.bool()));
        cuts.extend([0, bytes.len()]);
        cuts.sort_unstable();
        let pieces: Vec<_> = cuts.windows(2).map(|cut| &bytes.as_bytes()[cut[0]..cut[1]]).collect();
        let sent_back = twins.compare(&pieces).sent_back;
        assert!(!sent_back.contains("answer to /fixed/inner"), "{seed}: {sent_back}");
        hits += sent_back.matches("; hit").count();
    }
    let [lent, all] = twins.hyper_had.each_ref().map(|count| count.get());
    assert!(hits > 200 && lent < all / 2, "{hits} hits, and hyper had {lent} of {all}");
}

#[tokio::test]
async fn a_target_as_it_was_typed_is_encoded_and_served_wherever_it_comes_on_a_connection() {
    let fleet = Fleet::without_redis(SHOPS).await;
    fleet.origin.reply("/shops/*", "the end");
    let typed = |method| {
        format!("{method} /shops/1?filter={{\"a\":1}}&price>=5 HTTP/1.1\r\nhost: a\r\n\r\n")
    };
    let mut wire = fleet[0].wire().await;
    for (before, status) in [
        ("", "fwd=miss"),
        ("", "; hit"),
        ("GET /shops/2 HTTP/1.1\r\nhost: a\r\n\r\n", "; hit"),
        ("PUT /shops/3 HTTP/1.1\r\nhost: a\r\ncontent-length: 3\r\n\r\nnew", "; hit"),
        (
            "GET /shops/4 HTTP/1.1\r\nhost: a\r\nconnection: upgrade\r\nupgrade: other\r\n\r\n",
            "; hit",
        ),
    ] {
        wire.send(format!("{before}{}", typed("GET"))).await;
        if !before.is_empty() {
            wire.read_until("the end").await;
        }
        let answer = wire.read_until("the end").await;
        assert!(answer.starts_with("HTTP/1.1 200") && answer.contains(status), "{answer}");
    }
    wire.send("PUT /shops/3 HTTP/1.1\r\nhost: a\r\ntransfer-encoding: chunked\r\n\r\n0\r\n\r\n")
        .await;
    wire.read_until("the end").await;
    assert_eq!(wire.send(typed("DELETE")).await.read_status().await, 200);
    assert_eq!(fleet.origin.count("GET /shops/1?filter={%22a%22:1}&price%3E=5"), 1);
}

#[tokio::test]
async fn a_body_that_comes_after_its_answer_is_never_read_as_a_request() {
    let fleet = Fleet::without_redis(SHOPS).await;
    let inner = GET.replace("/shops/1", "/inner");
    let head =
        |start: &str| format!("{start} HTTP/1.1\r\nhost: a\r\ncontent-length: 70000\r\n\r\n");
    // Seawall refuses this one, and reads no more of it.
    let mut refused = fleet[0].wire().await;
    assert_eq!(refused.send(head("CONNECT a:1")).await.read_status().await, 405);
    assert!(!refused.send(&inner).await.read_to_end().await.contains("HTTP/1.1"));
    drop(refused);

    // This origin answers first, and reads the body afterwards.
    let origin = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("origin.url = 'http://{}'", origin.local_addr().unwrap());
    let own = "[[routes]]\npath = '/shops/{id}'\nparams.id = { type = 'integer' }";
    let fleet = Fleet::without_redis(&merge(&[own, &url])).await;
    let mut client = fleet[0].wire().await;
    client.send(head("POST /early")).await;
    let mut origin = Wire::of(within("a call", origin.accept()).await.unwrap().0);
    origin.read_head().await;
    origin.send("HTTP/1.1 200 OK\r\ncontent-length: 7\r\n\r\nthe end").await;
    client.read_until("the end").await;

    let body = format!("{inner}{}end", "x".repeat(70_000 - inner.len() - 3));
    client.send(format!("{body}{}", GET.replace("/1 ", "/junk "))).await;
    assert_eq!(origin.read_until("xend").await, body);
    assert_eq!(client.read_status().await, 400);
}

#[tokio::test]
async fn blank_lines_keep_no_connection_open_past_its_idle_time_out() {
    let fleet = Fleet::without_redis(&merge(&[SHOPS, "server.idle_timeout = '300ms'"])).await;
    let mut wire = fleet[0].wire().await;
    let trickle = async {
        while wire.socket.write_all(b"\r\n\r\n").await.is_ok() {
            sleep(Duration::from_millis(10)).await;
        }
    };
    within("the close", trickle).await;
}
