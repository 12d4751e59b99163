//! Chooses the axes that cut each factor of one operation, from the shardings that its operands have and its results
//! are to get.

use std::ops::Range;

use ir::{Axes, Axis, BinaryOp, Node, Op, Sharding, UnaryOp, Value, Values};

use super::axes::{common_prefix, distributed, is_even, joined, parts, prefix_where, without};
use super::factors::{Factor, Place, Role, factors};
use super::local::Partitioner;
use super::warnings::MIN_LARGE_BYTES;

/// Products gather an operand, or sum whole results, as a matter of course. From this size that is worth a warning.
const MIN_LARGE_OPERAND_BYTES: u64 = 1 << 30;

/// How an operation is to be cut.
pub(super) struct Choice {
    pub factors: Vec<(Factor, Axes)>,
    pub operands: Vec<Sharding>,
    pub results: Vec<Sharding>,
}

/// Why a factor might be cut by some axes, the best reason first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Reason {
    /// Indices address it in a table that is larger than all that is looked up or written.
    LargeTable,
    /// It is summed over, and all the operands are cut so.
    SharedSum,
    ResultWants,
    OperandHas,
    /// A large operand has them along a factor that cannot be cut. They come after any that this one has.
    Displaced,
}

/// The operands and then the results, as a [`Place`] numbers them.
fn arrays(node: &Node) -> Values {
    node.operands.iter().chain(&node.results).copied().collect()
}

