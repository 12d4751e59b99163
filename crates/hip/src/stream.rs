//! Streams, the work that goes on them, and events.

use std::time::{Duration, Instant};
use std::{hint, ptr, thread};

use smallvec::SmallVec;

use crate::library::call;
use crate::{Address, Device, Function, Result, sys};

/// How long a wait for an event spins with no system call, which would slow each iteration of a loop that the host decides.
const SPIN: Duration = Duration::from_micros(100);
/// How long it yields between queries. The shortest nap lasts about 60 microseconds, which is little only beside this.
const YIELD: Duration = Duration::from_millis(2);
/// After that it naps for this part of the time that it has waited.
const NAP_FRACTION: u32 = 128;
const MAX_NAP: Duration = Duration::from_millis(1);

/// A stream that does not synchronise with the null stream.
pub struct Stream {
    device: Device,
    handle: sys::Handle,
}

// SAFETY: HIP's handles may be used from any thread.
unsafe impl Send for Stream {}
// SAFETY: as above.
unsafe impl Sync for Stream {}

impl Stream {
    pub fn new(device: Device) -> Result<Self> {
        let _scope = device.enter()?;
        let mut handle = ptr::null_mut();
        // SAFETY: the pointer is to a live handle.
        unsafe { call!(device.library, hipStreamCreateWithFlags(&mut handle, sys::STREAM_NON_BLOCKING)) }?;
        Ok(Self { device, handle })
    }

    pub fn device(&self) -> Device {
        self.device
    }

    /// The `hipStream_t`, for other libraries.
    pub fn raw(&self) -> usize {
        self.handle.expose_provenance()
    }

    /// Launches `grid` workgroups of `threads` threads, of a kernel whose parameters are these pointers.
    #[inline]
    pub fn launch(&self, function: Function, grid: [u32; 3], threads: u32, arguments: &mut [Address]) -> Result<()> {
        self.launch_with_lds(function, grid, threads, 0, arguments)
    }

    /// The same, with dynamic LDS, for a kernel whose parameters are each the first bytes of one of these words.
    #[inline]
    pub fn launch_with_lds<Word>(
        &self,
        function: Function,
        [x, y, z]: [u32; 3],
        threads: u32,
        lds_bytes: u32,
        arguments: &mut [Word],
    ) -> Result<()> {
        let _scope = self.device.enter()?;
        let mut parameters: SmallVec<[sys::Handle; 32]> =
            arguments.iter_mut().map(|a| ptr::from_mut(a).cast()).collect();
        let parameters = parameters.as_mut_ptr();
        let extra = ptr::null_mut();
        // SAFETY: each parameter points at a live word, which HIP copies before it returns.
        unsafe {
            call!(
                self.device.library,
                hipModuleLaunchKernel(function.0, x, y, z, threads, 1, 1, lds_bytes, self.handle, parameters, extra)
            )
        }
    }

    /// Copies between this device's memory and pinned host memory, or within either.
    pub fn copy(&self, to: Address, from: Address, size: u64) -> Result<()> {
        let _scope = self.device.enter()?;
        let to = to.handle();
        let from = from.handle();
        let size = size as usize;
        // SAFETY: addresses come only from HIP's allocations.
        unsafe { call!(self.device.library, hipMemcpyAsync(to, from, size, sys::MEMCPY_DEFAULT, self.handle)) }
    }

    pub fn copy_between(&self, to: (Device, Address), from: (Device, Address), size: u64) -> Result<()> {
        let _scope = self.device.enter()?;
        // SAFETY: addresses come only from HIP's allocations.
        unsafe {
            call!(
                self.device.library,
                hipMemcpyPeerAsync(
                    to.1.handle(),
                    to.0.ordinal,
                    from.1.handle(),
                    from.0.ordinal,
                    size as usize,
                    self.handle
                )
            )
        }
    }

    pub fn zero(&self, to: Address, size: u64) -> Result<()> {
        let _scope = self.device.enter()?;
        // SAFETY: addresses come only from HIP's allocations.
        unsafe { call!(self.device.library, hipMemsetD8Async(to.handle(), 0, size as usize, self.handle)) }
    }

    /// Makes `event`, which is of this device, stand for the work so far.
    pub fn record(&self, event: &Event) -> Result<()> {
        self.as_foreign().record(event)
    }

