//! Copies to the host, from it, and between devices.

mod copier;
mod download;
mod nibbles;
mod peers;
mod strides;
mod upload;

pub use copier::{Move, PeerCopier, Place};
pub use download::{Downloader, download};
pub use peers::{PeerPolicy, Peers};
pub use strides::{HostArray, checked_bytes, host_span};
pub use upload::{upload, upload_bytes};

use hip::Address;

use crate::profiler::{self, Activity, Route};
use crate::queue::StreamKind;
use crate::{Device, Result};

/// Copies through pinned memory go in pieces of this size, so that the host's part overlaps the device's.
const CHUNK: u64 = 4 << 20;

/// The offsets and sizes of the pieces of a copy.
fn chunks(size: u64) -> impl Iterator<Item = (u64, u64)> {
    (0..size).step_by(CHUNK as usize).map(move |offset| (offset, CHUNK.min(size - offset)))
}

impl Device {
    /// Enqueues a copy within this device's memory and pinned memory.
    pub(crate) fn copy(&self, to: Address, from: Address, size: u64, route: Route) -> Result<()> {
        self.copy_on(StreamKind::Compute, to, from, size, route)
    }

    pub(crate) fn copy_on(
        &self,
        stream: StreamKind,
        to: Address,
        from: Address,
        size: u64,
        route: Route,
    ) -> Result<()> {
        if size == 0 {
            return Ok(());
        }
        let stream = self.queue_for(stream).stream()?;
        Ok(profiler::record(self, stream, Activity::Copy(route, size), || stream.copy(to, from, size))?)
    }
}
