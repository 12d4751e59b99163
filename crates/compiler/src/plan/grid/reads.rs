//! Which slots and inputs the elements of a value come from, and whether a thread would read only its own.

use std::cell::RefCell;

use ir::{Graph, Op, Value};
use kernel::{Index, Val, linearize};
use rustc_hash::{FxHashMap, FxHashSet};
use tile::Layout;

use super::Sweep;
use crate::analysis::{combined_shape, is_movement, sources};

/// A graph being planned, within those around it.
pub struct Scope<'a> {
    pub graph: &'a Graph,
    /// The slots of the values that are kept.
    pub kept: RefCell<FxHashMap<Value, usize>>,
    /// The scope around it, and what that passes for the parameters.
    pub outside: Option<(&'a Scope<'a>, &'a [Value])>,
}

/// Positions are in terms of [`symbols`].
#[derive(Default)]
pub struct Reads {
    pub slots: Vec<(usize, Index)>,
    /// The loads of inputs: the memory, the position in the load's result, and the last extent of that.
    pub loads: Vec<(usize, Index, u64)>,
    /// Whether the elements are more than copies of those.
    pub is_computed: bool,
    visited: FxHashSet<(*const Graph, Value, Index)>,
    unknowns: u32,
}

/// Any row and any column of a matrix.
pub fn symbols(extents: [u64; 2]) -> [Index; 2] {
    [0, 1].map(|axis| Index::symbol(Val::from_u32(axis), 0, extents[axis as usize] as i64 - 1))
}

impl Reads {
    /// A number that is neither a row nor a column, and unlike all others.
    pub fn unknown(&mut self, extent: u64) -> Index {
        self.unknowns += 1;
        Index::symbol(Val::from_u32(1 + self.unknowns), 0, extent as i64 - 1)
    }

    pub fn follow(&mut self, scope: &Scope, value: Value, at: &[Index]) {
        let graph = scope.graph;
        let position = linearize(at, graph.shape(value));
        // All places that depend on unknowns are alike, in that no thread can be expected to have them.
        let mut is_known = true;
        position.each_symbol(&mut |symbol| is_known &= symbol.as_u32() < 2);
        let key = if is_known { position.clone() } else { Index::constant(i64::MIN) };
        if graph.ty(value).elements() == 0 || !self.visited.insert((graph, value, key)) {
            return;
        }
        if let Some(&slot) = scope.kept.borrow().get(&value) {
            return self.slots.push((slot, position));
        }
        let node = graph.def(value);
        match node.op {
            Op::Parameter(number) => {
                if let Some((outside, passed)) = scope.outside {
                    self.follow(outside, passed[number], at);
                }
            }
            Op::Access(access) => {
                self.loads.push((access.memory, position, graph.shape(value).last().copied().unwrap_or(1)));
                let is_computed = self.is_computed;
                let loads = self.loads.len();
                for &operand in &node.operands {
                    self.follow(scope, operand, at);
                }
                // What goes into its address says nothing of how it lies in memory.
                self.is_computed = is_computed;
                self.loads.truncate(loads);
            }
            _ => {
                self.is_computed |= !is_movement(&node.op) || node.operands.len() > 1;
                let step = Vec::from_iter(combined_shape(graph, node).iter().map(|&extent| self.unknown(extent)));
                let mut starts = Vec::new();
                let found = sources(graph, node, at, &step, &mut |indices, at, most| {
                    starts.push((indices, at));
                    self.unknown(most + 1)
                });
                for (indices, at) in starts {
                    self.follow(scope, indices, &at);
                }
                for source in found {
                    self.follow(scope, source.value, &source.coordinates);
                }
                if matches!(node.op, Op::ReduceWindow { .. }) {
                    for &initial in &node.operands[node.results.len()..] {
                        self.follow(scope, initial, &[]);
                    }
                }
            }
        }
    }
}

/// A position in a tile, without the axes along which a slot has one element.
pub fn within(slot: &Sweep, position: [u32; 2]) -> [u32; 2] {
    [0, 1].map(|axis| if slot.dims[axis].is_empty() { 0 } else { position[axis] })
}

/// Whether each thread of a sweep that takes a slot's elements at `position` finds them in its own registers.
pub fn is_own(sweep: &Sweep, slot: &Sweep, position: &Index) -> bool {
    lines_up(sweep, slot, position) && registers(&sweep.layout, slot).is_subset(&registers(&slot.layout, slot))
}

/// Whether each thread of a sweep that gives a slot's elements has all that the slot wants of it.
pub fn fills(sweep: &Sweep, slot: &Sweep) -> bool {
    let position = linearize(&sweep.coordinates(&symbols(sweep.extents())), &sweep.shape);
    let has_copies = |axis: usize| !slot.dims[axis].is_empty() || sweep.layout.shape()[axis] == 1;
    lines_up(sweep, slot, &position)
        && has_copies(0)
        && has_copies(1)
        && registers(&slot.layout, slot).is_subset(&registers(&sweep.layout, slot))
}

fn lines_up(sweep: &Sweep, slot: &Sweep, position: &Index) -> bool {
    let own = linearize(&slot.coordinates(&symbols(sweep.extents())), &slot.shape);
    let first = |layout: &Layout, thread| within(slot, layout.position(thread, 0));
    *position == own
        && slot.is_whole()
        && (0..2).all(|axis| slot.dims[axis].is_empty() || sweep.tiles()[axis] == 1 && sweep.extents()[axis] > 1)
        && (0..slot.layout.workgroup_size()).all(|thread| first(&sweep.layout, thread) == first(&slot.layout, thread))
}

fn registers(layout: &Layout, slot: &Sweep) -> FxHashSet<[u32; 2]> {
    (0..layout.register_count()).map(|register| within(slot, layout.position(0, register))).collect()
}
