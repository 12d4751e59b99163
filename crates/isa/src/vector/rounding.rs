//! The directed rounding modes, as a correction to a result that was rounded to nearest.

use super::operation::{Outcome, Type, Words};
use crate::bits::join_words;
use crate::float::{Real, from_f16, to_f16};
use crate::registers::Pair;

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Up,
    Down,
    TowardZero,
}

/// Rounds every lane of a result as MODE says.
pub(super) fn direct(results: &mut Pair, errors: &Pair, ty: Type, mode: u32, is_sum: bool) {
    for lane in 0..64 {
        let [nearest, error] =
            [&*results, errors].map(|[low, high]| Words { low: low[lane], high: high[lane], flag: false });
        Words { low: results[0][lane], high: results[1][lane], .. } = directed(ty, mode, nearest, error, is_sum);
    }
}

/// `error` has the sign of the exact result less `nearest`; for a sum that is exactly zero, it
/// is the zero that rounding down gives.
fn directed(ty: Type, mode: u32, nearest: Words, error: Words, is_sum: bool) -> Words {
    let direction = match if ty == Type::F32 { mode & 3 } else { mode >> 2 & 3 } {
        1 => Direction::Up,
        2 => Direction::Down,
        3 => Direction::TowardZero,
        _ => return nearest,
    };
    if ty == Type::F64 {
        let [nearest, error] = [nearest, error].map(|x| f64::from_bits(join_words(x.low, x.high)));
        return direction.round(nearest, error, is_sum, Real::next_up).words();
    }
    let [nearest, error] = [nearest, error].map(|x| f32::from_bits(x.low));
    if ty == Type::F32 {
        return direction.round(nearest, error, is_sum, Real::next_up).words();
    }
    let narrow = from_f16(to_f16(nearest));
    direction.round(narrow, if narrow == nearest { error } else { nearest - narrow }, is_sum, next_f16_up).words()
}

impl Direction {
    fn round<T: Real>(self, nearest: T, error: T, is_sum: bool, next_up: fn(T) -> T) -> T {
        let is_up = self == Self::Up || self == Self::TowardZero && nearest.is_negative();
        match is_up {
            true if error > T::ZERO => next_up(nearest),
            false if error < T::ZERO => -next_up(-nearest),
            _ if self == Self::Down && is_sum && nearest == T::ZERO && error == T::ZERO => error,
            _ => nearest,
        }
    }
}

fn next_f16_up(value: f32) -> f32 {
    from_f16(match to_f16(value) {
        0x8000 => 1,
        negative @ 0x8001.. => negative - 1,
        positive => positive + 1,
    })
}
