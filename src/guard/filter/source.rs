//! Fetches a list from the origin or a file. It is parsed on another thread as it arrives.

use std::{
    collections::HashSet,
    error::Error,
    fs::{self, File},
    io::{self, Read},
    path::PathBuf,
    time::Duration,
};

use bytes::{Buf, Bytes};
use http::{
    Request, Response, StatusCode,
    header::{ACCEPT, ACCEPT_ENCODING},
};
use http_body_util::BodyExt;
use tokio::{sync::mpsc, time::timeout};

use super::{
    bloom::Digests,
    error::ListError,
    link,
    list::{self, ListFormat},
};
use crate::{
    message::Body,
    origin::{Lane, Origin, OriginError, Unframed},
};

/// Limit: Time to read all pages of a filter's list. The list isn't used.
pub(crate) const MAX_TIME: Duration = Duration::from_secs(600);
/// Limit: Silence within a filter's list. The list isn't used.
const MAX_SILENCE: Duration = Duration::from_secs(30);
/// Limit: Pages of a filter's list. The filter is open.
const MAX_PAGES: usize = 200_000;
/// Some APIs link to a next page for ever.
///
/// Limit: Empty pages in a row in a filter's list. The filter is open.
const MAX_EMPTY_PAGES: usize = 100;

pub(crate) async fn read_file(path: PathBuf, mut ids: Digests) -> Result<Digests, ListError> {
    off_thread(move || {
        let unreachable = |error| ListError::Unreachable(format!("{path:?}: {error}"));
        let before = fs::metadata(&path).map_err(unreachable)?;
        if !before.is_file() {
            return Err(ListError::Unreachable(format!("{path:?} is not a file")));
        }
        list::read(File::open(&path).map_err(unreachable)?, &mut ids)?;
        let after = fs::metadata(&path).map_err(unreachable)?;
        if (before.len(), before.modified().ok()) != (after.len(), after.modified().ok()) {
            return Err(ListError::CutShort("the file changed while it was read".into()));
        }
        Ok(ids)
    })
    .await
}

pub(crate) async fn read_origin(
    origin: &Origin,
    filter: &str,
    path: &str,
    ids: Digests,
) -> Result<Digests, ListError> {
    let lane = origin.lane(&format!("filter {filter}"), None, None);
    timeout(MAX_TIME, read_pages(origin, &lane, path.to_owned(), ids))
        .await
        .map_err(|_| ListError::CutShort(format!("it took longer than {MAX_TIME:?}")))?
}

async fn read_pages(
    origin: &Origin,
    lane: &Lane,
    mut path: String,
    mut ids: Digests,
) -> Result<Digests, ListError> {
    let mut seen = HashSet::new();
    let mut empty_pages = 0;
    for _ in 0..MAX_PAGES {
        if !seen.insert(blake3::hash(path.as_bytes())) {
            return Err(ListError::Malformed("its pages link in a loop".into()));
        }
        let page = get(origin, lane, &path).await?;
        let next = link::next_page(page.headers(), &path)?;
        let before = ids.count();
        ids = read_page(page, ids).await?;
        let Some(next) = next else { return Ok(ids) };
        path = next;
        empty_pages = if ids.count() == before { empty_pages + 1 } else { 0 };
        if empty_pages > MAX_EMPTY_PAGES {
            return Err(ListError::TooLong(format!("{MAX_EMPTY_PAGES} empty pages in a row")));
        }
    }
    Err(ListError::TooLong(format!("{MAX_PAGES} pages")))
}

async fn get(origin: &Origin, lane: &Lane, path: &str) -> Result<Response<Body>, ListError> {
    let request = Request::get(path)
        .header(ACCEPT, "application/json, text/plain, */*;q=0.1")
        .header(ACCEPT_ENCODING, "identity")
        .body(Body::empty())
        .map_err(|_| ListError::Malformed("its next page is no path".into()))?;
    let page = origin.call(lane, request).await.map_err(|error| match error {
        OriginError::Unreachable(cause) => ListError::Unreachable(cause.to_string()),
        error => ListError::CutShort(error.to_string()),
    })?;
    match page.status() {
        StatusCode::OK | StatusCode::NO_CONTENT => Ok(page),
        status => Err(ListError::Status(status)),
    }
}

async fn read_page(page: Response<Body>, mut ids: Digests) -> Result<Digests, ListError> {
    let is_framed = page.extensions().get::<Unframed>().is_none();
    let (sender, receiver) = mpsc::channel(4);
    let parse = off_thread(move || {
        let format = list::read(Arriving { receiver, chunk: Bytes::new() }, &mut ids)?;
        if format == ListFormat::Lines && !is_framed {
            return Err(ListError::Unframed);
        }
        Ok(ids)
    });
    // A broken body ends the join at once, before the parser can take it for the list's end.
    let ((), ids) = tokio::try_join!(forward(page.into_body(), sender), parse)?;
    Ok(ids)
}

async fn forward(mut body: Body, parser: mpsc::Sender<Bytes>) -> Result<(), ListError> {
    let silent = |_| ListError::CutShort(format!("nothing came for {MAX_SILENCE:?}"));
    while let Some(frame) = timeout(MAX_SILENCE, body.frame()).await.map_err(silent)? {
        let frame = frame.map_err(|error| ListError::CutShort(root_cause(&*error)))?;
        if let Ok(chunk) = frame.into_data()
            && parser.send(chunk).await.is_err()
        {
            break;
        }
    }
    Ok(())
}

fn root_cause(error: &dyn Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

/// A body, as a blocking thread reads it.
struct Arriving {
    receiver: mpsc::Receiver<Bytes>,
    chunk: Bytes,
}

impl Read for Arriving {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.chunk.is_empty() {
            let Some(chunk) = self.receiver.blocking_recv() else { return Ok(0) };
            self.chunk = chunk;
        }
        (&mut self.chunk).reader().read(buffer)
    }
}

/// Keeps long work from the runtime, which often has one thread.
pub(crate) async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, ListError> + Send + 'static,
) -> Result<T, ListError> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|error| ListError::CutShort(error.to_string()))?
}
