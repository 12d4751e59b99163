//! Copies to the host. They have a stream and a thread of their own, and join the line only once their buffer is
//! ready, so that none waits for work that it does not depend on.

use std::collections::VecDeque;
use std::sync::Arc;

use executable::{Array, MemoryKind};
use hip::process::delay_exit;
use hip::{Address, persist};
use parking_lot::{Condvar, Mutex, MutexGuard};

use super::strides::{Reader, dense_strides};
use super::{CHUNK, HostArray, chunks, nibbles};
use crate::contents::{Contents, Storage};
use crate::error::require;
use crate::fence::Fence;
use crate::memory::Staging;
use crate::profiler::{self, Activity, Route};
use crate::queue::LazyStream;
use crate::watcher::Urgency;
use crate::{Buffer, Device, Event, Promise, Result, background};

pub struct Downloader {
    stream: LazyStream,
    line: Mutex<Line>,
    wake: Condvar,
}

#[derive(Default)]
struct Line {
    jobs: VecDeque<(Job, Promise)>,
    has_thread: bool,
}

struct Job {
    device: Device,
    array: Array,
    storage: Arc<Storage>,
    layout: Option<Vec<usize>>,
    to: Box<dyn AsMut<[u8]> + Send>,
}

pub fn download(
    buffer: &Buffer,
    contents: Arc<Contents>,
    layout: Option<Vec<usize>>,
    mut to: Box<dyn AsMut<[u8]> + Send>,
) -> Result<Event> {
    let device = buffer.device().clone();
    let array = buffer.array().clone();
    let room = (*to).as_mut().len() as u64;
    require!(room >= array.ty.bytes(), "an array of {} does not fit in {room} bytes", array.ty);
    dense_strides(&array.ty, layout.as_deref())?;

    let (promise, event) = Event::pending();
    let downloader = Arc::clone(device.downloader());
    let enqueued = contents.producer().map_or_else(Event::ready, |run| run.enqueued().clone());
    enqueued.on_ready(move |outcome| {
        let mut ready = Fence::default();
        let job = match outcome.and_then(|()| contents.pin(&mut ready)) {
            Ok(storage) => Job { device, array, storage, layout, to },
            Err(error) => return promise.settle(Err(error)),
        };
        drop(contents);
        ready.event(Urgency::Urgent).on_ready(move |outcome| match outcome {
            Ok(()) => downloader.push(job, promise),
            failure => promise.settle(failure),
        });
    });
    Ok(event)
}

impl Downloader {
    pub fn new(device: hip::Device) -> Self {
        Self { stream: LazyStream::new(device), line: Mutex::default(), wake: Condvar::new() }
    }

    fn push(self: &Arc<Self>, job: Job, promise: Promise) {
        let mut line = self.line.lock();
        if !line.has_thread && background::spawn("download", self, Self::work).is_err() {
            drop(line);
            return promise.settle(self.perform(job));
        }
        line.has_thread = true;
        line.jobs.push_back((job, promise));
        drop(line);
        self.wake.notify_one();
    }

    fn work(&self) {
        let mut line = self.line.lock();
        loop {
            if line.jobs.is_empty() {
                self.wake.wait_for(&mut line, background::LINGER);
            }
            let Some((job, promise)) = line.jobs.pop_front() else {
                line.has_thread = false;
                return;
            };
            // At exit the promise is dropped, which fails it.
            let _ = MutexGuard::unlocked(&mut line, || delay_exit(|| promise.settle(self.perform(job))));
        }
    }

    /// Consumes the job, so that the buffer's memory is free to be donated by the time that anybody hears of the end.
    fn perform(&self, mut job: Job) -> Result<()> {
        let Array { ty, layout, .. } = &job.array;
        let to = &mut (*job.to).as_mut()[..ty.bytes() as usize];
        if to.is_empty() {
            return Ok(());
        }
        let copy = |to: &mut [u8]| match job.storage.memory() {
            MemoryKind::Device => self.fetch(&job.device, job.storage.address(), to),
            MemoryKind::PinnedHost => {
                let from = std::ptr::with_exposed_provenance(job.storage.address().raw());
                // SAFETY: this is host memory of the array's size, which is ready and which nobody writes while the
                // job holds it.
                to.copy_from_slice(unsafe { std::slice::from_raw_parts(from, to.len()) });
                Ok(())
            }
        };
        let fetch = |to: &mut [u8]| {
            copy(&mut to[..job.array.bytes() as usize])?;
            if job.array.is_packed {
                nibbles::unpack(to);
            }
            Ok(())
        };
        let strides = dense_strides(ty, layout.as_deref())?;
        if strides == dense_strides(ty, job.layout.as_deref())? {
            return fetch(to);
        }
        let mut bytes = vec![0; to.len()];
        fetch(&mut bytes)?;
        Reader::new(ty, HostArray { bytes: &bytes, strides: Some(&strides) }, job.layout.as_deref())?.read(0, to);
        Ok(())
    }

    /// The device fills one piece while the host empties the one before.
    fn fetch(&self, device: &Device, from: Address, to: &mut [u8]) -> Result<()> {
        let empty = |filled: Option<(Staging, &mut [u8])>| {
            if let Some((mut staging, to)) = filled {
                to.copy_from_slice(staging.bytes());
                staging.free_unused();
            }
        };
        let mut filled = None;
        for ((offset, size), to) in chunks(to.len() as u64).zip(to.chunks_mut(CHUNK as usize)) {
            let staging = Staging::new(device.staging(), size)?;
            // JAX never asks twice for an array that it has failed to read, so a failure is not final. One that the
            // wait reports may be the copy's, so both are repeated.
            persist(|| {
                let stream = self.stream.get()?;
                let copy = || stream.copy(staging.address(), from.offset(offset), size);
                profiler::record(device, stream, Activity::Copy(Route::Download, size), copy)?;
                empty(filled.take());
                stream.synchronize()
            })?;
            filled = Some((staging, to));
        }
        empty(filled);
        Ok(())
    }
}
