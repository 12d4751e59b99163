//! Executes AMD GPU machine code on the host.
//!
//! [`Kernel::decode`] turns each instruction of a kernel into a closure with every operand resolved, and
//! [`Kernel::run`] executes one dispatch of it. This crate knows nothing of HIP, ELF or LLVM's libraries: the caller
//! lends it a disassembler and an address space, and calls it in the default floating-point environment.

mod bits;
#[cfg(test)]
mod coverage;
mod decode;
mod descriptor;
mod dispatch;
mod family;
mod fault;
mod float;
mod kernel;
mod listing;
mod matrix;
mod memory;
mod minifloat;
mod order;
mod registers;
mod scalar;
mod simd;
mod startup;
mod syntax;
mod vector;
mod wave;
mod workgroup;

pub use dispatch::{Counters, Dispatch};
pub use family::Family;
pub use fault::{Fault, FaultKind};
pub use kernel::{DecodeError, Disassemble, Image, Kernel};
pub use memory::{AddressSpace, Region, RegionKind};
pub use order::Order;
pub use simd::allow_avx2;
