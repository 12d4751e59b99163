//! Loads and stores of tiles in registers, from and to a matrix that the tile may overhang.

use kernel::{Buffer, Builder, Index, Scalar, Val};
use target::Axis;

use crate::{Layout, Tile};

/// Where a tile lies in a matrix.
#[derive(Clone, Debug)]
pub struct Window {
    /// The tile's first row and column, which are not negative.
    pub origin: [Index; 2],
    /// The rows and the columns of the matrix, which are at least one.
    pub extents: [Index; 2],
}

impl Window {
    /// In a matrix whose size is known.
    pub fn new(origin: [&Index; 2], extents: [u64; 2]) -> Self {
        Self { origin: origin.map(Index::clone), extents: extents.map(Index::from) }
    }
}

/// What a load gives beyond the end of the matrix along an axis. It never reads there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Edge {
    Zero,
    /// Copies of earlier elements, which need no mask. It suits rows whose results are never stored.
    Repeat,
}

/// An element that counts as zero where `mask` is false, as a convolution's padding does.
#[derive(Clone, Copy, Debug)]
pub struct Masked {
    pub value: Val,
    pub mask: Val,
}

/// Where the elements of a matrix come from.
#[derive(Clone)]
pub enum Source<'a> {
    /// Computes the element at a row and a column, which are in range. This is how a prologue is fused.
    Generator(&'a dyn Fn(&[Index; 2]) -> Masked),
    /// The element is at `start + row * strides[0] + column * strides[1]`.
    Address { buffer: Buffer, start: Index, strides: [u64; 2] },
}

impl Source<'_> {
    fn element(&self, b: &Builder, position: &[Index; 2]) -> Masked {
        match self {
            Source::Generator(generate) => generate(position),
            Source::Address { buffer, start, strides } => {
                let index = start + &position[0] * strides[0] + &position[1] * strides[1];
                Masked { value: b.load(*buffer, index), mask: b.bool(true) }
            }
        }
    }
}

impl Tile {
    /// Reads a window. The layout's first register digit gives the vectors, whose elements share one bounds check.
    pub fn load(b: &Builder, layout: &Layout, source: &Source, window: &Window, edges: [Edge; 2]) -> Tile {
        let (along, width) = vector_of(layout, window);
        let mut values = Vec::new();
        for position in layout.positions(b).iter().step_by(width as usize) {
            let mut first = position.clone();
            let mut inside = b.bool(true);
            for axis in 0..2 {
                let start = &window.origin[axis] + &position[axis];
                first[axis] = clamp_run(b, &start, &window.extents[axis], if axis == along { width } else { 1 });
                if edges[axis] == Edge::Zero {
                    inside = b.and(inside, b.less(&start, &window.extents[axis]));
                }
            }
            let mut vector = Vec::new();
            for lane in 0..width {
                let mut at = first.clone();
                at[along] = &first[along] + lane;
                let element = source.element(b, &at);
                vector.push(Masked { value: element.value, mask: b.and(inside, element.mask) });
            }
            values.extend(apply_masks(b, &vector));
        }
        Tile::new(layout, values)
    }

    /// Calls `write(mask, position in the matrix, value)` for each register, row by row. The mask holds in one thread
    /// for each element of the window that is inside the matrix.
    pub fn store(&self, b: &Builder, window: &Window, write: impl Fn(Val, &[Index; 2], Val)) {
        let positions = self.layout().positions(b);
        for line in self.layout().lines(Axis::Column) {
            let is_owner = self.layout().is_owner(b, line[0]);
            for register in line {
                let at = [0, 1].map(|axis| &window.origin[axis] + &positions[register][axis]);
                let inside = b.and(b.less(&at[0], &window.extents[0]), b.less(&at[1], &window.extents[1]));
                write(b.and(is_owner, inside), &at, self.values()[register]);
            }
        }
    }
}

/// The axis and the width of the longest vectors that lie wholly inside the matrix or wholly outside it.
fn vector_of(layout: &Layout, window: &Window) -> (usize, u32) {
    let Some(digit) = layout.registers.first().filter(|digit| digit.step == 1) else { return (0, 1) };
    let axis = digit.axis as usize;
    let mut bits = digit.extent.trailing_zeros();
    for index in [&window.origin[axis], &window.extents[axis]] {
        bits = bits.min(index.stride().trailing_zeros()).min(index.offset().trailing_zeros());
    }
    (axis, 1 << bits)
}

/// The start of an aligned run, moved back to the last one where it lies beyond `extent`, which `run` divides.
pub fn clamp_run(b: &Builder, start: &Index, extent: impl Into<Index>, run: u32) -> Index {
    b.min_index(start / run, extent.into() / run - 1) * run
}

/// The values of neighbouring elements. Narrow ones that share a mask are zeroed a word at a time.
fn apply_masks(b: &Builder, vector: &[Masked]) -> Vec<Val> {
    let zero_unless = |mask, value| b.select(mask, value, b.bits(b.ty(value), 0));
    let mask = vector[0].mask;
    let ty = b.scalar(vector[0].value).vector(vector.len() as u32);
    let packs = ty.scalar != Scalar::Bool && ty.scalar.bytes() < 4 && ty.bytes() >= 4;
    if !packs || vector.iter().any(|element| element.mask != mask) {
        return vector.iter().map(|element| zero_unless(element.mask, element.value)).collect();
    }
    let values: Vec<Val> = vector.iter().map(|element| element.value).collect();
    let words = b.bitcast(b.vector(&values), Scalar::I32.vector(ty.bytes() as u32 / 4));
    let masked = b.bitcast(zero_unless(mask, words), ty);
    (0..ty.lanes).map(|lane| b.extract(masked, lane)).collect()
}
