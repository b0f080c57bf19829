//! How `inspect/` watches the request path, which doesn't depend on it.

use std::sync::Arc;

use super::{BoxedAnswer, Plan, Read, Routed};
use crate::{
    message::{Outcome, Reason},
    policy::Purger,
    store::Entry,
};

pub(crate) trait Observer: Send + Sync {
    /// Called for every read just before it is answered, so it must be quick.
    fn answered(
        &self,
        read: &Read,
        entry: Option<&Arc<Entry>>,
        outcome: Outcome,
        reason: Option<Reason>,
    );

    /// The read has missed because of this purger.
    fn missed_by(&self, read: &Read, purger: Purger);

    /// A write is about to be sent. `outline` is what its purger's detail stands for.
    fn writes(&self, routed: &Routed, purger: Purger, outline: Option<String>);

    /// On a route with `shadow`: answers from the origin, in place of a plan that `is_shadowed`.
    fn shadow<'a>(&'a self, routed: &'a mut Routed, plan: Plan) -> BoxedAnswer<'a>;
}
