//! Waiting for a server that is busy, or that does not listen yet.

use std::time::{Duration, Instant};

use rdmeter_record::units;

use crate::{Error, Result};

const PAUSE: Duration = Duration::from_millis(200);

/// Why a session did not begin.
pub enum Refusal {
    /// Nothing answered at the address, or the name is not known yet.
    Absent(Error),
    Busy(Error),
    /// Waiting would not help.
    Final(Error),
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::Final(error)
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        let (Refusal::Absent(error) | Refusal::Busy(error) | Refusal::Final(error)) = refusal;
        error
    }
}

/// Tries again for as long as `patience`. `waiting` is told the reason whenever there is a new one.
pub fn wait_for<T>(
    patience: Duration,
    mut waiting: impl FnMut(&str),
    mut attempt: impl FnMut() -> std::result::Result<T, Refusal>,
) -> Result<T> {
    let (start, mut told) = (Instant::now(), "");
    loop {
        let (error, reason) = match attempt() {
            Ok(begun) => return Ok(begun),
            Err(Refusal::Final(error)) => return Err(error),
            Err(Refusal::Absent(error)) => (error, "does not answer yet"),
            Err(Refusal::Busy(error)) => (error, "is busy with another client"),
        };
        let Some(left) = patience.checked_sub(start.elapsed()) else {
            return Err(error.reword(|cause| match patience.is_zero() {
                true => format!("{cause}. To wait for it, add --queue 10m"),
                false => format!("after waiting {}, {cause}", units::typed_time(patience)),
            }));
        };
        if std::mem::replace(&mut told, reason) != reason {
            waiting(reason);
        }
        std::thread::sleep(left.min(PAUSE));
    }
}
