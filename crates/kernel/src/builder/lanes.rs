//! Operations across the lanes of a wave. Every lane that is read from must be running them too.

use target::MatrixInstruction;

use super::Builder;
use crate::{Binary, Cast, Index, Op, Scalar, Stmt, Val};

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

    /// The number of this thread's wave in its workgroup, in a form that is known to be the same in all its lanes.
    pub fn wave(&self, wave_size: u32) -> Index {
        if self.threads() <= wave_size {
            return Index::zero();
        }
        // Of the quotient LLVM would see that it is the same, drop the shuffle, and keep it in a vector register.
        let first_thread = self.pure(Op::Shuffle(self.value(self.thread()), self.int(Scalar::I32, 0)), Scalar::I32);
        self.index(first_thread, 0, i64::from(self.threads()) - 1) / wave_size
    }

    /// The least of an index over the wave, in a form that is known to be the same in all its lanes. All waves of the
    /// workgroup must have the same least one.
    pub fn least_in_wave(&self, index: &Index, wave_size: u32) -> Index {
        let mut least = self.value_as(index, Scalar::I32);
        for bit in 0..wave_size.ilog2() {
            least = self.binary(Binary::SMin, least, self.shuffle_xor(least, 1 << bit));
        }
        let least = self.shuffle(least, 0);
        self.assume_uniform(least);
        self.index(least, index.min(), index.max())
    }

    /// `c + a * b` on the matrix unit, with each lane's share of the operands packed in `I32`s.
    pub fn matrix(&self, instruction: &'static MatrixInstruction, a: Val, b: Val, c: Val) -> Val {
        self.effect(Op::Matrix(instruction, a, b, c), self.ty(c))
    }

    /// Gives the sums of matrix instructions the accumulation registers, which a wave has only if it is alone.
    pub fn keep_sums_apart(&self) {
        self.state.borrow_mut().kernel.has_sums_apart = true;
    }

    /// Ends a stretch of code, and asks that its reads of LDS and its loads be spread among its matrix instructions.
    pub fn interleave(&self, reads: u32, matrix_instructions: u32) {
        let groups = reads.min(matrix_instructions);
        self.push(Stmt::Interleave { groups, matrix_instructions: matrix_instructions / groups });
        self.push(Stmt::Pin);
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
