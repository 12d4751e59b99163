//! Float formats of eight bits or fewer.

use crate::family::Family;
use crate::float::Real;

/// Which codes of a small float format are not numbers.
#[derive(Clone, Copy, PartialEq)]
enum Specials {
    /// The highest exponent holds infinity and the NaNs.
    Ieee,
    /// The highest code of each sign is a NaN.
    HighestIsNan,
    /// The code of -0 is the only NaN.
    NegativeZeroIsNan,
    None,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Minifloat {
    pub bits: u32,
    fraction_bits: u32,
    bias: i32,
    specials: Specials,
}

impl Minifloat {
    pub const E4M3: Self = Self { bits: 8, fraction_bits: 3, bias: 7, specials: Specials::HighestIsNan };
    pub const E5M2: Self = Self { bits: 8, fraction_bits: 2, bias: 15, specials: Specials::Ieee };
    pub const E4M3_FNUZ: Self = Self { bits: 8, fraction_bits: 3, bias: 8, specials: Specials::NegativeZeroIsNan };
    pub const E5M2_FNUZ: Self = Self { bits: 8, fraction_bits: 2, bias: 16, specials: Specials::NegativeZeroIsNan };
    pub const E2M3: Self = Self { bits: 6, fraction_bits: 3, bias: 1, specials: Specials::None };
    pub const E3M2: Self = Self { bits: 6, fraction_bits: 2, bias: 3, specials: Specials::None };
    pub const E2M1: Self = Self { bits: 4, fraction_bits: 1, bias: 1, specials: Specials::None };

    /// The format that a mnemonic calls `fp8`, `bf8` or `fp4`.
    pub fn named(name: &str, family: Family) -> Option<Self> {
        Some(match (name, family == Family::Gfx942) {
            ("fp8", true) => Self::E4M3_FNUZ,
            ("bf8", true) => Self::E5M2_FNUZ,
            ("fp8", false) => Self::E4M3,
            ("bf8", false) => Self::E5M2,
            ("fp4", _) => Self::E2M1,
            _ => return None,
        })
    }

    #[inline(always)]
    fn sign(self) -> u32 {
        1 << (self.bits - 1)
    }

    /// The code of the largest number.
    #[inline(always)]
    fn largest(self) -> u32 {
        match self.specials {
            Specials::Ieee => self.sign() - (1 << self.fraction_bits) - 1,
            Specials::HighestIsNan => self.sign() - 2,
            Specials::NegativeZeroIsNan | Specials::None => self.sign() - 1,
        }
    }

    /// The value of the code in the low bits of a word.
    #[inline(always)]
    pub fn decode(self, code: u32) -> f32 {
        let Self { bits, fraction_bits, bias, specials } = self;
        let sign = code & self.sign();
        let magnitude = code & (self.sign() - 1);
        let normal = f32::from_bits((magnitude << (23 - fraction_bits)) + (((f32::BIAS - bias) as u32) << 23));
        let denormal = magnitude as i32 as f32 * f32::power_of_two(1 - bias - fraction_bits as i32);
        let finite = if magnitude >> fraction_bits == 0 { denormal } else { normal };
        let is_lone_nan = (specials == Specials::NegativeZeroIsNan) & (sign != 0) & (magnitude == 0);
        let is_infinite = (specials == Specials::Ieee) & (magnitude == self.largest() + 1);
        let special = if is_infinite { f32::INFINITY } else { f32::NAN };
        let value = if (magnitude > self.largest()) | is_lone_nan { special } else { finite };
        f32::from_bits(value.to_bits() | sign << (32 - bits))
    }

    /// The code nearest to a value or, given random bits, one of its neighbours. `saturate` keeps finite values finite.
    pub fn encode(self, value: f32, random: Option<u32>, saturate: bool) -> u32 {
        let exponent = (value.exponent() - f32::BIAS).max(1 - self.bias);
        let units = f64::from(value.abs()) * f64::power_of_two(self.fraction_bits as i32 - exponent);
        let rounded = match random {
            Some(random) => (units + f64::from(random) * f64::power_of_two(-32)).floor(),
            None => units.round_ties_even(),
        };
        let code = (((exponent - 1 + self.bias) as u32) << self.fraction_bits).saturating_add(rounded as u32);
        let overflows = !value.is_finite() || code > self.largest();
        let saturates = self.specials == Specials::None || saturate && value.is_finite();
        let sign = if value.is_negative() { self.sign() } else { 0 };
        match self.specials {
            Specials::NegativeZeroIsNan if code == 0 => 0,
            _ if !overflows => sign | code,
            _ if saturates => sign | self.largest(),
            Specials::NegativeZeroIsNan => self.sign(),
            Specials::Ieee if !value.is_nan() => sign | (self.largest() + 1),
            _ => sign | (self.sign() - 1),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn minifloats_round_trip_and_have_the_published_ranges() {
        let formats = [
            (Minifloat::E4M3, 448.0, -9),
            (Minifloat::E5M2, 57344.0, -16),
            (Minifloat::E4M3_FNUZ, 240.0, -10),
            (Minifloat::E5M2_FNUZ, 57344.0, -17),
            (Minifloat::E2M3, 7.5, -3),
            (Minifloat::E3M2, 28.0, -4),
            (Minifloat::E2M1, 6.0, -1),
        ];
        for (format, largest, smallest) in formats {
            assert_eq!(format.decode(format.encode(1e30, None, true)), largest);
            assert_eq!(format.decode(1), f32::power_of_two(smallest));
            for code in (0..1 << format.bits).filter(|&code| !format.decode(code).is_nan()) {
                assert_eq!(format.encode(format.decode(code), None, false), code);
            }
        }
    }
}
