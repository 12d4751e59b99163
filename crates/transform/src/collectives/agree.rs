//! Keeps devices in step although they round differently.
//!
//! A value that the program computes on several devices alike may differ in its last bits between targets, or
//! between runs of a scatter. If it decides whether a collective is reached, the devices of that collective take it
//! from the first of them. On a mixed mesh, so do the devices that hold copies of a result.

use std::rc::Rc;
use std::sync::Arc;

use cranelift_entity::SecondaryMap;
use ir::{
    BinaryOp, Builder, Collective, CollectiveKind, Graph, Members, Node, Op, Spmd, Tiling, UnaryOp, Value, Values,
};

use super::groups::Groups;
use crate::{Devices, Result};

/// How often a loop's body is examined before all its carries count as differing.
const LOOP_PASSES: usize = 4;

/// Among which devices a value that is mathematically the same also has the same bits.
#[derive(Clone, Default, PartialEq)]
enum Agreement {
    #[default]
    All,
    Within(Rc<Groups>),
    None,
}

impl Agreement {
    fn and(self, other: &Agreement) -> Agreement {
        match (self, other) {
            (Agreement::All, other) => other.clone(),
            (own, other) if *other == Agreement::All || own == *other => own,
            _ => Agreement::None,
        }
    }

    fn covers(&self, sets: &[Vec<u32>]) -> bool {
        let together =
            |groups: &Groups, set: &[u32]| groups.0.iter().any(|group| set.iter().all(|each| group.contains(each)));
        sets.iter().all(|set| match self {
            Agreement::All => true,
            Agreement::Within(groups) => together(groups, set),
            Agreement::None => set.len() == 1,
        })
    }
}

/// `results` tells which partitions hold copies of each result.
pub(crate) fn agree(graph: &Graph, results: &[Option<Tiling>], devices: &Devices) -> Result<Graph> {
    let copies = |tiling: &Option<Tiling>| {
        let Some(Tiling { tiles, devices: partitions, unreduced }) = tiling.as_ref().filter(|_| devices.mixed) else {
            return Vec::new();
        };
        let sets = partitions.chunks(partitions.len() / (tiles.iter().product::<u64>() * unreduced) as usize);
        let within =
            |replica| sets.clone().map(move |set| set.iter().map(|each| replica * devices.partitions + each).collect());
        (0..devices.replicas).flat_map(within).collect()
    };
    let sets: Vec<_> = results.iter().map(copies).collect();
    Pass { devices }.rebuild(graph, &vec![Agreement::All; graph.parameters().len()], &sets)
}

struct Pass<'a> {
    devices: &'a Devices,
}

