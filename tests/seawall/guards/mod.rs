//! The origin's load stays bounded, whatever the traffic.

mod connections;
mod creates;
mod filter;
mod id_lists;
mod internal;
mod limits;
mod memory;
mod never_denied;
mod params;
mod shared_filter;
mod shops;
