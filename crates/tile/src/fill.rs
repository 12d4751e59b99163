//! How a workgroup fills a tile in LDS from device memory: through its registers, or with copies straight into LDS.

use kernel::{Access, Builder, Index, Val};
use target::{Axis, Digit};

use crate::memory::read_run;
use crate::{BANK_BYTES, CHUNK_BYTES, Edge, Layout, LdsPool, LdsShape, LdsTile, Source, Tile, Window};

/// The neighbouring threads that stage neighbouring runs of rows.
const THREADS_ALONG_ROWS: u32 = 8;
/// The most neighbouring rows of which one thread stages the same columns.
const MAX_STACKED_ROWS: u32 = 8;
/// With this much of a tile for each thread, a prologue on all of it at once may spill.
const MIN_PIECEMEAL_BYTES: u32 = 128;

/// How an operand lies in device memory: along which axis of its tile, and in aligned runs of how many elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Contiguity {
    pub axis: Axis,
    pub run: u32,
}

impl Contiguity {
    /// No two elements are known to be neighbours.
    pub const NONE: Self = Self { axis: Axis::Column, run: 1 };

    /// For a contiguous dimension of this extent.
    pub fn along(axis: Axis, extent: u64) -> Self {
        Self { axis, run: 1 << extent.trailing_zeros().min(CHUNK_BYTES.ilog2()) }
    }

    /// Whether a run of elements of this size is at least a chunk.
    pub fn has_chunks(self, element_bytes: u64) -> bool {
        u64::from(self.run) * element_bytes >= CHUNK_BYTES.into()
    }

    pub fn transposed(self) -> Self {
        Self { axis: self.axis.other(), ..self }
    }
}

/// A tile in LDS, with the part of a matrix that it is to hold.
#[derive(Clone)]
pub struct Fill<'a> {
    pub tile: &'a LdsTile,
    pub source: Source<'a>,
    pub window: Window,
    pub edges: [Edge; 2],
    /// Whether to copy straight into LDS, which the target must be able to. Where the source turns out to be more than
    /// aligned neighbours in memory, they go through registers all the same.
    pub is_direct: bool,
}

/// A fill that has been started.
pub(crate) enum InFlight {
    Registers(Tile),
    /// This many in each wave.
    Copies(u32),
}

impl Fill<'_> {
    /// Fills a tile that is filled only once, and so need not take many registers to be filled quickly. It is for a loop
    /// that starts later, whose first barrier makes it visible.
    pub fn once(&self, b: &Builder) {
        let shape = self.tile.shape;
        let stage = Index::zero();
        let thread_bytes = shape.elements() * shape.scalar.bytes() as u32 / b.threads();
        if thread_bytes >= MIN_PIECEMEAL_BYTES && !self.is_direct {
            return self.in_pieces(b, &stage);
        }
        match self.start(b, &stage) {
            InFlight::Registers(tile) => self.tile.store(b, &stage, &tile),
            InFlight::Copies(_) => b.end_batch(),
        }
    }

    pub(crate) fn start(&self, b: &Builder, stage: &Index) -> InFlight {
        let Self { tile, source, window, edges, .. } = self;
        let Some(sources) = self.copy_sources(b) else {
            return InFlight::Registers(Tile::load(b, &tile.staging_layout, source, window, *edges));
        };
        let wave_size = tile.staging_layout.wave_size;
        let count = sources.len() as u32;
        for (round, from) in (0..).zip(sources) {
            let first_chunk = b.wave(wave_size) * wave_size + round * b.threads();
            b.copy(from, tile.buffer, tile.stage_start(stage) + first_chunk * tile.shape.chunk(), wave_size);
        }
        InFlight::Copies(count)
    }

    /// Fills a stage a few elements at a time, with nothing else going on. It takes the fewest registers.
    pub(crate) fn in_pieces(&self, b: &Builder, stage: &Index) {
        let Self { tile, source, window, edges, .. } = self;
        let shape = tile.shape;
        let count = shape.elements() / shape.chunk();
        b.repeat(count.div_ceil(b.threads()), |round| {
            b.within(&(round * b.threads() + b.thread()), count.into(), |number| {
                let row = &number / (shape.columns / shape.chunk());
                let column = &number % (shape.columns / shape.chunk()) * shape.chunk();
                let values = Tile::load_run(b, source, window, *edges, [&row, &column], shape.chunk());
                b.store(tile.buffer, tile.index(b, stage, &shape.interleave.slot_of(&row), &column), b.vector(&values));
            });
        });
    }

    /// What this thread copies in each round. The threads take the chunks in the order that LDS has them in.
    fn copy_sources(&self, b: &Builder) -> Option<Vec<Access>> {
        let Self { tile, source, window, edges, .. } = self;
        let shape = tile.shape;
        let chunks = shape.elements() / shape.chunk();
        let is_aligned = window.alignment(Axis::Column) >= shape.chunk();
        if !self.is_direct || tile.swizzles_slots || !is_aligned || !chunks.is_multiple_of(b.threads()) {
            return None;
        }
        let source_of = |round: u32| {
            let number = b.thread() + round * b.threads();
            let line = &number / shape.chunks_in_plane();
            let slot = &line % shape.rows;
            let column = &line / shape.rows * shape.plane() + tile.swizzle(b, &slot, &number) * shape.chunk();
            let first = [shape.interleave.row_of(&slot), column];
            let run = read_run(b, source, window, *edges, &first, (Axis::Column, shape.chunk()));
            let values: Vec<Val> = run.iter().map(|element| element.value).collect();
            let shares_mask = run.iter().all(|element| element.mask == run[0].mask);
            b.copy_source(&values, run[0].mask).filter(|_| shares_mask)
        };
        (0..chunks / b.threads()).map(source_of).collect()
    }
}

