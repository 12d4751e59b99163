//! Facts about graphs and operations, which hold on any target and decide nothing.

pub mod attention;
pub mod contraction;
mod counter;
mod induction;
mod lines;
mod matrices;
mod reduction;
mod scatter;
mod sources;
mod uses;

pub use counter::{Counter, counts_up};
pub use induction::{Affine, Induction, overwritten_carries};
pub use lines::{FourierPass, Lines, counting_type, fourier_passes, sort_keys};
pub use matrices::MatrixBatch;
pub use reduction::{ReductionDomain, may_repeat};
pub use scatter::{ScatterCombiner, ScatterShape, Update};
pub use sources::*;
pub use uses::{Users, count_uses, is_ordered, live_nodes, unshaped, use_counts};
