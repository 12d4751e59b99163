//! The tensor IR: closed, single-assignment graphs of a small core of operations on statically shaped arrays.
//!
//! Calls are inlined and tuples flattened on import, and a nested graph never reads its parent's values, so a
//! pass only ever looks at one [`Graph`] at a time.
#![forbid(unsafe_code)]

mod attention;
mod builder;
mod call;
mod exchange;
mod float;
mod graph;
mod grid;
mod interpret;
mod linalg;
mod literal;
mod location;
mod module;
mod names;
mod op;
mod print;
mod queries;
mod rules;
mod shorthand;
mod spmd;
#[cfg(test)]
mod tests;
mod types;

pub use attention::{Attention, AttentionKind};
pub use builder::*;
pub use call::*;
pub use exchange::Exchange;
pub use float::*;
pub use graph::*;
pub use grid::*;
pub use interpret::*;
pub use linalg::{CondensedForm, Linalg, SingularVectors};
pub use literal::*;
pub use location::*;
pub use module::*;
pub use op::*;
pub use queries::*;
pub use rules::*;
pub use spmd::*;
pub use types::*;
