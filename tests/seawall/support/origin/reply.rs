//! What the mock origin answers. Text, bytes and JSON convert to a 200, and a number to that status.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use hyper::{HeaderMap, StatusCode, body::Frame, header::HeaderName};
use parking_lot::Mutex;
use tokio::sync::mpsc;

type Piece = Frame<Bytes>;

/// Goes out with `x-serial`, the number of its request, which tells one fetch from another.
#[derive(Clone)]
pub struct Reply {
    pub(super) status: StatusCode,
    pub(super) headers: HeaderMap,
    pub(super) content: Content,
    pub(super) delay: Duration,
}

#[derive(Clone)]
pub(super) enum Content {
    Whole(Bytes),
    Fed(Arc<Mutex<Option<mpsc::Receiver<Piece>>>>),
    Raw(Bytes),
}

impl Reply {
    /// An empty answer.
    pub fn status(status: u16) -> Self {
        Self {
            status: StatusCode::from_u16(status).unwrap(),
            headers: HeaderMap::new(),
            content: Content::Whole(Bytes::new()),
            delay: Duration::ZERO,
        }
    }

    /// A 200 that is labelled as JSON.
    pub fn ok(body: impl Into<Bytes>) -> Self {
        Self::status(200).header("content-type", "application/json").body(body)
    }

    /// Writes these very bytes in place of a response, and closes.
    pub fn raw(bytes: impl Into<Bytes>) -> Self {
        Self { content: Content::Raw(bytes.into()), ..Self::status(200) }
    }

    /// Closes without a word.
    pub fn hang_up() -> Self {
        Self::raw("")
    }

    pub fn body(self, body: impl Into<Bytes>) -> Self {
        Self { content: Content::Whole(body.into()), ..self }
    }

    /// Adds a header line.
    pub fn header(mut self, name: &str, value: impl ToString) -> Self {
        let name = HeaderName::try_from(name).unwrap();
        self.headers.append(name, value.to_string().into_bytes().try_into().unwrap());
        self
    }

    /// Replaces a header.
    pub fn set(mut self, name: &str, value: impl ToString) -> Self {
        self.headers.remove(name);
        self.header(name, value)
    }

    /// Waits before the head. A gate is better wherever order is what matters.
    pub fn after(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }

    /// Announces the whole body's length, but closes after `sent` bytes of it.
    pub fn cut_after(self, sent: usize) -> Self {
        let Content::Whole(body) = &self.content else { panic!("only a whole body can be cut") };
        let mut head = format!("HTTP/1.1 {}\r\ncontent-length: {}\r\n", self.status, body.len());
        for (name, value) in &self.headers {
            head += &format!("{name}: {}\r\n", value.to_str().unwrap());
        }
        let raw = [head.as_bytes(), b"\r\n", &body[..sent]].concat();
        Self { content: Content::Raw(raw.into()), ..self }
    }

    /// Sends the head, then whatever the test feeds: chunked, unless Content-Length is set.
    /// Such a reply answers one request.
    pub fn streamed(self) -> (Self, Feed) {
        let (feed, pieces) = mpsc::channel(16);
        let content = Content::Fed(Arc::new(Mutex::new(Some(pieces))));
        (Self { content, ..self }, Feed(feed))
    }
}

/// The body of a streamed reply. Dropping it ends the body properly.
pub struct Feed(mpsc::Sender<Piece>);

impl Feed {
    /// Waits while 16 pieces are unsent. Returns false once the reader has hung up.
    pub async fn send(&self, piece: impl Into<Bytes>) -> bool {
        self.0.send(Frame::data(piece.into())).await.is_ok()
    }

    pub fn end(self) {}

    pub async fn end_with(self, trailers: HeaderMap) {
        self.0.send(Frame::trailers(trailers)).await.ok();
    }

    /// Waits until the reader has hung up.
    pub async fn abandoned(&self) {
        crate::support::within("the reader to hang up", self.0.closed()).await;
    }
}

macro_rules! ok_from {
    ($($body:ty),*) => {$(
        impl From<$body> for Reply {
            fn from(body: $body) -> Self {
                Self::ok(body)
            }
        }
    )*};
}
ok_from!(&'static str, String, Vec<u8>, Bytes);

impl From<serde_json::Value> for Reply {
    fn from(json: serde_json::Value) -> Self {
        Self::ok(json.to_string())
    }
}

impl From<u16> for Reply {
    fn from(status: u16) -> Self {
        Self::status(status)
    }
}
