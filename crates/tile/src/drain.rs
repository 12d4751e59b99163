//! Stores a tile by way of LDS, so that lanes write whole lines of memory and an epilogue is written out only once.

use kernel::{Builder, Index, Val};
use target::Axis;

use crate::{CHUNK_BYTES, LdsPool, Tile, Window};

/// The bytes after each row, which spread a column over the banks.
const ROW_PADDING: u32 = 2 * CHUNK_BYTES;

/// How a tile passes through LDS.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Drain {
    /// The rows that LDS holds at once. No register may have its row in one pass for some threads only.
    pub rows: u32,
    /// The neighbouring columns that a thread takes, and how many such runs in a trip of its loop.
    pub run: u32,
    pub unroll: u32,
}

impl Drain {
    /// For a tile with rows of this many bytes.
    pub fn lds_bytes(&self, row_bytes: u32) -> u32 {
        self.rows * (row_bytes + ROW_PADDING)
    }
}

impl Tile {
    /// As [`Tile::store`]. It overwrites the pool, for which no copy may be in flight.
    pub fn store_through_lds(
        &self,
        b: &Builder,
        pool: &LdsPool,
        drain: Drain,
        window: &Window,
        write: impl Fn(Val, &[Index; 2], Val),
    ) {
        let layout = self.layout();
        let [rows, columns] = layout.shape();
        let scalar = b.scalar(self.values()[0]);
        let pitch = columns + ROW_PADDING / scalar.bytes() as u32;
        let buffer = pool.reuse(b, scalar, drain.rows * pitch);
        let positions = layout.positions(b);
        let runs_in_row = columns / drain.run;
        let runs = drain.rows * runs_in_row;
        b.repeat(rows / drain.rows, |pass| {
            b.barrier();
            for number in 0..rows / drain.rows {
                b.when(b.equal(&pass, number), || {
                    for line in layout.lines(Axis::Column) {
                        if layout.position(0, line[0])[0] / drain.rows != number {
                            continue;
                        }
                        for &register in &line {
                            let [row, column] = &positions[register];
                            let index = (row - number * drain.rows) * pitch + column;
                            b.store_if(layout.is_owner(b, line[0]), buffer, index, self.values()[register]);
                        }
                    }
                });
            }
            b.barrier();
            b.repeat(runs.div_ceil(b.threads() * drain.unroll), |trip| {
                let mut elements = Vec::new();
                for i in 0..drain.unroll {
                    let number = (&trip * drain.unroll + i) * b.threads() + b.thread();
                    let takes_part = b.less(&number, runs);
                    let row = b.min_index(&number / runs_in_row, drain.rows - 1);
                    for offset in 0..drain.run {
                        let column = &number % runs_in_row * drain.run + offset;
                        let value = b.load(buffer, &row * pitch + &column);
                        let (at, inside) = window.locate(b, &[&pass * drain.rows + &row, column]);
                        elements.push((b.and(takes_part, inside), at, value));
                    }
                }
                for (mask, at, value) in elements {
                    write(mask, &at, value);
                }
            });
        });
    }
}
