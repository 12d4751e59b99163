//! A GPU, and the thread's current one.

use std::cell::Cell;
use std::ffi::c_int;
use std::marker::PhantomData;

use crate::library::{call, release};
use crate::{Library, Result, sys};

thread_local! {
    /// The device of the innermost [`Scope`], which spares nested ones the question to HIP.
    static ENTERED: Cell<Option<c_int>> = const { Cell::new(None) };
}

#[derive(Clone, Copy)]
pub struct Device {
    pub(crate) library: &'static Library,
    pub(crate) ordinal: c_int,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Properties {
    /// The marketing name, which unlike GPUs may share.
    pub name: String,
    /// The target ID, such as `gfx90a:sramecc+:xnack-`.
    pub target: String,
    pub memory_bytes: u64,
    /// Compute units or, on RDNA, pairs of them.
    pub multiprocessors: u32,
    pub wave_size: u32,
    pub clock_khz: u32,
    /// Whether HIP calls the GPU an APU, which HIP 6.0 never does.
    pub integrated: bool,
}

impl Device {
    pub fn ordinal(self) -> u32 {
        self.ordinal as u32
    }

    pub fn properties(self) -> Result<Properties> {
        // SAFETY: all zeros is a valid value of the struct, which is as large as HIP's.
        let raw = unsafe {
            let mut raw: sys::DeviceProperties = std::mem::zeroed();
            call!(self.library, hipGetDevicePropertiesR0600(&mut raw, self.ordinal))?;
            raw
        };
        let text = |bytes: &[u8]| {
            String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).trim().to_owned()
        };
        Ok(Properties {
            name: text(&raw.name),
            target: text(&raw.gcnArchName),
            memory_bytes: raw.totalGlobalMem as u64,
            multiprocessors: raw.multiProcessorCount as u32,
            wave_size: raw.warpSize as u32,
            clock_khz: raw.clockRate as u32,
            integrated: raw.integrated != 0,
        })
    }

    /// Makes this the thread's current device until the scope ends. Every call that needs to does so by itself; a
    /// scope around many calls only makes them cheaper. No foreign code may run inside one.
    #[inline]
    pub fn enter(self) -> Result<Scope> {
        let outer = ENTERED.get();
        let mut previous = outer.unwrap_or_default();
        // SAFETY: the only pointer is to a live integer.
        unsafe {
            if outer.is_none() {
                call!(self.library, hipGetDevice(&mut previous))?;
            }
            if previous != self.ordinal {
                call!(self.library, hipSetDevice(self.ordinal))?;
            }
        }
        ENTERED.set(Some(self.ordinal));
        Ok(Scope { device: self, previous, outer, thread: PhantomData })
    }

    /// Runs another library's code with this as the thread's current device, and with no error left from earlier calls.
    /// No scope may be open.
    pub fn lend<T>(self, work: impl FnOnce() -> T) -> Result<T> {
        let mut previous = 0;
        // SAFETY: the only pointer is to a live integer.
        unsafe {
            call!(self.library, hipGetDevice(&mut previous))?;
            call!(self.library, hipSetDevice(self.ordinal))?;
            (self.library.functions.hipGetLastError)();
        }
        let outcome = work();
        // SAFETY: the call takes no pointers.
        release(|| unsafe { call!(self.library, hipSetDevice(previous)) });
        Ok(outcome)
    }

    /// The bytes that no process has allocated.
    pub fn free_bytes(self) -> Result<u64> {
        let _scope = self.enter()?;
        let mut free = 0;
        let mut total = 0;
        // SAFETY: both pointers are to live integers.
        unsafe { call!(self.library, hipMemGetInfo(&mut free, &mut total)) }?;
        Ok(free as u64)
    }

    /// Lets this device reach the memory of `peer`, and tells whether it can.
    pub fn enable_peer_access(self, peer: Device) -> Result<bool> {
        let _scope = self.enter()?;
        let mut can = 0;
        // SAFETY: the pointer is to a live integer.
        unsafe { call!(self.library, hipDeviceCanAccessPeer(&mut can, self.ordinal, peer.ordinal)) }?;
        if can == 0 {
            return Ok(false);
        }
        // SAFETY: the call takes no pointers.
        match unsafe { call!(self.library, hipDeviceEnablePeerAccess(peer.ordinal, 0)) } {
            Err(error) if error.status() != Some(sys::ERROR_PEER_ACCESS_ALREADY_ENABLED) => Err(error),
            _ => Ok(true),
        }
    }

    /// Gives something of this device's back to HIP.
    pub(crate) fn release(self, attempt: impl Fn() -> Result<()>) {
        release(|| self.enter().and_then(|_scope| attempt()));
    }
}

/// Restores the thread's current device when dropped.
#[must_use]
pub struct Scope {
    device: Device,
    previous: c_int,
    outer: Option<c_int>,
    thread: PhantomData<*const ()>,
}

impl Drop for Scope {
    #[inline]
    fn drop(&mut self) {
        ENTERED.set(self.outer);
        if self.previous != self.device.ordinal {
            // SAFETY: the call takes no pointers.
            release(|| unsafe { call!(self.device.library, hipSetDevice(self.previous)) });
        }
    }
}
