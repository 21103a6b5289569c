//! The model, under programs that know nothing of it.

#[macro_use]
#[allow(dead_code)]
#[path = "../../src/layout.rs"]
mod layout;

mod harness;
mod headers;
mod machine;
mod programs;
mod rules;
