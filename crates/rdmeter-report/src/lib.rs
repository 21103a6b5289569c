//! Views of a record. They read nothing else, so they work anywhere and without RDMA.

mod columns;
mod prose;
mod terminal;

pub use terminal::{misses, printable, problems, terminal};
