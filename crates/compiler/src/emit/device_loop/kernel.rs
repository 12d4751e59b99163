//! Writes the kernel of a loop.

use ir::{BinaryOp, DType, Node, Op, Value};
use kernel::{Compare, Index, Scalar, Val, delinearize, linearize};

use super::DeviceLoop;
use super::block::{Block, Loop, Nested};
use super::estimate::MOST_COPIED;
use super::spread::Spread;
use crate::emit::combining::{Partial, Seating};
use crate::emit::reduce::may_repeat;
use crate::emit::{Code, Job, THREADS};
use crate::fuse::{Role, STEP, Stage};
use crate::generate::{At, Generator, Variables, View, choose, combined_shape, select_all, zero};
use crate::scalar::Element;
use crate::schedule::Array;

/// The steps of a shared reduction that are written out in the body of its loop.
const LOOP_STEPS: u64 = 8;

/// `targets` get the carries at the end, and `unfinished` is set if a row has more turns to take.
pub fn launch(job: &Job, plan: &DeviceLoop, targets: &[Array], unfinished: Option<Array>) {
    let rows = plan.spreads.rows;
    let (workgroups, threads) = match plan.team {
        // Narrow workgroups spread a few rows over more compute units.
        1 if rows < u64::from(THREADS * job.target.compute_units) => (rows.div_ceil(64), 64),
        1 => (rows.div_ceil(THREADS.into()), THREADS),
        team => (rows, team as u32),
    };
    job.launch(workgroups, threads, |k| {
        let (row, member) =
            if plan.team == 1 { (k.global_thread(), Index::zero()) } else { (k.workgroup(), k.thread()) };
        k.within(&row, rows, |row| Writer { k, plan, row, member }.outermost(targets, unfinished));
    });
}

struct Writer<'a> {
    k: &'a Code<'a>,
    plan: &'a DeviceLoop,
    row: Index,
    member: Index,
}

/// Where a team keeps its row of an array that changes.
#[derive(Clone)]
enum Store {
    /// Each thread has the whole row.
    Registers(Variables),
    Shared(View),
}

#[derive(Clone)]
struct Kept {
    store: Store,
    spread: Spread,
    share: u64,
}

/// An element that a thread has computed: its number in the row, and whether it is this thread's to write.
type Piece = (Index, Val, Element);

impl<'a> Writer<'a> {
    fn sync(&self) {
        if self.plan.team > 1 {
            self.k.barrier();
        }
    }

    fn is_copied(&self, share: u64) -> bool {
        self.plan.team == 1 || share <= MOST_COPIED
    }

    fn keep(&self, block: &Block, value: Value) -> Kept {
        let (k, ty, spread) = (self.k, block.graph.ty(value), self.plan.spreads.or_whole(block, value));
        let share = ty.elements() / spread.rows;
        let store = match self.is_copied(share) {
            true => Store::Registers(Variables::new(k, &vec![zero(k, ty.dtype); share as usize])),
            false => Store::Shared(k.shared_elements(ty.dtype, share)),
        };
        Kept { store, spread, share }
    }

    /// Makes what `kept` holds now the elements of `value`.
    fn bind(&self, generator: &Generator, value: Value, kept: &Kept) {
        let spread = kept.spread;
        match &kept.store {
            Store::Registers(variables) => {
                let elements = variables.get(self.k);
                generator.hold(value, move |k, at| choose(k.builder(), &elements, &spread.local(&at.position)));
            }
            &Store::Shared(view) => {
                generator.hold(value, move |k, at| view.load_if(k.builder(), at.mask, spread.local(&at.position)));
            }
        }
    }

    /// This thread's elements of a row: their numbers, and whether each is its to write.
    fn own_elements(&self, share: u64) -> Vec<(Index, Val)> {
        let (k, team) = (self.k, self.plan.team);
        if self.is_copied(share) {
            return (0..share).map(|local| (local.into(), k.equal(&self.member, 0))).collect();
        }
        let locals = (0..share.div_ceil(team)).map(|step| &self.member + step * team);
        locals.map(|local| (k.min_index(&local, share - 1), k.less(local, share))).collect()
    }

