//! The cost model: what fits a GPU, what keeps it busy, and how long a kernel takes. Times are in nanoseconds.
//!
//! [`Machine`] is all that it knows of the hardware. Each other file has one kind of kernel: its problem, the
//! configurations that are candidates for it, and an estimate of each.

mod machine;

pub use machine::*;
