//! `ssh://`, against a real sshd.

use crate::common::sshd::Sshd;
use crate::common::*;

#[test]
fn a_far_end_over_ssh_needs_neither_daemon_nor_token() {
    let sshd = Sshd::start();
    // Only ssh knows this name, so the data connections must learn the address from the far end.
    let arguments = "rpc ssh://alias.invalid --transport tcp,udp,shm --wait event --rounds 2 --count 50 --verify --json";
    assert_verified(&sshd.reached_by(rdmeter(arguments)).run().measured(), 3);

    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("it's $(here)");
    std::os::unix::fs::symlink(RDMETER, &program).unwrap();
    let mut command =
        sshd.reached_by(rdmeter("lat --transport tcp --wait event --rounds 1 --count 5"));
    command.arg(format!("ssh://127.0.0.1:{}{}", sshd.port, program.display())).run().exits(0);
}

#[test]
fn what_ssh_complains_of_is_passed_on() {
    let sshd = Sshd::start();
    let run = |peer: &str| {
        sshd.reached_by(rdmeter(&format!("lat {peer} --transport tcp"))).run().exits(1)
    };
    run("ssh://no-such-user@127.0.0.1").says("Permission denied");
    run("ssh://127.0.0.1/nonexistent/rdmeter").says("not found").says("ssh://host/path/to/rdmeter");
    rdmeter("lat ssh://127.0.0.1")
        .env("RDMETER_SSH", "/nonexistent/ssh")
        .run()
        .exits(1)
        .says("cannot run /nonexistent/ssh");
}
