//! A program's parameters and results: their layouts, and which result takes over which donated argument.

use std::collections::VecDeque;

use executable::{Array, Output, Parameter, Signature};
use ir::{Builder, Dims, Donation, Graph, MemoryKind, Module, Placement, Shape, Tiling, Value};
use rustc_hash::FxHashMap;
use transform::Tilings;

use crate::context::Options;
use crate::error::Error;

pub fn describe(module: &Module, tilings: Tilings, options: &Options) -> Signature {
    let arrays = |values: &[Value], placements: &[Placement], tilings: Vec<Option<Tiling>>| -> Vec<Array> {
        (values.iter().zip(placements).zip(tilings))
            .map(|((&value, placement), tiling)| Array {
                layout: placement.layout.as_ref().map(|layout| layout.to_vec()),
                tiling,
                ..Array::new(module.main.ty(value).clone(), placement.memory)
            })
            .collect()
    };
    let parameters = arrays(module.main.parameters(), &module.parameters, tilings.parameters);
    let results = arrays(&module.main.results, &module.results, tilings.results);
    let aliases = aliases(&parameters, &module.donations, &results);
    // As with XLA, an argument that was offered to any result stays the caller's if none takes it.
    let mut donated: Vec<bool> = module.donations.iter().map(|each| matches!(each, Donation::ToResult(_))).collect();
    for &parameter in aliases.iter().flatten() {
        donated[parameter as usize] = true;
    }
    Signature {
        name: module.name.clone(),
        replicas: options.replicas,
        partitions: options.partitions,
        parameters: parameters.into_iter().zip(donated).map(|(array, donated)| Parameter { array, donated }).collect(),
        results: results.into_iter().zip(aliases).map(|(array, alias)| Output { array, alias }).collect(),
    }
}

/// For each result, the parameter whose memory it takes: the one that asked for it, else the next of its size in its memory.
fn aliases(parameters: &[Array], donations: &[Donation], results: &[Array]) -> Vec<Option<u32>> {
    let size = |array: &Array| Some((array.bytes(), array.memory)).filter(|&(bytes, _)| bytes > 0);
    let mut aliases = vec![None; results.len()];
    let mut spare: FxHashMap<(u64, MemoryKind), VecDeque<u32>> = FxHashMap::default();
    for (number, (parameter, &donation)) in (0..).zip(parameters.iter().zip(donations)) {
        match (donation, size(parameter)) {
            (Donation::Kept, _) | (_, None) => {}
            (Donation::ToResult(to), bytes) if results.get(to).and_then(size) == bytes && aliases[to].is_none() => {
                aliases[to] = Some(number);
            }
            (_, Some(bytes)) => spare.entry(bytes).or_default().push_back(number),
        }
    }
    for (alias, result) in aliases.iter_mut().zip(results).filter(|(alias, _)| alias.is_none()) {
        *alias = size(result).and_then(|bytes| spare.get_mut(&bytes)?.pop_front());
    }
    aliases
}

/// The program on row-major arrays: one with another layout is the transpose of what lies in memory.
pub fn apply_layouts(module: Module) -> Result<Graph, Error> {
    let Module { main, parameters, results, .. } = module;
    if parameters.iter().chain(&results).all(|placement| placement.layout.is_none()) {
        return Ok(main);
    }
    let major_to_minor = |value: Value, placement: &Placement| -> Dims {
        match &placement.layout {
            Some(layout) => layout.iter().rev().copied().collect(),
            None => (0..main.ty(value).rank()).collect(),
        }
    };
    let mut b = Builder::new();
    let mut arguments = Vec::new();
    for (&value, placement) in main.parameters().iter().zip(&parameters) {
        let order = major_to_minor(value, placement);
        let shape: Shape = order.iter().map(|&dim| main.shape(value)[dim]).collect();
        let stored = b.parameter(main.ty(value).with_shape(&shape));
        arguments.push(b.transpose(stored, &ir::inverse_permutation(&order)));
    }
    let values = b.inline(&main, &arguments);
    let stored: Vec<Value> = (values.into_iter().zip(main.results.iter().zip(&results)))
        .map(|(value, (&old, placement))| b.transpose(value, &major_to_minor(old, placement)))
        .collect();
    Ok(b.finish(&stored)?)
}
