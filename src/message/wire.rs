//! A response as HTTP/1 sends it, for hits that are answered without hyper.

use bytes::Bytes;
use http::{Response, StatusCode};

use super::Body;

/// A body up to this size is copied behind its head, since a plain send costs less than a vectored one.
const MAX_JOINED: usize = 8 << 10;
/// Room for nearly every head.
const USUAL_HEAD: usize = 512;

/// Its head stays open for more headers until `finish`.
pub(crate) struct WireResponse {
    pub status: StatusCode,
    head: Vec<u8>,
    /// None for a response to HEAD, which has its length among its headers.
    body: Option<Bytes>,
}

impl WireResponse {
    #[inline]
    pub(crate) fn new(status: StatusCode, body: Option<Bytes>) -> Self {
        let joined = body.as_ref().map(Bytes::len).filter(|length| *length <= MAX_JOINED);
        let mut head = Vec::with_capacity(USUAL_HEAD + joined.unwrap_or(0));
        head.extend_from_slice(b"HTTP/1.1 ");
        head.extend_from_slice(status.as_str().as_bytes());
        head.push(b' ');
        head.extend_from_slice(status.canonical_reason().unwrap_or("<none>").as_bytes());
        head.extend_from_slice(b"\r\n");
        Self { status, head, body }
    }

    /// For a response whose body is in memory.
    pub(crate) fn of(response: Response<Body>, is_head: bool) -> Self {
        let (head, body) = response.into_parts();
        let body = if let Body::Held(bytes) = body { bytes } else { Bytes::new() };
        let mut wire = Self::new(head.status, (!is_head).then_some(body));
        head.headers.iter().for_each(|(name, value)| wire.add(name, value));
        wire
    }

    /// Both must be valid in a header.
    #[inline]
    pub(crate) fn add(&mut self, name: impl AsRef<[u8]>, value: impl AsRef<[u8]>) {
        self.head.extend_from_slice(name.as_ref());
        self.head.extend_from_slice(b": ");
        self.head.extend_from_slice(value.as_ref());
        self.head.extend_from_slice(b"\r\n");
    }

    pub(crate) fn downgrade_to_http10(&mut self) {
        self.head["HTTP/1.".len()] = b'0';
    }

    /// The bytes to send, in two parts. The second is empty unless the body is large.
    #[inline]
    pub(crate) fn finish(mut self) -> (Vec<u8>, Bytes) {
        let has_body = !matches!(self.status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED);
        let body = self.body.take().filter(|_| has_body);
        if let Some(body) = &body {
            self.add("content-length", itoa::Buffer::new().format(body.len()));
        }
        self.head.extend_from_slice(b"\r\n");
        let body = body.unwrap_or_default();
        if body.len() > MAX_JOINED {
            return (self.head, body);
        }
        self.head.extend_from_slice(&body);
        (self.head, Bytes::new())
    }
}
