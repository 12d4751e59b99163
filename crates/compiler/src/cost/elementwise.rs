//! Kernels that compute each element by itself.

use std::fmt;

use target::Target;

use super::{Problem, Roofline, THREADS, VECTOR_BYTES};

/// Below this many elements, wide accesses are not worth the longer code.
const MIN_FOR_VECTORS: u64 = 256;
/// The same for a kernel of many instructions, and for one that needs other code for its last few elements.
const MIN_FOR_LONG_CODE: u64 = 1 << 14;
const LONG_CODE: u64 = 200;
/// The fewest elements for which the order in which a transposed array is read matters.
const MIN_FOR_TILES: u64 = 1 << 10;
/// The side of a tile that is turned over in LDS, and the longest extent that a thread turns over whole.
const STAGED_SIDE: u64 = 64;
const MAX_WHOLE_SIDE: u64 = 5;
/// What a thread spends on finding its place, and how many times over a transposed array is fetched without tiles.
const THREAD_INSTRUCTIONS: f64 = 12.0;
const STRIDED_TRAFFIC: f64 = 4.0;

/// The most neighbours that a thread takes at once, where the widest of the large arrays has elements of this size.
pub fn max_vector(element_bytes: u64, instructions: u64) -> u64 {
    (VECTOR_BYTES / element_bytes).min(if instructions < 16 { 16 } else { 8 })
}

#[derive(Clone, Copy, Debug)]
pub struct ElementwiseProblem {
    pub elements: u64,
    pub max_vector: u64,
    /// For one element.
    pub instructions: u64,
    pub bytes: u64,
    /// The elements as `[batch, rows, columns]`, if a large array is read along the rows.
    pub transposed: Option<[u64; 3]>,
    /// Whether that is the only large array that is read, and there is one output.
    pub only_transposes: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ElementwiseConfig {
    /// Each thread takes this many neighbours, in the order of memory.
    Linear {
        vector: u64,
    },
    Tiled(TransposeConfig),
    /// Square tiles of `[batch, rows, columns]` are computed down their columns, and written along their rows from LDS.
    Staged {
        shape: [u64; 3],
        side: u64,
    },
}

/// Each thread turns a small block over in its registers, and each wave covers whole sectors in both directions.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TransposeConfig {
    /// `[batch, rows, columns]`.
    pub shape: [u64; 3],
    /// The rows and the columns of a block.
    pub block: [u64; 2],
    /// The threads of a workgroup along each dimension, and how many neighbouring ones lie along the columns.
    pub threads: [u64; 3],
    pub neighbours: u64,
    /// The blocks of one thread, which lie a workgroup's width apart.
    pub blocks: u64,
}

impl TransposeConfig {
    /// The blocks along each dimension.
    pub fn counts(&self) -> [u64; 3] {
        [self.shape[0], self.shape[1] / self.block[0], self.shape[2] / self.block[1]]
    }

    /// The blocks of a workgroup along each dimension.
    pub fn tile(&self) -> [u64; 3] {
        [self.threads[0], self.threads[1], self.threads[2] * self.blocks]
    }

    pub fn grid(&self) -> [u64; 3] {
        [0, 1, 2].map(|dim| self.counts()[dim].div_ceil(self.tile()[dim]))
    }
}

impl ElementwiseProblem {
    /// Writing an array that is made from nothing, which is not worth wide stores unless it is large.
    pub fn fill(elements: u64, element_bytes: u64) -> Self {
        let max_vector = if elements < MIN_FOR_LONG_CODE { 1 } else { VECTOR_BYTES / element_bytes };
        Self {
            elements,
            max_vector,
            instructions: 0,
            bytes: elements * element_bytes,
            transposed: None,
            only_transposes: false,
        }
    }

    fn linear(&self) -> ElementwiseConfig {
        let is_long = self.instructions > LONG_CODE || !self.elements.is_multiple_of(self.max_vector);
        let least = if is_long { MIN_FOR_LONG_CODE } else { MIN_FOR_VECTORS };
        ElementwiseConfig::Linear { vector: if self.elements < least { 1 } else { self.max_vector } }
    }

