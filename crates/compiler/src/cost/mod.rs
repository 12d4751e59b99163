//! The cost model: what fits a GPU, what keeps it busy, and how long a kernel takes. Times are in nanoseconds.
//!
//! [`Machine`] is all that it knows of the hardware. Each other file has one kind of kernel: its problem, the
//! configurations that are candidates for it, and an estimate of each.

pub mod attention;
pub mod direct_convolution;
pub mod gemm;
mod machine;
pub mod mma;
pub mod split_k;

pub use machine::*;

/// The first of the candidates that cost least.
fn cheapest<T>(candidates: Vec<T>, cost: impl Fn(&T) -> f64) -> Option<T> {
    let costed = candidates.into_iter().map(|candidate| (cost(&candidate), candidate));
    costed.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, candidate)| candidate)
}
