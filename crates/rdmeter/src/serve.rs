//! `serve`: the far end.

use rdmeter_engine::control::{DEFAULT_PORT, Peer, Server, TOKEN_VARIABLE, Token};
use signal_hook::iterator::Signals;

use crate::{Outcome, console};

#[derive(clap::Args)]
#[command(
    after_help = "Both ends read a shared secret from RDMETER_TOKEN. If it is not set here, one is made and printed."
)]
pub struct Options {
    /// Where to listen [default: every address, port 18516]
    #[arg(long, value_name = "ADDR:PORT")]
    listen: Option<Peer>,
    /// Ask for no token, so that anyone who can connect may use this machine's CPUs and memory
    #[arg(long)]
    no_auth: bool,
    /// Let clients steer this machine's interrupts with --peer-irq. They are put back after each run
    #[arg(long)]
    allow_tuning: bool,
}

pub fn run(options: &Options) -> Outcome {
    let given = Token::from_environment();
    let made = (given.is_none() && !options.no_auth).then(Token::generate).transpose()?;
    let token = given.or(made.clone()).filter(|_| !options.no_auth);
    let server =
        Server::bind(options.listen.as_ref(), token, crate::worker_command(options.allow_tuning))?;
    if options.allow_tuning {
        // Its workers die with it, too suddenly to put anything back themselves.
        let mut signals = Signals::new(crate::signals::ending())?;
        std::thread::spawn(move || {
            for signal in &mut signals {
                rdmeter_engine::host::restore_own();
                let _ = signal_hook::low_level::emulate_default_handler(signal);
            }
        });
    }

    let address = server.address()?;
    let name = || {
        std::fs::read_to_string("/proc/sys/kernel/hostname")
            .map_or("HOST".into(), |name| name.trim().into())
    };
    let host = if address.ip().is_unspecified() { name() } else { address.ip().to_string() };
    let peer = if address.port() == DEFAULT_PORT {
        host
    } else {
        Peer { host, port: address.port() }.to_string()
    };
    let (access, token) = match &made {
        Some(token) => {
            ("On the client, run:", format!("  export {TOKEN_VARIABLE}={}\n", token.reveal()))
        }
        None if options.no_auth => {
            ("Anyone who can connect may use it. On the client, run:", String::new())
        }
        None => ("On the client, with the same RDMETER_TOKEN, run:", String::new()),
    };
    console::print(&format!("Listening on {address}\n{access}\n{token}  rdmeter lat {peer}\n"))?;
    server.serve(console::remark)
}
