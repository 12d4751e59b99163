//! Programs that run one costly fusion alone, so that its candidates can be timed.

use cranelift_entity::EntitySet;
use executable::{Base, Parameter, Signature};
use ir::{Graph, MemoryKind, Op, Value};
use rustc_hash::FxHashSet;
use target::Target;

use super::{Lowered, assign, commands, link, liveness};
use crate::analysis::unshaped;
use crate::command::{Arrays, Tier};
use crate::error::Error;
use crate::fuse::Fusion;
use crate::plan::{Action, Config, Plan};

pub struct Trial {
    /// As the tuning table names it.
    pub problem: String,
    /// Of every rival's program. Its time does not depend on what the parameters hold.
    pub signature: Signature,
    /// The text form of each configuration, with its program. The estimate's choice is the first.
    pub rivals: Vec<(String, Lowered)>,
}

/// One for each distinct problem that was put up for it, unless its work depends on the program's data.
pub fn trials<'a>(plan: &'a Plan, target: &'a Target) -> impl Iterator<Item = Result<Trial, Error>> + 'a {
    let mut seen = FxHashSet::default();
    plan.choices().into_iter().filter_map(move |(plan, fusion, choice)| {
        let contest = choice.contest.as_ref()?;
        let setup = setup(plan, fusion).filter(|_| seen.insert(&contest.problem))?;
        let inputs = inputs(plan, setup.iter().map(|&(fusion, _)| fusion).chain([fusion]));
        let rival = |config: &Config| {
            Ok((config.to_string(), lower(plan, &[&setup[..], &[(fusion, config)]].concat(), &inputs, target)?))
        };
        let rivals: Result<_, Error> = contest.rivals.iter().map(rival).collect();
        Some(rivals.map(|rivals| Trial {
            problem: contest.problem.clone(),
            signature: signature(&plan.graph, &inputs),
            rivals,
        }))
    })
}

/// The fusions that compute how much work this one has, if that takes none of the program's data.
fn setup<'a>(plan: &'a Plan, fusion: &Fusion) -> Option<Vec<(&'a Fusion, &'a Config)>> {
    let node = plan.graph.node(fusion.node);
    let mut open = match &node.op {
        Op::RaggedDot { .. } => return None,
        Op::Attention(attention) => node.operands[attention.range_operands()].to_vec(),
        _ => Vec::new(),
    };
    let mut needed = EntitySet::new();
    while let Some(value) = open.pop() {
        let node = plan.graph.def(value);
        if matches!(node.op, Op::Parameter(_) | Op::DeviceIndex) {
            return None;
        }
        if needed.insert(value) {
            open.extend(&node.operands);
        }
    }
    let gives_needed = |fusion: &Fusion| {
        fusion.roots.iter().chain(&plan.graph.node(fusion.node).results).any(|&value| needed.contains(value))
    };
    let with_config = |(fusion, action): &'a (Fusion, Action)| match action {
        Action::Kernels(choice) => Some((fusion, &choice.config)),
        _ => None,
    };
    plan.fusions.iter().filter(|(fusion, _)| gives_needed(fusion)).map(with_config).collect()
}

/// The arrays that these fusions read, and neither compute nor make from nothing.
fn inputs<'a>(plan: &Plan, fusions: impl Iterator<Item = &'a Fusion>) -> Vec<Value> {
    let graph = &plan.graph;
    let mut known = EntitySet::new();
    let mut inputs = Vec::new();
    for fusion in fusions {
        for node in fusion.nodes.iter().map(|&(id, _)| graph.node(id)) {
            for value in node.operands.iter().map(|&operand| unshaped(graph, operand)) {
                let op = &graph.def(value).op;
                let is_in_memory = plan.stored.contains(value) || matches!(op, Op::Parameter(_) | Op::DeviceIndex);
                if is_in_memory && !matches!(op, Op::Constant(_) | Op::Iota { .. }) && known.insert(value) {
                    inputs.push(value);
                }
            }
            known.extend(node.results.iter().copied());
        }
    }
    inputs
}

fn signature(graph: &Graph, inputs: &[Value]) -> Signature {
    let parameter = |&value: &Value| {
        let array = executable::Array {
            is_packed: false,
            ..executable::Array::new(graph.ty(value).clone(), MemoryKind::default())
        };
        Parameter { array, donated: false }
    };
    Signature {
        name: "trial".into(),
        replicas: 1,
        partitions: 1,
        parameters: inputs.iter().map(parameter).collect(),
        results: Vec::new(),
    }
}

fn lower(plan: &Plan, fusions: &[(&Fusion, &Config)], inputs: &[Value], target: &Target) -> Result<Lowered, Error> {
    let arrays = Arrays::default();
    let place = |(number, &value): (u32, &Value)| {
        (value, arrays.placed(Tier::Device, plan.graph.ty(value), Base::Parameter(number)))
    };
    let commands = commands::of_fusions(plan, fusions, &Vec::from_iter((0..).zip(inputs).map(place)), &arrays, target);
    let places = assign::assign(&arrays.storage(), liveness::analyse(&commands, &[]), false)?;
    link::link(&commands, &places, arrays.finish(), target)
}
