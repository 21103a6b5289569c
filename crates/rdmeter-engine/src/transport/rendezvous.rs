//! Accepting a data connection only from the other end of this run.

use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{SocketFlags, accept_with};

use super::Setup;
use crate::Result;
use crate::error::{Context, failed};

/// How long a connection that has not shown the secret may hold up the next one.
const STRANGER_TIMEOUT: Duration = Duration::from_secs(2);

/// The next connection to `listener` that begins with the run's secret.
pub(super) fn accept(listener: impl AsFd, setup: &Setup) -> Result<OwnedFd> {
    let deadline = Instant::now() + setup.timeout;
    loop {
        let left = deadline.saturating_duration_since(Instant::now());
        if left.is_zero() {
            return Err(failed!(
                "the other end's data connection never arrived: check for a firewall between them"
            ));
        }
        let step = "cannot accept the data connection";
        set_socket_timeout(&listener, Timeout::Recv, Some(left)).context(step)?;
        match accept_with(&listener, SocketFlags::CLOEXEC) {
            Ok(connection) => {
                if let Ok(connection) = admit(connection, &setup.secret) {
                    return Ok(connection);
                }
            }
            Err(
                rustix::io::Errno::AGAIN | rustix::io::Errno::INTR | rustix::io::Errno::CONNABORTED,
            ) => {}
            Err(cause) => return Err(cause).context(step),
        }
    }
}

fn admit(connection: OwnedFd, secret: &[u8; 16]) -> io::Result<OwnedFd> {
    set_socket_timeout(&connection, Timeout::Recv, Some(STRANGER_TIMEOUT))?;
    let mut connection = std::fs::File::from(connection);
    let mut shown = [0; 16];
    connection.read_exact(&mut shown)?;
    if shown == *secret {
        Ok(connection.into())
    } else {
        Err(io::ErrorKind::PermissionDenied.into())
    }
}
