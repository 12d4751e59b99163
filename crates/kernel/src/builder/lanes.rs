//! Operations across the lanes of a wave. Every lane that is read from must be running them too.

use target::MatrixInstruction;

use super::Builder;
use crate::{Cast, Index, Op, Scalar, Val};

impl Builder {
    /// The scalar of the lane whose number differs from this one's in the given bits.
    pub fn shuffle_xor(&self, value: Val, bits: u32) -> Val {
        self.by_words(value, |word| self.effect(Op::ShuffleXor(word, bits), Scalar::I32))
    }

    /// The scalar of the given lane, which is less than the wave's size.
    pub fn shuffle(&self, value: Val, lane: impl Into<Index>) -> Val {
        let lane = self.value_as(lane, Scalar::I32);
        self.by_words(value, |word| self.effect(Op::Shuffle(word, lane), Scalar::I32))
    }

    /// `c + a * b` on the matrix unit, with each lane's share of the operands packed in `I32`s.
    pub fn matrix(&self, instruction: &'static MatrixInstruction, a: Val, b: Val, c: Val) -> Val {
        self.effect(Op::Matrix(instruction, a, b, c), self.ty(c))
    }

    fn by_words(&self, value: Val, exchange: impl Fn(Val) -> Val) -> Val {
        let scalar = self.scalar(value);
        if self.as_constant(value).is_some() {
            value
        } else if scalar.bits() == 64 {
            let words = self.bitcast(value, Scalar::I32.vector(2));
            self.bitcast(self.vector(&[0, 1].map(|lane| exchange(self.extract(words, lane)))), scalar)
        } else {
            let word = self.cast(Cast::Unsigned, self.bitcast(value, scalar.as_integer()), Scalar::I32);
            self.bitcast(self.cast(Cast::Unsigned, exchange(word), scalar.as_integer()), scalar)
        }
    }
}