impl Partitioner<'_> {
    pub(super) fn choose(&self, node: &Node, wanted: &[Sharding]) -> Choice {
        let factors = factors(self.graph, node);
        let terms = self.terms(node);
        let chosen = self.cut_factors(node, &factors, wanted, terms.as_ref().map_or(&[], |(held, _)| &held.unreduced));
        let mut shardings = self.shardings(node, &factors, &chosen);
        self.report_gathering(node, &factors, &shardings, wanted);
        if let Some((held, operands)) = terms {
            for array in operands.chain(node.operands.len()..shardings.len()) {
                (shardings[array].unreduced, shardings[array].reduction) = (held.unreduced.clone(), held.reduction);
            }
        }
        let results = shardings.split_off(node.operands.len());
        Choice { factors: factors.into_iter().zip(chosen).collect(), operands: shardings, results }
    }

    /// The operands whose terms an operation can work on, if they are unreduced alike, and the first one's sharding.
    fn terms(&self, node: &Node) -> Option<(&Sharding, Range<usize>)> {
        let unreduced = |&operand: &Value| self.held(operand).filter(|held| !held.unreduced.is_empty());
        let is_asked = |operand: Value| !self.planned(operand).unreduced.is_empty();
        let (number, first) = node.operands.iter().enumerate().find_map(|(n, each)| Some((n, unreduced(each)?)))?;
        let all = 0..node.operands.len();
        let linear = match node.op {
            Op::Reshape | Op::Transpose { .. } => all,
            Op::Binary(op) if op == first.reduction => all,
            _ if first.reduction != BinaryOp::Add => return None,
            Op::Binary(BinaryOp::Subtract) | Op::Unary(UnaryOp::Negate) => all,
            // The others may make the sum larger or round it otherwise, so it waits only where the program says so.
            _ if !is_asked(node.operands[number]) => return None,
            Op::Broadcast { .. } | Op::Slice { .. } | Op::Reverse { .. } | Op::Concatenate { .. } => all,
            Op::Convert if arrays(node).iter().all(|&array| self.graph.dtype(array).is_float()) => all,
            Op::DynamicSlice => 0..1,
            Op::DynamicUpdateSlice => 0..2,
            Op::Binary(BinaryOp::Multiply) => number..number + 1,
            _ => return None,
        };
        let is_alike = |held: &Sharding| held.unreduced == first.unreduced && held.reduction == first.reduction;
        // Another reader would have the operand summed as well, unless the program asked for its terms.
        let can_wait = |x: Value| self.readers[x] == 1 && self.has_plain_terms(x);
        let suits = |x: &Value| (can_wait(*x) || is_asked(*x)) && unreduced(x).is_some_and(is_alike);
        node.operands[linear.clone()].iter().all(suits).then_some((first, linear))
    }

    /// Each factor's number with the axes that an array proposes for it, the best offers first.
    fn offers(&self, node: &Node, factors: &[Factor], wanted: &[Sharding]) -> Vec<(Reason, usize, Axes)> {
        let arrays = arrays(node);
        let operands = node.operands.len();
        let axes_at = |&Place { array, ref dims }: &Place| {
            let sharding = if array < operands { self.held(arrays[array])? } else { &wanted[array - operands] };
            Some(joined(self.graph.shape(arrays[array]), &sharding.dims, dims))
        };
        let bytes = |array: usize| self.graph.ty(arrays[array]).bytes();
        let has_large_table = match node.op {
            Op::Gather { .. } => bytes(0) > bytes(2),
            Op::Scatter { .. } => bytes(0) > bytes(operands - 1),
            _ => false,
        };
        let mut offers = Vec::new();
        let uncut = factors.iter().filter(|factor| factor.role == Role::Whole).flat_map(|factor| &factor.places);
        for place in uncut.filter(|place| place.array < operands && bytes(place.array) >= MIN_LARGE_BYTES) {
            let takes = |factor: &Factor| {
                factor.role == Role::Parallel && factor.places.iter().any(|own| own.array == place.array)
            };
            for number in (0..factors.len()).filter(|&number| takes(&factors[number])) {
                offers.extend(axes_at(place).map(|axes| (Reason::Displaced, number, axes)));
            }
        }
        for (number, factor) in factors.iter().enumerate().filter(|(_, factor)| factor.role != Role::Whole) {
            if matches!(factor.role, Role::Reduced | Role::Swept) {
                let held = factor.places.iter().filter_map(axes_at);
                let shared = held.reduce(|one, other| common_prefix(&one, &other).to_vec());
                offers.extend(shared.map(|axes| (Reason::SharedSum, number, axes)));
            }
            for place in &factor.places {
                let reason = match place.array < operands {
                    _ if has_large_table && factor.role == Role::Addressed => Reason::LargeTable,
                    true => Reason::OperandHas,
                    false => Reason::ResultWants,
                };
                if reason == Reason::ResultWants || factor.role != Role::Shifted {
                    offers.extend(axes_at(place).map(|axes| (reason, number, axes)));
                }
            }
        }
        offers.sort_by_key(|&(reason, ..)| reason);
        offers
    }

    /// The axes of each factor, none of which are among `taken`.
    fn cut_factors(&self, node: &Node, factors: &[Factor], wanted: &[Sharding], taken: &[Axis]) -> Vec<Axes> {
        let arrays = arrays(node);
        let mut chosen = vec![Axes::new(); factors.len()];
        let mut used = [self.mesh.manual, taken].concat();
        for (reason, number, mut offer) in self.offers(node, factors, wanted) {
            let factor = &factors[number];
            let own = chosen[number].len();
            let mut divides = factor.divides;
            if reason == Reason::Displaced {
                offer = [&chosen[number][..], &without(&offer, &used)].concat();
                let Place { array, dims } = &factor.places[0];
                divides = divides.or(Some(self.graph.shape(arrays[*array])[dims[0]]));
            }
            let can_cut = |axes: &[Axis]| {
                let has_room = |place: &Place| {
                    distributed(self.graph.shape(arrays[place.array]), axes, &place.dims).concat() == axes
                };
                divides.is_none_or(|number| is_even(number, axes))
                    && factor.places.iter().all(has_room)
                    && Axis::independent(used.iter().chain(&axes[own..]))
            };
            let accepted = prefix_where(&offer, |axes| axes.len() <= own || can_cut(axes));
            if let Some(further) = accepted.strip_prefix(&chosen[number][..]) {
                used.extend_from_slice(further);
                chosen[number].extend_from_slice(further);
            }
        }
        chosen
    }

    /// The sharding of each operand and result, from the axes of each factor.
    fn shardings(&self, node: &Node, factors: &[Factor], chosen: &[Axes]) -> Vec<Sharding> {
        let arrays = arrays(node);
        let mut shardings: Vec<_> =
            arrays.iter().map(|&array| Sharding::replicated(self.graph.ty(array).rank())).collect();
        for (number, (factor, axes)) in factors.iter().zip(chosen).enumerate() {
            for &Place { array, ref dims } in &factor.places {
                for (&dim, share) in dims.iter().zip(distributed(self.graph.shape(arrays[array]), axes, dims)) {
                    shardings[array].dims[dim] = share.to_vec();
                }
                // An operand that is realigned anyway may stay as it is, unless other factors use its axes.
                if factor.role == Role::Shifted && array < node.operands.len() {
                    let held = self.held(arrays[array]).map_or(&[][..], |held| &held.dims[dims[0]]);
                    let others = chosen[..number].iter().chain(&chosen[number + 1..]).flatten();
                    if Axis::independent(others.chain(self.mesh.manual).chain(held)) {
                        shardings[array].dims[dims[0]] = held.to_vec();
                    }
                }
            }
        }
        shardings
    }

    /// Warns if an operand loses axes along a dimension that no factor could cut, or if a device has all of a sharded
    /// array that is larger than its share of any other.
    fn report_gathering(&self, node: &Node, factors: &[Factor], shardings: &[Sharding], wanted: &[Sharding]) {
        let arrays = arrays(node);
        let operands = node.operands.len();
        let places = || factors.iter().filter(|factor| factor.role != Role::Whole).flat_map(|factor| &factor.places);
        let bytes = |array: usize| self.graph.ty(arrays[array]).bytes();
        let sharded = (0..arrays.len()).filter(|&array| parts(&shardings[array]) > 1);
        let largest_share = sharded.map(|array| bytes(array) / parts(&shardings[array])).max().unwrap_or(0);
        let least = match node.op {
            Op::Dot(_) | Op::Convolution(_) | Op::Reduce { .. } => MIN_LARGE_OPERAND_BYTES,
            _ => MIN_LARGE_BYTES.max(largest_share + 1),
        };
        for (array, &value) in arrays.iter().enumerate() {
            let stated = if array < operands { self.held(value) } else { Some(&wanted[array - operands]) };
            let Some(stated) = stated.filter(|stated| parts(stated) > parts(&shardings[array])) else { continue };
            let is_lost = |(dim, axes): (usize, &Axes)| {
                self.graph.shape(value)[dim] > 1
                    && shardings[array].dims[dim].len() < axes.len()
                    && !places().any(|place| place.array == array && place.dims.contains(&dim))
            };
            let is_large = bytes(array) >= least && parts(&shardings[array]) == 1;
            let is_gathered = array < operands && (is_large || stated.dims.iter().enumerate().any(is_lost));
            let what = match is_gathered {
                true => "cannot be partitioned as its operands are sharded, so every device gathers them",
                false => "cannot be partitioned as its result is sharded, so every device computes all of it",
            };
            if is_gathered || is_large {
                self.context.warnings.made_whole(node.op.name(), &node.location, what, self.graph.ty(value));
            }
        }
    }
}
