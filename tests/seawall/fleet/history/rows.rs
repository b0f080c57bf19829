//! An origin of version numbers that keeps no record of reads, so that it can take millions.

use std::{collections::HashMap, convert::Infallible, net::SocketAddr, sync::Arc, time::Duration};

use hyper::{
    Method, Request, Response, StatusCode, body::Incoming, server::conn::http1, service::service_fn,
};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use super::table::Table;
use crate::support::millis;

pub const SLOW: Duration = millis(1500);

/// `PUT /any/7` raises row 7's version. PUT and GET both answer with the version.
pub struct Rows {
    pub(super) addr: SocketAddr,
    state: Arc<Mutex<State>>,
    _serving: AbortOnDropHandle<()>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Health {
    #[default]
    Well,
    /// Answers 503, and commits nothing.
    Down,
    /// Takes [`SLOW`] over each answer.
    Slow,
}

#[derive(Default)]
struct State {
    versions: Vec<u64>,
    /// If there is one, it has the versions.
    table: Option<Arc<Table>>,
    health: Health,
    /// The versions that writes were given, by their `x-write` header.
    commits: HashMap<u64, u64>,
}

impl Rows {
    pub async fn serve(count: usize) -> Self {
        let state = Arc::new(Mutex::new(State { versions: vec![0; count], ..State::default() }));
        let shared = state.clone();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let addr = listener.local_addr().unwrap();
        let serving = tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                socket.set_nodelay(true).ok();
                let state = shared.clone();
                let service = service_fn(move |request| answer(request, state.clone()));
                tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
            }
        });
        Self { addr, state, _serving: AbortOnDropHandle::new(serving) }
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.addr)
    }

    pub(super) fn use_table(&self, table: Arc<Table>) {
        self.state.lock().table = Some(table);
    }

    pub fn set(&self, health: Health) {
        self.state.lock().health = health;
    }

    pub fn take_commit(&self, write: u64) -> Option<u64> {
        self.state.lock().commits.remove(&write)
    }
}

/// The row's version after the request, unless the origin or its database is down.
async fn apply(request: Request<Incoming>, state: &Mutex<State>) -> Option<u64> {
    let id: usize = request.uri().path().rsplit('/').next().unwrap().parse().unwrap();
    let is_write = request.method() == Method::PUT;
    let (row, table) = {
        let state = state.lock();
        if state.health == Health::Down {
            return None;
        }
        (id % state.versions.len(), state.table.clone())
    };
    let version = match table {
        Some(table) => table.version(row, is_write).await.ok()?,
        None => {
            let version = &mut state.lock().versions[row];
            *version += u64::from(is_write);
            *version
        }
    };
    if let Some(write) = request.headers().get("x-write") {
        state.lock().commits.insert(write.to_str().unwrap().parse().unwrap(), version);
    }
    Some(version)
}

async fn answer(
    request: Request<Incoming>,
    state: Arc<Mutex<State>>,
) -> Result<Response<String>, Infallible> {
    let Some(version) = apply(request, &state).await else {
        let refusal = Response::builder().status(StatusCode::SERVICE_UNAVAILABLE);
        return Ok(refusal.body(String::new()).unwrap());
    };
    if state.lock().health == Health::Slow {
        tokio::time::sleep(SLOW).await;
    } else if fastrand::u8(..10) == 0 {
        // Some answers are late, so that writes overtake fetches.
        tokio::time::sleep(millis(fastrand::u64(1..15))).await;
    }
    Ok(Response::new(version.to_string()))
}
