//! Views of a record. They read nothing else, so they work anywhere and without RDMA.

mod checkup;
mod columns;
mod curves;
mod findings;
mod prose;
mod terminal;
mod verdict_table;

pub use checkup::checkup;
pub use terminal::{diff, dry_run, misses, printable, problems, regressions, terminal};
pub use verdict_table::markdown;
