//! The PJRT C API, version 0.115 with its extensions, and the protocol buffers that cross it.

/// The output of `make bindings`.
#[allow(non_camel_case_types, non_snake_case, non_upper_case_globals, clippy::undocumented_unsafe_blocks)]
mod bindings;
pub mod cross_host;
pub mod proto;

pub use bindings::*;
