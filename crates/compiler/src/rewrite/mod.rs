//! Graph to graph.

mod host_loop;
mod rounding;

pub use host_loop::{HostLoop, shares_predicate};
pub use rounding::ExcessPrecision;
