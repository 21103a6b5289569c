//! A peer, as it is typed.

use std::fmt;
use std::net::Ipv6Addr;
use std::str::FromStr;

/// The control channel's TCP port: the one after perftest's, so that both can serve at once.
pub const DEFAULT_PORT: u16 = 18516;

/// `host`, `host:port`, `::1`, `[::1]:port` or `fe80::1%eth0`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Peer {
    /// A name or an address.
    pub host: String,
    /// Its control port.
    pub port: u16,
}

impl FromStr for Peer {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.contains("://") {
            return Err("a peer is host or host:port, where 'rdmeter serve' runs".into());
        }
        let is_ipv6 =
            |text: &str| text.split('%').next().is_some_and(|ip| ip.parse::<Ipv6Addr>().is_ok());
        let (host, port) = match text.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            Some((host, "")) => (host, None),
            Some((host, rest)) => (host, Some(rest.strip_prefix(':').unwrap_or("?"))),
            None if is_ipv6(text) => (text, None),
            None => text.split_once(':').map_or((text, None), |(host, port)| (host, Some(port))),
        };
        match port.map_or(Ok(DEFAULT_PORT), str::parse) {
            Ok(port) if !host.is_empty() && !host.contains(char::is_whitespace) => {
                Ok(Self { host: host.into(), port })
            }
            _ => Err("write host, host:port, an IPv6 address, or [IPv6 address]:port".into()),
        }
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_peer_is_read() {
        let read = |text: &str| text.parse::<Peer>().map(|peer| peer.to_string());
        assert_eq!(read("node7").unwrap(), "node7:18516");
        assert_eq!(read("192.0.2.1:99").unwrap(), "192.0.2.1:99");
        assert_eq!(read("2001:db8::1:99").unwrap(), "[2001:db8::1:99]:18516");
        assert_eq!(read("[::1]:99").unwrap(), "[::1]:99");
        assert_eq!(read("fe80::1%eth0").unwrap(), "[fe80::1%eth0]:18516");
        for bad in ["", ":1", "a:b", "a:99999", "[::1]9", "a b", "http://a"] {
            assert!(read(bad).is_err(), "{bad}");
        }
    }
}
