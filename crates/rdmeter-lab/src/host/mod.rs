//! The host's side: boot the guests, and run commands on the first.

mod debian;
mod initramfs;
mod kernel;
mod modules;
mod qemu;
mod siw;
mod switch;

use std::ffi::OsString;
use std::io::Write;
use std::os::unix::net::UnixDatagram;
use std::path::PathBuf;
use std::time::Duration;

pub use kernel::KernelChoice;

use crate::frame;
use crate::guest::Setup;
use crate::{Context, Driver, Error, Fault, Request, Result, Topology};
use qemu::{Accelerator, Machine};

const EMULATED_BOOTS: u32 = 3;
/// In the end of the console, which an error quotes.
const CRASH: &str = "Kernel panic";

/// What to boot.
#[derive(Clone, Debug)]
pub struct Config {
    /// The guests' kernel.
    pub kernel: KernelChoice,
    /// Where its modules are, if not where they would be expected.
    pub modules: Option<PathBuf>,
    /// Each guest's CPUs.
    pub cpus: u16,
    /// Each guest's memory.
    pub memory_mib: u64,
    /// Guests and links.
    pub topology: Topology,
    /// In force from the start.
    pub faults: Vec<Fault>,
    /// The program that guests have as `rdmeter`. Called with `lab-guest`, it runs [`guest::main`](crate::guest::main).
    pub rdmeter: PathBuf,
    /// The one folder of this machine that guests may write to.
    pub folder: PathBuf,
    /// A server to start on every guest but the first. It is ready once it has printed a line.
    pub companion: Vec<OsString>,
    /// Set for the companion and for every command.
    pub environment: Vec<(OsString, OsString)>,
}

impl Config {
    /// One guest with two CPUs and no links.
    pub fn new(kernel: KernelChoice, rdmeter: PathBuf, folder: PathBuf) -> Self {
        Self {
            kernel,
            modules: None,
            cpus: 2,
            memory_mib: 2048,
            topology: Topology { hosts: 1, links: 0 },
            faults: Vec::new(),
            rdmeter,
            folder,
            companion: Vec::new(),
            environment: Vec::new(),
        }
    }
}

/// Running guests. They end when this is dropped, or when the process ends in any way.
#[derive(Debug)]
pub struct Lab {
    machines: Vec<Machine>,
}

impl Lab {
    /// Prepares what is not cached yet, telling `progress` of slow steps, and boots with Soft-RoCE.
    pub fn boot(config: &Config, progress: &dyn Fn(&str)) -> Result<Self> {
        Self::boot_with(config, Driver::Rxe, progress)
    }

    /// As [`Self::boot`], with this driver behind every RDMA device.
    pub fn boot_with(config: &Config, driver: Driver, progress: &dyn Fn(&str)) -> Result<Self> {
        if std::env::consts::ARCH != "x86_64" {
            return Err(Error("the lab runs this machine's programs in an x86-64 guest, so it needs an x86-64 machine".into()));
        }
        config.faults.iter().try_for_each(|fault| config.topology.check(fault))?;
        qemu::check_installed()?;
        let cache = cache_folder()?;
        let kernel =
            kernel::find(&config.kernel, config.modules.as_deref(), driver, &cache, progress)?;
        let setup = Setup {
            driver,
            topology: config.topology,
            faults: config.faults.clone(),
            folder: config.folder.clone(),
            companion: config.companion.clone(),
            environment: config.environment.clone(),
        };
        let initramfs = initramfs::build(&kernel, &config.rdmeter, &setup)?;
        let boot = |accelerator| {
            let mut networks = switch::connect(config.topology.hosts)
                .context("cannot wire the guests together")?;
            let start = |host| {
                let sockets: Vec<UnixDatagram> =
                    networks.iter_mut().filter_map(Iterator::next).collect();
                Machine::start(config, &kernel.image, &initramfs, accelerator, host, sockets)
            };
            let mut machines: Vec<Machine> =
                (0..config.topology.hosts).map(start).collect::<Result<_>>()?;
            let crowding = u32::from(config.topology.hosts);
            machines.iter_mut().try_for_each(|machine| {
                machine.await_ready(accelerator.boot_timeout() * crowding)
            })?;
            Ok(Self { machines })
        };
        // Emulated CPUs that run side by side now and then crash a kernel as it patches its own code.
        let emulate = || {
            (1..EMULATED_BOOTS).fold(boot(Accelerator::Emulation), |booted, _| {
                booted.or_else(|error: Error| {
                    if error.0.contains(CRASH) { boot(Accelerator::Emulation) } else { Err(error) }
                })
            })
        };
        // /dev/kvm can be there and not work, as in some nested machines. Only a boot shows it.
        let verdict = cache.join("kvm-failed");
        let this_boot = std::fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        if !qemu::kvm_is_offered()
            || std::fs::read(&verdict).is_ok_and(|failed_in| failed_in == this_boot)
        {
            return emulate();
        }
        boot(Accelerator::Kvm).or_else(|_: Error| {
            let lab = emulate()?;
            // Only now is it plain that KVM was to blame.
            let _ = std::fs::write(&verdict, this_boot);
            Ok(lab)
        })
    }

    /// Runs a command on the first guest with this process's standard streams, and returns its exit code.
    pub fn attach(mut self, request: Request) -> Result<u8> {
        let machine = &mut self.machines[0];
        frame::attach(&machine.line, request).map_err(|cause| machine.explain(&cause))
    }

    /// Runs a command on the first guest with no input. Fails if it is silent for `timeout`.
    pub fn run(
        &mut self,
        request: Request,
        timeout: Duration,
        output: impl Write,
        errors: impl Write,
    ) -> Result<u8> {
        let machine = &mut self.machines[0];
        let code = machine
            .line
            .set_read_timeout(Some(timeout))
            .and_then(|()| frame::run(&machine.line, request, output, errors));
        code.map_err(|cause| machine.explain(&cause))
    }
}

fn cache_folder() -> Result<PathBuf> {
    let absolute =
        |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let remedy = "set XDG_CACHE_HOME to a folder that can be written";
    let base = absolute("XDG_CACHE_HOME").or(absolute("HOME").map(|home| home.join(".cache")));
    let folder = base
        .ok_or_else(|| Error(format!("the lab has nowhere to keep kernels: {remedy}")))?
        .join("rdmeter/lab");
    std::fs::create_dir_all(&folder)
        .context(format!("cannot make {} ({remedy})", folder.display()))?;
    Ok(folder)
}
