//! Devices, memory, events and the executor.
//!
//! Each device has one `Queue`, a stream whose progress is a rising number. Kernels, uploads and copies between
//! devices all go on it or are waited for by it, so device memory that is freed can be handed out again at once, and
//! the last use of anything is no later than the queue's end at the time that it is dropped. No lock is held while a
//! program's steps are enqueued, or while a frontend's callback runs.
//!
//! Work that would keep its caller waiting is enqueued by another thread: see [`pending`].

mod background;
mod buffer;
mod calls;
mod cluster;
mod contents;
mod device;
mod error;
mod event;
mod fence;
mod loaded;
mod memory;
mod pending;
mod platform;
mod profiler;
mod program;
mod queue;
mod run;
mod timing;
mod transfer;
mod watcher;

pub use buffer::Buffer;
pub use cluster::{Cluster, GlobalDevice, Membership, Placement, Store};
pub use device::Device;
pub use error::{Error, Result};
pub use event::{Event, Promise};
pub use memory::MemoryStats;
pub use platform::{Options, Runtime, Skipped};
pub use profiler::Profile;
pub use program::{Compiler, Program};
pub use run::{HostChannels, Outcome, RunOptions, Share};
pub use timing::time;
pub use transfer::{HostArray, host_span};
