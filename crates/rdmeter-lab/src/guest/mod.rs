//! The guest's side: set the machine up, then run what is asked.

mod agent;
mod impair;
mod mounts;
mod network;

use std::ffi::OsString;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::fault::Place;
use crate::frame::{self, Frame};
use crate::topology::management_address;
use crate::{Context, Driver, Error, Fault, Request, Result, Topology};

/// The virtio port between the host and a guest.
pub(crate) const PORT_NAME: &str = "rdmeter.lab";
const SETUP_FILE: &str = "/run/lab/setup.json";
const HOST_FILE: &str = "/run/lab/host";
/// Where agents listen for each other, on the management network.
const AGENT_PORT: u16 = 18514;
/// `ip`, `tc` and `rdma` may not be on the PATH of a user who is root only in here.
const SYSTEM_PATH: &str = "/usr/sbin:/usr/bin:/sbin:/bin";

/// What the host tells every guest.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Setup {
    pub driver: Driver,
    pub topology: Topology,
    pub faults: Vec<Fault>,
    pub folder: PathBuf,
    pub companion: Vec<OsString>,
    pub environment: Vec<(OsString, OsString)>,
}

/// The guest that this process runs in.
#[derive(Clone, Debug)]
pub struct Guest {
    setup: Setup,
    host: u8,
}

/// Sets up a guest that has just booted, and serves the host until it hangs up.
pub fn main() -> Result<()> {
    let host =
        std::env::var("LAB_GUEST").context("this is run by the lab, as a guest's first program")?;
    std::fs::write(HOST_FILE, host).context(HOST_FILE)?;
    let guest = Guest::this().ok_or_else(|| Error(format!("cannot read {SETUP_FILE}")))?;
    mounts::mount_all(&guest.setup.folder)?;
    network::set_up(guest.setup.driver, guest.setup.topology, guest.host)?;
    let is_mine =
        |fault: &&Fault| guest.owner(fault) == guest.host || matches!(fault.place, Place::Link(_));
    impair::apply(guest.setup.driver, guest.setup.faults.iter().filter(is_mine))?;
    if guest.setup.topology.hosts > 1 {
        guest.serve_other_guests()?;
    }
    if guest.host > 0 {
        guest.start_companion()?;
    }
    let line = open_port()?;
    // This blocks until the host's end is open. Reading first would look like a hang-up.
    Frame::Ready.write(&line).context("cannot reach the host")?;
    agent::serve(&guest, line).context("lost the host")
}

impl Guest {
    /// `None` outside the lab.
    pub fn this() -> Option<Self> {
        let setup = serde_json::from_slice(&std::fs::read(SETUP_FILE).ok()?).ok()?;
        Some(Self { setup, host: std::fs::read_to_string(HOST_FILE).ok()?.parse().ok()? })
    }

    /// The lab's guests and links.
    pub fn topology(&self) -> Topology {
        self.setup.topology
    }

    /// The guest that must apply a fault: any has links, and each impairs its own way in and out.
    pub fn owner(&self, fault: &Fault) -> u8 {
        match fault.place {
            Place::Link(_) => self.host,
            Place::Host(host) => host,
        }
    }

    /// This guest's number.
    pub fn number(&self) -> u8 {
        self.host
    }

