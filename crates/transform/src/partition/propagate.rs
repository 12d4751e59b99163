//! Spreads the shardings that a program states to all its arrays.
//!
//! Each array has a slot, whose open dimensions only ever gain axes. Operations link slots, and a link is looked at
//! again whenever one of its slots grows. Links that keep an array's elements go first, and then earlier ones, so a
//! sharding travels as far as it can for nothing before a product has to choose between two.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use cranelift_entity::SecondaryMap;
use ir::{Axes, Axis, Graph, Manual, Node, NodeId, Op, Shape, Sharding, Spmd, Value};
use rustc_hash::FxHashMap;

use super::axes::{common_prefix, distributed, joined, prefix_where, within, without};
use super::factors::{Factor, Role, aligned, factors};

/// The longest chain of operations on constants that is computed anew for each sharding that is wanted of it.
const REMADE_DEPTH: u8 = 8;

pub(super) type SlotId = usize;

pub(super) struct Slot {
    pub sharding: Sharding,
    pub shape: Shape,
    /// The axes that it cannot gain, since a region around it is manual along them.
    manual: Axes,
    links: Vec<usize>,
}

/// The slots of one graph.
#[derive(Default)]
pub(super) struct Plan {
    /// `None` for an array that is cheap to make in any sharding. It passes none on between its readers.
    pub slots: SecondaryMap<Value, Option<SlotId>>,
    pub regions: FxHashMap<NodeId, Vec<Plan>>,
}

/// One array of a link.
#[derive(Clone)]
struct End {
    slot: SlotId,
    /// For an array within a manual region, the manual axes that come before its own in each dimension.
    outer: Vec<Axes>,
}

struct Link {
    ends: Vec<Option<End>>,
    factors: Vec<Factor>,
    /// Whether it waits for the links that keep elements.
    late: bool,
}

#[derive(Default)]
pub(super) struct Network {
    pub slots: Vec<Slot>,
    links: Vec<Link>,
    /// A member of each group of arrays that are to be sharded alike.
    pub alike: FxHashMap<i64, SlotId>,
}

fn end(slot: Option<SlotId>) -> Option<End> {
    slot.map(|slot| End { slot, outer: Vec::new() })
}

impl Network {
    pub fn slot(&mut self, shape: &[u64], stated: Option<&Sharding>, manual: &[Axis]) -> SlotId {
        let open = || Sharding { open: (0..shape.len()).collect(), ..Sharding::replicated(shape.len()) };
        let sharding = stated.map_or_else(open, |stated| within(stated, manual));
        self.slots.push(Slot { sharding, shape: shape.into(), manual: manual.into(), links: Vec::new() });
        self.slots.len() - 1
    }

    fn link(&mut self, link: Link) {
        for end in link.ends.iter().flatten() {
            self.slots[end.slot].links.push(self.links.len());
        }
        self.links.push(link);
    }

    fn join(&mut self, one: Option<End>, other: Option<End>) {
        if let (Some(End { slot, .. }), Some(_)) = (&one, &other) {
            let factors = aligned(&[0, 1], self.slots[*slot].shape.len(), |_| Role::Parallel);
            self.link(Link { ends: vec![one, other], factors, late: false });
        }
    }

    /// Links the slots of an array and of a copy of it.
    pub fn equate(&mut self, one: Option<SlotId>, other: SlotId) {
        self.join(end(one), end(Some(other)));
    }

    pub fn add_graph(&mut self, graph: &Graph, parameters: &[SlotId], manual: &[Axis]) -> Plan {
        let mut plan = Plan::default();
        let mut depths = SecondaryMap::<Value, u8>::new();
        for (id, node) in graph.nodes() {
            let operands: Vec<_> = node.operands.iter().map(|&operand| plan.slots[operand]).collect();
            let depth = node.operands.iter().map(|&operand| depths[operand] + 1).max().unwrap_or(0);
            if is_remade(graph, node, &operands) && depth <= REMADE_DEPTH {
                depths[node.results[0]] = depth;
                continue;
            }
            let (results, regions) = match &node.op {
                &Op::Parameter(number) => (vec![parameters[number]], Vec::new()),
                Op::Barrier | Op::While { .. } | Op::Case { .. } => self.add_control(graph, node, &operands, manual),
                op => match op.spmd() {
                    Some(Spmd::Manual(region)) => self.add_manual(graph, node, region, &operands, manual),
                    _ => (self.add_operation(graph, node, &operands, manual), Vec::new()),
                },
            };
            for (&result, slot) in node.results.iter().zip(results) {
                plan.slots[result] = Some(slot);
            }
            if !regions.is_empty() {
                plan.regions.insert(id, regions);
            }
        }
        plan
    }

