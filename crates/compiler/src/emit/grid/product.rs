//! A program's products, and the loops that load their operands early.

use std::cell::RefCell;
use std::rc::Rc;

use ir::{Node, NodeId};
use kernel::{Index, Val};
use rustc_hash::FxHashMap;
use tile::{Accumulator, Axis, Contiguity, LdsTile, Masked, Operand, PipelinedLoop, Tile, Window};

use super::Program;
use crate::emit::contraction::from_accumulator;
use crate::emit::contraction::operand_tile::OperandTile;
use crate::generate::{At, Generator};
use crate::plan::grid::{Action, Loop, Product, Staging, Step, Sweep, Timing};
use crate::scalar::storage;

/// An operand that is ready to be multiplied.
enum Staged<'a> {
    Filled(OperandTile<'a>),
    Stored(LdsTile, bool),
    Registers(Tile),
}

impl Staged<'_> {
    fn operand(&self, stage: &Index) -> Operand<'_> {
        match self {
            Staged::Filled(tile) => tile.operand(stage),
            Staged::Stored(tile, is_transposed) => tile.operand(stage, *is_transposed),
            Staged::Registers(tile) => Operand::Registers(tile),
        }
    }
}

/// The operands that a loop has loaded for an iteration, by their product and their side.
#[derive(Default)]
pub struct Early<'a> {
    operands: FxHashMap<(NodeId, usize), Operand<'a>>,
    is_pipelined: bool,
}

impl Early<'_> {
    /// Whether the iteration ends with a barrier.
    pub fn is_pipelined(&self) -> bool {
        self.is_pipelined
    }
}

impl Program<'_, '_> {
    pub(super) fn multiply(&self, generator: &Generator, product: &Product, step: &Step, early: &Early) {
        let k = self.k;
        let Product { mma, grid, tile_k, ref matrices, ref sweep, .. } = *product;
        let (result, slot) = step.kept[0];
        let dtype = generator.graph().dtype(result);
        k.repeat(matrices.batch, |matrix| {
            self.each_tile(sweep, |origin| {
                let points = self.points(sweep, origin, |at| matrices.place_in_batch(at, &sweep.shape, &matrix));
                let sums = Accumulator::new(k, grid, storage(mma.accumulator).0);
                if let Some(addend) = product.addend {
                    let first = self.map(&points, |point| generator.element(k, addend, &point.at).parts()[0]);
                    sums.set(k, &Tile::new(&sweep.layout, first));
                }
                let parts = matrices.k.div_ceil(tile_k.into());
                k.repeat(parts, |part| {
                    let takes_lds = product.lds_bytes(Timing::Now) > 0;
                    if takes_lds && (self.is_pool_read.get() || parts > 1 || matrices.batch > 1 || !sweep.is_whole()) {
                        k.barrier();
                    }
                    self.pool.lend(|| {
                        let stage = |side: usize| {
                            let place = [matrix.clone(), origin[side].clone(), &part * tile_k];
                            (product.operands[side].timing == Timing::Now)
                                .then(|| self.stage(generator, product, side, place))
                        };
                        let staged = [stage(0), stage(1)];
                        if takes_lds {
                            k.barrier();
                            self.is_pool_read.set(true);
                        }
                        let operand = |side: usize| match &staged[side] {
                            Some(own) => own.operand(&Index::zero()),
                            None => early.operands[&(step.node, side)].clone(),
                        };
                        sums.mma(k, &[operand(0), operand(1)]);
                    });
                });
                let sums = sums.get(k);
                let elements = sums.values().iter().map(|&sum| from_accumulator(k, sum, mma.accumulator, dtype));
                self.slots.put(slot, &points, &Vec::from_iter(elements));
            });
        });
    }

    /// An operand's element in a matrix of the batch, at a row that may be beyond the last, and at a K.
    fn operand_element(&self, generator: &Generator, product: &Product, side: usize, position: [&Index; 3]) -> Masked {
        let k = self.k;
        let value = product.operands[side].value;
        let exists = k.less(position[1], product.matrices.sizes[side]);
        let at = At::new(k, exists, &product.matrices.coordinates(side, position), generator.graph().shape(value));
        Masked { value: self.as_operand(generator, product, side, &at), mask: k.bool(true) }
    }

    fn as_operand(&self, generator: &Generator, product: &Product, side: usize, at: &At) -> Val {
        let element = generator.element(self.k, product.operands[side].value, at);
        element.as_type(self.k, product.mma.operand).to_storage(self.k)[0]
    }

    /// An operand as the threads have it in a sweep, with zeros beyond its edges.
    fn in_registers(&self, generator: &Generator, product: &Product, side: usize, sweep: &Sweep) -> Vec<Val> {
        let k = self.k;
        self.map(&self.points(sweep, &[Index::zero(), Index::zero()], |_| {}), |point| {
            let value = self.as_operand(generator, product, side, &point.at);
            k.select(point.exists, value, k.bits(k.ty(value), 0))
        })
    }

