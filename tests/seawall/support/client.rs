//! An HTTP/1.1 client that adds nothing to a request but Host.

use std::{
    net::SocketAddr,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use anyhow::Result;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use http_body_util::Full;
use hyper::{
    Request,
    client::conn::http1::{self, SendRequest},
    header::HeaderName,
};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio_util::task::AbortOnDropHandle;

use super::{Answer, DEADLINE, Streaming, Wire, within};

type Connection = SendRequest<Full<Bytes>>;

/// Keeps its connections alive, and opens another whenever all are busy.
#[derive(Clone)]
pub struct Client {
    addr: SocketAddr,
    always: Vec<(String, String)>,
    idle: Arc<Mutex<Vec<Connection>>>,
}

impl Client {
    pub fn new(addr: SocketAddr) -> Self {
        Self { addr, always: vec![("host".into(), addr.to_string())], idle: Arc::default() }
    }

    /// A client that sends this header on every request: `fleet[0].with("authorization", "Bearer ann")`.
    pub fn with(&self, name: &str, value: impl ToString) -> Self {
        let mut client = self.clone();
        client.always.push((name.to_owned(), value.to_string()));
        client
    }

    pub fn addr(&self) -> SocketAddr {
        self.addr
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.addr)
    }

    pub fn request(&self, method: &str, target: &str) -> Call {
        let request = Request::builder().method(method).uri(target).body(Full::default()).unwrap();
        let call = Call { client: self.clone(), request };
        self.always.iter().fold(call, |call, (name, value)| call.header(name, value))
    }

    pub fn get(&self, target: &str) -> Call {
        self.request("GET", target)
    }

    pub fn head(&self, target: &str) -> Call {
        self.request("HEAD", target)
    }

    pub fn delete(&self, target: &str) -> Call {
        self.request("DELETE", target)
    }

    pub fn put(&self, target: &str, body: impl Into<Bytes>) -> Call {
        self.request("PUT", target).body(body)
    }

    pub fn post(&self, target: &str, body: impl Into<Bytes>) -> Call {
        self.request("POST", target).body(body)
    }

    pub fn spawn_get(&self, target: &str) -> Pending {
        self.get(target).spawn()
    }

    /// Starts `count` GETs at once; [`all`] collects them.
    pub fn spawn_gets(&self, target: &str, count: usize) -> Vec<Pending> {
        (0..count).map(|_| self.spawn_get(target)).collect()
    }

    /// A bare connection, for bytes that no client would send.
    pub async fn wire(&self) -> Wire {
        Wire::connect(self.addr).await
    }

    async fn connection(&self) -> Result<Connection> {
        loop {
            let Some(mut idle) = self.idle.lock().pop() else { break };
            if idle.ready().await.is_ok() {
                return Ok(idle);
            }
        }
        let socket = TcpStream::connect(self.addr).await?;
        socket.set_nodelay(true)?;
        let (connection, driver) = http1::handshake(TokioIo::new(socket)).await?;
        tokio::spawn(driver);
        Ok(connection)
    }
}

/// A request that is sent when awaited. A broken connection then fails the test.
#[must_use = "a call does nothing until it is awaited or spawned"]
pub struct Call {
    client: Client,
    request: Request<Full<Bytes>>,
}

impl Call {
    /// Sets a header, Host included.
    pub fn header(mut self, name: &str, value: impl ToString) -> Self {
        self.request.headers_mut().remove(name);
        self.also(name, value)
    }

    /// Adds one more line of a header.
    pub fn also(mut self, name: &str, value: impl ToString) -> Self {
        let name = HeaderName::try_from(name).unwrap();
        self.request.headers_mut().append(name, value.to_string().into_bytes().try_into().unwrap());
        self
    }

    pub fn body(mut self, body: impl Into<Bytes>) -> Self {
        *self.request.body_mut() = Full::new(body.into());
        self
    }

    pub fn json(self, json: serde_json::Value) -> Self {
        self.header("content-type", "application/json").body(json.to_string())
    }

    /// Uses a connection of its own.
    pub fn alone(mut self) -> Self {
        self.client.idle = Arc::default();
        self
    }

    /// Sends it in the background.
    pub fn spawn(self) -> Pending {
        Pending(AbortOnDropHandle::new(tokio::spawn(self.into_future())))
    }

    /// For calls that may fail: a refused or broken connection, a cut body or the deadline is an error.
    pub async fn attempt(self) -> Result<Answer> {
        let idle = self.client.idle.clone();
        let exchange = async {
            let (streaming, connection) = self.send().await?;
            let answer = streaming.finish().await?;
            idle.lock().push(connection);
            Ok(answer)
        };
        tokio::time::timeout(DEADLINE, exchange).await?
    }

    /// Returns at the response head, and leaves the body to be read piece by piece.
    pub async fn open(self) -> Streaming {
        let what = self.describe();
        within(&what, self.send()).await.unwrap_or_else(|error| panic!("{what}: {error:#}")).0
    }

    async fn send(self) -> Result<(Streaming, Connection)> {
        let what = self.describe();
        let mut request = self.request;
        loop {
            let mut connection = self.client.connection().await?;
            match connection.try_send_request(request).await {
                Ok(response) => return Ok((Streaming::new(what, response), connection)),
                // Only a request that never left is sent again.
                Err(mut error) => request = error.take_message().ok_or(error.into_error())?,
            }
        }
    }

    fn describe(&self) -> String {
        format!("{} {}", self.request.method(), self.request.uri())
    }
}

impl IntoFuture for Call {
    type Output = Answer;
    type IntoFuture = BoxFuture<'static, Answer>;

    fn into_future(self) -> Self::IntoFuture {
        let what = self.describe();
        Box::pin(async move { self.attempt().await.unwrap_or_else(|e| panic!("{what}: {e:#}")) })
    }
}

/// A call under way. Dropping it hangs up.
#[must_use = "dropping a pending call hangs up"]
pub struct Pending(AbortOnDropHandle<Answer>);

impl Pending {
    pub fn hang_up(self) {}
}

impl Future for Pending {
    type Output = Answer;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Answer> {
        Pin::new(&mut self.0).poll(context).map(|answer| answer.expect("the call failed"))
    }
}

/// Runs calls, pending or not yet sent, at the same time, and returns their answers in order.
pub async fn all(calls: impl IntoIterator<Item: IntoFuture<Output = Answer>>) -> Vec<Answer> {
    futures_util::future::join_all(calls.into_iter().map(IntoFuture::into_future)).await
}
