//! The kernel of a loop, and the launches that resume it.

use ir::{BinaryOp, DType, Literal, Node, Op, Value};
use kernel::{Compare, Index, Scalar, Val, delinearize, linearize};

use super::combining::{GroupLayout, PartialReduction};
use super::suspension::{SaveArea, Suspension};
use super::{EmitContext, KernelBuilder};
use crate::analysis::{combined_shape, may_repeat};
use crate::command::Array;
use crate::fuse::device_loop::{DeviceLoop, Distribution, Loop, LoopBlock, Nested};
use crate::fuse::{Root, RootKind, Symbol};
use crate::generate::{ArrayView, At, Generator, Variables, choose, select_all, zero};
use crate::plan::LoopConfig;
use crate::scalar::Element;

pub fn emit(cx: &EmitContext, plan: &DeviceLoop, config: &LoopConfig) {
    let body = &plan.outer.body;
    // Every group reads a carry that is not distributed, so none may write it while another can still be starting.
    let target = |carry: usize| {
        let result = cx.result(carry);
        let is_shared = plan.split.rows > 1 && plan.split.of(body, body.parameter(carry)).is_none();
        if is_shared && !body.is_in_place(carry) { cx.scratch(result.dtype, result.length) } else { result }
    };
    let carries = 0..cx.node.results.len();
    let targets: Vec<Option<Array>> = carries.map(|carry| plan.is_in_memory(carry).then(|| target(carry))).collect();
    let area = SaveArea::new(cx, plan);
    let truth = |value: bool| cx.constant(&Literal::scalar(DType::Bool, i32::from(value)));
    let advance = |unfinished, is_resumed| {
        launch(cx, plan, config, &targets, unfinished, area.as_ref().map(|area| (area, truth(is_resumed))));
        for (carry, target) in targets.iter().enumerate() {
            if let Some(target) = target.filter(|&target| target != cx.result(carry)) {
                cx.copy(target, cx.result(carry));
            }
        }
    };
    if let Some(trips) = plan.outer.trips {
        return cx.repeat(trips.div_ceil(config.max_iterations).max(1), || advance(None, false));
    }
    let unfinished = cx.scratch(DType::Bool, 1);
    let advance_and_flag = |is_resumed| {
        cx.copy(truth(false), unfinished);
        advance(Some(unfinished), is_resumed);
    };
    advance_and_flag(false);
    cx.repeat_while(unfinished, || advance_and_flag(true));
}

/// At the end the carries go to their `targets`, or else through their epilogues. `unfinished` is set if a row has
/// more iterations to take. `saved` comes with a flag that says whether an earlier launch has filled it.
fn launch(
    cx: &EmitContext,
    plan: &DeviceLoop,
    config: &LoopConfig,
    targets: &[Option<Array>],
    unfinished: Option<Array>,
    saved: Option<(&SaveArea, Array)>,
) {
    let rows = plan.split.rows;
    cx.launch((rows * config.group_size).div_ceil(config.threads), config.threads as u32, |k| {
        let (row, member) =
            if config.group_size == 1 { (k.global_thread(), Index::zero()) } else { (k.workgroup(), k.thread()) };
        k.within(&row, rows, |row| {
            let suspension =
                saved.map(|(area, is_resumed)| Suspension::new(k, area, &row, is_resumed, config.max_iterations));
            Writer { k, plan, config, row, member, suspension }.outermost(targets, unfinished);
        });
    });
}

struct Writer<'a> {
    k: &'a KernelBuilder<'a>,
    plan: &'a DeviceLoop,
    config: &'a LoopConfig,
    row: Index,
    member: Index,
    suspension: Option<Suspension<'a>>,
}

/// Where a group keeps its row of an array that changes.
#[derive(Clone)]
enum RowStorage {
    /// Each thread has the whole row.
    Registers(Variables),
    Lds(ArrayView),
}

#[derive(Clone)]
struct KeptRow {
    storage: RowStorage,
    distribution: Distribution,
    share: u64,
}

/// An element that a thread has computed: its number in the row, and whether it is this thread's to write.
type Piece = (Index, Val, Element);

impl<'a> Writer<'a> {
    fn sync(&self) {
        if self.config.group_size > 1 {
            self.k.barrier();
        }
    }

    fn is_copied(&self, share: u64) -> bool {
        share <= self.config.max_copied
    }

