//! The host memory behind an allocation. Fresh memory is poisoned, and large blocks cost nothing until touched.

use std::alloc::{self, Layout};
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::FileExt;
use std::ptr;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;

use crate::error::{Result, ensure, error};

pub const PAGE: usize = 4096;

/// A NaN in every floating-point type of 16 bits or more, and far from any index.
static POISON: [[u8; 2]; PAGE / 2] = [0xfff5u16.to_le_bytes(); PAGE / 2];

/// Smaller blocks come from the heap, since a process may have only so many mappings.
const LARGE: usize = 256 << 10;

/// Linux allows 65,530 by default, and the rest of the process fails in worse ways when they run out.
const MAX_MAPPINGS: usize = 50_000;
static MAPPINGS: AtomicUsize = AtomicUsize::new(0);

pub struct Backing {
    start: *mut u8,
    source: Source,
}

enum Source {
    Heap(Layout),
    Mapping(usize),
    /// The caller's own memory.
    Borrowed,
}

// SAFETY: this is plain memory. Ordering accesses to it is the simulated program's duty, as on a GPU.
unsafe impl Send for Backing {}
// SAFETY: as above.
unsafe impl Sync for Backing {}

impl Backing {
    /// `size` bytes of poison, aligned to `alignment`, which is at most a page.
    pub fn poisoned(size: u64, alignment: usize) -> Result<Self> {
        let backing = match size as usize {
            size @ ..LARGE => Self::on_heap(size.max(1), alignment),
            size => Self::mapped(size),
        };
        backing.map_err(|why| error!(OutOfMemory, "the host cannot hold {size} more bytes: {why}"))
    }

    /// # Safety
    /// The memory must stay valid for as long as work that uses it is pending.
    pub unsafe fn borrowed(start: *mut u8) -> Self {
        Self { start, source: Source::Borrowed }
    }

    pub fn start(&self) -> *mut u8 {
        self.start
    }

    fn on_heap(size: usize, alignment: usize) -> io::Result<Self> {
        let layout = Layout::from_size_align(size, alignment).map_err(io::Error::other)?;
        // SAFETY: the size is not zero.
        let start = unsafe { alloc::alloc(layout) };
        if start.is_null() {
            return Err(io::ErrorKind::OutOfMemory.into());
        }
        for offset in (0..size).step_by(PAGE) {
            // SAFETY: both ranges are within their blocks.
            unsafe { start.add(offset).copy_from(POISON.as_ptr().cast(), PAGE.min(size - offset)) };
        }
        Ok(Self { start, source: Source::Heap(layout) })
    }

    /// Tiles the block with private mappings of one file of poison, whose pages the kernel copies when written.
    fn mapped(size: usize) -> io::Result<Self> {
        static FILE: Mutex<Option<File>> = Mutex::new(None);
        let tile = tile_size(size);
        let mut file = FILE.lock();
        let file = match &mut *file {
            Some(file) => file,
            none => none.insert(anonymous_file()?),
        };
        for offset in (file.metadata()?.len()..tile as u64).step_by(PAGE) {
            file.write_all_at(POISON.as_flattened(), offset)?;
        }

        let map = |at: *mut u8, length, protection, flags, file| {
            let flags = flags | libc::MAP_PRIVATE | libc::MAP_NORESERVE;
            // SAFETY: a fixed mapping replaces only a part of the reservation that is made first.
            let start = unsafe { libc::mmap(at.cast(), length, protection, flags, file, 0) };
            if start == libc::MAP_FAILED { Err(io::Error::last_os_error()) } else { Ok(start.cast::<u8>()) }
        };
        let start = map(ptr::null_mut(), size, libc::PROT_NONE, libc::MAP_ANONYMOUS, -1)?;
        let backing = Self { start, source: Source::Mapping(size) };
        if MAPPINGS.fetch_add(size.div_ceil(tile), Ordering::Relaxed) + size.div_ceil(tile) > MAX_MAPPINGS {
            return Err(io::Error::other("the process has too many mappings"));
        }
        for offset in (0..size).step_by(tile) {
            let at = start.wrapping_add(offset);
            let length = tile.min(size - offset);
            map(at, length, libc::PROT_READ | libc::PROT_WRITE, libc::MAP_FIXED, file.as_raw_fd())?;
        }
        Ok(backing)
    }
}

impl Drop for Backing {
    fn drop(&mut self) {
        match self.source {
            // SAFETY: the block is ours, and came from this layout.
            Source::Heap(layout) => unsafe { alloc::dealloc(self.start, layout) },
            Source::Mapping(size) => {
                // SAFETY: the mapping is ours, and has this size.
                unsafe { libc::munmap(self.start.cast(), size) };
                MAPPINGS.fetch_sub(size.div_ceil(tile_size(size)), Ordering::Relaxed);
            }
            Source::Borrowed => {}
        }
    }
}

fn tile_size(size: usize) -> usize {
    (size / 8192).clamp(16 << 20, 128 << 20).min(size).next_multiple_of(PAGE)
}

fn anonymous_file() -> io::Result<File> {
    // SAFETY: the name ends in NUL.
    match unsafe { libc::memfd_create(c"pjrt-rocm-simulator".as_ptr(), libc::MFD_CLOEXEC) } {
        -1 => Err(io::Error::last_os_error()),
        // SAFETY: the descriptor is new, so nothing else owns it.
        descriptor => Ok(unsafe { File::from_raw_fd(descriptor) }),
    }
}

/// Copies memory of the caller that may not be there. The kernel does the reading, so a wild range is an error.
pub fn read_untrusted(address: u64, size: u64) -> Result<Vec<u8>> {
    let failed = |why| error!(OperatingSystem, "the caller's memory cannot be copied: {why}");
    let file = anonymous_file().map_err(failed)?;
    // SAFETY: `write` checks the range itself.
    let written = unsafe { libc::write(file.as_raw_fd(), address as *const _, size as usize) };
    ensure!(u64::try_from(written) == Ok(size), InvalidValue, "the {size} bytes at {address:#x} cannot be read");
    let mut bytes = vec![0; size as usize];
    file.read_exact_at(&mut bytes, 0).map_err(failed)?;
    Ok(bytes)
}