impl LdsTile {
    /// Declares a tile that is filled from an operand of this contiguity. An interleave of single rows is lowered to
    /// the rows that a thread stages at once, where those are contiguous.
    pub fn new(b: &Builder, pool: &LdsPool, wave_size: u32, mut shape: LdsShape, contiguity: Contiguity) -> Self {
        let per_thread = 1 << (shape.elements() / b.threads()).max(1).ilog2();
        let run = contiguity.run.min(shape.chunk());
        let layout = match contiguity.axis {
            Axis::Column => staging_along_columns(&shape, run.min(per_thread), per_thread, wave_size),
            Axis::Row => {
                // A thread transposes its piece in registers, and should store at least a word of each row.
                let word = (4 / shape.scalar.bytes() as u32).max(1);
                let rows = run.min(2 * shape.interleave.ways).min((per_thread / word).max(1));
                if shape.interleave.unit == 1 {
                    shape.interleave.ways = shape.interleave.ways.min(rows);
                }
                staging_along_rows(&shape, [rows, (per_thread / rows).min(shape.chunk())], wave_size)
            }
        };
        Self::in_pool(b, pool, shape, layout.dealt_to(b.threads()))
    }
}

/// Each thread stages a `run` of columns. Neighbours fill one plane of as many slots as are as wide as the banks.
fn staging_along_columns(shape: &LdsShape, run: u32, per_thread: u32, wave_size: u32) -> Layout {
    let together = BANK_BYTES / shape.plane_bytes;
    // Neighbouring rows often come of the same loads, as packed weights and their scales do.
    let stacked =
        if together == 1 && shape.interleave.ways == 1 { (per_thread / run).min(MAX_STACKED_ROWS) } else { 1 };
    let planes = Digit::columns(shape.planes(), shape.plane());
    let rows = Digit::rows(shape.rows / together / stacked, together * stacked);
    // Were three planes to come first, a thread would have another column in each round.
    let outer = if shape.planes().is_power_of_two() { [planes, rows] } else { [rows, planes] };
    let threads = [[Digit::columns(shape.plane() / run, run), Digit::rows(together, 1)], outer].concat();
    Layout::new(&[Digit::columns(run, 1), Digit::rows(stacked, 1)], &threads, wave_size)
        .interleaved(Axis::Row, shape.interleave)
}

/// Each thread stages a piece of `rows` by `columns`, which it loads in runs of rows.
fn staging_along_rows(shape: &LdsShape, [rows, columns]: [u32; 2], wave_size: u32) -> Layout {
    let together = THREADS_ALONG_ROWS * rows;
    let threads = [
        Digit::rows(THREADS_ALONG_ROWS, rows),
        Digit::columns(shape.chunk() / columns, columns),
        Digit::rows(shape.rows / together, together),
        Digit::columns(shape.columns / shape.chunk(), shape.chunk()),
    ];
    Layout::new(&[Digit::rows(rows, 1), Digit::columns(columns, 1)], &threads, wave_size)
}
