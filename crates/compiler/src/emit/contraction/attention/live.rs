//! The tiles of columns that a mask leaves to a workgroup's rows.

use std::ops::Range;

use kernel::{Index, Scalar, Val};
use tile::clamp_run;

use super::weights::Place;
use crate::analysis::attention::{AttentionSizes, attention_of};
use crate::emit::KernelBuilder;
use crate::generate::At;

pub struct LiveTiles {
    pub all: u64,
    /// Those with any score that is not masked. It does not end before it starts.
    pub live: Range<Index>,
    /// Those with no masked score and no column past the last.
    inside: Range<Index>,
}

impl LiveTiles {
    pub fn new(k: &KernelBuilder, sizes: &AttentionSizes, [rows, columns]: [u32; 2], place: &Place) -> Self {
        let op = attention_of(k.cx.node);
        let all = sizes.columns.div_ceil(columns.into());
        if !op.has_mask {
            return Self {
                all,
                live: Index::zero()..all.into(),
                inside: Index::zero()..(sizes.columns / u64::from(columns)).into(),
            };
        }
        // Each wave looks at all the rows, which saves a barrier.
        let wave_size = k.cx.target.wave_size;
        let bound = |number: usize, sign: i64| {
            let array = k.cx.node.operands[op.range_operands().start + number];
            let of_row = |round: u32| {
                let row = &place.origin[0] + (k.thread() % wave_size + round * wave_size) % rows;
                let at = At::new(
                    k,
                    k.bool(true),
                    &[place.batch.clone(), clamp_run(k, &row, sizes.rows, 1)],
                    k.cx.graph.shape(array),
                );
                k.generator().start(k, array, &at, sizes.columns) * sign
            };
            let least = (1..rows.div_ceil(wave_size)).fold(of_row(0), |least, round| k.min_index(least, of_row(round)));
            k.least_in_wave(&least, wave_size) * sign
        };
        let round_up = |column: Index| (column + columns - 1) / columns;
        let start = bound(0, 1) / columns;
        let end = k.max_index(round_up(bound(1, -1)), &start);
        Self { all, live: start..end, inside: round_up(bound(2, -1))..bound(3, 1) / columns }
    }

    pub fn is_inside(&self, k: &KernelBuilder, tile: &Index) -> Val {
        if self.inside.end.as_constant() == Some(self.all as i64) && self.inside.start.as_constant() == Some(0) {
            return k.bool(true);
        }
        k.and(k.less(&self.inside.start - 1, tile), k.less(tile, &self.inside.end))
    }

    /// Runs `go_through` on the tiles of `first`. If `is_unsure` then holds, it runs it on the masked ones too.
    pub fn and_masked_if(
        &self,
        k: &KernelBuilder,
        first: Range<Index>,
        go_through: impl Fn(Range<Index>),
        is_unsure: impl Fn() -> Val,
    ) {
        let int = |value| k.int(Scalar::I32, value);
        let round = k.var(int(0));
        let ranges = [first, Index::zero()..self.live.start.clone(), self.live.end.clone()..self.all.into()];
        let count = ranges.len() as i64;
        k.repeat_while(
            || k.compare(kernel::Compare::Lt, k.get(round), int(count)),
            || {
                let number = k.index(k.get(round), 0, count - 1);
                let pick = |bounds: [&Index; 3]| {
                    let [first, second, third] = bounds.map(|bound| k.value_as(bound, Scalar::I32));
                    let later = k.select(k.equal(&number, 1), second, third);
                    k.index(k.select(k.equal(&number, 0), first, later), 0, self.all as i64)
                };
                go_through(
                    pick(ranges.each_ref().map(|range| &range.start))..pick(ranges.each_ref().map(|range| &range.end)),
                );
                k.barrier();
                let is_done = k.and(k.equal(&number, 0), k.not(is_unsure()));
                k.set(round, k.select(is_done, int(count), k.value(number + 1)));
            },
        );
    }
}