    fn tiled(&self, shape: [u64; 3]) -> ElementwiseConfig {
        let is_long = self.instructions > LONG_CODE / 2;
        let side = |extent: u64| match extent {
            ..=MAX_WHOLE_SIDE => extent,
            _ => 1 << extent.trailing_zeros().min(self.max_vector.min(4).trailing_zeros()),
        };
        let block = if is_long { [1, 1] } else { [side(shape[1]), side(shape[2])] };
        let columns = shape[2] / block[1];
        let fitting = [shape[1] / block[0], columns].map(u64::next_power_of_two);
        let down = fitting[0].min(THREADS / fitting[1].min(16));
        let across = fitting[1].min(THREADS / down);
        // Where odd extents leave the blocks small, a thread takes several.
        let has_many = !is_long && self.elements >= MIN_FOR_LONG_CODE && columns >= 8 * across;
        ElementwiseConfig::Tiled(TransposeConfig {
            shape,
            block,
            threads: [THREADS / (down * across), down, across],
            neighbours: fitting[1].min(8),
            blocks: if has_many { (4 / (block[0] * block[1])).max(1) } else { 1 },
        })
    }

    /// Odd extents leave a thread's blocks so small that a wave would touch many sectors for little of each.
    fn staged(&self, shape: [u64; 3]) -> Option<ElementwiseConfig> {
        let [_, rows, columns] = shape;
        let is_odd = rows % 2 == 1 || columns % 2 == 1;
        let is_large = rows.min(columns) >= 2 * STAGED_SIDE && self.elements >= MIN_FOR_LONG_CODE;
        let is_light = self.instructions <= LONG_CODE / 4 && self.max_vector >= 4;
        (self.only_transposes && is_odd && is_large && is_light)
            .then_some(ElementwiseConfig::Staged { shape, side: STAGED_SIDE })
    }
}

impl Problem for ElementwiseProblem {
    type Config = ElementwiseConfig;

    fn candidates(&self, _: &Target) -> Vec<ElementwiseConfig> {
        let mut all = match self.transposed {
            Some(shape) if self.elements >= MIN_FOR_TILES => {
                self.staged(shape).into_iter().chain([self.tiled(shape), self.linear()]).collect()
            }
            _ => vec![self.linear()],
        };
        all.push(ElementwiseConfig::Linear { vector: 1 });
        all.dedup();
        all
    }

    fn estimate(&self, target: &Target, config: &ElementwiseConfig) -> f64 {
        let (threads, each, traffic) = match config {
            ElementwiseConfig::Linear { vector } => {
                let traffic = if self.transposed.is_some() { STRIDED_TRAFFIC } else { 1.0 };
                (self.elements.div_ceil(*vector), *vector, traffic)
            }
            ElementwiseConfig::Staged { shape: [batch, rows, columns], side } => {
                (batch * rows.div_ceil(*side) * columns.div_ceil(*side) * THREADS, side * side / THREADS, 1.0)
            }
            ElementwiseConfig::Tiled(tiles) => {
                (tiles.grid().iter().product::<u64>() * THREADS, tiles.block[0] * tiles.block[1] * tiles.blocks, 1.0)
            }
        };
        let instructions = THREAD_INSTRUCTIONS + (each * self.instructions) as f64;
        Roofline::per_element(threads, traffic * self.bytes as f64, instructions).time(target)
    }
}

impl fmt::Display for ElementwiseConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Linear { vector } => write!(f, "elementwise vector={vector}"),
            Self::Staged { side, .. } => write!(f, "transpose lds_tile={side}x{side}"),
            Self::Tiled(TransposeConfig { block: [rows, columns], threads: [batch, down, across], blocks, .. }) => {
                write!(f, "transpose block={rows}x{columns} threads={batch}x{down}x{across} blocks={blocks}")
            }
        }
    }
}