    /// A new slot for an array that enters a loop or a branch, or leaves one.
    fn border(&mut self, graph: &Graph, values: &[Value], manual: &[Axis]) -> Vec<SlotId> {
        values.iter().map(|&value| self.slot(graph.shape(value), None, manual)).collect()
    }

    /// Links an array to a slot at a border, which then holds terms if the program has asked for those of the array.
    fn pass(&mut self, array: Option<SlotId>, border: SlotId) {
        self.equate(array, border);
        if let Some(Sharding { unreduced, reduction, .. }) = array.map(|array| self.slots[array].sharding.clone())
            && !unreduced.is_empty()
        {
            let sharding = &mut self.slots[border].sharding;
            (sharding.unreduced, sharding.reduction) = (unreduced, reduction);
        }
    }

    /// A barrier, a loop or a branch.
    fn add_control(
        &mut self,
        graph: &Graph,
        node: &Node,
        operands: &[Option<SlotId>],
        manual: &[Axis],
    ) -> (Vec<SlotId>, Vec<Plan>) {
        // The index of a branch is no parameter of its regions, and is needed whole.
        let first = usize::from(matches!(node.op, Op::Case { .. }));
        let parameters = self.border(graph, &node.operands[first..], manual);
        for (&operand, &parameter) in operands[first..].iter().zip(&parameters) {
            self.pass(operand, parameter);
        }
        let results = match node.op {
            Op::Case { .. } => self.border(graph, &node.results, manual),
            _ => parameters[..node.results.len()].to_vec(),
        };
        let mut plans = Vec::new();
        for (number, region) in node.op.regions().into_iter().enumerate() {
            let plan = self.add_graph(region, &parameters, manual);
            let is_condition = number == 0 && matches!(node.op, Op::While { .. });
            if !is_condition {
                for (&inner, &outer) in region.results.iter().zip(&results) {
                    self.pass(plan.slots[inner], outer);
                }
            }
            plans.push(plan);
        }
        (results, plans)
    }

    fn add_manual(
        &mut self,
        graph: &Graph,
        node: &Node,
        region: &Manual,
        operands: &[Option<SlotId>],
        manual: &[Axis],
    ) -> (Vec<SlotId>, Vec<Plan>) {
        let own = without(&region.axes, manual);
        let body = &region.body;
        let all = [manual, &own].concat();
        let inner = |slot: Option<SlotId>, stated: &Sharding| {
            let outer = stated
                .dims
                .iter()
                .map(|axes| axes.iter().filter(|axis| own.contains(axis)).cloned().collect())
                .collect();
            slot.map(|slot| End { slot, outer })
        };
        let mut parameters = Vec::new();
        for ((&parameter, stated), &operand) in body.parameters().iter().zip(&region.inputs).zip(operands) {
            let slot = self.slot(body.shape(parameter), Some(stated), &all);
            self.join(end(operand), inner(Some(slot), stated));
            parameters.push(slot);
        }
        let plan = self.add_graph(body, &parameters, &all);
        let mut results = Vec::new();
        for ((&result, stated), &returned) in node.results.iter().zip(&region.outputs).zip(&body.results) {
            let slot = self.slot(graph.shape(result), Some(stated), manual);
            self.slots[slot].manual = without(&all, &stated.axes().cloned().collect::<Axes>());
            self.join(inner(plan.slots[returned], stated), end(Some(slot)));
            results.push(slot);
        }
        (results, vec![plan])
    }

    fn add_operation(
        &mut self,
        graph: &Graph,
        node: &Node,
        operands: &[Option<SlotId>],
        manual: &[Axis],
    ) -> Vec<SlotId> {
        let spmd = node.op.spmd();
        let stated = if let Some(Spmd::Constrain(stated)) = spmd { Some(stated) } else { None };
        let results: Vec<_> =
            node.results.iter().map(|&result| self.slot(graph.shape(result), stated, manual)).collect();
        if let Some(&Spmd::Alike(group)) = spmd {
            let member = self.alike.insert(group, results[0]);
            self.equate(member.filter(|&member| self.slots[member].shape == self.slots[results[0]].shape), results[0]);
        }
        let keeps = node.op.is_elementwise()
            || spmd.is_some()
            || matches!(node.op, Op::Reshape | Op::Transpose { .. } | Op::Transfer(_));
        let ends = operands.iter().copied().chain(results.iter().copied().map(Some)).map(end).collect();
        self.link(Link { ends, factors: factors(graph, node), late: !keeps });
        results
    }

