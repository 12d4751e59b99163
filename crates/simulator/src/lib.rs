//! Simulated AMD GPUs behind HIP's C ABI.
//!
//! This crate is the host side: devices, memory, streams and the loader. The `isa` crate executes the machine code.
//! It knows nothing of the plugin and shares no table with the compiler. Where HIP leaves room, it takes the choice
//! that is most likely to expose a mistake of its caller.

mod api;
mod config;
mod device;
mod error;
mod event;
mod handles;
mod launch;
mod machine;
mod memory;
mod module;
mod process;
mod products;
mod release;
mod stream;
mod transfer;
