//! Errors, which cross from one end to the other as text.

use std::fmt::Display;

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
}

/// The engine's result.
pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    /// Changes the text and keeps the kind.
    pub(crate) fn reword(self, change: impl FnOnce(String) -> String) -> Self {
        match self {
            Self::Unsupported(text) => Self::Unsupported(change(text)),
            Self::Failed(text) => Self::Failed(change(text)),
        }
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::Failed(error.to_string())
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

impl<T, E: Display> Context<T> for std::result::Result<T, E> {
    fn context(self, step: impl Display) -> Result<T> {
        self.map_err(|cause| Error::Failed(format!("{step}: {cause}")))
    }
}

macro_rules! failed {
    ($($message:tt)+) => { $crate::Error::Failed(format!($($message)+)) };
}

macro_rules! unsupported {
    ($($message:tt)+) => { $crate::Error::Unsupported(format!($($message)+)) };
}

pub(crate) use {failed, unsupported};
