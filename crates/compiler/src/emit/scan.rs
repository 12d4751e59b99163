//! Inclusive scans.
//!
//! A thread group walks along a line a tile at a time, with the total so far in its registers. Lines too few to fill the
//! device are cut into chunks: one launch totals each chunk, the totals are scanned in the same way, and a last launch
//! scans each chunk from the total before it. No workgroup waits for another, and results repeat bit for bit.

use ir::{DType, Op};
use kernel::{Index, Val, delinearize};

use super::thread_group::ThreadGroups;
use super::tuple::{self, Tuple};
use crate::analysis::Lines;
use crate::command::Array;
use crate::context::THREADS;
use crate::emit::{EmitContext, KernelBuilder};
use crate::generate::{Variables, select_all};
use crate::plan::{ScanConfig, ScanLevel};
use crate::scalar::Element;

pub fn emit(cx: &EmitContext, config: &ScanConfig) {
    let Op::Scan { dim, reverse, ref combine } = cx.node.op else { unreachable!("not a scan") };
    let dtypes = &cx.result_dtypes();
    let lines = Lines::along(&cx.operand_type(0).shape, dim);
    let place =
        |line: &Index, at: &Index| lines.place(line, &if reverse { -at + (lines.length - 1) } else { at.clone() });
    Scan {
        lines,
        dtypes,
        combine: &|k, earlier, later| k.apply(combine, &[earlier, later].concat()),
        read: &|k, line, at| (0..dtypes.len()).map(|input| k.operand_at(input, place(line, at))).collect(),
        write: &|k, mask, line, at, tuple| k.write_tuple(mask, &place(line, at), tuple),
    }
    .run(cx, &config.levels);
}

pub type Combine<'a> = &'a dyn Fn(&KernelBuilder, &[Element], &[Element]) -> Tuple;
type MaskedWrite<'a> = &'a dyn Fn(&KernelBuilder, Val, &Index, &Index, &[Element]);

/// `read` and `write` take a line and a position in it.
#[derive(Clone, Copy)]
pub struct Scan<'a> {
    pub lines: Lines,
    pub dtypes: &'a [DType],
    pub combine: Combine<'a>,
    pub read: &'a dyn Fn(&KernelBuilder, &Index, &Index) -> Tuple,
    pub write: MaskedWrite<'a>,
}

enum ScanPass<'a> {
    /// Stores the total of each chunk but the last.
    Totals(&'a [Array]),
    /// Scans each chunk, from the scanned totals if there are several chunks.
    Results(Option<&'a [Array]>),
}

impl Scan<'_> {
    pub fn run(self, cx: &EmitContext, levels: &[ScanLevel]) {
        let level = levels[0];
        let chunks = level.chunks;
        if chunks == 1 {
            return self.launch(cx, level, 1, ScanPass::Results(None));
        }
        let lines = Lines { length: chunks - 1, ..self.lines };
        let dtypes = tuple::unrounded(self.dtypes);
        let [totals, carries] = [(); 2].map(|()| cx.scratch_tuples(&dtypes, lines.elements()));
        self.launch(cx, level, chunks - 1, ScanPass::Totals(&totals));
        Scan {
            lines,
            read: &|k, line, at| tuple::relabel(&k.load_tuple(&totals, &lines.place(line, at)), self.dtypes),
            write: &|k, mask, line, at, sum| {
                k.store_tuple(mask, &carries, &lines.place(line, at), &tuple::relabel(sum, &dtypes))
            },
            ..self
        }
        .run(cx, &levels[1..]);
        self.launch(cx, level, chunks, ScanPass::Results(Some(&carries)));
    }

    /// Needs no identity: what lies beyond the end of a line only spoils sums that are not stored.
    fn launch(self, cx: &EmitContext, level: ScanLevel, chunks: u64, pass: ScanPass) {
        let Lines { outer, length, inner } = self.lines;
        let ScanLevel { group_size, vector: run, tiles_per_chunk, .. } = level;
        let groups = ThreadGroups::new(outer * chunks * inner, group_size, THREADS);
        groups.launch(cx, |group| {
            let k = group.k;

            let task = delinearize(&group.task, &[outer, chunks, inner]);
            let line = &task[0] * inner + &task[2];
            let chunk = &task[1];
            let combine = |earlier: &[Element], later: &[Element]| (self.combine)(k, earlier, later);
            let after_if = |condition, earlier: &[Element], later: &[Element]| {
                select_all(k, condition, &combine(earlier, later), later)
            };
            let initial = match pass {
                ScanPass::Results(Some(carries)) => {
                    let previous = k.max_index(chunk - 1, 0);
                    let place = Lines { length: chunks - 1, ..self.lines }.place(&line, &previous);
                    tuple::relabel(&k.load_tuple(carries, &place), self.dtypes)
                }
                _ => tuple::zeros(k, self.dtypes),
            };
            let carry = Variables::new(k, &initial);
            k.repeat(tiles_per_chunk, |iteration| {
                let tile = chunk * tiles_per_chunk + &iteration;
                let vector = &tile * group_size + &group.lane;
                let mut sums: Vec<Tuple> = Vec::new();
                for item in 0..run {
                    let at = match length % run {
                        0 => k.min_index(&vector, length / run - 1) * run + item,
                        _ => k.min_index(&vector * run + item, length - 1),
                    };
                    let next = (self.read)(k, &line, &at);
                    sums.push(sums.last().map(|sum| combine(sum, &next)).unwrap_or(next));
                }
                let (before, total) = group.scan(sums[sums.len() - 1].clone(), combine);
                let has_carry = k.less(0, if matches!(pass, ScanPass::Totals(_)) { &iteration } else { &tile });
                let carried = carry.get(k);
                carry.set(k, &after_if(has_carry, &carried, &total));
                if let ScanPass::Results(_) = pass {
                    let follows = k.less(0, &group.lane);
                    let prefix = select_all(k, follows, &after_if(has_carry, &carried, &before), &carried);
                    for (item, sum) in sums.iter().enumerate() {
                        let at = &vector * run + item;
                        let mask = k.and(group.is_needed, k.less(&at, length));
                        (self.write)(k, mask, &line, &at, &after_if(k.or(has_carry, follows), &prefix, sum));
                    }
                }
            });
            if let ScanPass::Totals(totals) = pass {
                let place = Lines { length: chunks, ..self.lines }.place(&line, chunk);
                let total = tuple::relabel(&carry.get(k), &tuple::unrounded(self.dtypes));
                k.store_tuple(k.and(group.is_needed, k.equal(&group.lane, 0)), totals, &place, &total);
            }
        });
    }
}