    /// Readies the tile of an operand that starts at a row and a K of one matrix. Other threads see it after a barrier.
    fn stage<'s>(
        &'s self,
        generator: &'s Generator,
        product: &'s Product,
        side: usize,
        [matrix, row, column]: [Index; 3],
    ) -> Staged<'s> {
        let k = self.k;
        let mma = product.mma;
        let extents = product.tile(side);
        match product.operands[side].staging {
            Staging::Filled(mut load) => {
                load.is_direct = false;
                let element = move |row: &Index, column: &Index| {
                    self.operand_element(generator, product, side, [&matrix, row, column])
                };
                let tile = OperandTile::new(k, &self.pool, (mma, load), extents, 1, element);
                let fill = tile.fill(Window::new([&row, &column], [product.matrices.sizes[side], product.matrices.k]));
                fill.once(k);
                Staged::Filled(tile)
            }
            Staging::Stored { ref sweep, is_transposed, load } => {
                let layout =
                    if is_transposed == load.is_transposed { sweep.layout.clone() } else { sweep.layout.transposed() };
                let tile =
                    LdsTile::new(k, &self.pool, mma.atom.wave_size, load.lds_shape(mma, extents, 1), Contiguity::NONE);
                tile.store(k, &Index::zero(), &Tile::new(&layout, self.in_registers(generator, product, side, sweep)));
                Staged::Stored(tile, load.is_transposed)
            }
            Staging::Registers(ref sweep) => {
                Staged::Registers(Tile::new(&sweep.layout, self.in_registers(generator, product, side, sweep)))
            }
        }
    }

    /// Runs a loop whose counter starts at `first`, for `count` iterations, which `iterate` gets the numbers of.
    pub(super) fn count(
        &self,
        outside: &Generator,
        node: &Node,
        own: &Loop,
        [first, count]: [&Index; 2],
        iterate: impl Fn(Index, &Early),
    ) {
        let k = self.k;
        if own.stages == 0 {
            return k.repeat(count, |number| iterate(number, &Early::default()));
        }
        let body = || Generator::nested(&own.body.graph, &own.body.excess, outside, &node.operands);
        let counter = own.body.graph.parameters()[own.counter.expect("the loop counts").0];
        let by_iteration: RefCell<FxHashMap<Index, Rc<Generator>>> = RefCell::default();
        let in_iteration = |number: Index| {
            let create = || {
                let generator = body();
                generator.hold_index(k, counter, first + &number);
                Rc::new(generator)
            };
            by_iteration.borrow_mut().entry(number.clone()).or_insert_with(create).clone()
        };
        let all_operands = own.body.steps.iter().flat_map(|step| match &step.action {
            Action::Product(product) => Vec::from_iter((0..2).map(|side| (step.node, &**product, side))),
            _ => Vec::new(),
        });
        let with_timing = |timing: Timing| {
            all_operands.clone().filter(move |(_, product, side)| product.operands[*side].timing == timing)
        };
        self.barrier();
        let invariants = body();
        self.pool.lend(|| {
            let once = with_timing(Timing::Once).map(|(id, product, side)| {
                ((id, side), self.stage(&invariants, product, side, [Index::zero(), Index::zero(), Index::zero()]))
            });
            let once = Vec::from_iter(once);
            // The iterations' tiles are one above the other in a tall matrix.
            let ahead = Vec::from_iter(with_timing(Timing::Ahead).map(|(id, product, side)| {
                let Staging::Filled(load) = product.operands[side].staging else {
                    unreachable!("only a fill is started early")
                };
                let [rows, tile_k] = product.tile(side);
                let in_iteration = &in_iteration;
                let element = move |row: &Index, column: &Index| {
                    self.operand_element(
                        &in_iteration(row / rows),
                        product,
                        side,
                        [&Index::zero(), &(row % rows), column],
                    )
                };
                let window =
                    Window::new([&Index::zero(); 2], [count.max().max(1) as u64 * u64::from(rows), product.matrices.k]);
                (
                    (id, side),
                    OperandTile::new(k, &self.pool, (product.mma, load), [rows, tile_k], own.stages, element),
                    window,
                )
            }));
            let early = |stage: &Index| {
                let once = once.iter().map(|(key, staged)| (*key, staged.operand(&Index::zero())));
                let operands = once.chain(ahead.iter().map(|(key, tile, _)| (*key, tile.operand(stage)))).collect();
                Early { operands, is_pipelined: !ahead.is_empty() }
            };
            if ahead.is_empty() {
                k.barrier();
                return k.repeat(count, |number| iterate(number, &early(&Index::zero())));
            }
            let inputs = Vec::from_iter(ahead.iter().map(|(_, tile, window)| tile.input(window.clone(), Axis::Row)));
            let main_loop = PipelinedLoop { inputs: &inputs, unroll: 1, prefetches: true };
            main_loop.run(k, Index::zero()..count.clone(), |iteration| {
                iterate(iteration.number.clone(), &early(&iteration.stage));
                // A loop whose tiles all fit its stages has no barriers of its own.
                if count.max() <= own.stages.into() {
                    k.barrier();
                }
            });
        });
        self.is_pool_read.set(true);
    }
}
