//! The kernel of a loop, and the launches that resume it.

mod reduction;
mod rows;
mod suspension;

use ir::{DType, Literal, Node, Op, Value};
use kernel::{Compare, Index, Scalar, Val, linearize};
use rows::{KeptRow, Piece, RowStorage, kept_carries};
use suspension::{SaveArea, Suspension};

use super::{EmitContext, KernelBuilder};
use crate::command::Array;
use crate::fuse::RootKind;
use crate::fuse::device_loop::{DeviceLoop, Loop, LoopBlock, Nested};
use crate::generate::{At, Generator};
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

impl Writer<'_> {
    fn sync(&self) {
        if self.config.group_size > 1 {
            self.k.barrier();
        }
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
        for (number, kept) in kept_carries(&carries) {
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

        k.when(suspension.enter(open), || {
            for (number, kept) in kept_carries(carries) {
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
        for (number, kept) in kept_carries(carries) {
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

        let news = Vec::from_iter(
            kept_carries(carries)
                .map(|(number, kept)| (kept, self.gather(generator, body.result(number), kept.distribution))),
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
}
