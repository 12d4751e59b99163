//! Atomic updates, in any memory.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64};

use crate::decode::UNKNOWN;
use crate::float::{Real, from_bf16, from_f16, maximum_number, minimum_number, to_bf16, to_f16};
use crate::wave::Wave;

/// From the old value and two operands. A 32-bit update ignores the high half of the result.
type Update = fn(u64, u64, u64) -> u64;

#[derive(Clone, Copy)]
pub(super) struct Atomic {
    update: Update,
    pub bytes: usize,
    pub is_float: bool,
    pub is_swap: bool,
    pub is_compare_and_swap: bool,
    /// The rows of the operands. For a compare-and-swap: the new value, then the expected one.
    pub operands: [u16; 2],
    /// The rows that take the old value.
    pub result: Option<u16>,
}

fn singles(a: u64, b: u64, function: impl Fn(f32, f32) -> f32) -> u64 {
    function(f32::from_bits(a as u32), f32::from_bits(b as u32)).to_bits().into()
}

fn doubles(a: u64, b: u64, function: impl Fn(f64, f64) -> f64) -> u64 {
    function(f64::from_bits(a), f64::from_bits(b)).to_bits()
}

fn add_halves(a: u64, b: u64, widen: fn(u32) -> f32, narrow: fn(f32) -> u32) -> u64 {
    let half = |first: u32| narrow(widen((a >> first) as u32) + widen((b >> first) as u32)) << first;
    (half(0) | half(16)).into()
}

fn update(stem: &str, ty: &str) -> Option<Update> {
    Some(match (stem, ty) {
        ("add", "f32") => |old, a, _| singles(old, a, |x, y| x + y),
        ("add", "f64") => |old, a, _| doubles(old, a, |x, y| x + y),
        ("min" | "min_num", "f32") => |old, a, _| singles(old, a, minimum_number),
        ("min" | "min_num", "f64") => |old, a, _| doubles(old, a, minimum_number),
        ("max" | "max_num", "f32") => |old, a, _| singles(old, a, maximum_number),
        ("max" | "max_num", "f64") => |old, a, _| doubles(old, a, maximum_number),
        ("pk_add", "f16") => |old, a, _| add_halves(old, a, from_f16, to_f16),
        ("pk_add", "bf16") => |old, a, _| add_halves(old, a, from_bf16, to_bf16),
        (_, "f16" | "bf16" | "f32" | "f64") => return None,
        ("min", "i32") => |old, a, _| (old as i32).min(a as i32) as u64,
        ("min", "i64") => |old, a, _| (old as i64).min(a as i64) as u64,
        ("max", "i32") => |old, a, _| (old as i32).max(a as i32) as u64,
        ("max", "i64") => |old, a, _| (old as i64).max(a as i64) as u64,
        ("min", _) => |old, a, _| old.min(a),
        ("max", _) => |old, a, _| old.max(a),
        ("add", _) => |old, a, _| old.wrapping_add(a),
        ("sub", _) => |old, a, _| old.wrapping_sub(a),
        ("rsub", _) => |old, a, _| a.wrapping_sub(old),
        ("csub" | "sub_clamp", _) => |old, a, _| old.saturating_sub(a),
        ("cond_sub", _) => |old, a, _| old.checked_sub(a).unwrap_or(old),
        ("inc", _) => |old, limit, _| if old >= limit { 0 } else { old + 1 },
        ("dec", _) => |old, limit, _| if old == 0 || old > limit { limit } else { old - 1 },
        ("and", _) => |old, a, _| old & a,
        ("or", _) => |old, a, _| old | a,
        ("xor", _) => |old, a, _| old ^ a,
        ("mskor", _) => |old, mask, bits| old & !mask | bits,
        ("swap" | "wrxchg" | "storexchg", _) => |_, a, _| a,
        ("cmpswap" | "cmpst" | "cmpstore", _) => |old, new, expected| if old == expected { new } else { old },
        _ => return None,
    })
}

impl Atomic {
    /// From the end of a mnemonic, such as `add_u32` or, before gfx11, `smin_x2`. Both operands start at `row`.
    pub fn parse(name: &str, row: u16, result: Option<u16>) -> Result<Self, String> {
        let (name, bits) = name.strip_suffix("_x2").map_or((name, 32), |name| (name, 64));
        let (stem, ty) = match name.rsplit_once('_') {
            Some((stem, ty)) => (stem, ty.to_owned()),
            None => match name {
                "smin" | "smax" => (&name[1..], format!("i{bits}")),
                "umin" | "umax" | "fmin" | "fmax" => (&name[1..], format!("{}{bits}", &name[..1])),
                _ => (name, format!("u{bits}")),
            },
        };
        let update = update(stem, &ty).ok_or(UNKNOWN)?;
        let bytes = if ty.ends_with("64") { 8 } else { 4 };
        let is_float = ty.contains('f');
        let is_compare_and_swap = stem.starts_with("cmp");
        let is_swap = matches!(stem, "swap" | "wrxchg" | "storexchg");
        Ok(Self { update, bytes, is_float, is_swap, is_compare_and_swap, operands: [row; 2], result })
    }

    /// For global memory, where a second operand follows the first in one run of `registers` registers.
    pub fn in_global_memory(mut self, name: &str, registers: u16, flushes: bool) -> Self {
        self.operands[1] += registers - self.bytes as u16 / 4;
        if flushes && name == "add_f32" {
            self.update = |old, a, _| singles(old, a, |x, y| (x.flushed() + y.flushed()).flushed());
        }
        self
    }

    /// # Safety
    ///
    /// `place` must be aligned, and valid for reads and writes of `self.bytes` bytes.
    pub unsafe fn apply(&self, wave: &mut Wave, lane: usize, place: *mut u8) {
        let words = self.bytes as u16 / 4;
        let read =
            |row: u16| (0..words).fold(0, |value, word| value | u64::from(wave.row(row + word)[lane]) << (32 * word));
        let [a, b] = self.operands.map(read);
        let (Ok(old) | Err(old)) = if self.bytes == 8 {
            // SAFETY: the caller vouches for the place.
            let cell = unsafe { AtomicU64::from_ptr(place.cast()) };
            cell.fetch_update(SeqCst, SeqCst, |old| Some((self.update)(old, a, b)))
        } else {
            // SAFETY: the caller vouches for the place.
            let cell = unsafe { AtomicU32::from_ptr(place.cast()) };
            let old = cell.fetch_update(SeqCst, SeqCst, |old| Some((self.update)(old.into(), a, b) as u32));
            old.map(u64::from).map_err(u64::from)
        };
        if let Some(row) = self.result {
            for word in 0..words {
                wave.row_mut(row + word)[lane] = (old >> (32 * word)) as u32;
            }
        }
    }
}