    fn at(&self, spread: Spread, local: &Index, shape: &[u64]) -> At {
        At::position(self.k, self.k.bool(true), &spread.position(&self.row, local), shape)
    }

    /// Computes this thread's part of a row.
    fn gather(&self, generator: &Generator, value: Value, spread: Spread) -> Vec<Piece> {
        let ty = generator.graph().ty(value);
        let piece = |(local, is_own): (Index, Val)| {
            let element = generator.element(self.k, value, &self.at(spread, &local, &ty.shape));
            (local, is_own, element)
        };
        self.own_elements(ty.elements() / spread.rows).into_iter().map(piece).collect()
    }

    fn put(&self, kept: &Kept, pieces: &[Piece]) {
        match &kept.store {
            Store::Registers(variables) => {
                variables.set(self.k, &pieces.iter().map(|piece| piece.2).collect::<Vec<_>>())
            }
            Store::Shared(view) => {
                pieces.iter().for_each(|(local, is_own, x)| view.store_if(self.k, *is_own, local, *x))
            }
        }
    }

    /// Fills a new place for `value` of `block` from a value of another graph.
    fn start(&self, block: &Block, value: Value, from: &Generator, source: Value) -> Kept {
        let kept = self.keep(block, value);
        self.put(&kept, &self.gather(from, source, kept.spread));
        kept
    }

    /// Of the teams that all have an array which is not spread, the first writes it to memory.
    fn writes(&self, spread: Spread) -> Val {
        if spread.rows == self.plan.spreads.rows { self.k.bool(true) } else { self.k.equal(&self.row, 0) }
    }

    fn outermost(&self, targets: &[Array], unfinished: Option<Array>) {
        let (k, plan, node) = (self.k, self.plan, self.k.job.node);
        let (outer, body) = (&plan.outer, plan.body());
        let operands = Generator::new(k.job.graph, k.job.excess, |_| None);
        let mut carries = Vec::new();
        for (number, &result) in node.results.iter().enumerate() {
            let memory = (plan.resumes() || body.is_in_place(number)).then(|| k.job.result(number));
            if let Some(array) = memory {
                let view = if array == targets[number] { k.output(array) } else { k.input(array) };
                operands.hold(result, move |k, at| view.load_if(k.builder(), at.mask, &at.position));
            }
            carries.push(match memory {
                _ if body.is_in_place(number) => None,
                Some(_) => Some(self.start(body, body.parameter(number), &operands, result)),
                None => Some(self.start(body, body.parameter(number), k.generator(), node.operands[number])),
            });
        }
        self.sync();
        let enter = |block| self.enter(block, k.generator(), &node.operands, &carries);
        match outer.trips {
            Some(trips) if !plan.resumes() => k.repeat(trips, |_| self.turn(outer, &enter(body), &carries)),
            _ => {
                let (turns, goes_on) = (k.var(k.int(Scalar::I32, 0)), k.var(k.bool(false)));
                let has_time = || k.compare(Compare::Lt, k.get(turns), k.int(Scalar::I32, plan.piece as i64));
                let test = || {
                    let (block, generator) = (&outer.condition, enter(&outer.condition));
                    self.stages(block, &generator);
                    let spread = plan.spreads.or_whole(block, block.result(0));
                    k.set(goes_on, self.gather(&generator, block.result(0), spread)[0].2.parts()[0]);
                    k.and(k.get(goes_on), has_time())
                };
                k.repeat_while(test, || {
                    self.turn(outer, &enter(body), &carries);
                    k.set(turns, k.add(k.get(turns), k.int(Scalar::I32, 1)));
                });
                if let Some(flag) = unfinished {
                    k.output(flag).store_if(k, k.get(goes_on), 0, Element::from_parts(DType::Bool, &[k.bool(true)]));
                }
            }
        }
        let last = enter(body);
        for (number, kept) in carries.iter().enumerate().filter_map(|(number, kept)| Some((number, kept.as_ref()?))) {
            for (local, is_own, element) in self.gather(&last, body.parameter(number), kept.spread) {
                let (mask, position) =
                    (k.and(is_own, self.writes(kept.spread)), kept.spread.position(&self.row, &local));
                k.output(targets[number]).store_if(k, mask, position, element);
            }
        }
    }

