//! Views of a record, and other tools' output as one. They work anywhere and without RDMA.

mod checkup;
mod colour;
mod columns;
mod complaints;
mod csv;
mod curves;
mod disturbed;
mod document;
mod findings;
mod gate;
mod html;
mod import;
mod links;
mod markdown;
mod matrix;
mod mesh;
pub mod perftest;
mod prose;
mod sheet;
mod summary;
mod terminal;
mod verdict_table;

pub use checkup::checkup;
pub use colour::coloured;
pub use columns::legend;
pub use complaints::{misses, problems, regressions};
pub use csv::csv;
pub use gate::unjudged;
pub use html::html;
pub use import::{Import, LARGEST_IMPORT};
pub use links::{link_metrics, link_table};
pub use markdown::markdown;
pub use terminal::{dry_run, printable, terminal};
