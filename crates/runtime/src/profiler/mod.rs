//! Recording when each kernel and copy ran.
//!
//! While a profile is open, each is enqueued between two timed events. A failure here costs the profile a span, and
//! never touches the work. All that is said about a device was read when it was listed.

mod timeline;
mod xspace;

use std::sync::atomic::{AtomicBool, Ordering};

use executable::{Kernel, MemoryKind};
use parking_lot::Mutex;

use self::timeline::{Timeline, timestamp};
use crate::{Device, Error, Result};

static RECORDING: AtomicBool = AtomicBool::new(false);
static TIMELINES: Mutex<Vec<Timeline>> = Mutex::new(Vec::new());

/// Work on a stream.
#[derive(Clone, Copy)]
pub enum Activity<'a> {
    Kernel {
        program: &'a str,
        label: &'a str,
        kernel: &'a Kernel,
        grid: [u32; 3],
    },
    /// All that a custom call enqueues.
    Call {
        program: &'a str,
        label: &'a str,
        target: &'a str,
    },
    /// With its size.
    Copy(Route, u64),
}

/// Where a copy goes.
#[derive(Clone, Copy)]
pub enum Route {
    Upload,
    Download,
    Local,
    Peer,
}

impl Route {
    pub fn new(to: MemoryKind, from: MemoryKind) -> Self {
        match (from, to) {
            (MemoryKind::PinnedHost, MemoryKind::Device) => Self::Upload,
            (MemoryKind::Device, MemoryKind::PinnedHost) => Self::Download,
            _ => Self::Local,
        }
    }
}

/// Enqueues one kernel or copy.
#[inline]
pub fn record<E>(
    device: &Device,
    stream: &hip::Stream,
    activity: Activity,
    enqueue: impl FnOnce() -> std::result::Result<(), E>,
) -> std::result::Result<(), E> {
    if !RECORDING.load(Ordering::Relaxed) {
        return enqueue();
    }
    // A timeline begins before its first span.
    let start = with_timeline(device, |_| {}).and_then(|()| timestamp(stream));
    enqueue()?;
    let kept = start.and_then(|start| {
        let end = timestamp(stream)?;
        with_timeline(device, |timeline| timeline.push(stream, activity, start, end))
    });
    kept.unwrap_or_else(|why| tracing::debug!("a span is missing from the profile: {why}"));
    Ok(())
}

fn with_timeline(device: &Device, work: impl FnOnce(&mut Timeline)) -> hip::Result<()> {
    let mut timelines = TIMELINES.lock();
    if !RECORDING.load(Ordering::Relaxed) {
        return Ok(());
    }
    let index = timelines.iter().position(|timeline| timeline.device.id() == device.id()).unwrap_or(timelines.len());
    if index == timelines.len() {
        timelines.push(Timeline::new(device)?);
    }
    work(&mut timelines[index]);
    Ok(())
}

/// A recording of all devices. A process has one at a time.
pub struct Profile(());

impl Profile {
    pub fn start() -> Result<Self> {
        hip::process::check()?;
        if RECORDING.swap(true, Ordering::Relaxed) {
            return Err(Error::Unfit("a profile is already being recorded".into()));
        }
        Ok(Self(()))
    }

    /// Waits for the work that was recorded, and returns a serialized `XSpace`.
    pub fn stop(self) -> Vec<u8> {
        let mut timelines = Self::close();
        std::mem::forget(self);
        for timeline in &mut timelines {
            timeline.finish();
        }
        timelines.sort_by_key(|timeline| timeline.device.id());
        xspace::encode(&timelines)
    }

    fn close() -> Vec<Timeline> {
        if hip::process::check().is_err() {
            return Vec::new();
        }
        let mut timelines = TIMELINES.lock();
        RECORDING.store(false, Ordering::Relaxed);
        std::mem::take(&mut *timelines)
    }
}

impl Drop for Profile {
    fn drop(&mut self) {
        Self::close();
    }
}
