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

    /// The greatest power of two that both the origin and the extent are known to be multiples of.
    pub(crate) fn alignment(&self, axis: Axis) -> u32 {
        let indices = [&self.origin[axis as usize], &self.extents[axis as usize]];
        let bits = indices.map(|index| (index.stride() | index.offset()).trailing_zeros());
        1 << bits[0].min(bits[1]).min(u32::BITS - 1)
    }

    pub fn transposed(&self) -> Self {
        let swapped = |[row, column]: &[Index; 2]| [column.clone(), row.clone()];
        Self { origin: swapped(&self.origin), extents: swapped(&self.extents) }
    }

    /// The position in the matrix of one in the tile, and whether it is inside.
    pub(crate) fn locate(&self, b: &Builder, position: &[Index; 2]) -> ([Index; 2], Val) {
        let at = [0, 1].map(|axis| &self.origin[axis] + &position[axis]);
        let inside = b.and(b.less(&at[0], &self.extents[0]), b.less(&at[1], &self.extents[1]));
        (at, inside)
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

/// An aligned run of elements along an axis, which share one bounds check, from a position in a window.
pub(crate) fn read_run(
    b: &Builder,
    source: &Source,
    window: &Window,
    edges: [Edge; 2],
    position: &[Index; 2],
    (along, width): (Axis, u32),
) -> Vec<Masked> {
    let along = along as usize;
    let mut first = position.clone();
    let mut inside = b.bool(true);
    for axis in 0..2 {
        let start = &window.origin[axis] + &position[axis];
        first[axis] = clamp_run(b, &start, &window.extents[axis], if axis == along { width } else { 1 });
        if edges[axis] == Edge::Zero {
            inside = b.and(inside, b.less(&start, &window.extents[axis]));
        }
    }
    let element = |lane: u32| {
        let mut at = first.clone();
        at[along] = &first[along] + lane;
        let element = source.element(b, &at);
        Masked { value: element.value, mask: b.and(inside, element.mask) }
    };
    (0..width).map(element).collect()
}

impl Tile {
    /// Reads a window. The layout's first register digit gives the vectors, whose elements share one bounds check.
    pub fn load(b: &Builder, layout: &Layout, source: &Source, window: &Window, edges: [Edge; 2]) -> Tile {
        let vector = vector_of(layout, window);
        let mut values = Vec::new();
        for position in layout.positions(b).iter().step_by(vector.1 as usize) {
            values.extend(apply_masks(b, &read_run(b, source, window, edges, position, vector)));
        }
        Tile::new(layout, values)
    }

    /// Reads `length` columns, which is a power of two, from a multiple of it.
    pub(crate) fn load_run(
        b: &Builder,
        source: &Source,
        window: &Window,
        edges: [Edge; 2],
        [row, column]: [&Index; 2],
        length: u32,
    ) -> Vec<Val> {
        let width = window.alignment(Axis::Column).min(length);
        let read = |offset| read_run(b, source, window, edges, &[row.clone(), column + offset], (Axis::Column, width));
        (0..length).step_by(width as usize).flat_map(|offset| apply_masks(b, &read(offset))).collect()
    }

    /// Calls `write(mask, position in the matrix, value)` for each register, row by row. The mask holds in one thread
    /// for each element of the window that is inside the matrix.
    pub fn store(&self, b: &Builder, window: &Window, write: impl Fn(Val, &[Index; 2], Val)) {
        let positions = self.layout().positions(b);
        for line in self.layout().lines(Axis::Column) {
            let is_owner = self.layout().is_owner(b, line[0]);
            for register in line {
                let (at, inside) = window.locate(b, &positions[register]);
                write(b.and(is_owner, inside), &at, self.values()[register]);
            }
        }
    }
}

/// The axis and the width of the longest vectors that lie wholly inside the matrix or wholly outside it.
fn vector_of(layout: &Layout, window: &Window) -> (Axis, u32) {
    let Some(digit) = layout.registers.first().filter(|digit| digit.step == 1) else { return (Axis::Row, 1) };
    (digit.axis, window.alignment(digit.axis).min(1 << digit.extent.trailing_zeros()))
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
