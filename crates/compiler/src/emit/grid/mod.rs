//! A user's kernel, step by step as [the plan](crate::plan::grid) has it.

mod control;
mod memory;
mod product;
mod reduce;
mod slots;

use std::cell::{Cell, RefCell};

use ir::{DType, Op};
use kernel::{Index, Val};
use memory::Memories;
use product::Early;
use slots::Slots;
use tile::LdsPool;

use super::{EmitContext, KernelBuilder};
use crate::generate::{At, Generator};
use crate::plan::grid::{Action, Block, GridConfig, Place, Sweep, Uses};

pub fn emit(cx: &EmitContext, config: &GridConfig) {
    let Op::Grid(grid) = &cx.node.op else { unreachable!("the hero is a grid") };
    let workspace = (config.workspace > 0).then(|| cx.scratch(DType::U8, config.workgroups * config.workspace));
    cx.launch(config.workgroups, config.threads, |k| {
        let slots = Slots::new(k, config, workspace);
        let memories = Memories { k, grid, slots: &slots };
        let load = |memory: usize, mask: Val, coordinates: &[Index]| memories.load(memory, mask, coordinates);
        let pool = LdsPool::new(k);
        let program = Program {
            k,
            slots: &slots,
            memories: &memories,
            pool,
            pending: RefCell::default(),
            is_pool_read: Cell::new(false),
        };
        let rounds = grid.programs.div_ceil(config.workgroups);
        k.repeat(rounds, |round| {
            k.within(&(round * config.workgroups + k.workgroup()), grid.programs, |number| {
                let body = &config.body;
                let generator = Generator::of_grid(&body.graph, &body.excess, &load);
                generator.hold_index(k, body.graph.parameters()[0], number);
                program.run(body, &generator, &Early::default());
                if rounds > 1 {
                    program.barrier();
                }
            });
        });
    });
}

/// One program's workgroup.
struct Program<'a, 'cx> {
    k: &'a KernelBuilder<'cx>,
    slots: &'a Slots<'a, 'cx>,
    memories: &'a Memories<'a, 'cx>,
    /// For the operands of products.
    pool: LdsPool,
    /// What has been read and written since the last barrier.
    pending: RefCell<Uses>,
    is_pool_read: Cell<bool>,
}

/// The element that one register of a thread has in a sweep.
struct Point {
    at: At,
    /// Whether it is within the array.
    exists: Val,
    /// Whether it is, and this thread is the first of those that have it.
    is_own: Val,
    /// Where it is in the tile for the first thread.
    offset: [u32; 2],
}

impl Program<'_, '_> {
    fn run(&self, block: &Block, generator: &Generator, early: &Early) {
        for step in &block.steps {
            let node = block.graph.node(step.node);
            self.before(&step.uses);
            match &step.action {
                Action::Compute => self.assign(generator, &step.kept),
                Action::Write(sweep) => self.write(generator, node, sweep, step),
                Action::Reduce(sweep, axes) => self.reduce(generator, node, sweep, axes, step),
                Action::Scan => self.scan(generator, node, step),
                Action::Product(product) => self.multiply(generator, product, step, early),
                Action::Loop(own) => self.repeat(generator, node, own, step),
                Action::Branch(branches) => self.branch(generator, node, branches, step),
            }
            if !matches!(step.action, Action::Loop(_) | Action::Branch(_)) {
                self.pending.borrow_mut().add(&step.uses);
            }
            for &(value, slot) in &step.kept {
                self.slots.hold(generator, value, slot);
            }
        }
    }

    /// Waits for the other threads if what comes next could race with what they have done.
    fn before(&self, next: &Uses) {
        let pending = self.pending.borrow().clone();
        let is_shared = |place: &Place| !matches!(place, &Place::Slot(slot) if self.slots.is_in_registers(slot));
        let mut read_again = pending.writes.intersection(&next.reads);
        let mut written =
            next.writes.iter().filter(|place| pending.reads.contains(place) || pending.writes.contains(place));
        if read_again.any(is_shared) || written.any(is_shared) {
            self.barrier();
        }
    }

    fn barrier(&self) {
        self.k.barrier();
        self.pending.take();
        self.is_pool_read.set(false);
    }

    /// Computes values, and puts them in slots.
    fn assign(&self, generator: &Generator, values: &[(ir::Value, usize)]) {
        for &(value, slot) in values {
            let sweep = self.slots.sweep(slot);
            self.each_tile(sweep, |origin| {
                let points = self.points(sweep, origin, |_| {});
                let elements = self.map(&points, |point| generator.element(self.k, value, &point.at));
                self.slots.put(slot, &points, &elements);
            });
        }
    }

    /// Gives the first row and column of each tile of a sweep.
    fn each_tile(&self, sweep: &Sweep, body: impl Fn(&[Index; 2])) {
        let [down, across] = sweep.tiles();
        let shape = sweep.layout.shape();
        self.k.repeat(down * across, |tile| body(&[&tile / across * shape[0], &tile % across * shape[1]]));
    }

    /// The thread's elements of one tile. `complete` sets the coordinates that the sweep does not run over.
    fn points(&self, sweep: &Sweep, origin: &[Index; 2], complete: impl Fn(&mut [Index])) -> Vec<Point> {
        let k = self.k;
        let extents = sweep.extents();
        let point = |(register, position): (usize, [Index; 2])| {
            let position = [0, 1].map(|axis| &origin[axis] + &position[axis]);
            let exists = k.and(k.less(&position[0], extents[0]), k.less(&position[1], extents[1]));
            let mut coordinates = sweep.coordinates(&position);
            complete(&mut coordinates);
            let is_own = k.and(exists, sweep.layout.is_owner(k, register));
            Point {
                at: At::new(k, exists, &coordinates, &sweep.shape),
                exists,
                is_own,
                offset: sweep.layout.position(0, register),
            }
        };
        sweep.layout.positions(k).into_iter().enumerate().map(point).collect()
    }

    /// Whatever `compute` takes from slots in registers is at the point that it is given.
    fn map<T>(&self, points: &[Point], compute: impl Fn(&Point) -> T) -> Vec<T> {
        let at_point = |point: &Point| {
            self.slots.point_at(point.offset);
            compute(point)
        };
        points.iter().map(at_point).collect()
    }
}
