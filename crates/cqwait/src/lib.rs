//! Wait for RDMA completions: by polling, by event, or adaptively.

mod adaptive;
mod platform;
mod policy;
mod source;
pub mod verbs;
mod waiter;
mod waker;
mod window;

pub use platform::{Platform, System, Wake};
pub use policy::Policy;
pub use source::{Armed, Interest, Notify, Source};
pub use waiter::{Stats, Waited, Waiter};
pub use waker::Waker;
pub use window::{SendWindow, Signal, Signals};
