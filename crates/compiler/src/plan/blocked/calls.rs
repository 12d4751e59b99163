//! Collects an algorithm's calls, and then gives its products their configurations.

use std::ops::Range;

use rustc_hash::FxHashMap;
use target::Target;

use super::{BlockedConfig, Call, Part, Product, Routine, Storage, View};
use crate::analysis::MatrixBatch;
use crate::analysis::contraction::GemmSizes;
use crate::context::{CompileContext, THREADS};
use crate::cost::Choice;
use crate::cost::linalg::panels;
use crate::cost::linalg::products::BlockProducts;

/// What it takes to give an element of a reflector's vector its 0 or 1.
const REFLECTOR_INSTRUCTIONS: u64 = 3;
/// A product that is too long for one launch is cut into multiples of this many rows.
const ROWS_OF_PIECE: u64 = 128;

/// Some rows and columns of a matrix.
pub type Block = [Range<u64>; 2];

pub struct Calls<'a> {
    context: CompileContext<'a>,
    pub target: &'a Target,
    pub count: u64,
    scratch: Vec<MatrixBatch>,
    numbers: FxHashMap<Routine, usize>,
    routines: Vec<Routine>,
    calls: Vec<Call>,
    /// Of all but the products.
    time: f64,
}

/// What a call asks of each matrix's share of the device.
pub struct Load {
    pub workgroups: u64,
    /// What a thread does one after another, and the elements that it moves.
    pub steps: u64,
    pub elements: u64,
}

impl Load {
    /// A thread for each of this many elements.
    pub fn each(elements: u64) -> Self {
        Self { workgroups: elements.div_ceil(THREADS), steps: 0, elements: 2 }
    }
}

impl<'a> Calls<'a> {
    pub fn new(context: CompileContext<'a>, count: u64) -> Self {
        Self {
            context,
            target: context.target,
            count,
            scratch: Vec::new(),
            numbers: FxHashMap::default(),
            routines: Vec::new(),
            calls: Vec::new(),
            time: 0.0,
        }
    }

    pub fn scratch(&mut self, batch: MatrixBatch) -> View {
        self.scratch.push(batch);
        View::new(Storage::Scratch(self.scratch.len() - 1), batch)
    }

    /// `like` has the type of the elements that it moves.
    pub fn call(&mut self, routine: Routine, like: View, load: Load, arguments: &[u64]) {
        self.call_on_each(routine, like, load, vec![arguments.to_vec()]);
    }

    pub fn call_on_each(&mut self, routine: Routine, like: View, load: Load, arguments: Vec<Vec<u64>>) {
        let workgroups = self.count * load.workgroups * arguments.len() as u64;
        let bytes = load.elements * like.batch.dtype.bytes();
        self.time += panels::time(self.target, workgroups, routine.threads(), load.steps, bytes);
        self.push(routine, load.workgroups, arguments);
    }

    fn push(&mut self, routine: Routine, workgroups: u64, arguments: Vec<Vec<u64>>) {
        let routine = *self.numbers.entry(routine).or_insert_with_key(|routine| {
            self.routines.push(routine.clone());
            self.routines.len() - 1
        });
        self.calls.push(Call { routine, workgroups, arguments });
    }

    pub fn copy(&mut self, from: View, to: View) {
        self.call(Routine::Copy { from, to }, to, Load::each(to.batch.rows * to.batch.columns), &[]);
    }

    /// `c -= a b`, on blocks of the three.
    pub fn subtract(&mut self, [c, a, b]: [View; 3], part: Part, blocks: [Block; 3]) {
        if blocks.iter().flatten().all(|range| !range.is_empty()) {
            self.product([c, a, b], true, part, vec![blocks]);
        }
    }

    /// `c = a b`, on each three blocks, in one launch.
    pub fn multiply(&mut self, views: [View; 3], blocks: Vec<[Block; 3]>) {
        self.product(views, false, Part::All, blocks);
    }