    fn keep(&self, block: &LoopBlock, value: Value) -> KeptRow {
        let k = self.k;
        let ty = block.graph.ty(value);
        let distribution = self.plan.split.or_whole(block, value);
        let share = ty.elements() / distribution.rows;
        let storage = match self.is_copied(share) {
            true => RowStorage::Registers(Variables::new(k, &vec![zero(k, ty.dtype); share as usize])),
            false => RowStorage::Lds(k.shared_elements(ty.dtype, share)),
        };
        KeptRow { storage, distribution, share }
    }

    /// Makes what `kept` holds now the elements of `value`.
    fn bind(&self, generator: &Generator, value: Value, kept: &KeptRow) {
        let distribution = kept.distribution;
        match &kept.storage {
            RowStorage::Registers(variables) => {
                let elements = variables.get(self.k);
                if self.config.group_size > 1 {
                    for &part in elements.iter().flat_map(Element::parts) {
                        self.k.assume_uniform(part);
                    }
                }
                generator.hold(value, move |k, at| choose(k.builder(), &elements, &distribution.local(&at.position)));
            }
            &RowStorage::Lds(view) => {
                generator
                    .hold(value, move |k, at| view.load_if(k.builder(), at.mask, distribution.local(&at.position)));
            }
        }
    }

    /// This thread's elements of a row: their numbers, and whether each is its to write.
    fn own_elements(&self, share: u64) -> Vec<(Index, Val)> {
        let k = self.k;
        let group = self.config.group_size;
        if self.is_copied(share) {
            return (0..share).map(|local| (local.into(), k.equal(&self.member, 0))).collect();
        }
        let locals = (0..share.div_ceil(group)).map(|step| &self.member + step * group);
        locals.map(|local| (k.min_index(&local, share - 1), k.less(local, share))).collect()
    }

    fn at(&self, distribution: Distribution, local: &Index, shape: &[u64]) -> At {
        At::position(self.k, self.k.bool(true), &distribution.position(&self.row, local), shape)
    }

    /// Computes this thread's part of a row.
    fn gather(&self, generator: &Generator, value: Value, distribution: Distribution) -> Vec<Piece> {
        let ty = generator.graph().ty(value);
        let piece = |(local, is_own): (Index, Val)| {
            let element = generator.element(self.k, value, &self.at(distribution, &local, &ty.shape));
            (local, is_own, element)
        };
        self.own_elements(ty.elements() / distribution.rows).into_iter().map(piece).collect()
    }

    fn put(&self, kept: &KeptRow, pieces: &[Piece]) {
        match &kept.storage {
            RowStorage::Registers(variables) => {
                variables.set(self.k, &pieces.iter().map(|piece| piece.2).collect::<Vec<_>>())
            }
            RowStorage::Lds(view) => {
                for (local, is_own, x) in pieces {
                    view.store_if(self.k, *is_own, local, *x);
                }
            }
        }
    }

    /// Fills a new place for `value` of `block` from a value of another graph.
    fn start(&self, block: &LoopBlock, value: Value, from: &Generator, source: Value) -> KeptRow {
        let kept = self.keep(block, value);
        self.put(&kept, &self.gather(from, source, kept.distribution));
        kept
    }

    /// Of the groups that all have an array which is not distributed, the first writes it to memory.
    fn writes(&self, distribution: Distribution) -> Val {
        if distribution.rows == self.plan.split.rows { self.k.bool(true) } else { self.k.equal(&self.row, 0) }
    }

