//! Connections that are not yet at work. There is room for only so many, and a new one always
//! gets in, so those that say nothing can neither lock a client out nor make the server grow.

use std::net::{IpAddr, Shutdown, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

const PLACES: usize = 128;

#[derive(Default)]
pub struct Lobby(Mutex<Vec<(IpAddr, Weak<TcpStream>)>>);

/// A place in the lobby, which is given up by dropping this.
pub struct Place {
    _stream: Arc<TcpStream>,
}

impl Lobby {
    fn waiting(&self) -> MutexGuard<'_, Vec<(IpAddr, Weak<TcpStream>)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// If it is full, the oldest from the address that has the most is hung up on.
    pub fn enter(&self, from: IpAddr, stream: TcpStream) -> Place {
        let (mut waiting, stream) = (self.waiting(), Arc::new(stream));
        waiting.retain(|(_, stream)| stream.strong_count() > 0);
        if waiting.len() >= PLACES {
            let crowd = |&place: &usize| {
                waiting.iter().filter(|(from, _)| *from == waiting[place].0).count()
            };
            let oldest = (0..waiting.len()).rev().max_by_key(crowd).unwrap_or(0);
            let _ =
                waiting.remove(oldest).1.upgrade().map(|stream| stream.shutdown(Shutdown::Both));
        }
        waiting.push((from, Arc::downgrade(&stream)));
        Place { _stream: stream }
    }
}
