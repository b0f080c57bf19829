//! The address comes to lead to another server, while the connection to the old one stays up.

use std::time::Instant;

use super::shop::{self, *};
use crate::support::{database::Kind, *};

const POSITION: &str = r#"seawall_changes_wide_purges_total{cause="position"}"#;

on_each_database!(the_feed_follows_the_server_that_is_behind_its_address);

async fn the_feed_follows_the_server_that_is_behind_its_address(kind: Kind) {
    // Both have the same server_id or system identifier, as a restored copy has.
    let (old, new) = tokio::join!(shop::database(kind), shop::database(kind));
    let address = Relay::start(old.addr()).await;
    let fleet = Fleet::plan(&toml(&kind.url_at(address.addr()), "")).processes().start(1).await;
    follower(&fleet).await;
    assert_eq!(purged(&old, &fleet, &PAGES, UPDATE).await, ITEM_1);

    // A balancer over several servers is no move, and nor is a server that takes no new client.
    address.send_new_connections_to(&[new.addr(), new.addr(), old.addr()]);
    tokio::time::sleep(secs(3)).await;
    let nobody = Port::reserve();
    address.send_new_connections_to(&[nobody.addr()]);
    fleet[0].process().logged("can't tell which server is behind the address").await;
    assert_eq!(purged(&old, &fleet, &PAGES, UPDATE).await, ITEM_1);
    assert_eq!(fleet.metric(POSITION).await, 3.0);

    let cached = Cached::on(&fleet[0], &PAGES).await;
    address.send_new_connections_to(&[new.addr()]);
    let moved = Instant::now();
    new.sql(UPDATE).await;
    fleet[0].metric_is(POSITION, 6.0).await;
    assert!(moved.elapsed() < secs(10), "noticed after {:?}", moved.elapsed());
    fleet[0].process().logged("another server is behind the address").await;
    settle(&new, &fleet).await;
    assert_eq!(cached.purged(&fleet[0]).await, FOLLOWED);
    assert_eq!(purged(&new, &fleet, &PAGES, UPDATE).await, ITEM_1);
}
