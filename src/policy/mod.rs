//! Pure rules, with no I/O. Time and randomness are arguments.

pub(crate) mod digest;
pub(crate) mod freshness;
pub(crate) mod graphql;
pub(crate) mod invalidation;
pub(crate) mod key;
pub(crate) mod route;

pub(crate) use self::{
    digest::{Digest, Prehashed},
    freshness::lifetime::{Freshness, Lifetime},
    invalidation::{
        change::{Change, Strength},
        purger::{Purged, Purger, PurgerKind},
        tag::{Tag, TagName},
    },
    key::{
        credentials::Credential, graphql::Posted, identity::Identity, vary::Variant,
        withhold::Withheld,
    },
    route::{
        Limit, LimitBy,
        id::FilterKey,
        page::{Part, PartSource},
        params::{ParamRule, Values},
        pattern::Pattern,
    },
};
pub use self::{
    freshness::storing::Terms,
    invalidation::change::Step,
    key::{Audience, Key, Keyed, roles::HeaderRole},
    route::{Credentials, Route, id::Id, routes::Routes, template::Template},
};
