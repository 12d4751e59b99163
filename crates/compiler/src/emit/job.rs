//! The emission of one group of fused operations: its arrays and its launches.

use std::cell::RefCell;

use cranelift_entity::SecondaryMap;
use ir::{DType, Graph, Literal, Node, Value};
use target::Target;

use super::Code;
use crate::fuse::Group;
use crate::rewrite::ExcessPrecision;
use crate::schedule::{Array, Arrays, Launch, Work};
use crate::{Options, Setting};

pub struct Job<'a> {
    pub graph: &'a Graph,
    pub target: &'a Target,
    pub options: &'a Options,
    /// The operation that shapes the kernels.
    pub(super) node: &'a Node,
    pub(super) group: &'a Group,
    /// The values in memory.
    pub(super) stored: &'a SecondaryMap<Value, Option<Array>>,
    pub(super) excess: &'a ExcessPrecision,
    pub(super) arrays: &'a Arrays,
    work: RefCell<Vec<Work>>,
}

impl<'a> Job<'a> {
    pub fn new(
        graph: &'a Graph,
        setting: Setting<'a>,
        group: &'a Group,
        stored: &'a SecondaryMap<Value, Option<Array>>,
        excess: &'a ExcessPrecision,
        arrays: &'a Arrays,
    ) -> Self {
        let Setting { target, options } = setting;
        Self {
            graph,
            target,
            options,
            node: graph.node(group.node),
            group,
            stored,
            excess,
            arrays,
            work: RefCell::default(),
        }
    }

    pub fn finish(self) -> Vec<Work> {
        self.work.into_inner()
    }

    pub fn setting(&self) -> Setting<'a> {
        Setting { target: self.target, options: self.options }
    }

    /// A result as plain memory, which the job's kernels may read back.
    pub fn result(&self, number: usize) -> Array {
        self.stored[self.node.results[number]].expect("only a result with an epilogue may have no memory")
    }

    /// Memory for this job alone, which holds nothing at first.
    pub fn scratch(&self, dtype: DType, length: u64) -> Array {
        self.arrays.temporary(dtype, length)
    }

    /// A table that is stored with the executable.
    pub fn constant(&self, literal: &Literal) -> Array {
        self.arrays.constant(literal)
    }

    /// The values that are computed from the first result, wherever [`Code::write_if`] gives an element of it.
    pub(super) fn epilogue(&self) -> impl Iterator<Item = Value> {
        self.group.roots.iter().copied().filter(|root| !self.node.results[1..].contains(root))
    }

    /// The dimension of an operand along which the largest array that it is computed from lies in memory.
    pub fn contiguous_dim(&self, operand: usize) -> Option<usize> {
        let shape = self.graph.shape(self.node.operands[operand]);
        let reads = self.group.reads.iter().filter_map(|read| Some((read, read.contiguity(Some(operand))?)));
        let (_, (stride, _)) = reads.max_by_key(|(read, _)| self.graph.ty(read.value).bytes())?;
        ir::strides(shape).iter().zip(shape).position(|(&own, &extent)| own == stride && extent > 1)
    }

    /// The dimension of the first result that is contiguous where the epilogue puts it.
    pub fn result_contiguous_dim(&self) -> Option<usize> {
        let shape = self.graph.shape(self.node.results[0]);
        match &self.group.landing {
            Some(landing) => landing.contiguous_dim(shape),
            None => shape.iter().rposition(|&extent| extent > 1),
        }
    }

    /// The values that the group writes to memory.
    pub(super) fn stored_roots(&self) -> impl Iterator<Item = Value> {
        self.group.roots.iter().copied().filter(|&root| self.stored[root].is_some())
    }

    /// How many elements of the widest type among the group's large arrays make 16 bytes.
    pub(super) fn vector_lanes(&self, elements: u64) -> u64 {
        let types = self.group.reads.iter().map(|read| read.value).chain(self.stored_roots()).map(|x| self.graph.ty(x));
        let widest = types.filter(|ty| ty.elements() >= elements / 4).map(|ty| ty.dtype.bytes()).max();
        (16 / widest.unwrap_or(4)).min(if self.group.cost < 16 { 16 } else { 8 })
    }

    /// Appends the launch of a kernel. Kernels that come out alike are compiled once.
    pub fn launch(&self, workgroups: u64, threads: u32, write: impl FnOnce(&Code)) {
        let code = Code::new(self, workgroups, threads);
        write(&code);
        self.work.borrow_mut().push(Work::Launch(Launch::new(code.finish(), &self.node.location)));
    }

    /// The launches that `body` appends touch no element in common, so they may run at the same time.
    pub fn side_by_side(&self, body: impl FnOnce()) {
        let mut launches = self.collect(body).into_iter().map(|work| match work {
            Work::Launch(launch) => launch,
            _ => unreachable!("only launches run side by side"),
        });
        if let Some(mut first) = launches.next() {
            first.parts.extend(launches.flat_map(|launch| launch.parts));
            self.work.borrow_mut().push(Work::Launch(first));
        }
    }

    /// Appends a copy between arrays of one size, which costs nothing if they can share their memory.
    pub fn copy(&self, from: Array, to: Array) {
        self.work.borrow_mut().push(Work::Copy { from: from.id, to: to.id });
    }

    /// The host repeats what `body` appends. Scratch that outlasts a turn must be written before the loop.
    pub fn repeat(&self, count: u64, body: impl FnOnce()) {
        if count > 0 {
            let body = self.collect(body);
            self.work.borrow_mut().push(Work::Repeat { count, body });
        }
    }

    /// The host waits for the first byte of `flag`, and repeats what `body` appends while that is not zero.
    pub fn repeat_while(&self, flag: Array, body: impl FnOnce()) {
        let body = self.collect(body);
        self.work.borrow_mut().push(Work::While { condition: Vec::new(), predicate: flag.id, body });
    }

    fn collect(&self, append: impl FnOnce()) -> Vec<Work> {
        let earlier = self.work.take();
        append();
        self.work.replace(earlier)
    }
}
