//! Which port and GID to use. This is pure, so it is tested on layouts that only hardware has.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};

use serde::{Deserialize, Serialize};

use super::interfaces::Interface;
use crate::Result;
use crate::error::failed;
use crate::transport::Route;

pub const BRING_UP: &str = "check the cable, the switch's port and 'ip link', and on InfiniBand that a subnet manager runs";
const NAME_ANOTHER: &str = "name a port and GID that exist, or leave the choice to rdmeter";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Protocol {
    InfiniBand,
    RoceV1,
    RoceV2,
    IWarp,
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::InfiniBand => "InfiniBand",
            Self::RoceV1 => "RoCE v1",
            Self::RoceV2 => "RoCE v2",
            Self::IWarp => "iWARP",
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gid {
    pub index: u8,
    pub value: Ipv6Addr,
    pub protocol: Protocol,
    /// Its network interface, or 0.
    pub interface_index: u32,
}

impl Gid {
    fn is_v4(&self) -> bool {
        self.value.to_ipv4_mapped().is_some()
    }

    /// Whether the two are of kinds that can reach each other.
    pub fn is_like(&self, other: &Self) -> bool {
        self.protocol == other.protocol && self.is_v4() == other.is_v4()
    }

    /// As [`Self::is_like`], but without pairs that have a link-local address at one end only.
    pub fn may_reach(&self, other: &Self) -> bool {
        let is_local =
            |gid: &Self| gid.protocol != Protocol::InfiniBand && gid.value.is_unicast_link_local();
        self.is_like(other) && is_local(self) == is_local(other)
    }

    /// The leading bits that the two share. Alike GUIDs say nothing of the rail.
    pub fn nearness(&self, other: &Self) -> Option<u32> {
        (self.protocol != Protocol::InfiniBand)
            .then(|| (self.value.to_bits() ^ other.value.to_bits()).leading_zeros())
    }

    /// Whether traffic to and from that address of an interface uses this GID.
    fn serves(&self, interface: &Interface) -> bool {
        match self.protocol {
            Protocol::InfiniBand => {
                interface.ipoib.is_some_and(|(guid, _)| guid == self.value.to_bits() as u64)
            }
            Protocol::IWarp => self.interface_index == interface.index,
            Protocol::RoceV1 | Protocol::RoceV2 => {
                self.value == as_gid(interface.ip)
                    && [0, interface.index].contains(&self.interface_index)
            }
        }
    }
}

#[derive(Clone, Debug)]
pub struct PortInfo {
    pub device: String,
    pub number: u8,
    pub software: bool,
    pub state: &'static str,
    pub lid: u16,
    pub needs_grh: bool,
    pub mtu: u32,
    pub largest_message: u32,
    pub bits_per_s: Option<f64>,
    pub gids: Vec<Gid>,
}

impl PortInfo {
    pub const ACTIVE: &str = "active";
}

/// What is known about the port that is wanted.
#[derive(Clone, Debug, Default)]
pub struct Wanted {
    /// Whether the user named the device. Only its ports are then on offer.
    pub named: bool,
    pub port: Option<u8>,
    pub gid_index: Option<u8>,
    pub route: Option<Route>,
    /// What the other end chose, if it already has.
    pub other: Option<Gid>,
}

#[derive(Clone, Debug)]
pub struct Choice {
    pub port: PortInfo,
    pub gid: Gid,
    /// The IP address by which rdma_cm knows it, if it has one.
    pub interface: Option<Interface>,
    pub is_on_route: bool,
    pub because: String,
}

pub fn choose(ports: &[PortInfo], interfaces: &[Interface], wanted: &Wanted) -> Result<Choice> {
    Ok(rank(ports, interfaces, wanted)?.swap_remove(0))
}

/// Every port and GID that would do, of which there is at least one, from the likeliest down.
pub fn rank(ports: &[PortInfo], interfaces: &[Interface], wanted: &Wanted) -> Result<Vec<Choice>> {
    let routed: Vec<_> = interfaces
        .iter()
        .filter(|found| wanted.route.is_some_and(|route| found.has(route.here)))
        .collect();
    let on_route = |gid: &Gid| routed.iter().copied().find(|interface| gid.serves(interface));
    let toward =
        wanted.other.map(|gid| gid.value).or(wanted.route.map(|route| as_gid(route.there.ip())));
    let toward = toward.filter(|&address| !IpAddr::from(address).to_canonical().is_loopback());

    let usable = ports.iter().filter(|port| {
        port.state == PortInfo::ACTIVE && wanted.port.is_none_or(|number| number == port.number)
    });
    let candidates = usable.flat_map(|port| port.gids.iter().map(move |gid| (port, gid)));
    let mut candidates: Vec<_> = candidates
        .filter(|(_, gid)| wanted.gid_index.is_none_or(|index| index == gid.index))
        .collect();
    candidates.sort_by_key(|(port, gid)| {
        std::cmp::Reverse((
            wanted.other.is_none_or(|other| other.is_like(gid)),
            on_route(gid).is_some(),
            wanted.other.is_some_and(|other| other.value == gid.value),
            !port.software,
            gid.protocol != Protocol::RoceV1,
            // InfiniBand's GIDs are link-local as a rule, and none the worse for it.
            gid.protocol == Protocol::InfiniBand || !gid.value.is_unicast_link_local(),
            toward.and_then(|value| gid.nearness(&Gid { value, ..**gid })),
            gid.is_v4(),
        ))
    });
    if candidates.is_empty() {
        return Err(explain_no_port(ports, wanted));
    }

    let because = |gid| match (on_route(gid), wanted.route) {
        _ if wanted.named => "it was named".into(),
        (Some(interface), _) => {
            format!("the route between the ends uses {}, at {}", interface.name, interface.ip)
        }
        (None, Some(route)) if !route.here.ip().to_canonical().is_loopback() => format!(
            "it is the likeliest active port; none has the route's address, {}",
            route.here.ip().to_canonical()
        ),
        (None, _) => "it is the likeliest active port".into(),
    };
    let choice = |(port, gid): (&PortInfo, _)| {
        let served = interfaces.iter().filter(|interface| Gid::serves(gid, interface));
        Choice {
            port: port.clone(),
            gid: *gid,
            interface: on_route(gid).or(served.min_by_key(|found| found.ip.is_ipv6())).cloned(),
            is_on_route: on_route(gid).is_some(),
            because: because(gid),
        }
    };
    Ok(candidates.into_iter().map(choice).collect())
}

fn as_gid(ip: IpAddr) -> Ipv6Addr {
    match ip {
        IpAddr::V4(ip) => ip.to_ipv6_mapped(),
        IpAddr::V6(ip) => ip,
    }
}

fn explain_no_port(ports: &[PortInfo], wanted: &Wanted) -> crate::Error {
    let describe = |port: &PortInfo| {
        let indices: Vec<_> = port.gids.iter().map(|gid| gid.index.to_string()).collect();
        match (port.state, indices.is_empty()) {
            (PortInfo::ACTIVE, true) => format!(
                "{}:{} has no GID (give its interface an address)",
                port.device, port.number
            ),
            (PortInfo::ACTIVE, false) => format!(
                "{}:{} is active with GIDs {}",
                port.device,
                port.number,
                indices.join(", ")
            ),
            (state, _) => format!("{}:{} is {state}", port.device, port.number),
        }
    };
    let port = wanted.port.map_or(String::new(), |number| format!(" {number}"));
    let gid = wanted.gid_index.map_or("a GID".into(), |index| format!("GID {index}"));
    let found: Vec<_> = ports.iter().map(describe).collect();
    let remedy = if ports.iter().any(|port| port.state != PortInfo::ACTIVE) {
        BRING_UP
    } else {
        NAME_ANOTHER
    };
    failed!("there is no active port{port} with {gid} ({}): {remedy}", found.join("; "))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn port(device: &str, gids: &[(&str, Protocol, u32)]) -> PortInfo {
        let gid = |(index, &(value, protocol, interface_index)): (usize, &(&str, _, _))| Gid {
            index: index as u8,
            value: as_gid(value.parse().unwrap()),
            protocol,
            interface_index,
        };
        PortInfo {
            device: device.into(),
            number: 1,
            software: false,
            state: PortInfo::ACTIVE,
            lid: 0,
            needs_grh: false,
            mtu: 1024,
            largest_message: 1 << 30,
            bits_per_s: None,
            gids: gids.iter().enumerate().map(gid).collect(),
        }
    }

    /// The table that mlx5 makes: each address as RoCE v1, then as v2, link-local first.
    fn roce(device: &str, interface: u32, addresses: [&str; 3]) -> PortInfo {
        let both = |ip| [(ip, Protocol::RoceV1, interface), (ip, Protocol::RoceV2, interface)];
        port(device, &addresses.map(both).concat())
    }

    fn machine() -> (Vec<PortInfo>, Vec<Interface>) {
        let ports = vec![
            roce("mlx5_0", 2, ["fe80::1", "192.0.2.1", "2001:db8:a::1"]),
            roce("mlx5_1", 3, ["fe80::2", "198.51.100.1", "2001:db8:b::1"]),
            port("mlx5_2", &[("fe80::b859:9f03:d4:412a", Protocol::InfiniBand, 0)]),
            port("cxgb4_0", &[("7:4300::", Protocol::IWarp, 5)]),
        ];
        let interface = |name: &str, index, ip: &str, ipoib| Interface {
            name: name.into(),
            index,
            ip: ip.parse().unwrap(),
            ipoib,
        };
        let interfaces = vec![
            interface("mgmt", 1, "203.0.113.1", None),
            interface("eth0", 2, "192.0.2.1", None),
            interface("eth1", 3, "198.51.100.1", None),
            interface("eth1", 3, "2001:db8:b::1", None),
            interface("ib0", 4, "203.0.113.65", Some((0xb859_9f03_00d4_412a, 0xffff))),
            interface("eth2", 5, "203.0.113.129", None),
        ];
        (ports, interfaces)
    }

    fn from(here: &str) -> Wanted {
        let here = (here.parse::<IpAddr>().unwrap(), 0).into();
        Wanted { route: Some(Route { here, there: here }), ..Wanted::default() }
    }

    fn chosen(wanted: &Wanted) -> (String, u8) {
        let (ports, interfaces) = machine();
        let choice = choose(&ports, &interfaces, wanted).unwrap();
        (choice.port.device, choice.gid.index)
    }

    #[test]
    fn the_route_decides_on_every_kind_of_fabric() {
        assert_eq!(chosen(&from("198.51.100.1")), ("mlx5_1".into(), 3));
        assert_eq!(chosen(&from("::ffff:198.51.100.1")), ("mlx5_1".into(), 3));
        assert_eq!(chosen(&from("2001:db8:b::1")), ("mlx5_1".into(), 5));
        assert_eq!(chosen(&from("203.0.113.65")), ("mlx5_2".into(), 0));
        assert_eq!(chosen(&from("203.0.113.129")), ("cxgb4_0".into(), 0));
    }

    #[test]
    fn off_the_route_the_peer_matches_the_local_end() {
        let (ports, interfaces) = machine();
        let after = |value: &str, protocol| Wanted {
            other: Some(Gid {
                index: 0,
                value: as_gid(value.parse().unwrap()),
                protocol,
                interface_index: 0,
            }),
            ..from("203.0.113.1")
        };
        assert_eq!(chosen(&after("198.51.100.9", Protocol::RoceV2)), ("mlx5_1".into(), 3));
        assert_eq!(chosen(&after("2001:db8:a::9", Protocol::RoceV1)), ("mlx5_0".into(), 4));
        assert_eq!(chosen(&after("fe80::9", Protocol::InfiniBand)), ("mlx5_2".into(), 0));
        let because = choose(&ports, &interfaces, &from("203.0.113.1")).unwrap().because;
        assert!(because.ends_with("none has the route's address, 203.0.113.1"), "{because}");
    }

    #[test]
    fn ports_that_are_down_are_passed_over_or_listed() {
        let (mut ports, interfaces) = machine();
        ports[0].state = "down";
        assert_eq!(choose(&ports, &interfaces, &Wanted::default()).unwrap().port.device, "mlx5_1");
        let error = choose(&ports[..1], &interfaces, &Wanted::default()).unwrap_err().to_string();
        assert_eq!(
            error,
            format!("there is no active port with a GID (mlx5_0:1 is down): {BRING_UP}")
        );
    }
}