    /// Replaces what was in force in the directions that `faults` name. They must be this guest's.
    pub fn impair<'a>(&self, faults: impl IntoIterator<Item = &'a Fault>) -> Result<()> {
        impair::apply(self.setup.driver, faults)
    }

    /// Runs a command on another guest with this process's standard streams, and returns its exit code.
    pub fn run_on(&self, host: u8, mut request: Request) -> Result<u8> {
        request.folder = std::env::current_dir().ok();
        frame::attach(self.call(host)?, request).context(format!("lost host{host}"))
    }

    /// Runs a command that needs no input on another guest, and fails with what it said if it does.
    pub fn ask(&self, host: u8, request: Request) -> Result<()> {
        let mut errors = Vec::new();
        match frame::run(&self.call(host)?, request, std::io::sink(), &mut errors)
            .context(format!("lost host{host}"))?
        {
            0 => Ok(()),
            _ => Err(Error(format!("on host{host}: {}", String::from_utf8_lossy(&errors).trim()))),
        }
    }

    fn call(&self, host: u8) -> Result<TcpStream> {
        let hosts = self.setup.topology.hosts;
        if host >= hosts || hosts == 1 {
            return Err(Error(format!(
                "there is no other guest {host}: this lab has --hosts {hosts}, counted from 0"
            )));
        }
        TcpStream::connect((management_address(host), AGENT_PORT))
            .context(format!("cannot reach host{host}"))
    }

    fn serve_other_guests(&self) -> Result<()> {
        let listener = TcpListener::bind((management_address(self.host), AGENT_PORT))
            .context("cannot listen for other guests")?;
        let guest = self.clone();
        std::thread::spawn(move || {
            for line in listener.incoming().flatten() {
                let guest = guest.clone();
                std::thread::spawn(move || {
                    agent::serve(&guest, File::from(std::os::fd::OwnedFd::from(line)))
                });
            }
        });
        Ok(())
    }

    fn start_companion(&self) -> Result<()> {
        if self.setup.companion.is_empty() {
            return Ok(());
        }
        let mut command = self.command(&Request::new(&self.setup.companion));
        let mut server = command
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .context("cannot start the server")?;
        let mut lines =
            server.stdout.take().map(BufReader::new).into_iter().flat_map(BufRead::lines);
        lines
            .next()
            .ok_or_else(|| Error("the server did not start".into()))?
            .context("the server did not start")?;
        std::thread::spawn(move || (lines.count(), server.wait()));
        Ok(())
    }

    /// The request as a command, with the lab's variables and this very rdmeter first on its PATH.
    fn command(&self, request: &Request) -> Command {
        let given = request
            .environment
            .iter()
            .find(|(name, _)| name == "PATH")
            .map(|(_, path)| path.as_os_str());
        let path = [Some("/run/lab/bin".as_ref()), given, Some(SYSTEM_PATH.as_ref())];
        let mut command = Command::new(request.arguments.first().cloned().unwrap_or_default());
        command.args(request.arguments.iter().skip(1)).env_clear();
        command.envs(self.setup.environment.iter().chain(&request.environment).cloned());
        command.envs(self.setup.topology.environment(self.host)).env_remove("TMPDIR");
        command.env("PATH", path.into_iter().flatten().collect::<Vec<_>>().join(":".as_ref()));
        command.current_dir(
            request.folder.as_ref().filter(|folder| folder.is_dir()).unwrap_or(&self.setup.folder),
        );
        command
    }
}

/// The port appears a moment after its driver has loaded.
fn open_port() -> Result<File> {
    let deadline = Instant::now() + Duration::from_secs(30);
    while Instant::now() < deadline {
        let mut ports =
            std::fs::read_dir("/sys/class/virtio-ports").into_iter().flatten().flatten();
        let is_ours = |port: &std::fs::DirEntry| {
            std::fs::read_to_string(port.path().join("name"))
                .is_ok_and(|name| name.trim() == PORT_NAME)
        };
        if let Some(port) = ports.find(is_ours) {
            return File::options()
                .read(true)
                .write(true)
                .open(Path::new("/dev").join(port.file_name()))
                .context("cannot open the port to the host");
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    Err(Error("the kernel has no virtio console (CONFIG_VIRTIO_CONSOLE)".into()))
}

/// Runs lines of `ip`, `tc` or `rdma` in one process, since starting one is slow under emulation.
fn batch(program: &str, lines: &[String]) -> Result<()> {
    let step = format!("cannot write the lines for {program}");
    let file = tempfile::NamedTempFile::new_in("/run/lab").context(&step)?;
    std::fs::write(&file, lines.join("\n") + "\n").context(&step)?;
    crate::output_of(Command::new(program).env("PATH", SYSTEM_PATH).arg("-b").arg(file.path()))
        .map(drop)
}
