//! What the environment asks for: the mode, the kind of port, failures and a log.

use std::ffi::c_int;
use std::io::Write;
use std::ops::RangeInclusive;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crate::Outcome;

#[derive(Clone, Copy, PartialEq)]
pub enum Port {
    InfiniBand,
    /// As a virtual function's is.
    InfiniBandNeedingGrh,
    Roce,
    Down,
}

enum Effect {
    Code(c_int),
    Delay(Duration),
}

/// Fails or delays some of the calls of one name, counted from 1 in each process.
struct Failure {
    call: String,
    effect: Effect,
    among: RangeInclusive<u64>,
    calls: AtomicU64,
}

pub static STRICT: LazyLock<bool> =
    LazyLock::new(|| choice("STANDIN_MODE", [("null", false), ("strict", true)]));

pub static PORT: LazyLock<Port> = LazyLock::new(|| {
    let ports = [
        ("ib", Port::InfiniBand),
        ("ib-grh", Port::InfiniBandNeedingGrh),
        ("roce", Port::Roce),
        ("down", Port::Down),
    ];
    choice("STANDIN_PORT", ports)
});

/// The largest payload of a packet that is not dropped.
pub static PATH_MTU: LazyLock<u64> = LazyLock::new(|| {
    let parse = |text: String| text.parse().unwrap_or_else(|_| refuse("STANDIN_PATH_MTU", &text));
    variable("STANDIN_PATH_MTU").map_or(u64::MAX, parse)
});

static FAILURES: LazyLock<Vec<Failure>> = LazyLock::new(|| {
    let parse = |text: &str| Failure::parse(text).unwrap_or_else(|| refuse("STANDIN_FAIL", text));
    variable("STANDIN_FAIL").map_or(Vec::new(), |list| list.split(',').map(parse).collect())
});

pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// The first is the default.
fn choice<T, const N: usize>(name: &str, choices: [(&str, T); N]) -> T {
    let wanted = variable(name).unwrap_or(choices[0].0.into());
    let found = choices.into_iter().find(|(text, _)| *text == wanted);
    found.unwrap_or_else(|| refuse(name, &wanted)).1
}

fn refuse(name: &str, value: &str) -> ! {
    eprintln!("standin-verbs: {name} cannot be '{value}': see docs/testing.md");
    std::process::exit(2)
}

impl Failure {
    /// `CALL=CODE`, `CALL=CODE@FIRST` or `CALL=CODE@FIRST..LAST`.
    fn parse(text: &str) -> Option<Self> {
        let (call, rest) = text.split_once('=')?;
        let (code, among) = rest.split_once('@').unwrap_or((rest, "1"));
        let among = match among.split_once("..") {
            Some((first, last)) => first.parse().ok()?..=last.parse().ok()?,
            None => among.parse().ok()?..=u64::MAX,
        };
        let effect = match code.strip_suffix("ms") {
            Some(millis) => Effect::Delay(Duration::from_millis(millis.parse().ok()?)),
            None if code == "hang" => Effect::Delay(Duration::MAX),
            None => Effect::Code(code.parse().ok()?),
        };
        Some(Self { call: call.into(), effect, among, calls: 0.into() })
    }
}

/// Counts a call, and fails or delays it if that was asked for.
pub fn injected(call: &str) -> Outcome<()> {
    for failure in FAILURES.iter().filter(|failure| failure.call == call) {
        if failure.among.contains(&(failure.calls.fetch_add(1, Relaxed) + 1)) {
            match failure.effect {
                Effect::Code(code) => return Err(code),
                Effect::Delay(time) => std::thread::sleep(time),
            }
        }
    }
    Ok(())
}

/// Appends a line in one write, since several processes share the file.
pub fn log(line: std::fmt::Arguments<'_>) {
    let Some(path) = variable("STANDIN_LOG") else { return };
    let file = std::fs::OpenOptions::new().create(true).append(true).open(&path);
    if file.and_then(|mut file| file.write_all(format!("{line}\n").as_bytes())).is_err() {
        refuse("STANDIN_LOG", &path);
    }
}
