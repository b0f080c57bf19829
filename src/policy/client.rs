//! Who is asking: the client's address, and what the origin is told of it.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use http::{HeaderMap, HeaderName, HeaderValue, header::HOST};
use ipnet::IpNet;

use super::headers;

const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
const FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");

/// The other end of a connection to the public port.
#[derive(Clone, Copy, Debug)]
pub struct Peer {
    pub ip: IpAddr,
    pub tls: bool,
}

impl Peer {
    pub fn add_forwarded_headers(self, headers: &mut HeaderMap) {
        let mut chain = Vec::with_capacity(48);
        for line in headers.get_all(FORWARDED_FOR) {
            chain.extend_from_slice(line.as_bytes());
            chain.extend_from_slice(b", ");
        }
        chain.extend_from_slice(self.ip.to_string().as_bytes());
        if let Ok(chain) = HeaderValue::try_from(chain) {
            headers.insert(FORWARDED_FOR, chain);
        }
        headers.entry(FORWARDED_PROTO).or_insert(HeaderValue::from_static(if self.tls {
            "https"
        } else {
            "http"
        }));
        if let Some(host) = headers.get(HOST).cloned() {
            headers.entry(FORWARDED_HOST).or_insert(host);
        }
    }

    /// The nearest address that isn't a trusted proxy. An IPv6 client counts as its /64, which it can roam.
    pub fn client(self, headers: &HeaderMap, trusted: &[IpNet]) -> IpAddr {
        let mut client = self.ip;
        let mut hops = headers::members(headers, FORWARDED_FOR).rev();
        while trusted.iter().any(|proxies| proxies.contains(&client))
            && let Some(hop) = hops.next().and_then(address)
        {
            client = hop;
        }
        match client {
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
            v4 => v4,
        }
    }
}

fn address(hop: &[u8]) -> Option<IpAddr> {
    let hop = str::from_utf8(hop).ok()?;
    let ip = hop.parse().or_else(|_| hop.parse::<SocketAddr>().map(|with_port| with_port.ip()));
    Some(ip.ok()?.to_canonical())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn forwarded_addresses_count_only_from_trusted_proxies() {
        let headers =
            [(FORWARDED_FOR, HeaderValue::from_static("192.0.2.1, 192.0.2.2:80, 127.0.0.2"))]
                .into_iter()
                .collect();
        let peer = Peer { ip: [127, 0, 0, 1].into(), tls: false };
        assert_eq!(peer.client(&headers, &[]), peer.ip);
        assert_eq!(
            peer.client(&headers, &["127.0.0.0/8".parse().unwrap()]),
            IpAddr::from([192, 0, 2, 2])
        );
    }
}
