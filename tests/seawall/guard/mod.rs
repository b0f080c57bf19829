//! The origin's load stays bounded, whatever the traffic.

mod auth;
mod creates;
mod filter;
mod id_lists;
mod internal;
mod junk_ids;
mod jwt;
mod jwt_keys;
mod limits;
mod never_denied;
mod params;
mod share_by;
mod shared_filter;
mod shops;
