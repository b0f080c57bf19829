//! Fetches a small document from a server that isn't the origin, over a connection of its own.

use std::path::PathBuf;

use anyhow::{Context, anyhow, bail};
use bytes::Bytes;
use http::{
    Request, StatusCode,
    header::{ACCEPT, HOST, LOCATION, USER_AGENT},
};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use url::{Position, Url};

use super::dial::Dialler;
use crate::{
    config::origin::OriginTable,
    message::{Body, headers},
};

/// Follows no redirect, and has no time-out. `table` names the settings in an error.
pub(crate) async fn get(
    table: &'static str,
    url: &Url,
    ca: Option<PathBuf>,
    limit: usize,
) -> anyhow::Result<Bytes> {
    let server = OriginTable { ca, ..OriginTable::new(url[..Position::AfterPort].to_owned()) };
    // This reads the system's certificates.
    let dialler = tokio::task::spawn_blocking(move || Dialler::new(table, &server)).await??;
    let socket = dialler.dial(true).await.context("can't connect")?.socket;
    let (mut sender, connection) = http1::handshake(TokioIo::new(socket)).await?;
    let request = Request::get(&url[Position::BeforePath..Position::AfterQuery])
        .header(HOST, &url[Position::BeforeHost..Position::AfterPort])
        .header(ACCEPT, "application/json, */*;q=0.1")
        .header(USER_AGENT, "seawall")
        .body(Body::empty())?;
    let exchange = async move {
        let (head, body) = sender.send_request(request).await?.into_parts();
        match (head.status, headers::text(&head.headers, LOCATION)) {
            (StatusCode::OK, _) => {}
            (status, Some(to)) => bail!("it answered {status}, and redirects to {to:.200}"),
            (status, None) => bail!("it answered {status}"),
        }
        Body::Incoming(body).whole(limit).await.map_err(|why| anyhow!("its answer {why}"))
    };
    // The connection ends when the exchange drops its sender, and reports its errors through that.
    tokio::join!(exchange, connection).0
}
