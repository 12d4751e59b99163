//! The dense matrix instructions: MFMA and WMMA.
//!
//! Each computes `D = A * B + C` for a whole wave, whatever EXEC says. An operand is first unpacked into planes: plane
//! `e` holds element `e` of every lane. A [`Layout`] then says which lanes of which planes meet. Products are added
//! to the accumulator one by one with a fused multiply-add, which hardware does not promise to match in the last bit.

mod decode;
mod format;
mod layout;

use std::array;

use smallvec::SmallVec;

use self::format::Format;
use self::layout::Layout;
use crate::bits::join_words;
use crate::float::Real;
use crate::registers::Row;
use crate::simd::vectorized;

type Plane<T> = [T; 64];
type Planes<T> = SmallVec<[Plane<T>; 32]>;

/// A decoded matrix instruction.
pub(crate) struct Matrix {
    layout: Layout,
    a: Factor,
    b: Factor,
    c: Addend,
    /// The first row of D.
    d: usize,
    /// The format of C and D.
    result: Format,
    /// For a 16-bit result that takes one half of each register: whether that is the upper half.
    upper_half: Option<bool>,
    /// The lane that each lane takes B from, unless that is itself.
    b_lanes: Option<Box<Plane<u8>>>,
    saturates: bool,
    flushes_denormals: bool,
}

/// A or B.
struct Factor {
    first_row: usize,
    format: Format,
    /// Whether the even and the odd elements of a lane are negated.
    negated: [bool; 2],
    /// Whether a lane holds a run of K from each half of K, where the layout expects one run of twice the length.
    split: bool,
    /// The word whose byte, at a shift, is the exponent of a scale for each lane.
    scale: Option<(Words, u32)>,
}

/// C.
struct Addend {
    words: Words,
    absolute: bool,
    negated: bool,
}

#[derive(Clone, Copy)]
enum Words {
    /// The rows from this one on.
    Rows(usize),
    /// The even and the odd words of every lane.
    Constant([u32; 2]),
}

impl Words {
    #[inline(always)]
    fn row(self, rows: &[Row], index: usize) -> Row {
        match self {
            Self::Rows(first) => rows[first + index],
            Self::Constant(words) => [words[index % 2]; 64],
        }
    }
}

/// A type that products are added in.
trait Number: Copy {
    fn multiply_add(self, factor: Self, addend: Self) -> Self;
}

impl Number for f32 {
    #[inline(always)]
    fn multiply_add(self, factor: Self, addend: Self) -> Self {
        self.mul_add(factor, addend)
    }
}

impl Number for f64 {
    #[inline(always)]
    fn multiply_add(self, factor: Self, addend: Self) -> Self {
        self.mul_add(factor, addend)
    }
}

impl Number for i32 {
    #[inline(always)]
    fn multiply_add(self, factor: Self, addend: Self) -> Self {
        self.wrapping_mul(factor).wrapping_add(addend)
    }
}

/// Maps the lanes of a plane, in a loop that is inlined and so compiled for the caller's vector units.
#[inline(always)]
fn map<T: Copy, U: Copy + Default>(plane: &Plane<T>, function: impl Fn(T) -> U) -> Plane<U> {
    let mut mapped = [U::default(); 64];
    for lane in 0..64 {
        mapped[lane] = function(plane[lane]);
    }
    mapped
}

impl Matrix {
    /// Executes it on a wave's vector registers.
    pub fn execute(&self, rows: &mut [Row]) {
        vectorized! {
            fn compute(matrix: &Matrix, rows: &mut [Row]) {
                matrix.compute(rows);
            }
        }
        compute(self, rows);
    }

    #[inline(always)]
    fn compute(&self, rows: &mut [Row]) {
        match self.result {
            Format::F64 => self.compute_f64(rows),
            Format::Integer { .. } => self.compute_i32(rows),
            _ => self.compute_f32(rows),
        }
    }

    #[inline(always)]
    fn compute_f32(&self, rows: &mut [Row]) {
        let mut a = Planes::new();
        let mut b = Planes::new();
        let mut sums = Planes::new();
        self.unpack_floats(&self.a, rows, &mut a);
        self.unpack_floats(&self.b, rows, &mut b);
        let (keep, flip) = (!(u32::from(self.c.absolute) << 31), u32::from(self.c.negated) << 31);
        for element in 0..self.layout.results_per_lane {
            let (index, shift) = self.place_of_result(element);
            let plane = self.result.to_f32(&map(&self.c.words.row(rows, index), |word| word >> shift), false);
            sums.push(map(&plane, |value| f32::from_bits(value.to_bits() & keep ^ flip)));
        }
        self.accumulate(&a, &mut b, &mut sums);
        for (element, plane) in sums.iter().enumerate() {
            let (index, shift) = self.place_of_result(element);
            let row = &mut rows[self.d + index];
            match self.result {
                Format::F32 if self.flushes_denormals => *row = map(plane, |sum| sum.flushed().to_bits()),
                Format::F32 => *row = map(plane, f32::to_bits),
                narrow => {
                    for (word, &sum) in row.iter_mut().zip(plane) {
                        *word = *word & !(0xffff << shift) | narrow.round_to_16_bits(sum) << shift;
                    }
                }
            }
        }
    }

