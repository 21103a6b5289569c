//! Every policy in virtual time, against a device that forgives nothing.

mod adaptive;
mod device;
mod protocol;
mod window;
