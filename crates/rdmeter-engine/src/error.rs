//! Errors, which cross from one end to the other as text.

use std::any::Any;
use std::fmt::Display;

use rdmeter_record::Finding;
use serde::{Deserialize, Serialize};

/// Why a run did not happen or did not finish. The text names the cause and the remedy.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Error {
    /// This cell cannot run on these machines. Others may.
    #[error("{0}")]
    Unsupported(String),
    /// Something went wrong.
    #[error("{0}")]
    Failed(String),
    /// The path to the other end broke, and that end may know why.
    #[error("{0}")]
    Severed(String),
}

/// The kind of `io::Error` that becomes [`Error::Severed`].
pub(crate) const SEVERED: std::io::ErrorKind = std::io::ErrorKind::ConnectionAborted;

/// The engine's result.
pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    /// As a check that failed. The remedy is what follows the last colon or semicolon.
    pub(crate) fn finding(&self, check: &str) -> Finding {
        let text = self.to_string();
        let parts = [": ", "; "].into_iter().filter_map(|mark| text.rsplit_once(mark));
        // A call's own error is part of the cause.
        let last = parts
            .max_by_key(|(cause, _)| cause.len())
            .filter(|(_, rest)| !rest.contains("(os error"));
        let (cause, remedy) = last.unwrap_or((&text, "check the kernel log"));
        Finding::fail(check, cause, remedy)
    }

    /// Changes the text and keeps the kind.
    pub(crate) fn reword(self, change: impl FnOnce(String) -> String) -> Self {
        match self {
            Self::Unsupported(text) => Self::Unsupported(change(text)),
            Self::Failed(text) => Self::Failed(change(text)),
            Self::Severed(text) => Self::Severed(change(text)),
        }
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        let kind = if error.kind() == SEVERED { Self::Severed } else { Self::Failed };
        kind(with_remedy(error.to_string(), Some(&error)))
    }
}

impl From<rdmeter_record::Impossible> for Error {
    fn from(reason: rdmeter_record::Impossible) -> Self {
        Self::Unsupported(reason.0)
    }
}

/// Names the step that failed.
pub(crate) trait Context<T> {
    fn context(self, step: impl Display) -> Result<T>;
}

impl<T, E: Display + Any> Context<T> for std::result::Result<T, E> {
    fn context(self, step: impl Display) -> Result<T> {
        self.map_err(|cause| {
            let any: &dyn Any = &cause;
            let errno = any.downcast_ref::<rustix::io::Errno>().map(|&errno| errno.into());
            Error::Failed(with_remedy(
                format!("{step}: {cause}"),
                any.downcast_ref().or(errno.as_ref()),
            ))
        })
    }
}

/// What to do if a call failed because this machine ran out of something. Then no other advice fits.
pub(crate) fn shortage(cause: &std::io::Error) -> Option<&'static str> {
    Some(match cause.raw_os_error()? {
        libc::EMFILE => {
            "raise the limit on open files with 'ulimit -n', or lower --qps or --threads"
        }
        libc::ENFILE => "the whole machine is out of open files, so raise the sysctl fs.file-max",
        libc::ENOBUFS => "the kernel is out of memory for sockets, so lower --qps or --threads",
        _ => return None,
    })
}

fn with_remedy(text: String, cause: Option<&std::io::Error>) -> String {
    cause.and_then(shortage).into_iter().fold(text, |text, remedy| format!("{text}; {remedy}"))
}

macro_rules! failed {
    ($($message:tt)+) => { $crate::Error::Failed(format!($($message)+)) };
}

macro_rules! unsupported {
    ($($message:tt)+) => { $crate::Error::Unsupported(format!($($message)+)) };
}

pub(crate) use {failed, unsupported};
