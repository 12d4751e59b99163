//! Moves data between vector registers and memory.

use std::fmt;

use super::atomic::Atomic;
use crate::bits::lanes_of;
use crate::decode::UNKNOWN;
use crate::fault::FaultKind;
use crate::registers::Row;
use crate::simd::vectorized;
use crate::wave::{Step, Stop, Wave};

/// How much a load or a store moves for each lane, and which part of the registers.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub bytes: usize,
    is_signed: bool,
    /// For a `d16` form, the first bit of the half that it uses.
    half: Option<u32>,
    /// Whether it goes past the nearest cache, as atomic and volatile accesses do.
    pub is_coherent: bool,
}

impl Shape {
    pub fn plain(bytes: usize) -> Self {
        Self { bytes, is_signed: false, half: None, is_coherent: false }
    }

    /// From the end of a mnemonic, such as `dwordx2`, `ubyte_d16_hi` or `d16_hi_u8`.
    pub fn parse(name: &str) -> Result<Self, String> {
        let mut shape = Self::plain(0);
        for word in name.split('_') {
            shape.is_signed |= matches!(word, "sbyte" | "sshort" | "i8" | "i16");
            match word {
                "d16" => shape.half = Some(0),
                "hi" => shape.half = Some(16),
                "byte" | "ubyte" | "sbyte" | "b8" | "u8" | "i8" => shape.bytes = 1,
                "short" | "ushort" | "sshort" | "b16" | "u16" | "i16" => shape.bytes = 2,
                "dword" | "b32" => shape.bytes = 4,
                "dwordx2" | "b64" => shape.bytes = 8,
                "dwordx3" | "b96" => shape.bytes = 12,
                "dwordx4" | "b128" => shape.bytes = 16,
                "dwordx8" | "b256" => shape.bytes = 32,
                "dwordx16" | "b512" => shape.bytes = 64,
                _ => return Err(UNKNOWN.into()),
            }
        }
        if shape.bytes == 0 { Err(UNKNOWN.into()) } else { Ok(shape) }
    }

    /// What a register that held `old` holds after a load of up to a word.
    #[inline(always)]
    pub fn loaded(self, old: u32, bits: u32) -> u32 {
        let unused = 32 - 8 * self.bytes.min(4) as u32;
        let value = if self.is_signed { ((bits << unused) as i32 >> unused) as u32 } else { bits };
        self.half.map_or(value, |first| old & !(0xffff << first) | (value & 0xffff) << first)
    }
}

/// What an access does to its bytes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Read,
    Write,
    Update,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Read => "a read",
            Self::Write => "a write",
            Self::Update => "an atomic update",
        })
    }
}

#[derive(Clone, Copy)]
pub(super) enum Transfer {
    Load { row: u16, shape: Shape },
    Store { row: u16, shape: Shape },
    Atomic(Atomic),
}

/// Where each lane's bytes are on the host.
pub(super) enum Places<'a> {
    /// Every lane of the wave takes part, and each one's bytes follow the last one's.
    Run(*mut u8),
    Scattered {
        pointers: &'a [*mut u8; 64],
        lanes: u64,
    },
}

impl Places<'_> {
    /// Where a lane's `bytes` bytes are.
    #[inline(always)]
    pub fn of(&self, lane: usize, bytes: usize) -> *mut u8 {
        match self {
            Self::Run(first) => first.wrapping_add(lane * bytes),
            Self::Scattered { pointers, .. } => pointers[lane],
        }
    }
}

impl Transfer {
    #[inline(always)]
    pub fn bytes(&self) -> usize {
        match self {
            Self::Load { shape, .. } | Self::Store { shape, .. } => shape.bytes,
            Self::Atomic(atomic) => atomic.bytes,
        }
    }

    pub fn reads(&self) -> bool {
        !matches!(self, Self::Store { .. })
    }

    pub fn writes(&self) -> bool {
        !matches!(self, Self::Load { .. })
    }

    /// Such as "a write of 4 bytes".
    pub fn describe(&self) -> String {
        let kind = match self {
            Self::Load { .. } => Kind::Read,
            Self::Store { .. } => Kind::Write,
            Self::Atomic(_) => Kind::Update,
        };
        format!("{kind} of {} bytes", self.bytes())
    }

    /// One word of a load or a store of several.
    pub fn word(&self, index: u16) -> Self {
        match *self {
            Self::Load { row, shape } => Self::Load { row: row + index, shape: Shape { bytes: 4, ..shape } },
            Self::Store { row, shape } => Self::Store { row: row + index, shape: Shape { bytes: 4, ..shape } },
            atomic => atomic,
        }
    }

    /// The byte that a store would write at `index` for a lane.
    pub fn stored_byte(&self, wave: &Wave, lane: usize, index: usize) -> Option<u8> {
        let Self::Store { row, shape } = self else { return None };
        Some((wave.row(row + index as u16 / 4)[lane] >> shape.half.unwrap_or(0)).to_le_bytes()[index % 4])
    }

