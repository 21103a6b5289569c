//! All that either side does with what the other sends, short of starting a process.

use std::io::Write;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rdmeter_record::{Ends, Figures, Job};

use super::assemble::{Shared, assemble};
use super::auth::{self, LONGEST_HANDSHAKE_LINE};
use super::message::{Order, Reply};
use super::terms::{Purpose, Terms};
use super::wire::Wire;
use super::{Limits, Token, WorkerCommand};
use crate::transport::Role;

/// What a socket pair takes without a reader.
const LONGEST: usize = 100_000;

/// Takes `bytes` as a stranger's handshake, and then as orders and replies. Returns how many runs
/// they amounted to. It is for tests and fuzzing, so it panics if a rule is broken.
pub fn rehearse(bytes: &[u8]) -> usize {
    let heard = || {
        let (mut theirs, ours) = UnixStream::pair().expect("a socket pair can be made");
        theirs.write_all(&bytes[..bytes.len().min(LONGEST)]).expect("it has room");
        theirs.shutdown(Shutdown::Write).expect("it is connected");
        (Wire::new(ours, LONGEST_HANDSHAKE_LINE), theirs)
    };
    let (token, deadline) = (Token::generate().ok(), Instant::now() + Duration::from_secs(60));
    assert!(auth::admit(&mut heard().0, token.as_ref(), deadline).is_err(), "a stranger got in");
    let (mut wire, _server) = heard();
    let _ = auth::greet(&mut wire, 2, deadline)
        .and_then(|()| auth::introduce(&mut wire, token.as_ref(), deadline));

    let limits = Limits {
        size: 1 << 28,
        memory: 1 << 32,
        queues: 4096,
        threads: 64,
        time: Duration::from_secs(600),
        ..Limits::NONE
    };
    let terms = Terms::new(WorkerCommand { program: "".into(), arguments: Vec::new() }, limits);
    let (mut job, mut first_report, mut runs) = (None, None, 0);
    for line in bytes.split(|&byte| byte == b'\n') {
        if let Ok(Order::Prepare(mut asked) | Order::Survey(mut asked)) =
            serde_json::from_slice(line)
            && terms.vet(&mut asked, Purpose::Measure, None).is_ok()
        {
            let setup = asked.setup().expect("what was vetted can be set up");
            assert!(
                asked.role == Role::Peer
                    && asked.settings.env.is_none()
                    && asked.timeout <= limits.time
            );
            assert!(setup.layout().footprint() * u64::from(setup.threads()) <= limits.memory);
            job = Job::new(&asked.settings).ok();
        }
        if let (Ok(Reply::Report(peer)), Some(job)) = (serde_json::from_slice(line), &job) {
            let Some(local) = first_report.take() else {
                first_report = Some(*peer);
                continue;
            };
            let shared = Shared { machine: false, port: false };
            if let Ok(run) = assemble(job, Ends { local, peer: *peer }, &Ends::default(), shared) {
                runs += usize::from(Figures::over(&[run.clone(), run]).operations.is_some());
            }
        }
    }
    runs
}
