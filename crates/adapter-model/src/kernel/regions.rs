//! Memory regions and address handles.

use std::net::Ipv6Addr;
use std::os::fd::RawFd;

use super::abi::*;
use super::{Call, Handle, Kernel};
use crate::Outcome;
use crate::adapter::{Adapter, Link};
use crate::driver::{Buffer, Grh, Route};
use crate::environment::{LOG, log, refuse};
use crate::memory::{Dma, page_size};

pub struct Region(RegMr);

pub struct AddressHandle {
    pub domain: Handle,
    /// What EFA's requests and completions know it by.
    pub number: u16,
    pub route: Route,
}

impl Kernel {
    pub(super) fn reg_mr(&mut self, fd: RawFd, call: &Call) -> Outcome<()> {
        let (asked, adapter): (RegMr, _) = (call.command(), self.context(fd)?.adapter);
        let access = asked.access_flags & !IB_UVERBS_ACCESS_OPTIONAL_RANGE;
        let writable = access & IBV_ACCESS_LOCAL_WRITE != 0;
        if access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC) != 0 && !writable {
            return refuse(libc::EINVAL, "remote writes need local write access");
        }
        if access & !(IBV_ACCESS_LOCAL_WRITE | adapter.remote_access) != 0 {
            return refuse(libc::EOPNOTSUPP, "a region asks for access that the adapter lacks");
        }
        if asked.length == 0 {
            return refuse(libc::EINVAL, "an empty region was registered");
        }
        if !fault_in(asked.start, asked.length, writable) {
            return refuse(libc::EFAULT, "memory that is not mapped was registered");
        }
        let key = self.next_handle();
        self.adopt(key, fd, "a region", &[asked.pd_handle])?;
        self.regions.insert(key, Region(asked));
        if LOG.is_some() {
            // SAFETY: the pages have just been found to be there.
            let bytes =
                unsafe { std::slice::from_raw_parts(asked.start as *const u8, asked.length as _) };
            let contents = if bytes.iter().all(|&byte| byte == 0) { "zeroed" } else { "used" };
            let relaxed = asked.access_flags & IBV_ACCESS_RELAXED_ORDERING != 0;
            log(format_args!(
                "region access {access} {contents}{}",
                if relaxed { " relaxed" } else { "" }
            ));
        }
        call.reply(RegMrResp { mr_handle: key, lkey: key, rkey: key })
    }

    /// Where a buffer is, if its key opens all of it for `access`. Otherwise the rule that it breaks.
    pub fn translate(
        &self,
        domain: Handle,
        buffer: Buffer,
        access: u32,
    ) -> Result<Dma, &'static str> {
        let mut address = buffer.address;
        if buffer.len > 0 {
            let Region(region) = self.regions.get(&buffer.key).ok_or("a key names no region")?;
            let offset = buffer.address.wrapping_sub(region.hca_va);
            if region.pd_handle != domain {
                return Err("a key belongs to another protection domain");
            } else if offset.checked_add(buffer.len).is_none_or(|end| end > region.length) {
                return Err("a buffer is not within its region");
            } else if region.access_flags & access != access {
                return Err("a region does not allow the access");
            }
            address = region.start + offset;
        }
        // SAFETY: the bytes are registered, and a program keeps registered memory mapped.
        Ok(unsafe { Dma::at(address) })
    }

    pub(super) fn create_ah(&mut self, fd: RawFd, call: &Call) -> Outcome<()> {
        let (CreateAh { attr, pd_handle, .. }, adapter) =
            (call.command(), self.context(fd)?.adapter);
        let grh = (attr.is_global != 0).then(|| Grh {
            gid: attr.grh.dgid.into(),
            source_index: attr.grh.sgid_index,
            class: attr.grh.traffic_class,
            flow_label: attr.grh.flow_label,
        });
        let route = Route { lid: attr.dlid, level: attr.sl, grh };
        check_route(adapter, attr.port_num, route)?;
        let is_free = |number: &u16| self.addresses.values().all(|other| other.number != *number);
        let number = (1..u16::MAX).find(is_free).ok_or(libc::ENOMEM)?;
        let handle = self.next_handle();
        self.adopt(handle, fd, "an address handle", &[pd_handle])?;
        self.addresses.insert(handle, AddressHandle { domain: pd_handle, number, route });
        adapter.driver().create_ah(call, number);
        call.reply(handle)
    }

    /// The number of an address handle that leads to `gid`.
    pub fn handle_for(&self, domain: Handle, gid: Ipv6Addr) -> Option<u16> {
        let mut ours = self.addresses.values().filter(|address| address.domain == domain);
        ours.find(|address| address.route.grh.is_some_and(|grh| grh.gid == gid)).map(|it| it.number)
    }
}

/// Touches every page, as pinning does. A kernel before 5.14 cannot, and then nothing is checked.
fn fault_in(start: u64, len: u64, writable: bool) -> bool {
    let advice = if writable { libc::MADV_POPULATE_WRITE } else { libc::MADV_POPULATE_READ };
    let offset = start % page_size();
    // SAFETY: this advice changes no contents.
    let code =
        unsafe { libc::madvise((start - offset) as _, len.saturating_add(offset) as _, advice) };
    code == 0 || std::io::Error::last_os_error().raw_os_error() == Some(libc::EINVAL)
}

pub fn check_route(adapter: &Adapter, port: u8, route: Route) -> Outcome<()> {
    let source = route.grh.map(|grh| (grh, adapter.usable_gid(grh.source_index.into())));
    let is_ipv4 = |gid: Ipv6Addr| gid.to_ipv4_mapped().is_some();
    let rule = match source {
        _ if port != 1 => "an address names a port that is not there",
        None if adapter.needs_grh || adapter.link != Link::InfiniBand => {
            "an address has no GRH on a port that needs one"
        }
        Some((_, None)) => "an address names a source GID that is not there",
        Some((grh, Some((gid, _)))) if is_ipv4(grh.gid) != is_ipv4(gid) => {
            "an address mixes IPv4 and IPv6"
        }
        _ => return Ok(()),
    };
    refuse(libc::EINVAL, rule)
}
