//! This network namespace's links and IP addresses, and what ties each to an RDMA port.

use std::net::{IpAddr, SocketAddr, SocketAddrV6};
use std::path::Path;

use crate::host::read_line;

/// What this process can see of the network. In a pod, that is not the host's.
#[derive(Clone, Debug, Default)]
pub struct Namespace {
    pub interfaces: Vec<Interface>,
    /// With or without an IP address.
    pub links: Vec<Link>,
}

impl Namespace {
    pub fn this() -> Self {
        let links = Link::all();
        let describe = |found: if_addrs::Interface| {
            // An address with a label is listed as eth0:1.
            let name = found.name.split(':').next().unwrap_or_default().to_owned();
            let ipoib = ipoib(&Path::new("/sys/class/net").join(&name));
            let index = found.index.unwrap_or(0);
            let link = links.iter().copied().find(|link| link.index == index);
            Interface {
                link: link.unwrap_or(Link { index, mac: None }),
                ip: found.ip(),
                name,
                ipoib,
            }
        };
        let found = if_addrs::get_if_addrs().unwrap_or_default();
        Self { interfaces: found.into_iter().map(describe).collect(), links }
    }

    pub fn has(&self, ip: IpAddr) -> bool {
        self.interfaces.iter().any(|interface| interface.ip == ip)
    }
}

/// A network interface, apart from its IP addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Link {
    pub index: u32,
    /// `None` unless it is Ethernet.
    pub mac: Option<[u8; 6]>,
}

impl Link {
    /// Not from sysfs, which shows the namespace that mounted it. if-addrs lists only IP addresses.
    fn all() -> Vec<Self> {
        let (mut first, mut links) = (std::ptr::null_mut(), Vec::new());
        // SAFETY: the list is valid until it is freed, and an address's family tells its type.
        unsafe {
            if libc::getifaddrs(&mut first) != 0 {
                return links;
            }
            for entry in std::iter::successors(first.as_ref(), |entry| entry.ifa_next.as_ref()) {
                let family = entry.ifa_addr.as_ref().map(|address| address.sa_family.into());
                if family == Some(libc::AF_PACKET) {
                    let link = entry.ifa_addr.cast::<libc::sockaddr_ll>().read_unaligned();
                    let mac = link.sll_addr.first_chunk().copied();
                    links.push(Self {
                        index: link.sll_ifindex as u32,
                        mac: mac.filter(|_| link.sll_hatype == libc::ARPHRD_ETHER),
                    });
                }
            }
            libc::freeifaddrs(first);
        }
        links
    }
}

/// One address of one network interface.
#[derive(Clone, Debug)]
pub struct Interface {
    pub name: String,
    pub link: Link,
    pub ip: IpAddr,
    /// For IPoIB: the GUID of its port, and its partition.
    pub ipoib: Option<(u64, u16)>,
}

impl Interface {
    pub fn all() -> Vec<Self> {
        Namespace::this().interfaces
    }

    pub fn socket_address(&self) -> SocketAddr {
        match self.ip {
            IpAddr::V6(ip) if ip.is_unicast_link_local() => {
                SocketAddrV6::new(ip, 0, 0, self.link.index).into()
            }
            ip => (ip, 0).into(),
        }
    }

    /// Whether this is `address`. Several interfaces may have the same link-local one.
    pub fn has(&self, address: SocketAddr) -> bool {
        let same_link = match address {
            SocketAddr::V6(address) => [0, self.link.index].contains(&address.scope_id()),
            SocketAddr::V4(_) => true,
        };
        same_link && self.ip == address.ip().to_canonical()
    }
}

/// The subnet of one of this namespace's addresses, as in `192.0.2.0/24`.
pub fn subnet_of(ip: IpAddr) -> Option<String> {
    let found = if_addrs::get_if_addrs().ok()?.into_iter().find(|found| found.ip() == ip)?;
    Some(match found.addr {
        if_addrs::IfAddr::V4(own) => format!("{}/{}", own.ip & own.netmask, own.prefixlen),
        if_addrs::IfAddr::V6(own) => format!("{}/{}", own.ip & own.netmask, own.prefixlen),
    })
}

/// An IPoIB hardware address has 20 bytes, and ends with its port's GID (RFC 4391, section 9.1.1).
fn ipoib(folder: &Path) -> Option<(u64, u16)> {
    let address = hex::decode(read_line(folder.join("address"))?.replace(':', "")).ok()?;
    let guid = u64::from_be_bytes(address.get(12..)?.try_into().ok()?);
    let pkey = u16::from_str_radix(read_line(folder.join("pkey"))?.strip_prefix("0x")?, 16).ok()?;
    Some((guid, pkey))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ipoib_interface_names_its_port_and_partition() {
        let folder = tempfile::tempdir().unwrap();
        let write = |name, text| std::fs::write(folder.path().join(name), text).unwrap();
        write("pkey", "0x8002\n");
        write("address", "00:00:10:87:fe:80:00:00:00:00:00:00:b8:59:9f:03:00:d4:41:2a\n");
        assert_eq!(ipoib(folder.path()), Some((0xb859_9f03_00d4_412a, 0x8002)));
        write("address", "52:54:00:12:34:56\n");
        assert_eq!(ipoib(folder.path()), None);
    }
}
