//! The value of `--cpu`.

use std::fmt::{self, Display};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::values::{Value, recorded_as_text};

/// The CPUs that a worker may run on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CpuSet {
    /// `any`
    Any,
    /// `2` or `0-3`, both ends included.
    Range(u16, u16),
}

impl Display for CpuSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Any => f.write_str("any"),
            Self::Range(first, last) if first == last => write!(f, "{first}"),
            Self::Range(first, last) => write!(f, "{first}-{last}"),
        }
    }
}

impl FromStr for CpuSet {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        match (first.parse(), last.parse()) {
            (Ok(first), Ok(last)) if first <= last => Ok(Self::Range(first, last)),
            _ if text == "any" => Ok(Self::Any),
            _ => Err(format!("'{text}' is not a CPU: write 2, a range such as 0-3, or any")),
        }
    }
}

recorded_as_text!(CpuSet);
