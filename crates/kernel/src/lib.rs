//! The kernel IR: structured, typed code for one thread of a one-dimensional grid.
//!
//! It knows workgroups, waves and LDS, but no vendor; only [`print`] knows intrinsics. Emitters write scalar
//! loads and stores at symbolic [`Index`]es, and [`Builder::finish`] merges neighbouring ones into accesses of up
//! to 16 bytes wherever the indices prove them adjacent and aligned.
#![forbid(unsafe_code)]

mod builder;
mod code;
mod fold;
mod index;
mod overwrite;
pub mod print;
mod prune;
#[cfg(test)]
mod tests;
mod text;
mod types;
mod vectorize;
pub mod verify;

pub use builder::{Builder, Scope};
pub use code::*;
pub use index::{Atom, Index, delinearize, linearize};
pub use types::*;
pub use verify::VerifyError;
