//! Names the arrays that hold the most device memory, for the error of a run that finds too little.

use std::cmp::Reverse;

use executable::{MemoryKind, NamedArray, Signature};
use ir::Graph;

use super::assign::Places;
use crate::analysis::unshaped;
use crate::command::{ArrayId, Arrays, Origin};

const LISTED: usize = 6;
/// One that is this many times smaller than the largest is left out.
const MAX_RATIO: u64 = 256;

/// Of the arguments, the results, and the temporaries that are live when the most are.
pub fn arrays(graph: &Graph, signature: &Signature, arrays: &Arrays, places: &Places) -> Vec<NamedArray> {
    let mut all = Vec::new();
    for (number, parameter) in signature.parameters.iter().enumerate() {
        let array = &parameter.array;
        all.extend((array.memory == MemoryKind::Device).then(|| (array.bytes(), Named::Argument(number))));
    }
    for (number, result) in signature.results.iter().enumerate().filter(|(_, result)| result.alias.is_none()) {
        let array = &result.array;
        all.extend((array.memory == MemoryKind::Device).then(|| (array.bytes(), Named::Result(number))));
    }
    all.extend(at_peak(arrays, places).map(|id| (arrays.bytes(id), Named::Temporary(id))));
    // Of equals, a temporary has the most to tell.
    all.sort_by_key(|&(bytes, named)| Reverse((bytes, matches!(named, Named::Temporary(_)))));

    let describe = |(bytes, named)| {
        let description = match named {
            Named::Argument(number) => format!("{}, argument {number}", signature.parameters[number].array.ty),
            Named::Result(number) => {
                let location = &graph.def(unshaped(graph, graph.results[number])).location;
                format!("{}, result {number}, from {location}", signature.results[number].array.ty)
            }
            Named::Temporary(id) => match &arrays.storage()[id].origin {
                Origin { ty: Some(ty), location } => format!("{ty}, from {location}"),
                Origin { ty: None, location } => format!("scratch of {location}"),
            },
        };
        NamedArray { bytes, description }
    };
    let least = all.first().map_or(0, |&(bytes, _)| bytes / MAX_RATIO);
    all.into_iter().filter(|&(bytes, _)| bytes > least).take(LISTED).map(describe).collect()
}

#[derive(Clone, Copy)]
enum Named {
    Argument(usize),
    Result(usize),
    Temporary(ArrayId),
}

fn at_peak(arrays: &Arrays, places: &Places) -> impl Iterator<Item = ArrayId> {
    let mut changes = Vec::new();
    for (id, steps) in &places.lives {
        let bytes = i128::from(arrays.bytes(*id));
        changes.extend([(*steps.start(), bytes), (steps.end() + 1, -bytes)]);
    }
    changes.sort_unstable();
    let levels = changes.into_iter().scan(0, |live, (step, change)| {
        *live += change;
        Some((*live, step))
    });
    let peak = levels.max().map_or(0, |(_, step)| step);
    places.lives.iter().filter(move |(_, steps)| steps.contains(&peak)).map(|&(id, _)| id)
}