    /// Makes later work wait for what `event`, of any device, stands for now.
    pub fn wait(&self, event: &Event) -> Result<()> {
        self.as_foreign().wait(self.device, event)
    }

    pub fn synchronize(&self) -> Result<()> {
        let _scope = self.device.enter()?;
        // SAFETY: the handle is live.
        unsafe { call!(self.device.library, hipStreamSynchronize(self.handle)) }
    }

    fn as_foreign(&self) -> ForeignStream {
        ForeignStream(self.handle)
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: the handle is ours, and is not used again.
        self.device.release(|| unsafe { call!(self.device.library, hipStreamDestroy(self.handle)) });
    }
}

/// A stream that belongs to another library.
#[derive(Clone, Copy)]
pub struct ForeignStream(sys::Handle);

impl ForeignStream {
    /// # Safety
    /// This must be a `hipStream_t` that stays alive for as long as the value is used.
    pub unsafe fn from_raw(stream: usize) -> Self {
        Self(ptr::with_exposed_provenance_mut(stream))
    }

    pub fn record(self, event: &Event) -> Result<()> {
        let _scope = event.device.enter()?;
        // SAFETY: both handles are live.
        unsafe { call!(event.device.library, hipEventRecord(event.handle, self.0)) }
    }

    pub fn wait(self, device: Device, event: &Event) -> Result<()> {
        let _scope = device.enter()?;
        // SAFETY: both handles are live.
        unsafe { call!(device.library, hipStreamWaitEvent(self.0, event.handle, 0)) }
    }
}

pub struct Event {
    device: Device,
    handle: sys::Handle,
}

// SAFETY: HIP's handles may be used from any thread.
unsafe impl Send for Event {}
// SAFETY: as above.
unsafe impl Sync for Event {}

impl Event {
    pub fn new(device: Device) -> Result<Self> {
        Self::with_flags(device, sys::EVENT_DISABLE_TIMING)
    }

    /// An event that also keeps the time, at a cost.
    pub fn timed(device: Device) -> Result<Self> {
        Self::with_flags(device, sys::EVENT_DEFAULT)
    }

    fn with_flags(device: Device, flags: u32) -> Result<Self> {
        let _scope = device.enter()?;
        let mut handle = ptr::null_mut();
        // SAFETY: the pointer is to a live handle.
        unsafe { call!(device.library, hipEventCreateWithFlags(&mut handle, flags)) }?;
        Ok(Self { device, handle })
    }

    /// Whether the work that this stands for is over. The question is the same whichever device is current.
    pub fn has_passed(&self) -> Result<bool> {
        // SAFETY: the handle is live.
        match unsafe { call!(self.device.library, hipEventQuery(self.handle)) } {
            Err(error) if error.status() == Some(sys::ERROR_NOT_READY) => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }

    /// Waits by polling. HIP's own wait keeps a core busy and holds the event's lock, which would block every thread
    /// that asks about the event or has a stream wait for it.
    pub fn synchronize(&self) -> Result<()> {
        let _scope = self.device.enter()?;
        let start = Instant::now();
        while !self.has_passed()? {
            let waited = start.elapsed();
            if waited < SPIN {
                hint::spin_loop();
            } else if waited < YIELD {
                thread::yield_now();
            } else {
                thread::sleep(MAX_NAP.min(waited / NAP_FRACTION));
            }
        }
        // This returns at once. It is what shows the wait to tracers of HIP, and to the simulator's `host_waits`.
        // SAFETY: the handle is live.
        unsafe { call!(self.device.library, hipEventSynchronize(self.handle)) }
    }

    /// The time between two timed events of one device that have both passed, or zero if `start` is the later.
    pub fn since(&self, start: &Event) -> Result<Duration> {
        let _scope = self.device.enter()?;
        let mut milliseconds = 0.0;
        // SAFETY: the handles and the pointer are live.
        unsafe { call!(self.device.library, hipEventElapsedTime(&mut milliseconds, start.handle, self.handle)) }?;
        Ok(Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3).unwrap_or_default())
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the handle is ours, and is not used again.
        self.device.release(|| unsafe { call!(self.device.library, hipEventDestroy(self.handle)) });
    }
}
