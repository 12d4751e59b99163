//! The cost model: what fits a GPU, what keeps it busy, and how long a kernel takes. Times are in nanoseconds.
//!
//! [`Machine`] is all that it knows of the hardware. Most other files have one kind of kernel: its [`Problem`], the
//! configurations that are candidates for it, and an estimate of each.

pub mod attention;
pub mod device_loop;
pub mod direct_convolution;
pub mod elementwise;
pub mod fft;
pub mod fusion;
pub mod gemm;
pub mod grid;
pub mod horizontal;
pub mod instructions;
pub mod linalg;
mod machine;
pub mod mma;
pub mod pooling;
mod problem;
pub mod random_bits;
pub mod reduction;
pub mod scaled_gemm;
pub mod scan;
pub mod scatter;
pub mod sort;
pub mod split_k;
pub mod split_reduction;
pub mod tile_load;
pub mod top_k;

use machine::*;
pub use machine::{MAX_THREADS, VECTOR_BYTES};
use problem::Roofline;
pub use problem::{Choice, Costly, Problem};

use crate::context::THREADS;
