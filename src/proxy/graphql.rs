//! Reads a GraphQL request before it is planned, since its operations pick its route.

use std::sync::Arc;

use http::Method;
use hyper::body::Body as _;

use super::{Known, Matched, Proxy, prerequisite::hold_body};
use crate::{
    message::{Inbound, Problem},
    policy::{
        Posted,
        graphql::{Document, Request, Selection, Sent},
        key::graphql::classify,
    },
};

/// What was found in a request on a GraphQL path.
#[derive(Default)]
pub(crate) struct Graphql {
    pub refusal: Option<Box<Problem>>,
    pub posted: Option<Posted>,
    /// None unless it is known what the origin will run.
    pub selection: Option<Arc<Selection>>,
    /// The index of the path's plain route.
    pub plain: Option<usize>,
    /// An operation came without its document, so the origin may ask for that.
    pub has_bare_hash: bool,
    /// The fleet doesn't have that document either.
    pub has_unknown_hash: bool,
    /// The origin is made to ask for it.
    pub is_asking: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Learning {
    On,
    /// For `explain`, which changes nothing.
    Off,
}

/// Moves `matched` to the route that takes the request's operations. Call it where
/// `Matched::reads_graphql` says so.
pub(crate) async fn select<'a>(
    proxy: &'a Proxy,
    matched: &mut Matched<'a>,
    inbound: &mut Inbound,
    learning: Learning,
) {
    let mut found = Graphql { plain: matched.index, ..Graphql::default() };
    let is_post = inbound.head.method == Method::POST;
    let is_whole = match inbound.head.method {
        Method::GET | Method::HEAD => inbound.body.is_end_stream(),
        Method::POST => {
            let mut known = Known::default();
            let is_whole = hold_body(proxy, inbound, &mut known).await;
            (found.refusal, found.posted) = (known.refusal, Some(Posted::Write));
            is_whole
        }
        _ => return,
    };
    match is_whole.then(|| Request::read(&inbound.head, inbound.held_body())).flatten() {
        // An origin that didn't check would run this document for all who send the hash.
        Some(request) if request.operations.iter().any(|sent| sent.is_forged) => {
            let problem = Problem::bad_request("sha256Hash is not the hash of the query");
            found.refusal = Some(Box::new(problem));
        }
        Some(request) => {
            let asks = matched.route().asks_for_documents() && !matched.route().shadow;
            resolve(proxy, &request, inbound, asks, learning, &mut found).await
        }
        None => {}
    }
    match &found.selection {
        Some(selection) => {
            let is_write = selection.is_write || (is_post && found.has_unknown_hash);
            found.posted = Some(if is_write { Posted::Write } else { Posted::Queries });
            if let Some(index) = proxy.config.routes.taker(matched.route(), selection) {
                (matched.endpoint, matched.index) = (&proxy.endpoints[index], Some(index));
                matched.values = Selection::fill(Some(selection), matched.route(), &matched.values);
            }
        }
        None if is_post && is_whole && !found.has_bare_hash => {
            found.posted = Some(classify(&inbound.head, inbound.held_body()));
        }
        None => {}
    }
    matched.graphql = Some(Box::new(found));
}

/// Finds each operation's document.
async fn resolve(
    proxy: &Proxy,
    request: &Request,
    inbound: &mut Inbound,
    asks: bool,
    learning: Learning,
    found: &mut Graphql,
) {
    let (mut documents, mut masked) = (Vec::new(), Vec::new());
    for sent in &request.operations {
        found.has_bare_hash |= sent.text.is_none();
        if masked.contains(&&sent.hash) {
            continue;
        }
        match document(proxy, sent, learning).await {
            Some(document) => documents.push(document),
            None if asks && request.mask(&sent.hash, inbound) => masked.push(&sent.hash),
            None => return found.has_unknown_hash = true,
        }
    }
    let selection = if masked.is_empty() {
        Selection::of(request, &documents)
    } else {
        (found.has_unknown_hash, found.is_asking) = (true, true);
        documents.is_empty().then(Selection::default)
    };
    found.selection = selection.map(Arc::new);
}

async fn document(proxy: &Proxy, sent: &Sent, learning: Learning) -> Option<Arc<Document>> {
    let (documents, routes) = (&proxy.store.documents, &proxy.config.routes);
    let held = documents.get(&sent.hash);
    let is_new = held.is_none();
    let document = match (held, &sent.text) {
        (Some(document), _) => document,
        (None, Some(text)) => Arc::new(Document::of(text, |name| routes.tags_variable(name))),
        (None, None) => Arc::new(documents.fetch(&sent.hash).await?),
    };
    if learning == Learning::On {
        if is_new {
            documents.insert(&sent.hash, document.clone());
        }
        if sent.is_persisted {
            documents.share(&sent.hash).await;
        }
    }
    Some(document)
}