impl Pass<'_> {
    /// Rebuilds `graph` so that each of its first results agrees within the given sets of devices.
    fn rebuild(&self, graph: &Graph, parameters: &[Agreement], sets: &[Vec<Vec<u32>>]) -> Result<Graph> {
        let agreements = self.analyse(graph, parameters)?;
        let of = |values: &[Value]| values.iter().map(|&value| agreements[value].clone()).collect::<Vec<_>>();
        let mut b = Builder::new();
        let arguments = b.copy_parameters(graph);
        let mut status = Ok(());
        let mut results = b.inline_with(graph, &arguments, |b, node, operands| {
            let mut node = node.clone();
            let mut operands = Values::from(operands);
            b.location = node.location.clone();
            if matches!(node.op, Op::While { .. } | Op::Case { .. }) && status.is_ok() {
                status = self.guard(b, &mut node.op, &mut operands, of(&node.operands));
            }
            b.copy_node(graph, &node, &operands)
        });
        status?;
        for ((result, sets), agreement) in results.iter_mut().zip(sets).zip(of(&graph.results)) {
            *result = from_first(&mut b, *result, &agreement, sets);
        }
        Ok(b.finish(&results)?)
    }

    /// Makes the devices that meet in the collectives of a loop or a branch take the same way through it.
    fn guard(&self, b: &mut Builder, op: &mut Op, operands: &mut [Value], agreements: Vec<Agreement>) -> Result<()> {
        let mut leaders: Vec<u32> = (0..self.devices.count() as u32).collect();
        self.connect(op, &mut leaders)?;
        let mut sets = vec![Vec::new(); leaders.len()];
        for device in 0..leaders.len() as u32 {
            sets[leader(&leaders, device) as usize].push(device);
        }
        sets.retain(|set| !set.is_empty());
        match op {
            _ if sets.len() == leaders.len() => {}
            Op::While { condition, body } => {
                let steady = self.steady_state(body, agreements)?;
                *condition = Arc::new(self.rebuild(condition, &steady, &[sets])?);
                *body = Arc::new(self.rebuild(body, &steady, &[])?);
            }
            _ => {
                operands[0] = from_first(b, operands[0], &agreements[0], &sets);
                for branch in op.regions_mut() {
                    *branch = Arc::new(self.rebuild(branch, &agreements[1..], &[])?);
                }
            }
        }
        Ok(())
    }

    /// Joins the devices that meet in a collective within `op`.
    fn connect(&self, op: &Op, leaders: &mut [u32]) -> Result<()> {
        if let Some(collective) = as_collective(op) {
            for pair in Groups::new(collective, self.devices)?.0.iter().flat_map(|group| group.windows(2)) {
                let (one, other) = (leader(leaders, pair[0]), leader(leaders, pair[1]));
                leaders[one.max(other) as usize] = one.min(other);
            }
        }
        op.regions()
            .into_iter()
            .flat_map(|region| region.nodes())
            .try_for_each(|(_, node)| self.connect(&node.op, leaders))
    }

    /// What holds of a loop's operands in every iteration.
    fn steady_state(&self, body: &Graph, mut state: Vec<Agreement>) -> Result<Vec<Agreement>> {
        for _ in 0..LOOP_PASSES {
            let agreements = self.analyse(body, &state)?;
            let before = state.clone();
            for (own, &next) in state.iter_mut().zip(&body.results) {
                *own = own.clone().and(&agreements[next]);
            }
            if state == before {
                return Ok(state);
            }
        }
        state[..body.results.len()].fill(Agreement::None);
        Ok(state)
    }

    fn analyse(&self, graph: &Graph, parameters: &[Agreement]) -> Result<SecondaryMap<Value, Agreement>> {
        let mut agreements = SecondaryMap::<Value, Agreement>::new();
        for (_, node) in graph.nodes() {
            let inherited = node.operands.iter().fold(Agreement::All, |all, &operand| all.and(&agreements[operand]));
            let agreement = match (&node.op, as_collective(&node.op)) {
                (&Op::Parameter(number), _) => parameters[number].clone(),
                (_, Some(collective)) => self.after(collective, inherited)?,
                _ if rounds(graph, node) => Agreement::None,
                _ => inherited,
            };
            for &result in &node.results {
                agreements[result] = agreement.clone();
            }
        }
        Ok(agreements)
    }

    /// All the members of an all-reduce or an all-gather get the same bits, whatever they gave.
    fn after(&self, collective: &Collective, operand: Agreement) -> Result<Agreement> {
        let groups = Groups::new(collective, self.devices)?;
        let is_shared = matches!(collective.kind, CollectiveKind::AllReduce(_) | CollectiveKind::AllGather { .. });
        Ok(if operand == Agreement::All || is_shared && groups.0.len() == 1 {
            Agreement::All
        } else if is_shared {
            Agreement::Within(groups.into())
        } else {
            Agreement::None
        })
    }
}

fn as_collective(op: &Op) -> Option<&Collective> {
    if let Spmd::Collective(collective) = op.spmd()? { Some(collective) } else { None }
}

fn leader(leaders: &[u32], mut device: u32) -> u32 {
    while leaders[device as usize] != device {
        device = leaders[device as usize];
    }
    device
}

/// Whether two targets may give different results for the same operands.
fn rounds(graph: &Graph, node: &Node) -> bool {
    let inexact = node.results.iter().any(|&result| graph.dtype(result).real().is_float());
    match &node.op {
        Op::Unary(UnaryOp::Negate | UnaryOp::Real | UnaryOp::Imag) | Op::Binary(BinaryOp::Max | BinaryOp::Min) => false,
        Op::Unary(_) | Op::Binary(_) | Op::Fma | Op::Dot(_) | Op::Convolution(_) | Op::Fft { .. } | Op::Linalg(_) => {
            inexact
        }
        Op::CustomCall(_) => true,
        // Which of several updates comes last, and the order of equal keys, are left open.
        Op::Scatter { unique_indices: false, combine, .. } if combine.as_binary().is_none() => true,
        Op::Sort { stable: false, .. } if node.operands.len() > 1 => true,
        op => op.regions().iter().any(|region| region.nodes().any(|(_, node)| rounds(region, node))),
    }
}

/// `x` as the first device of each set has it.
fn from_first(b: &mut Builder, x: Value, agreement: &Agreement, sets: &[Vec<u32>]) -> Value {
    if agreement.covers(sets) || b.ty(x).bytes() == 0 {
        return x;
    }
    let broadcast = Collective { kind: CollectiveKind::Broadcast, groups: sets.to_vec(), members: Members::Devices };
    b.infer(Op::Spmd(Spmd::Collective(broadcast).into()), &[x])
}
