//! The ways into the model: its start, the libc calls that it answers, and the providers' calls.

pub mod abi;
mod files;
mod interfaces;
pub mod provider;

use std::ffi::c_int;
use std::sync::LazyLock;

pub use files::watch;

use crate::environment::{PATH_MTU, STRICT, quit};
use crate::{faults, sysfs};

pub type PollCq = unsafe extern "C" fn(*mut abi::Cq, c_int, *mut abi::Wc) -> c_int;

/// The function of that name that the program would have called without the model.
macro_rules! next {
    ($name:literal as fn($($argument:ty),*) -> $result:ty) => {{
        static ADDRESS: std::sync::OnceLock<usize> = std::sync::OnceLock::new();
        let address = ADDRESS.get_or_init(|| libc::dlsym(libc::RTLD_NEXT, $name.as_ptr()) as usize);
        std::mem::transmute::<usize, unsafe extern "C" fn($($argument),*) -> $result>(*address)
    }};
}
use next;

#[used]
#[unsafe(link_section = ".init_array")]
static AT_LOAD: extern "C" fn() = start;

/// Refuses bad variables at once, and points the program at the modelled sysfs.
extern "C" fn start() {
    let _ =
        (*STRICT, *PATH_MTU, LazyLock::force(&faults::FAILURES), LazyLock::force(&faults::EVENTS));
    let path = sysfs::prepare()
        .unwrap_or_else(|cause| quit(&format!("cannot make a sysfs in MODEL_DIR ({cause})")));
    // SAFETY: the program has yet to start any thread.
    unsafe { std::env::set_var("SYSFS_PATH", path) };
}

/// Sets errno, and gives what a failed system call returns.
fn fail(errno: c_int) -> c_int {
    // SAFETY: each thread has its own errno.
    unsafe { *libc::__errno_location() = errno };
    -1
}