    fn outermost(&self, targets: &[Option<Array>], unfinished: Option<Array>) {
        let k = self.k;
        let plan = self.plan;
        let node = self.k.cx.node;
        let outer = &plan.outer;
        let body = &plan.outer.body;
        let operands = Generator::new(k.cx.graph, k.cx.excess, |_| None);
        let mut carries = Vec::new();
        for (number, &result) in node.results.iter().enumerate() {
            let memory = plan.is_in_memory(number).then(|| k.cx.result(number));
            if let Some(array) = memory {
                let view = if Some(array) == targets[number] { k.output(array) } else { k.input(array) };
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
        let goes_on = match (outer.trips, &self.suspension) {
            (Some(trips), _) if !plan.resumes() => {
                k.repeat(trips, |_| self.iteration(outer, &enter(body), &carries));
                k.bool(false)
            }
            (_, Some(suspension)) => {
                self.open_loop(outer, k.generator(), &node.operands, &carries);
                suspension.finish(outer, k.equal(&self.member, 0))
            }
            (_, None) => {
                let iterations = k.var(k.int(Scalar::I32, 0));
                let goes_on = k.var(k.bool(false));
                let has_time =
                    || k.compare(Compare::Lt, k.get(iterations), k.int(Scalar::I32, self.config.max_iterations as i64));
                let test = || {
                    k.set(goes_on, self.test(outer, &enter(&outer.condition)));
                    k.and(k.get(goes_on), has_time())
                };
                k.repeat_while(test, || {
                    self.iteration(outer, &enter(body), &carries);
                    k.set(iterations, k.add(k.get(iterations), k.int(Scalar::I32, 1)));
                });
                k.get(goes_on)
            }
        };
        if let Some(flag) = unfinished {
            k.output(flag).store_if(k, goes_on, 0, Element::from_parts(DType::Bool, &[k.bool(true)]));
        }
        let last = enter(body);
        for (number, kept) in carries.iter().enumerate().filter_map(|(number, kept)| Some((number, kept.as_ref()?))) {
            for (local, is_own, element) in self.gather(&last, body.parameter(number), kept.distribution) {
                let mask = k.and(is_own, self.writes(kept.distribution));
                let position = kept.distribution.position(&self.row, &local);
                match targets[number] {
                    Some(target) => k.output(target).store_if(k, mask, position, element),
                    None => k.write_at(mask, number, position, element),
                }
            }
        }
    }

    /// A generator for a region, whose first parameters are carries and whose others come from outside. A carry that
    /// is not kept lies in the result's memory.
    fn enter<'g>(
        &self,
        block: &'g LoopBlock,
        outside: &'g Generator,
        operands: &'g [Value],
        carries: &[Option<KeptRow>],
    ) -> Generator<'g> {
        let generator = Generator::nested(&block.graph, &block.excess, outside, operands);
        for (number, kept) in carries.iter().enumerate() {
            match kept {
                Some(kept) => self.bind(&generator, block.parameter(number), kept),
                None => {
                    let view = self.k.output(self.k.cx.result(number));
                    generator
                        .hold(block.parameter(number), move |k, at| view.load_if(k.builder(), at.mask, &at.position));
                }
            }
        }
        generator
    }

    /// This row's condition.
    fn test(&self, Loop { condition, .. }: &Loop, generator: &Generator) -> Val {
        self.roots(condition, generator);
        let distribution = self.plan.split.or_whole(condition, condition.result(0));
        self.gather(generator, condition.result(0), distribution)[0].2.parts()[0]
    }

    /// A loop that can be suspended.
    fn open_loop(&self, open: &Loop, outside: &Generator, operands: &[Value], carries: &[Option<KeptRow>]) {
        let k = self.k;
        let suspension = self.suspension.as_ref().expect("a kernel with inner open loops can be suspended");
        let kept = || carries.iter().enumerate().filter_map(|(number, kept)| Some((number, kept.as_ref()?)));
        k.when(suspension.enter(open), || {
            for (number, kept) in kept() {
                let (view, first) = suspension.place(open, number, kept.share);
                let piece = |(local, is_own): (Index, Val)| (local.clone(), is_own, view.load(k, &first + local));
                self.put(kept, &Vec::from_iter(self.own_elements(kept.share).into_iter().map(piece)));
            }
        });
        self.sync();
        let enter = |block| self.enter(block, outside, operands, carries);
        k.repeat_while(
            || suspension.permits(open, self.test(open, &enter(&open.condition))),
            || {
                self.iteration(open, &enter(&open.body), carries);
                suspension.use_fuel();
            },
        );
        let last = enter(&open.body);
        for (number, kept) in kept() {
            let (view, first) = suspension.place(open, number, kept.share);
            for (local, is_own, element) in self.gather(&last, open.body.parameter(number), kept.distribution) {
                view.store_if(k, is_own, &first + local, element);
            }
        }
    }

