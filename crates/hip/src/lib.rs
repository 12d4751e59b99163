//! The HIP library behind safe types.
//!
//! Each call is judged by its return value alone, runs with its own device current, and leaves the thread's current
//! device and last error as a bystander would wish. What the GPU does to memory is outside Rust's model: an
//! [`Address`] is only a number here, and it is for the caller to keep memory alive while a stream uses it.

mod device;
mod error;
mod exports;
mod library;
mod memory;
mod module;
pub mod process;
mod search;
mod stream;
pub mod sys;
mod version;

pub use device::{Device, Properties, Scope};
pub use error::{Error, Result, persist};
pub use exports::missing_function;
pub use library::Library;
pub use memory::{Address, Memory, Space};
pub use module::{Function, Module};
pub use search::Search;
pub use stream::{Event, ForeignStream, Stream};
pub use version::Version;
