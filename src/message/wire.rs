//! The head of a response of known length, as HTTP/1 sends it. It is what hyper would write.

use std::time::SystemTime;

use bytes::Bytes;
use http::{
    Response, StatusCode,
    header::{CONNECTION, CONTENT_LENGTH, DATE, TRAILER, TRANSFER_ENCODING},
};
use hyper::{body::Body as _, ext::ReasonPhrase};

use super::Body;

/// A body up to this size is copied behind its head, since a plain send costs less than a vectored one.
pub(crate) const MAX_JOINED: usize = 8 << 10;
/// Room for nearly every head.
const USUAL_HEAD: usize = 512;

/// It takes more headers until `finish`.
pub(crate) struct WireHead {
    pub status: StatusCode,
    bytes: Vec<u8>,
    /// The Content-Length that is still to be added.
    length: Option<u64>,
    lacks_date: bool,
}

/// With its whole body.
pub(crate) type WireResponse = (WireHead, Bytes);

impl WireHead {
    /// The caller adds a Date, and no Content-Length.
    #[inline]
    pub(crate) fn new(status: StatusCode, length: u64) -> Self {
        let joined = if length <= MAX_JOINED as u64 { length as usize } else { 0 };
        let mut bytes = Vec::with_capacity(USUAL_HEAD + joined);
        bytes.extend_from_slice(b"HTTP/1.1 ");
        bytes.extend_from_slice(status.as_str().as_bytes());
        bytes.push(b' ');
        bytes.extend_from_slice(status.canonical_reason().unwrap_or("<none>").as_bytes());
        bytes.extend_from_slice(b"\r\n");
        Self { status, bytes, length: has_body(status).then_some(length), lacks_date: false }
    }

    /// Also gives the length of the body to send. None if the response is for hyper to frame.
    pub(crate) fn of(response: &Response<Body>, is_head: bool) -> Option<(Self, u64)> {
        let (status, body) = (response.status(), response.body());
        let length = if body.is_end_stream() { 0 } else { body.size_hint().exact()? };
        let is_plain = !status.is_informational()
            && (length == 0 || has_body(status))
            && response.extensions().get::<ReasonPhrase>().is_none();
        let mut head = is_plain.then(|| Self::new(status, length))?;
        head.lacks_date = true;
        head.length.take_if(|_| is_head && length == 0);
        for (name, value) in response.headers() {
            match *name {
                CONNECTION | TRAILER | TRANSFER_ENCODING => return None,
                DATE => head.lacks_date = false,
                CONTENT_LENGTH if length > 0 => {
                    let length = head.length.take()?;
                    head.add(name, itoa::Buffer::new().format(length));
                    continue;
                }
                CONTENT_LENGTH if !is_head => continue,
                _ => {}
            }
            head.add(name, value);
        }
        Some((head, if is_head { 0 } else { length }))
    }

    /// Both must be valid in a header.
    #[inline]
    pub(crate) fn add(&mut self, name: impl AsRef<[u8]>, value: impl AsRef<[u8]>) {
        self.bytes.extend_from_slice(name.as_ref());
        self.bytes.extend_from_slice(b": ");
        self.bytes.extend_from_slice(value.as_ref());
        self.bytes.extend_from_slice(b"\r\n");
    }

    /// `is_last`: the connection ends after this response.
    #[inline]
    pub(crate) fn finish(mut self, is_http11: bool, is_last: bool) -> Vec<u8> {
        match (is_http11, is_last) {
            (true, true) => self.add(CONNECTION, "close"),
            (false, false) => self.add(CONNECTION, "keep-alive"),
            _ => {}
        }
        if !is_http11 {
            self.bytes["HTTP/1.".len()] = b'0';
        }
        if let Some(length) = self.length {
            self.add("content-length", itoa::Buffer::new().format(length));
        }
        if self.lacks_date {
            self.add(DATE, httpdate::fmt_http_date(SystemTime::now()));
        }
        self.bytes.extend_from_slice(b"\r\n");
        self.bytes
    }
}

fn has_body(status: StatusCode) -> bool {
    !matches!(status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED)
}
