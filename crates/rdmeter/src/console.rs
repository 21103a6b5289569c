//! Writing to the terminal. A reader that has gone away is no error.

use std::io::{self, IsTerminal, Write};

/// A result, on standard output.
pub fn print(text: &str) -> io::Result<()> {
    let mut output = io::stdout().lock();
    match output.write_all(text.as_bytes()).and_then(|()| output.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written,
    }
}

/// One line on standard error. It may hold text from a peer.
pub fn remark(text: &str) {
    let _ = writeln!(io::stderr(), "{}", rdmeter_report::printable(text));
}

/// A line on a terminal that the next one replaces. An empty one clears it.
pub fn status(text: &str) {
    if io::stderr().is_terminal() {
        let _ = write!(io::stderr(), "\r{text:<72}\r");
    }
}
