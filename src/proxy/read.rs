//! A request that may be answered with an entry.

use std::sync::Arc;

use bytes::Bytes;
use http::request::Parts;

use super::{Matched, Proxy, stand_in::StandIn};
use crate::{
    message::{Caller, Inbound, Outcome, Reason},
    policy::{Audience, Key, Variant},
    store::Entry,
};

/// Where a read's entry is, and who shares it.
#[derive(Clone, Copy)]
pub(crate) struct Lookup {
    pub key: Key,
    /// Where this request's variant is stored: the key itself, unless another variant is there.
    pub slot: Key,
    pub audience: Audience,
    pub is_graphql: bool,
    /// Whether the sidecar has every purge from before the request arrived.
    pub is_synced: bool,
}

impl Lookup {
    pub(super) fn set_key(&mut self, key: Key) {
        (self.key, self.slot) = (key, key);
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Read<'a, 'm> {
    pub proxy: &'a Arc<Proxy>,
    pub matched: &'a Matched<'m>,
    pub head: &'a Parts,
    /// Empty unless the request is a query.
    pub body: &'a Bytes,
    pub caller: Caller,
    pub lookup: Lookup,
}

impl<'a, 'm> Read<'a, 'm> {
    pub(crate) fn new(
        proxy: &'a Arc<Proxy>,
        matched: &'a Matched<'m>,
        request: &'a Inbound,
        lookup: Lookup,
    ) -> Self {
        let (head, body, caller) = (&request.head, request.held_body(), request.caller);
        Self { proxy, matched, head, body, caller, lookup }
    }

    /// The request's variant, if the entry is another.
    pub(crate) fn other_variant(&self, entry: &Entry) -> Option<Variant> {
        self.matched.endpoint.other_variant(entry, self.head, self.caller.peer)
    }

    /// Whether this request may be given the entry, age aside.
    pub(crate) fn fits(&self, entry: &Entry) -> bool {
        self.matched.endpoint.fits(entry, self.head, self.caller.peer, self.lookup.audience)
    }

    /// For a read that found no room for its variant.
    pub(super) fn claim_room(&self) {
        if let Some(first) = self.proxy.store.l1.get(self.lookup.key)
            && let Some(variant) = self.other_variant(&first)
        {
            first.add_sibling(variant);
        }
    }

    pub(super) fn stand_in(&self, entry: Option<Arc<Entry>>) -> StandIn<'a> {
        let (store, endpoint) = (&*self.proxy.store, &**self.matched.endpoint);
        StandIn { store, endpoint, entry, is_synced: self.lookup.is_synced }
    }

    pub(super) fn report(
        &self,
        entry: Option<&Arc<Entry>>,
        outcome: Outcome,
        reason: Option<Reason>,
    ) {
        self.proxy.observer.answered(self, entry, outcome, reason);
    }
}
