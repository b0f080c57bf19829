//! What a GraphQL request asks for, as far as it decides the route, the key and the tags.

mod document;
pub(crate) mod reply;
mod request;
mod selection;

pub(crate) use self::{
    document::{Document, DocumentHash},
    request::{PARAMETERS, Request, Sent},
    selection::Selection,
};
