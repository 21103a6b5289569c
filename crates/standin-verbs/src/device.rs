//! Two devices with a port each: listing, opening and asking about them.

use std::ffi::{c_char, c_int};
use std::mem::{offset_of, zeroed};
use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::LazyLock;

use rdma_mummy_sys::*;

use crate::environment::{PORT, Port, STRICT, variable};
use crate::model::model;
use crate::{leak, null, object, status, strict};

const DEVICES: usize = 2;
pub const DEEPEST_QUEUE: u32 = 1 << 15;
pub const MOST_COMPLETIONS: c_int = (1 << 22) - 1;
pub const MOST_QUEUE_PAIRS: u32 = 1 << 12;
pub const MOST_FETCHES: u8 = 16;

#[repr(C)]
struct Device {
    public: ibv_device,
    address: PortAddress,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub struct PortAddress {
    pub lid: u16,
    pub gid: u128,
}

#[repr(C)]
pub struct Context {
    extended: verbs_context,
    pub address: PortAddress,
    /// mlx5 reads both of these when the device is opened.
    pub blueflame_shut_up: bool,
    pub blueflame_preferred: bool,
}

impl Context {
    pub unsafe fn of<'a>(public: *mut ibv_context) -> &'a mut Self {
        &mut *public.byte_sub(offset_of!(verbs_context, context)).cast()
    }
}

/// The addresses of the devices, then a null.
static LIST: LazyLock<[usize; DEVICES + 1]> = LazyLock::new(|| {
    std::array::from_fn(
        |index| if index < DEVICES { leak(device(index as u8)) as usize } else { 0 },
    )
});

fn device(index: u8) -> Device {
    let mut public: ibv_device = unsafe { zeroed() };
    public.node_type = ibv_node_type::IBV_NODE_CA;
    write_text(&mut public.name, &format!("standin{index}"));
    write_text(&mut public.ibdev_path, &format!("/sys/class/infiniband/standin{index}"));
    let address = match *PORT {
        Port::Roce => PortAddress {
            lid: 0,
            gid: Ipv4Addr::new(127, 0, 2, index + 1).to_ipv6_mapped().to_bits(),
        },
        _ => PortAddress {
            lid: 11 + u16::from(index),
            gid: Ipv6Addr::new(0xfe80, 0, 0, 0, 0x200, 0, 0, 1 + u16::from(index)).to_bits(),
        },
    };
    Device { public, address }
}

fn write_text(field: &mut [c_char], text: &str) {
    field.iter_mut().zip(text.bytes()).for_each(|(place, byte)| *place = byte as c_char);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_get_device_list(count: *mut c_int) -> *mut *mut ibv_device {
    object("ibv_get_device_list", || {
        count.as_mut().into_iter().for_each(|count| *count = DEVICES as c_int);
        Ok(LIST.as_ptr().cast_mut().cast())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_free_device_list(_: *mut *mut ibv_device) {}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_get_device_name(device: *mut ibv_device) -> *const c_char {
    (*device).name.as_ptr()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_open_device(device: *mut ibv_device) -> *mut ibv_context {
    object("ibv_open_device", || {
        let mut extended: verbs_context = zeroed();
        extended.sz = size_of::<verbs_context>() as _;
        let public = &mut extended.context;
        (public.device, public.num_comp_vectors, public.async_fd) = (device, 2, -1);
        // All ones says that a `verbs_context` lies around the public one.
        public.abi_compat = usize::MAX as _;
        if *STRICT {
            crate::thread_domain::install(&mut extended);
            strict::install(&mut extended)
        } else {
            null::install(&mut public.ops)
        }
        let is_set = |name| variable(name).map(|value| value != "0");
        let context = leak(Context {
            extended,
            address: (*device.cast::<Device>()).address,
            blueflame_shut_up: is_set("MLX5_SHUT_UP_BF").unwrap_or(false),
            blueflame_preferred: is_set("MLX5_POST_SEND_PREFER_BF").unwrap_or(true),
        });
        Ok(&raw mut (*context).extended.context)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_close_device(context: *mut ibv_context) -> c_int {
    status("ibv_close_device", || {
        model().release(context, "a device")?;
        drop(Box::from_raw(Context::of(context)));
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_query_device(_: *mut ibv_context, attr: *mut ibv_device_attr) -> c_int {
    status("ibv_query_device", || {
        *attr = ibv_device_attr {
            max_mr_size: u64::MAX,
            max_qp: MOST_QUEUE_PAIRS as c_int,
            max_qp_wr: DEEPEST_QUEUE as c_int,
            max_srq: MOST_QUEUE_PAIRS as c_int,
            max_srq_wr: DEEPEST_QUEUE as c_int - 1,
            max_sge: 1,
            max_cqe: MOST_COMPLETIONS,
            max_qp_rd_atom: MOST_FETCHES.into(),
            max_qp_init_rd_atom: MOST_FETCHES.into(),
            atomic_cap: ibv_atomic_cap::IBV_ATOMIC_HCA,
            phys_port_cnt: 1,
            ..zeroed()
        };
        write_text(
            &mut (*attr).fw_ver,
            if *STRICT { "stand-in for mlx5" } else { "stand-in, null" },
        );
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_query_port(
    context: *mut ibv_context,
    port: u8,
    attr: *mut ibv_port_attr,
) -> c_int {
    status("ibv_query_port", || {
        if port != 1 {
            return Err(libc::EINVAL);
        }
        // Field by field, because an older program's struct ends sooner.
        (*attr).state = match *PORT {
            Port::Down => ibv_port_state::IBV_PORT_DOWN,
            _ => ibv_port_state::IBV_PORT_ACTIVE,
        };
        ((*attr).max_mtu, (*attr).active_mtu) = (ibv_mtu::IBV_MTU_4096, ibv_mtu::IBV_MTU_4096);
        ((*attr).gid_tbl_len, (*attr).pkey_tbl_len, (*attr).max_msg_sz) = (1, 1, 1 << 30);
        (*attr).lid = Context::of(context).address.lid;
        // Four lanes of EDR: 100 Gbit/s.
        ((*attr).active_width, (*attr).active_speed) = (2, 32);
        (*attr).link_layer = if *PORT == Port::Roce { 2 } else { 1 };
        (*attr).flags = needs_grh().into();
        Ok(())
    })
}

pub fn needs_grh() -> bool {
    matches!(*PORT, Port::InfiniBandNeedingGrh | Port::Roce)
}

unsafe fn gid_entry(context: *mut ibv_context) -> ibv_gid_entry {
    ibv_gid_entry {
        gid: ibv_gid { raw: Context::of(context).address.gid.to_be_bytes() },
        port_num: 1,
        gid_type: if *PORT == Port::Roce { IBV_GID_TYPE_ROCE_V2 } else { IBV_GID_TYPE_IB },
        ..zeroed()
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _ibv_query_gid_table(
    context: *mut ibv_context,
    entries: *mut ibv_gid_entry,
    room: usize,
) -> isize {
    let code = status("ibv_query_gid_table", || {
        (room > 0).then(|| *entries = gid_entry(context)).ok_or(libc::EINVAL)
    });
    if code == 0 { 1 } else { -code as isize }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_query_gid(
    context: *mut ibv_context,
    port: u8,
    index: c_int,
    gid: *mut ibv_gid,
) -> c_int {
    -status("ibv_query_gid", || {
        ((port, index) == (1, 0)).then(|| *gid = gid_entry(context).gid).ok_or(libc::EINVAL)
    })
    .signum()
}
