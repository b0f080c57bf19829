//! The paths of the admin port.

use std::sync::LazyLock;

use matchit::Router;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Resource {
    Health,
    Readiness,
    Metrics,
    Drain,
    Shadow,
    Top,
    Explain,
    Warm,
    Purge,
    ScheduledPurges,
    ScheduledPurge,
    Sync,
    Filter,
    Layer,
    Sequence,
    Batch,
    RefusedRows,
}

pub(crate) static ROUTER: LazyLock<Router<Resource>> = LazyLock::new(|| {
    let mut router = Router::new();
    for (path, resource) in [
        ("/healthz", Resource::Health),
        ("/readyz", Resource::Readiness),
        ("/metrics", Resource::Metrics),
        ("/v1/drain", Resource::Drain),
        ("/v1/shadow", Resource::Shadow),
        ("/v1/top", Resource::Top),
        ("/v1/explain", Resource::Explain),
        ("/v1/warm", Resource::Warm),
        ("/v1/purge", Resource::Purge),
        ("/v1/purges", Resource::ScheduledPurges),
        ("/v1/purges/{id}", Resource::ScheduledPurge),
        ("/v1/changes/sync", Resource::Sync),
        ("/v1/filters/{name}", Resource::Filter),
        ("/v1/counters/{*address}", Resource::Layer),
        ("/v1/sets/{*address}", Resource::Layer),
        ("/v1/lists/{*address}", Resource::Layer),
        ("/v1/sequences/{name}", Resource::Sequence),
        ("/v1/batch", Resource::Batch),
        ("/v1/refused/{kind}/{name}", Resource::RefusedRows),
    ] {
        router.insert(path, resource).expect("no two of these paths conflict");
    }
    router
});