    /// Gives some lanes the zeros that a buffer returns when it is read out of range.
    pub fn read_zeros(&self, wave: &mut Wave, lanes: u64) {
        let (row, shape) = match *self {
            Self::Load { row, shape } => (row, shape),
            Self::Atomic(Atomic { result: Some(row), bytes, .. }) => (row, Shape::plain(bytes)),
            _ => return,
        };
        for row in &mut wave.rows[row.into()..][..shape.bytes.div_ceil(4)] {
            for lane in lanes_of(lanes) {
                row[lane] = shape.loaded(row[lane], 0);
            }
        }
    }

    /// # Safety
    ///
    /// Each place must be valid for `self.bytes()` bytes, and writable if this transfer writes.
    #[inline(always)]
    pub unsafe fn apply(&self, wave: &mut Wave, places: &Places) -> Step {
        let Self::Atomic(atomic) = self else {
            copy(&Copying(self, places), wave);
            return Ok(());
        };
        let lanes = if let Places::Scattered { lanes, .. } = places { *lanes } else { wave.all_lanes };
        for lane in lanes_of(lanes) {
            let pointer = places.of(lane, atomic.bytes);
            if pointer.addr() & (atomic.bytes - 1) != 0 {
                return Err(Stop::fault(
                    FaultKind::IllegalAccess,
                    lane,
                    self.describe() + " is not aligned to its size",
                ));
            }
            // SAFETY: the caller vouches for the place, and it is aligned.
            unsafe { atomic.apply(wave, lane, pointer) };
        }
        Ok(())
    }
}

/// A load or a store with places that are valid for it. Only `Transfer::apply` makes one.
struct Copying<'a>(&'a Transfer, &'a Places<'a>);

vectorized! {
    fn copy(copying: &Copying, wave: &mut Wave) {
        let Copying(transfer, places) = *copying;
        let (Transfer::Load { row, shape } | Transfer::Store { row, shape }) = *transfer else { return };
        let halves = wave.halves();
        let rows = &mut wave.rows[row.into()..];
        let is_store = transfer.writes();
        // SAFETY: a `Copying` has valid places, and each arm moves `shape.bytes` bytes.
        unsafe {
            match shape.bytes {
                1 => copy_units::<u8, 1>(rows, shape, places, halves, is_store),
                2 => copy_units::<u16, 1>(rows, shape, places, halves, is_store),
                4 => copy_units::<u32, 1>(rows, shape, places, halves, is_store),
                8 => copy_units::<u32, 2>(rows, shape, places, halves, is_store),
                12 => copy_units::<u32, 3>(rows, shape, places, halves, is_store),
                _ => copy_units::<u32, 4>(rows, shape, places, halves, is_store),
            }
        }
    }
}

/// What one register moves for one lane.
trait Unit: Copy + Default + Into<u32> {
    fn truncate(word: u32) -> Self;

    #[inline(always)]
    fn load(self, old: u32, shape: Shape) -> u32 {
        if size_of::<Self>() == 4 { self.into() } else { shape.loaded(old, self.into()) }
    }

    #[inline(always)]
    fn store(word: u32, shape: Shape) -> Self {
        Self::truncate(if size_of::<Self>() == 4 { word } else { word >> shape.half.unwrap_or(0) })
    }
}

macro_rules! units {
    ($($unit:ty),*) => {$(
        impl Unit for $unit {
            #[inline(always)]
            fn truncate(word: u32) -> Self {
                word as Self
            }
        }
    )*};
}
units!(u8, u16, u32);

/// # Safety
///
/// Each place must be valid for `N` units, in a wave of `halves` times 32 lanes.
#[inline(always)]
unsafe fn copy_units<T: Unit, const N: usize>(
    rows: &mut [Row],
    shape: Shape,
    places: &Places,
    halves: usize,
    is_store: bool,
) {
    let rows: &mut [Row; N] = rows.first_chunk_mut().expect("an operand's registers exist");
    let store = |rows: &[Row; N], lane: usize| {
        let mut units = [T::default(); N];
        for unit in 0..N {
            units[unit] = T::store(rows[unit][lane], shape);
        }
        units
    };
    let load = |rows: &mut [Row; N], lane: usize, units: [T; N]| {
        for unit in 0..N {
            rows[unit][lane] = units[unit].load(rows[unit][lane], shape);
        }
    };
    match places {
        Places::Run(first) => {
            for half in 0..halves {
                let place = first.cast::<[[T; N]; 32]>().wrapping_add(half);
                if is_store {
                    let mut block = [[T::default(); N]; 32];
                    for (lane, units) in block.iter_mut().enumerate() {
                        *units = store(rows, 32 * half + lane);
                    }
                    // SAFETY: the caller vouches for the places of these 32 lanes.
                    unsafe { place.write_unaligned(block) };
                } else {
                    // SAFETY: as above.
                    let block = unsafe { place.read_unaligned() };
                    for (lane, units) in block.iter().enumerate() {
                        load(rows, 32 * half + lane, *units);
                    }
                }
            }
        }
        Places::Scattered { pointers, lanes } if is_store => {
            for lane in lanes_of(*lanes) {
                // SAFETY: the caller vouches for the place.
                unsafe { pointers[lane].cast::<[T; N]>().write_unaligned(store(rows, lane)) };
            }
        }
        Places::Scattered { pointers, lanes } => {
            for lane in lanes_of(*lanes) {
                // SAFETY: as above.
                load(rows, lane, unsafe { pointers[lane].cast::<[T; N]>().read_unaligned() });
            }
        }
    }
}