    /// A generator for a region, whose first parameters are carries and whose others come from outside. A carry that
    /// is not kept lies in the result's memory.
    fn enter<'g>(
        &self,
        block: &'g Block,
        outside: &'g Generator,
        operands: &'g [Value],
        carries: &[Option<Kept>],
    ) -> Generator<'g> {
        let generator = Generator::nested(&block.graph, &block.excess, outside, operands);
        for (number, kept) in carries.iter().enumerate() {
            match kept {
                Some(kept) => self.bind(&generator, block.parameter(number), kept),
                None => {
                    let view = self.k.output(self.k.job.result(number));
                    generator
                        .hold(block.parameter(number), move |k, at| view.load_if(k.builder(), at.mask, &at.position));
                }
            }
        }
        generator
    }

    /// One turn: all new carries are computed before any old one is replaced.
    fn turn(&self, inner: &Loop, generator: &Generator, carries: &[Option<Kept>]) {
        let (k, body) = (self.k, &inner.body);
        self.stages(body, generator);
        let mut updates = Vec::new();
        let mut news = Vec::new();
        for (number, kept) in carries.iter().enumerate() {
            if let Some(kept) = kept {
                news.push((kept, self.gather(generator, body.result(number), kept.spread)));
                continue;
            }
            let (root, graph) = (body.result(number), &body.graph);
            let (node, spread) = (graph.def(root), self.plan.spreads.or_whole(body, root));
            let (whole, part) = (graph.shape(root), graph.shape(node.operands[1]));
            for (local, is_own, element) in self.gather(generator, node.operands[1], spread) {
                let start =
                    |dim: usize| generator.start(k, node.operands[2 + dim], &At::scalar(k), whole[dim] - part[dim]);
                let within = self.at(spread, &local, part).coordinates;
                let place: Vec<Index> = within.iter().enumerate().map(|(dim, at)| start(dim) + at).collect();
                updates.push((number, k.and(is_own, self.writes(spread)), linearize(&place, whole), element));
            }
        }
        self.sync();
        news.iter().for_each(|(kept, pieces)| self.put(kept, pieces));
        for (number, mask, position, element) in updates {
            k.output(k.job.result(number)).store_if(k, mask, position, element);
        }
        self.sync();
    }

    fn stages(&self, block: &Block, generator: &Generator) {
        for stage in block.stages.iter().filter(|stage| block.is_held(stage)) {
            let node = block.graph.node(stage.node);
            let results: Vec<Kept> = match block.nested.get(&stage.node) {
                Some(Nested::Loop(inner)) => self.inner_loop(inner, node, generator),
                Some(Nested::Case(branches)) => self.case(block, branches, node, generator),
                None if self.plan.team > 1 && matches!(stage.role, Role::Reduction) => {
                    self.reduction(block, stage, generator)
                }
                None => node.results.iter().map(|&result| self.start(block, result, generator, result)).collect(),
            };
            if results.iter().any(|kept| matches!(kept.store, Store::Shared(_))) {
                self.sync();
            }
            node.results.iter().zip(&results).for_each(|(&result, kept)| self.bind(generator, result, kept));
        }
    }

    fn inner_loop(&self, inner: &Loop, node: &Node, outside: &Generator) -> Vec<Kept> {
        let start =
            |number| Some(self.start(&inner.body, inner.body.parameter(number), outside, node.operands[number]));
        let carries: Vec<Option<Kept>> = (0..node.results.len()).map(start).collect();
        self.sync();
        self.k.repeat(inner.trips.expect("an inner loop is counted"), |_| {
            self.turn(inner, &self.enter(&inner.body, outside, &node.operands, &carries), &carries);
        });
        carries.into_iter().flatten().collect()
    }

    fn case(&self, block: &Block, branches: &[Block], node: &Node, outside: &Generator) -> Vec<Kept> {
        let k = self.k;
        let results: Vec<Kept> = node.results.iter().map(|&result| self.keep(block, result)).collect();
        let index = outside.element(k, node.operands[0], &At::scalar(k)).parts()[0];
        let chosen = k.binary(kernel::Binary::UMin, index, k.int(Scalar::I32, branches.len() as i64 - 1));
        for (number, branch) in (0..).zip(branches) {
            k.when(k.compare(Compare::Eq, chosen, k.int(Scalar::I32, number)), || {
                let generator = self.enter(branch, outside, &node.operands[1..], &[]);
                self.stages(branch, &generator);
                for (number, kept) in results.iter().enumerate() {
                    self.put(kept, &self.gather(&generator, branch.result(number), kept.spread));
                }
            });
        }
        results
    }

    /// A reduction or a product in a workgroup. Threads that the results leave over share the steps of each.
    fn reduction(&self, block: &Block, stage: &Stage, generator: &Generator) -> Vec<Kept> {
        let (k, graph, threads) = (self.k, &block.graph, self.plan.team);
        let node = graph.node(stage.node);
        let results: Vec<Kept> = node.results.iter().map(|&result| self.keep(block, result)).collect();
        let (spread, share, shape) = (results[0].spread, results[0].share, graph.shape(node.results[0]));
        let loop_shape = combined_shape(graph, node);
        let steps: u64 = loop_shape.iter().product();
        let dtype = graph.dtype(node.results[0]);
        let sum = ir::Builder::new().combiner(if dtype == DType::Bool { BinaryOp::Or } else { BinaryOp::Add }, dtype);
        let combine = node.op.regions().first().map_or(&*sum, |region| &***region);
        let is_shareable =
            matches!(node.op, Op::Dot(_)) || may_repeat(graph, combine, &node.operands[node.results.len()..]);
        let size = match self.is_copied(share) {
            _ if !is_shareable => 1,
            true => threads,
            false => (threads / share.next_power_of_two()).clamp(1, steps.next_power_of_two() / 4),
        };
        // Neighbouring threads take whatever is adjacent in the largest array.
        let largest = stage.reads.iter().max_by_key(|read| graph.ty(read.value).elements());
        let steps_are_adjacent = largest.is_some_and(|read| read.contiguity_in(STEP).is_some_and(|run| run.0 == 1));
        let team = Seating { size, spacing: if steps_are_adjacent { 1 } else { threads / size } };
        let (teams, number) = (threads / size, team.number(k) - k.workgroup() * (threads / size));

        let total = |local: &Index| {
            let at = self.at(spread, local, shape);
            let advance = |totals: Vec<Element>, turn: Index| {
                let step = turn * size + team.member(k);
                let place = delinearize(&k.min_index(&step, steps - 1), &loop_shape);
                select_all(k, k.less(step, steps), &generator.advance(k, node, &at, &place, &totals), &totals)
            };
            let (turns, mut totals) = (steps.div_ceil(size), generator.initial(k, node));
            let looped = if self.plan.unrolls { 0 } else { turns / LOOP_STEPS * LOOP_STEPS };
            if looped > 0 {
                let variables = Variables::new(k, &totals);
                k.repeat(looped / LOOP_STEPS, |turn| {
                    variables.set(k, &(0..LOOP_STEPS).map(|n| &turn * LOOP_STEPS + n).fold(variables.get(k), &advance));
                });
                totals = variables.get(k);
            }
            let totals = (looped..turns).map(Index::from).fold(totals, &advance);
            team.combine_one(k, Partial::of_region(k, totals, combine))
        };
        let is_writer = k.equal(team.member(k), 0);
        let write = |local: Index| {
            let (mask, local) = (k.and(is_writer, k.less(&local, share)), k.min_index(local, share - 1));
            results.iter().zip(total(&local)).for_each(|(kept, x)| self.put(kept, &[(local.clone(), mask, x)]));
        };
        if self.is_copied(share) {
            let totals: Vec<Vec<Element>> = (0..share).map(|local| total(&local.into())).collect();
            for (result, kept) in results.iter().enumerate() {
                self.put(kept, &totals.iter().map(|each| (Index::zero(), is_writer, each[result])).collect::<Vec<_>>());
            }
        } else if self.plan.unrolls {
            (0..share.div_ceil(teams)).for_each(|turn| write(&number + turn * teams));
        } else {
            k.repeat(share.div_ceil(teams), |turn| write(turn * teams + &number));
        }
        results
    }
}