    /// One iteration: all new carries are computed before any old one is replaced.
    fn iteration(&self, inner: &Loop, generator: &Generator, carries: &[Option<KeptRow>]) {
        let k = self.k;
        let body = &inner.body;
        self.roots(body, generator);
        let kept = carries.iter().enumerate().filter_map(|(number, kept)| Some((number, kept.as_ref()?)));
        let news = Vec::from_iter(
            kept.map(|(number, kept)| (kept, self.gather(generator, body.result(number), kept.distribution))),
        );
        let mut updates = Vec::new();
        for (number, chain) in body.updates.iter().enumerate() {
            updates.extend(
                chain.iter().enumerate().map(|(turn, &root)| (number, turn, self.stores(body, generator, root))),
            );
        }
        self.sync();
        let replace = || {
            for (kept, pieces) in &news {
                self.put(kept, pieces);
            }
            for (number, turn, stores) in updates {
                // It may write over what another thread has just written.
                if turn > 0 {
                    self.sync();
                }
                for (position, mask, element) in stores {
                    k.output(k.cx.result(number)).store_if(k, mask, position, element);
                }
            }
        };
        match &self.suspension {
            Some(suspension) if !body.open_loops().is_empty() => k.when(suspension.is_running(), replace),
            _ => replace(),
        }
        self.sync();
    }

    /// This thread's part of an update in place, by positions in the whole array.
    fn stores(&self, body: &LoopBlock, generator: &Generator, root: Value) -> Vec<Piece> {
        let k = self.k;
        let graph = &body.graph;
        let node = graph.def(root);
        let distribution = self.plan.split.or_whole(body, root);
        let whole = graph.shape(root);
        let part = graph.shape(node.operands[1]);
        if let Op::Scatter { .. } = node.op {
            let store = |(local, is_own, element): Piece| {
                let at = self.at(distribution, &local, part);
                let position = generator.element(k, node.operands[1], &at).parts()[0];
                let mask = k.and(is_own, k.compare(Compare::Le, k.int(Scalar::I32, 0), position));
                (generator.start(k, node.operands[1], &at, whole[0] - 1), mask, element)
            };
            return self.gather(generator, node.operands[2], distribution).into_iter().map(store).collect();
        }
        let store = |(local, is_own, element): Piece| {
            let start = |dim: usize| generator.start(k, node.operands[2 + dim], &At::scalar(k), whole[dim] - part[dim]);
            let within = self.at(distribution, &local, part).coordinates;
            let place: Vec<Index> = within.iter().enumerate().map(|(dim, at)| start(dim) + at).collect();
            (linearize(&place, whole), k.and(is_own, self.writes(distribution)), element)
        };
        self.gather(generator, node.operands[1], distribution).into_iter().map(store).collect()
    }

    fn roots(&self, block: &LoopBlock, generator: &Generator) {
        for root in block.roots.iter().filter(|root| block.is_held(root)) {
            let node = block.graph.node(root.node);
            let results: Vec<KeptRow> = match block.nested.get(&root.node) {
                Some(Nested::Loop(inner)) => self.inner_loop(inner, node, generator),
                Some(Nested::Case(branches)) => self.case(block, branches, node, generator),
                None if self.config.group_size > 1 && matches!(root.kind, RootKind::Reduction) => {
                    self.reduction(block, root, generator)
                }
                None => node.results.iter().map(|&result| self.start(block, result, generator, result)).collect(),
            };
            if results.iter().any(|kept| matches!(kept.storage, RowStorage::Lds(_))) {
                self.sync();
            }
            for (&result, kept) in node.results.iter().zip(&results) {
                self.bind(generator, result, kept);
            }
        }
    }

    fn inner_loop(&self, inner: &Loop, node: &Node, outside: &Generator) -> Vec<KeptRow> {
        let start =
            |number| Some(self.start(&inner.body, inner.body.parameter(number), outside, node.operands[number]));
        let carries: Vec<Option<KeptRow>> = (0..node.results.len()).map(start).collect();
        self.sync();
        match inner.trips {
            Some(trips) => self.k.repeat(trips, |_| {
                self.iteration(inner, &self.enter(&inner.body, outside, &node.operands, &carries), &carries);
            }),
            None => self.open_loop(inner, outside, &node.operands, &carries),
        }
        carries.into_iter().flatten().collect()
    }

    fn case(&self, block: &LoopBlock, branches: &[LoopBlock], node: &Node, outside: &Generator) -> Vec<KeptRow> {
        let k = self.k;
        let results: Vec<KeptRow> = node.results.iter().map(|&result| self.keep(block, result)).collect();
        let index = outside.element(k, node.operands[0], &At::scalar(k)).parts()[0];
        let chosen = k.binary(kernel::Binary::UMin, index, k.int(Scalar::I32, branches.len() as i64 - 1));
        for (number, branch) in (0..).zip(branches) {
            k.when(k.compare(Compare::Eq, chosen, k.int(Scalar::I32, number)), || {
                let generator = self.enter(branch, outside, &node.operands[1..], &[]);
                self.roots(branch, &generator);
                for (number, kept) in results.iter().enumerate() {
                    self.put(kept, &self.gather(&generator, branch.result(number), kept.distribution));
                }
            });
        }
        results
    }