    /// A product into a transposed matrix is written as its transpose.
    fn product(&mut self, [c, a, b]: [View; 3], subtracts: bool, part: Part, blocks: Vec<[Block; 3]>) {
        let product = match (c.is_transposed, part) {
            (false, _) => Product { c, factors: [a, b.transposed()], subtracts, part },
            (true, Part::All) => Product { c: c.transposed(), factors: [b.transposed(), a], subtracts, part },
            (true, Part::Lower) => {
                Product { c: c.transposed(), factors: [b.transposed(), a], subtracts, part: Part::Upper }
            }
            (true, Part::Upper) => unreachable!("only a lower triangle is stored transposed"),
        };
        let arguments = |[[c_rows, c_columns], [a_rows, a_k], [b_k, b_columns]]: [Block; 3]| {
            let ranges = match c.is_transposed {
                false => [c_rows, c_columns, a_rows, a_k, b_columns, b_k],
                true => [c_columns, c_rows, b_columns, b_k, a_rows, a_k],
            };
            ranges.into_iter().flat_map(|range| [range.start, range.end]).collect()
        };
        let whole = Call { routine: 0, workgroups: 0, arguments: blocks.into_iter().map(arguments).collect() };
        let GemmSizes { batch, m, n, k } = sizes_of(&product, self.count, &whole);
        let size = panels::rows_in_launch(self.target, (batch * n).saturating_mul(k), ROWS_OF_PIECE);
        for first in (0..m).step_by(size as usize) {
            let mut lists = whole.arguments.clone();
            lists.retain(|list| list[0] + first < list[1]);
            // The rows of C, and those of A.
            for list in &mut lists {
                for start in [0, 4] {
                    list[start] += first;
                    list[start + 1] = list[start + 1].min(list[start] + size);
                }
            }
            self.push(Routine::Product(product), 0, lists);
        }
    }

    pub fn finish(mut self) -> Choice<BlockedConfig> {
        let mut routines = Vec::new();
        let mut by_routine: Vec<Vec<&mut Call>> = self.routines.iter().map(|_| Vec::new()).collect();
        for call in &mut self.calls {
            by_routine[call.routine].push(call);
        }
        for (routine, calls) in self.routines.into_iter().zip(by_routine) {
            let first = routines.len();
            let Routine::Product(product) = routine else {
                routines.push((routine, None));
                for call in calls {
                    call.routine = first;
                }
                continue;
            };
            let sizes: Vec<GemmSizes> = calls.iter().map(|call| sizes_of(&product, self.count, call)).collect();
            let products = BlockProducts {
                dtype: product.c.batch.dtype.real(),
                sources: [0, 1].map(|side| product.factors[side].source(side)),
                prologues: product.factors.map(|view| u64::from(view.is_reflectors) * REFLECTOR_INSTRUCTIONS),
                sizes: sizes.iter().map(|&sizes| computed_part(product.part, sizes)).collect(),
            };
            for ((call, sizes), (config, time)) in calls.into_iter().zip(sizes).zip(products.choose(self.context)) {
                call.workgroups = config.tiles(sizes).iter().product();
                let configured = (routine.clone(), Some(config));
                call.routine = first + routines[first..].iter().take_while(|&known| *known != configured).count();
                if call.routine == routines.len() {
                    routines.push(configured);
                }
                self.time += time;
            }
        }
        Choice::new(self.time, BlockedConfig { count: self.count, scratch: self.scratch, routines, calls: self.calls })
    }
}

/// Of the real GEMM that covers the largest of a call's blocks.
fn sizes_of(product: &Product, count: u64, call: &Call) -> GemmSizes {
    let longest =
        |range: usize| call.arguments.iter().map(|list| list[2 * range + 1] - list[2 * range]).max().unwrap_or(0);
    let parts = product.c.parts();
    GemmSizes {
        batch: count * call.arguments.len() as u64,
        m: longest(0),
        n: parts * longest(1),
        k: parts * longest(3),
    }
}

/// A rectangle of the area that is left where the tiles beyond the diagonal are skipped.
fn computed_part(part: Part, sizes: GemmSizes) -> GemmSizes {
    let skipped = sizes.m.min(sizes.n) / 2;
    match part {
        Part::All => sizes,
        Part::Lower => GemmSizes { m: sizes.m - skipped, ..sizes },
        Part::Upper => GemmSizes { n: sizes.n - skipped, ..sizes },
    }
}
