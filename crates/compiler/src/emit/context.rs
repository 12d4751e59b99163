//! The emission of one fusion: its arrays and its launches.

use std::cell::RefCell;

use cranelift_entity::SecondaryMap;
use ir::{DType, Graph, Literal, Node, Value};
use target::Target;

use super::KernelBuilder;
use crate::command::{Array, Arrays, Command, Launch};
use crate::fuse::Fusion;
use crate::plan::Plan;
use crate::rewrite::ExcessPrecision;

pub struct EmitContext<'a> {
    pub(super) graph: &'a Graph,
    pub(super) target: &'a Target,
    /// The operation that shapes the kernels.
    pub(super) node: &'a Node,
    pub(super) fusion: &'a Fusion,
    /// The values in memory.
    pub(super) stored: &'a SecondaryMap<Value, Option<Array>>,
    pub(super) excess: &'a ExcessPrecision,
    pub(super) arrays: &'a Arrays,
    commands: RefCell<Vec<Command>>,
}

impl<'a> EmitContext<'a> {
    pub fn new(
        Plan { graph, excess, .. }: &'a Plan,
        fusion: &'a Fusion,
        target: &'a Target,
        stored: &'a SecondaryMap<Value, Option<Array>>,
        arrays: &'a Arrays,
    ) -> Self {
        let node = graph.node(fusion.node);
        Self { graph, target, node, fusion, stored, excess, arrays, commands: RefCell::default() }
    }

    pub fn finish(self) -> Vec<Command> {
        self.commands.into_inner()
    }

    /// A result that is not streamed, as plain memory which the kernels may read back.
    pub fn result(&self, number: usize) -> Array {
        self.stored[self.node.results[number]].expect("only a streamed result may have no memory")
    }

    /// Memory for this fusion alone, which holds nothing at first.
    pub fn scratch(&self, dtype: DType, length: u64) -> Array {
        self.arrays.temporary(dtype, length)
    }

    /// A table that is stored with the executable.
    pub fn constant(&self, literal: &Literal) -> Array {
        self.arrays.constant(literal)
    }

    /// Appends the launch of a kernel. Kernels that come out alike are compiled once.
    pub fn launch(&self, workgroups: u64, threads: u32, write: impl FnOnce(&KernelBuilder)) {
        self.append(self.prepare(workgroups, threads, write));
    }

    /// Writes a kernel, for launches that are yet to be [appended](EmitContext::append).
    pub fn prepare(&self, workgroups: u64, threads: u32, write: impl FnOnce(&KernelBuilder)) -> Launch {
        let k = KernelBuilder::new(self, workgroups, threads);
        write(&k);
        Launch::new(k.finish(), &self.node.location)
    }

    pub fn append(&self, launch: Launch) {
        self.commands.borrow_mut().push(Command::Launch(launch));
    }

    /// The launches that `body` appends touch no element in common, so they may run at the same time.
    pub fn side_by_side(&self, body: impl FnOnce()) {
        let mut launches = self.collect(body).into_iter().map(|command| match command {
            Command::Launch(launch) => launch,
            _ => unreachable!("only launches run side by side"),
        });
        if let Some(mut first) = launches.next() {
            first.parts.extend(launches.flat_map(|launch| launch.parts));
            self.commands.borrow_mut().push(Command::Launch(first));
        }
    }

    /// Appends a copy between arrays of one size, which costs nothing if they can share their memory.
    pub fn copy(&self, from: Array, to: Array) {
        self.commands.borrow_mut().push(Command::Copy { from: from.id, to: to.id });
    }

    /// The host repeats what `body` appends. Scratch that outlasts an iteration must be written before the loop.
    pub fn repeat(&self, count: u64, body: impl FnOnce()) {
        if count > 0 {
            let body = self.collect(body);
            self.commands.borrow_mut().push(Command::Repeat { count, body, carries: Vec::new() });
        }
    }

    /// The host waits for the first byte of `flag`, and repeats what `body` appends while that is not zero.
    pub fn repeat_while(&self, flag: Array, body: impl FnOnce()) {
        let body = self.collect(body);
        self.commands.borrow_mut().push(Command::While {
            condition: Vec::new(),
            predicate: flag.id,
            body,
            carries: Vec::new(),
        });
    }

    fn collect(&self, append: impl FnOnce()) -> Vec<Command> {
        let earlier = self.commands.take();
        append();
        self.commands.replace(earlier)
    }
}
