//! The parts of libibverbs, librdmacm, libmlx5 and libefa that rdmeter uses.
//!
//! The libraries are loaded at run time, so a program builds and starts without them. A call whose
//! library or symbol is missing fails with `EOPNOTSUPP`. Names are those of the C headers, and each
//! function has the contract of its man page. A test checks every layout and constant against the
//! installed headers.

// The man pages document each item, with what makes a call safe.
#![allow(non_camel_case_types, missing_docs, clippy::missing_safety_doc)]

#[macro_use]
mod declare;
#[macro_use]
mod library;

mod calls;
mod cm;
mod efa;
mod mlx5;
mod verbs;

pub use calls::*;
pub use cm::*;
pub use efa::*;
pub use library::file_holding;
pub use mlx5::*;
pub use verbs::*;
