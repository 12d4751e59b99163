//! Turns a program on whole arrays into the one that each partition runs on its tiles, with collectives between them.

mod addressed;
mod axes;
mod choose;
mod compute;
mod control;
mod factors;
mod local;
mod masked;
mod neutral;
mod propagate;
mod random;
mod realign;
mod reshard;
mod shifted;
mod terms;
mod warnings;

use ir::{Axes, Axis, Builder, Donation, Graph, Module, Placement, Sharding, Spmd, Tiling, Value, Values};

use self::axes::{is_even, local_type, prefix_where};
use self::local::{Context, Partitioner};
use self::propagate::{Network, Plan, Slot, SlotId};
use crate::{Devices, Error, Result, Tilings};

/// A program's shardings, spread to all its arrays.
struct Propagated {
    network: Network,
    plan: Plan,
    parameters: Vec<SlotId>,
    results: Vec<SlotId>,
}

fn propagate(module: &Module, partitions: u32) -> Result<Propagated> {
    let graph = &module.main;
    let stated = module.parameters.iter().chain(&module.results).filter_map(|placement| placement.sharding.as_ref());
    check_axes(stated.flat_map(Sharding::axes), partitions)?;
    check_graph(graph, partitions)?;

    let mut network = Network::default();
    let mut slots = |values: &[Value], placements: &[Placement]| -> Vec<SlotId> {
        let slot = |(&value, stated)| network.slot(graph.shape(value), stated, &[]);
        values.iter().zip(shardings(placements)).map(slot).collect()
    };
    let parameters = slots(graph.parameters(), &module.parameters);
    let results = slots(&graph.results, &module.results);
    let plan = network.add_graph(graph, &parameters, &[]);
    for (&result, &slot) in graph.results.iter().zip(&results) {
        network.equate(plan.slots[result], slot);
    }
    network.solve();
    Ok(Propagated { network, plan, parameters, results })
}

/// The tiling that propagation gives each group of arrays that are sharded alike, with the group's number.
pub fn group_tilings(module: &Module, partitions: u32) -> Result<Vec<(i64, Tiling)>> {
    Devices { replicas: 1, partitions, mixed: false }.check()?;
    let Propagated { network, .. } = propagate(module, partitions)?;
    let describe = |(&group, &slot): (&i64, &SlotId)| {
        Ok((group, tiling(&describable(&network.slots[slot], None, &module.named_axes)?, partitions)))
    };
    network.alike.iter().map(describe).collect()
}

pub(crate) fn partition(module: &mut Module, partitions: u32) -> Result<Tilings> {
    let Propagated { network, plan, parameters, results } = propagate(module, partitions)?;
    let graph = &module.main;
    let settle = |slots: &[SlotId], placements: &[Placement]| -> Result<Vec<Sharding>> {
        let settled = |(&slot, stated): (&SlotId, _)| describable(&network.slots[slot], stated, &module.named_axes);
        slots.iter().zip(shardings(placements)).map(settled).collect()
    };
    let (parameters, results) = (settle(&parameters, &module.parameters)?, settle(&results, &module.results)?);

    let context = Context {
        partitions,
        slots: &network.slots,
        channels: &module.channel_partitions,
        warnings: Default::default(),
    };
    let mut b = Builder::new();
    let local = |(&value, sharding): (&Value, &Sharding)| b.parameter(local_type(graph.ty(value), &sharding.dims));
    let arguments: Values = graph.parameters().iter().zip(&parameters).map(local).collect();
    let returned = Partitioner::new(&context, graph, &plan, &mut b, &[]).run(&arguments, &parameters, &results);
    module.main = b.finish(&returned)?;

    for (donation, &parameter) in module.donations.iter_mut().zip(&arguments) {
        if let Donation::ToResult(number) = *donation
            && module.main.ty(returned[number]) != module.main.ty(parameter)
        {
            *donation = Donation::Any;
        }
    }
    let tilings =
        |shardings: &[Sharding]| shardings.iter().map(|sharding| Some(tiling(sharding, partitions))).collect();
    Ok(Tilings { parameters: tilings(&parameters), results: tilings(&results) })
}

/// What is asked of each parameter or result, and nothing of any after the last.
fn shardings(placements: &[Placement]) -> impl Iterator<Item = Option<&Sharding>> {
    placements.iter().map(|placement| placement.sharding.as_ref()).chain(std::iter::repeat(None))
}

fn check_axes<'a>(mut axes: impl Iterator<Item = &'a Axis>, partitions: u32) -> Result<()> {
    match axes.find(|axis| axis.coordinates.len() != partitions as usize).map(|axis| axis.coordinates.len()) {
        Some(devices) => {
            Err(Error::Invalid(format!("a mesh has {devices} devices, and the program {partitions} partitions")))
        }
        None => Ok(()),
    }
}

/// Checks what the rules of the IR cannot: that each mesh has all the partitions, and that no sharding overlaps the
/// axes of a manual region around it.
fn check_graph(graph: &Graph, partitions: u32) -> Result<()> {
    fn check(graph: &Graph, partitions: u32, manual: &[Axis]) -> Result<()> {
        for (_, node) in graph.nodes() {
            let mut manual = manual.to_vec();
            let mut stated = Vec::new();
            match node.op.spmd() {
                Some(Spmd::Constrain(sharding)) => stated.push(sharding),
                Some(Spmd::Manual(region)) => {
                    stated.extend(region.inputs.iter().chain(&region.outputs));
                    manual.extend(axes::without(&region.axes, &manual));
                }
                _ => {}
            }
            check_axes(stated.iter().flat_map(|sharding| sharding.axes()).chain(&manual), partitions)?;
            let apart = |sharding: &&Sharding| Axis::independent(axes::within(sharding, &manual).axes().chain(&manual));
            if !stated.iter().all(apart) || !Axis::independent(&manual) {
                return Err(Error::Invalid(format!("the sharding from {} overlaps a manual axis", node.location)));
            }
            node.op.regions().into_iter().try_for_each(|region| check(region, partitions, &manual))?;
        }
        Ok(())
    }
    check(graph, partitions, &[])
}

/// What a frontend can describe of a slot's sharding: equal tiles, cut by whole axes of its meshes.
fn describable(slot: &Slot, stated: Option<&Sharding>, named: &[Axes]) -> Result<Sharding> {
    let mut sharding = slot.sharding.clone();
    for (dim, (axes, &extent)) in sharding.dims.iter_mut().zip(&slot.shape).enumerate() {
        let even = prefix_where(axes, |axes| is_even(extent, axes));
        let mut kept = stated.map_or(0, |stated| stated.dims[dim].len());
        let mut rest = even
            .get(kept..)
            .ok_or_else(|| Error::Unimplemented("a parameter or a result with unequal tiles".into()))?;
        while let Some(length) = named.iter().filter(|whole| rest.starts_with(whole)).map(Vec::len).max() {
            (kept, rest) = (kept + length, &rest[length..]);
        }
        axes.truncate(if named.is_empty() { even.len() } else { kept });
    }
    Ok(sharding)
}

fn tiling(sharding: &Sharding, partitions: u32) -> Tiling {
    let mut devices: Vec<u32> = (0..partitions).collect();
    devices.sort_by_key(|&partition| Axis::position(sharding.axes(), partition as usize));
    Tiling {
        tiles: sharding.dims.iter().map(Axis::count).collect(),
        devices,
        unreduced: Axis::count(&sharding.unreduced),
    }
}
