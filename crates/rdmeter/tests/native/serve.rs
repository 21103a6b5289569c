//! `serve` and its token, on loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::thread::JoinHandle;

use crate::common::*;

const TOKEN: &str = "correct-horse-battery";
const SHORT_RUN: &str = "--transport tcp --wait event --rounds 1 --count 20 --json";

pub struct Server {
    child: Child,
    pub address: String,
    greeting: String,
    log: tempfile::NamedTempFile,
}

impl Server {
    pub fn start(mut command: Command) -> Self {
        let log = tempfile::NamedTempFile::new().unwrap();
        command
            .args(["--listen", "127.0.0.1:0"])
            .with_deadline()
            .stdout(Stdio::piped())
            .stderr(log.reopen().unwrap());
        let mut child = command.spawn().unwrap();
        let (mut output, mut greeting) =
            (BufReader::new(child.stdout.take().unwrap()), String::new());
        while !greeting.contains("rdmeter lat") {
            assert_ne!(output.read_line(&mut greeting).unwrap(), 0, "{greeting}");
        }
        let address = greeting.split_whitespace().nth(2).unwrap().into();
        Self { child, address, greeting, log }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(self.log.path()).unwrap()
    }

    fn with_token() -> Self {
        let mut command = rdmeter("serve");
        command.env("RDMETER_TOKEN", TOKEN);
        Self::start(command)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

pub fn client(address: &str, token: &str) -> Ran {
    rdmeter(&format!("lat {address} {SHORT_RUN}")).env("RDMETER_TOKEN", token).run()
}

/// Serves one connection on loopback, and returns its address.
pub fn once<T: Send + 'static>(
    serve: impl FnOnce(TcpStream) -> T + Send + 'static,
) -> (String, JoinHandle<T>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    (address, std::thread::spawn(move || serve(listener.accept().unwrap().0)))
}

fn relay(mut from: &TcpStream, mut to: &TcpStream) -> Vec<u8> {
    let (mut seen, mut buffer) = (Vec::new(), [0; 4096]);
    while let Ok(len @ 1..) = from.read(&mut buffer) {
        seen.extend(&buffer[..len]);
        to.write_all(&buffer[..len]).unwrap();
    }
    let _ = to.shutdown(Shutdown::Write);
    seen
}

#[test]
fn only_the_right_token_is_admitted() {
    let server = Server::with_token();
    client(&server.address, "wrong").exits(1).says("the token is wrong");
    client(&server.address, "").exits(1).says("set RDMETER_TOKEN");
    assert_eq!(client(&server.address, TOKEN).measured().cells[0].figures.operations, Some(20));
    assert!(!server.greeting.contains(TOKEN));
}

#[test]
fn with_no_token_a_server_makes_one_unless_told_not_to() {
    let server = Server::start(rdmeter("serve"));
    let token = server.greeting.split("RDMETER_TOKEN=").nth(1).unwrap().lines().next().unwrap();
    client(&server.address, "").exits(1);
    client(&server.address, token).exits(0);
    let open = Server::start(rdmeter("serve --no-auth"));
    client(&open.address, "").exits(0);
}

#[test]
fn the_token_is_neither_on_the_wire_nor_in_the_record() {
    let server = Server::with_token();
    let far = TcpStream::connect(&server.address).unwrap();
    let (address, seen) = once(move |near| {
        std::thread::scope(|scope| {
            let answers = scope.spawn(|| relay(&far, &near));
            [relay(&near, &far), answers.join().unwrap()].concat()
        })
    });
    let record = client(&address, TOKEN).exits(0).output;
    let wire = String::from_utf8(seen.join().unwrap()).unwrap();
    let hex: String = TOKEN.bytes().map(|byte| format!("{byte:02x}")).collect();
    assert!(wire.contains("Prepare") && wire.contains("Report"));
    assert!(!wire.contains(TOKEN) && !wire.contains(&hex) && !record.contains(TOKEN));
}

#[test]
fn a_stranger_at_the_port_is_named() {
    for (greeting, told) in [
        ("rdmeter protocol 999\n", "protocol 999 and this rdmeter speaks 2: run the same release"),
        ("6.06\0\0\0", "it said \"6.06\\0"),
        ("SSH-2.0-\x1b[2J\n", "it is not rdmeter"),
        ("", "did not greet"),
    ] {
        let (address, stranger) = once(move |mut client| {
            client.write_all(greeting.as_bytes()).unwrap();
            client.read_to_end(&mut Vec::new())
        });
        let ran = rdmeter(&format!("lat {address} --timeout 3s")).run().exits(1).says(told);
        assert!(!ran.errors.contains('\x1b'));
        let _ = stranger.join().unwrap();
    }
}

#[test]
fn a_server_outlives_nonsense_and_turns_a_second_client_away() {
    let server = Server::with_token();
    let _ = TcpStream::connect(&server.address).unwrap().write_all(&[0xff; 100_000]);
    let mut first =
        rdmeter(&format!("lat {} --transport tcp --wait event --time 9m", server.address));
    let mut first = first.env("RDMETER_TOKEN", TOKEN).spawn().unwrap();
    eventually("the server has a worker", || children(server.child.id()).len() == 1);
    client(&server.address, TOKEN).exits(1).says("busy with another client");
    eventually("the log has it too", || server.log().contains("busy with another client"));
    first.kill().unwrap();
    first.wait().unwrap();
    eventually("its worker ends", || children(server.child.id()).is_empty());
    client(&server.address, TOKEN).exits(0);
}
