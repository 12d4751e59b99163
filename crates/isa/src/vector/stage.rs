//! Passes over rows that convert an operation's sources before it runs, and its result afterwards.

use super::operand::{Origin, Place};
use crate::bits::join_words;
use crate::registers::{Half, Pair};
use crate::simd::vectorized;
use crate::wave::Wave;

pub(super) type Stage = Box<dyn Fn(&mut Wave) + Send + Sync>;

/// A function of one word.
pub(super) trait WordFunction: Fn(u32) -> u32 + Send + Sync + 'static {}
impl<F: Fn(u32) -> u32 + Send + Sync + 'static> WordFunction for F {}

#[inline(always)]
fn mapped(words: &Half, function: &impl WordFunction) -> Half {
    let mut results = [0; 32];
    for (result, word) in results.iter_mut().zip(words) {
        *result = function(*word);
    }
    results
}

/// Writes the active lanes of half a row, but for the bits that are `kept`.
#[inline(always)]
pub(super) fn merge(half: &mut Half, new: &Half, kept: u32, active: u32) {
    for lane in 0..32 {
        let written = (active >> lane & 1).wrapping_neg() & !kept;
        half[lane] = half[lane] & !written | new[lane] & written;
    }
}

vectorized! {
    /// Fills a row with a function of one of a value's words.
    pub(super) fn map[F: WordFunction](from: Origin, word: u16, to: u16, function: F) -> Stage {
        match from {
            Origin::Rows(first) => Box::new(move |wave| {
                for half in 0..wave.halves() {
                    *wave.half_mut(to, half) = mapped(wave.half(first + word, half), &function);
                }
            }),
            Origin::Uniform(uniform) => {
                Box::new(move |wave| *wave.row_mut(to) = [function((uniform.read(wave) >> (32 * word)) as u32); 64])
            }
        }
    }
}

vectorized! {
    /// Writes a function of a row to the active lanes of a register, but for the bits that are `kept`.
    pub(super) fn store[F: WordFunction](from: u16, to: Place, kept: u32, function: F) -> Stage {
        match to {
            Place::Rows(row) => Box::new(move |wave| {
                for half in 0..wave.halves() {
                    let words = mapped(wave.half(from, half), &function);
                    let active = wave.exec() >> (32 * half);
                    merge(wave.half_mut(row, half), &words, kept, active as u32);
                }
            }),
            Place::Scalar(register) => Box::new(move |wave| wave.set_word(register, function(wave.row(from)[0]))),
        }
    }
}

/// Changes the f64 in two rows.
pub(super) fn update_doubles(first: u16, function: impl Fn(f64) -> f64 + Send + Sync + 'static) -> Stage {
    Box::new(move |wave| {
        let [low, high]: &mut Pair = wave.pair_mut(first);
        for (low, high) in low.iter_mut().zip(high) {
            let bits = function(f64::from_bits(join_words(*low, *high))).to_bits();
            (*low, *high) = (bits as u32, (bits >> 32) as u32);
        }
    })
}