    /// A reduction or a product in a workgroup. Threads that the results leave over share the steps of each.
    fn reduction(&self, block: &LoopBlock, root: &Root, generator: &Generator) -> Vec<KeptRow> {
        let k = self.k;
        let graph = &block.graph;
        let threads = self.config.group_size;
        let node = graph.node(root.node);
        let results: Vec<KeptRow> = node.results.iter().map(|&result| self.keep(block, result)).collect();
        let distribution = results[0].distribution;
        let share = results[0].share;
        let shape = graph.shape(node.results[0]);
        let loop_shape = combined_shape(graph, node);
        let steps: u64 = loop_shape.iter().product();
        let dtype = graph.dtype(node.results[0]);
        let sum = ir::Builder::new().combiner(if dtype == DType::Bool { BinaryOp::Or } else { BinaryOp::Add }, dtype);
        let combine = node.op.regions().first().map_or(&*sum, |region| &***region);
        // Otherwise each thread starts from its first term, and the initial values enter once, at the end.
        let starts_from_initial =
            matches!(node.op, Op::Dot(_)) || may_repeat(graph, combine, &node.operands[node.results.len()..]);
        let size = match self.is_copied(share) {
            true if starts_from_initial => threads,
            true => threads.min(1 << steps.ilog2()),
            false => (threads / share.next_power_of_two()).clamp(1, steps.next_power_of_two() / 4),
        };
        // Neighbouring threads take whatever is adjacent in the largest array.
        let largest = root.reads.iter().max_by_key(|read| graph.ty(read.value).elements());
        let steps_are_adjacent =
            largest.is_some_and(|read| read.contiguous_digit(Symbol::Step).is_some_and(|digit| digit.stride == 1));
        let layout = GroupLayout::new(k, size, if steps_are_adjacent { 1 } else { threads / size });
        let groups = threads / size;
        let unroll = self.config.unroll;

        let total = |local: &Index| {
            let at = self.at(distribution, local, shape);
            let advance = |totals: Vec<Element>, iteration: Index| {
                let step = iteration * size + &layout.member;
                let place = delinearize(&k.min_index(&step, steps - 1), &loop_shape);
                select_all(k, k.less(step, steps), &generator.advance(k, node, &at, &place, &totals), &totals)
            };
            let initial = generator.initial(k, node);
            let (first, mut totals) = match starts_from_initial {
                true => (0, initial.clone()),
                false => (1, generator.terms(k, node, &at, &delinearize(&layout.member, &loop_shape))),
            };
            let iterations = steps.div_ceil(size);
            let looped = if self.config.unrolls { 0 } else { (iterations - first) / unroll * unroll };
            if looped > 0 {
                let variables = Variables::new(k, &totals);
                k.repeat(looped / unroll, |iteration| {
                    let start = iteration * unroll + first;
                    variables.set(k, &(0..unroll).map(|n| &start + n).fold(variables.get(k), &advance));
                });
                totals = variables.get(k);
            }
            let totals = (first + looped..iterations).map(Index::from).fold(totals, &advance);
            let totals = layout.reduce_one(k, PartialReduction::of_region(k, totals, combine));
            if starts_from_initial { totals } else { k.apply(combine, &[initial, totals].concat()) }
        };
        let is_writer = k.equal(&layout.member, 0);
        let write = |local: Index| {
            let mask = k.and(is_writer, k.less(&local, share));
            let local = k.min_index(local, share - 1);
            for (kept, x) in results.iter().zip(total(&local)) {
                self.put(kept, &[(local.clone(), mask, x)]);
            }
        };
        if self.is_copied(share) {
            let totals: Vec<Vec<Element>> = (0..share).map(|local| total(&local.into())).collect();
            for (result, kept) in results.iter().enumerate() {
                self.put(kept, &totals.iter().map(|each| (Index::zero(), is_writer, each[result])).collect::<Vec<_>>());
            }
        } else if self.config.unrolls {
            for iteration in 0..share.div_ceil(groups) {
                write(&layout.group + iteration * groups);
            }
        } else {
            k.repeat(share.div_ceil(groups), |iteration| write(iteration * groups + &layout.group));
        }
        results
    }
}
