//! Device memory and pinned host memory.

mod allocator;
mod policy;
mod pool;
mod spill;
mod staging;

pub use allocator::{Allocation, Allocator, MemoryStats};
pub use policy::Policy;
pub use pool::GRANULE;
pub use spill::{Spill, spill_limit};
pub use staging::Staging;