    /// The register of C or D that holds an element of a lane, and the element's lowest bit.
    #[inline(always)]
    fn place_of_result(&self, element: usize) -> (usize, u32) {
        match self.upper_half {
            Some(upper) => (element, 16 * u32::from(upper)),
            None if self.result.bits() == 16 => (element / 2, 16 * (element as u32 % 2)),
            None => (element, 0),
        }
    }

    #[inline(always)]
    fn unpack_floats(&self, factor: &Factor, rows: &[Row], planes: &mut Planes<f32>) {
        for element in 0..self.layout.factors_per_lane {
            let bits = factor.format.extract(&rows[factor.first_row..], element);
            let plane = factor.format.to_f32(&bits, self.flushes_denormals);
            planes.push(if factor.negated[element % 2] { map(&plane, |value| -value) } else { plane });
        }
        if factor.split {
            *planes = self.layout.join_runs(planes);
        }
        if let Some((words, shift)) = factor.scale {
            let scales = map(&words.row(rows, 0), |word| format::scale_factor((word >> shift) as u8));
            for plane in planes {
                for (value, scale) in plane.iter_mut().zip(&scales) {
                    *value *= scale;
                }
            }
        }
    }

    #[inline(always)]
    fn compute_i32(&self, rows: &mut [Row]) {
        let (mut a, mut b) = (Planes::new(), Planes::new());
        for element in 0..self.layout.factors_per_lane {
            for (factor, planes) in [(&self.a, &mut a), (&self.b, &mut b)] {
                planes.push(factor.format.to_i32(&factor.format.extract(&rows[factor.first_row..], element)));
            }
        }
        let mut sums = Planes::from_elem([0; 64], self.layout.results_per_lane);
        self.accumulate(&a, &mut b, &mut sums);
        for (index, plane) in sums.iter_mut().enumerate() {
            for (sum, c) in plane.iter_mut().zip(self.c.words.row(rows, index)) {
                *sum = if self.saturates { sum.saturating_add(c as i32) } else { sum.wrapping_add(c as i32) };
            }
        }
        for (row, plane) in rows[self.d..].iter_mut().zip(&sums) {
            *row = map(plane, |sum| sum as u32);
        }
    }

    #[inline(always)]
    fn compute_f64(&self, rows: &mut [Row]) {
        let plane = |words: Words, element: usize, negated: bool| -> Plane<f64> {
            let (low, high) = (words.row(rows, 2 * element), words.row(rows, 2 * element + 1));
            let sign = u32::from(negated) << 31;
            array::from_fn(|lane| f64::from_bits(join_words(low[lane], high[lane] ^ sign)))
        };
        let [a, b] = [&self.a, &self.b].map(|factor| plane(Words::Rows(factor.first_row), 0, factor.negated[0]));
        let sums = (0..self.layout.results_per_lane).map(|element| plane(self.c.words, element, self.c.negated));
        let mut sums: SmallVec<[_; 4]> = sums.collect();
        self.accumulate(&[a], &mut [b], &mut sums);
        for (element, plane) in sums.iter().enumerate() {
            rows[self.d + 2 * element] = map(plane, |sum| sum.to_bits() as u32);
            rows[self.d + 2 * element + 1] = map(plane, |sum| (sum.to_bits() >> 32) as u32);
        }
    }

    #[inline(always)]
    fn accumulate<T: Number>(&self, a: &[Plane<T>], b: &mut [Plane<T>], sums: &mut [Plane<T>]) {
        if let Some(lanes) = &self.b_lanes {
            for plane in b.iter_mut() {
                *plane = array::from_fn(|lane| plane[usize::from(lanes[lane])]);
            }
        }
        match self.layout.size {
            32 => self.accumulate_rows::<T, 32>(a, b, sums),
            16 => self.accumulate_rows::<T, 16>(a, b, sums),
            _ => self.accumulate_rows::<T, 4>(a, b, sums),
        }
    }

    #[inline(always)]
    fn accumulate_rows<T: Number, const N: usize>(&self, a: &[Plane<T>], b: &[Plane<T>], sums: &mut [Plane<T>]) {
        let Layout { groups, group_stride, .. } = self.layout;
        for row in &self.layout.rows {
            let place = &mut sums[usize::from(row.element)][usize::from(row.lane)..][..N];
            let mut sum = [place[0]; N];
            sum.copy_from_slice(place);
            for group in 0..groups {
                let a_lane = usize::from(row.a_lane) + group * group_stride;
                let b_lane = usize::from(row.b_lane) + group * group_stride;
                for (a, b) in a.iter().zip(b) {
                    let (a, b) = (a[a_lane], &b[b_lane..][..N]);
                    for column in 0..N {
                        sum[column] = a.multiply_add(b[column], sum[column]);
                    }
                }
            }
            place.copy_from_slice(&sum);
        }
    }
}