    pub fn solve(&mut self) {
        let mut pending: BTreeSet<(bool, usize)> =
            self.links.iter().enumerate().map(|(number, link)| (link.late, number)).collect();
        while let Some((_, number)) = pending.pop_first() {
            for slot in self.links[number].spread(&mut self.slots) {
                pending.extend(self.slots[slot].links.iter().map(|&link| (self.links[link].late, link)));
            }
        }
    }
}

fn is_remade(graph: &Graph, node: &Node, operands: &[Option<SlotId>]) -> bool {
    match node.op {
        Op::Constant(_) | Op::Iota { .. } => true,
        Op::Broadcast { .. } => operands[0].is_none() || graph.shape(node.operands[0]).is_empty(),
        _ => node.op.is_elementwise() && operands.iter().all(Option::is_none),
    }
}

impl End {
    fn axes(&self, slots: &[Slot], dims: &[usize]) -> Axes {
        let Slot { sharding, shape, .. } = &slots[self.slot];
        let outer = self.outer.get(dims[0]).map_or(&[][..], Vec::as_slice);
        [outer, &joined(shape, &sharding.dims, dims)].concat()
    }

    /// Gives `dims` what they can take of `axes`, and tells whether that is anything new.
    fn grow(&self, slots: &mut [Slot], dims: &[usize], axes: &[Axis]) -> bool {
        let Slot { sharding, shape, manual, .. } = &mut slots[self.slot];
        let Some(axes) = axes.strip_prefix(self.outer.get(dims[0]).map_or(&[][..], Vec::as_slice)) else {
            return false;
        };
        let mut grown = false;
        for (&dim, wanted) in dims.iter().zip(distributed(shape, axes, dims)) {
            for axis in wanted.strip_prefix(&sharding.dims[dim][..]).unwrap_or_default() {
                let parts = Axis::count(&sharding.dims[dim]) * u64::from(axis.size);
                let has_room = sharding.open.contains(&dim) && !(1..parts).contains(&shape[dim]);
                if !has_room || !Axis::independent(sharding.axes().chain(&*manual).chain([axis])) {
                    break;
                }
                sharding.dims[dim].push(axis.clone());
                grown = true;
            }
            if sharding.dims[dim] != wanted {
                break;
            }
        }
        grown
    }
}

impl Link {
    fn places<'a>(&'a self, factor: &'a Factor) -> impl Iterator<Item = (usize, &'a End, &'a [usize])> {
        factor.places.iter().filter_map(|place| Some((place.array, self.ends[place.array].as_ref()?, &place.dims[..])))
    }

    /// The axes that the arrays of a factor agree on, and a rank by which the largest array to have them comes first.
    fn proposal(&self, factor: &Factor, slots: &[Slot]) -> Option<((Reverse<u64>, usize), Axes)> {
        let size = |end: &End| Reverse(if self.late { slots[end.slot].shape.iter().product() } else { 0 });
        let held: Vec<_> =
            self.places(factor).map(|(array, end, dims)| ((size(end), array), end.axes(slots, dims))).collect();
        let mut agreed = &held.iter().max_by_key(|(_, axes)| axes.len())?.1[..];
        for (_, axes) in &held {
            if !agreed.starts_with(axes) {
                agreed = common_prefix(agreed, axes);
            }
        }
        let agreed =
            prefix_where(agreed, |axes| factor.divides.is_none_or(|number| number.is_multiple_of(Axis::count(axes))));
        let rank = held.iter().filter(|(_, axes)| axes.starts_with(agreed)).map(|(rank, _)| *rank).min()?;
        (!agreed.is_empty()).then(|| (rank, agreed.to_vec()))
    }

    /// Passes axes on between the ends, and returns the slots that grew.
    fn spread(&self, slots: &mut [Slot]) -> Vec<SlotId> {
        let mut proposals: Vec<_> =
            self.factors.iter().filter_map(|factor| Some((self.proposal(factor, slots)?, factor))).collect();
        proposals.sort_by_key(|((rank, _), _)| *rank);
        let mut grown = Vec::new();
        for ((_, axes), factor) in proposals {
            grown.extend(
                self.places(factor).filter(|(_, end, dims)| end.grow(slots, dims, &axes)).map(|(_, end, _)| end.slot),
            );
        }
        grown
    }
}
