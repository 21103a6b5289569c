//! The machine's IP addresses, and what ties each to an RDMA port.

use std::net::{IpAddr, SocketAddr, SocketAddrV6};
use std::path::Path;

use crate::host::read_line;

/// One address of one network interface.
#[derive(Clone, Debug)]
pub struct Interface {
    pub name: String,
    pub index: u32,
    pub ip: IpAddr,
    /// For IPoIB: the GUID of its port, and its partition.
    pub ipoib: Option<(u64, u16)>,
}

impl Interface {
    pub fn all() -> Vec<Self> {
        let describe = |found: if_addrs::Interface| {
            // An address with a label is listed as eth0:1.
            let name = found.name.split(':').next().unwrap_or_default().to_owned();
            let ipoib = ipoib(&Path::new("/sys/class/net").join(&name));
            Self { index: found.index.unwrap_or(0), ip: found.ip(), name, ipoib }
        };
        if_addrs::get_if_addrs().unwrap_or_default().into_iter().map(describe).collect()
    }

    pub fn socket_address(&self) -> SocketAddr {
        match self.ip {
            IpAddr::V6(ip) if ip.is_unicast_link_local() => {
                SocketAddrV6::new(ip, 0, 0, self.index).into()
            }
            ip => (ip, 0).into(),
        }
    }

    /// Whether this is `address`. Several interfaces may have the same link-local one.
    pub fn has(&self, address: SocketAddr) -> bool {
        let same_link = match address {
            SocketAddr::V6(address) => [0, self.index].contains(&address.scope_id()),
            SocketAddr::V4(_) => true,
        };
        same_link && self.ip == address.ip().to_canonical()
    }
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
