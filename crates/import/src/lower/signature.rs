//! The entry function, and what the frontend asks of its parameters and results.

use ir::{Builder, Dims, Donation, MemoryKind, Op, Placement, Spmd, TensorType, Value, Values};

use super::{Lowering, Site};
use crate::error::{Result, ensure, invalid, unsupported};
use crate::syntax::{Attributes, Id, Operation};

impl<'a> Lowering<'a> {
    pub(super) fn entry(&mut self, function: &'a Operation) -> Result<()> {
        let body = self.symbols.body(function.attributes.text("sym_name")?)?;
        let types = self.flat_types(&body.arguments)?;
        let parameters: Values = types.into_iter().map(|ty| self.builder.parameter(ty)).collect();
        let results = self.inline(body, &parameters)?;
        self.module.name = self.program.module.attributes.text("sym_name")?.into();

        let returned = body.operations.last().map_or(&[][..], |last| &last.operands);
        self.module.parameters = self.placements(function, "arg_attrs", &body.arguments)?;
        self.module.results = self.placements(function, "res_attrs", returned)?;
        for (&id, attributes) in body.arguments.iter().zip(attributes_of(function, "arg_attrs")?) {
            let donation = donation(&attributes, results.len())?;
            self.module.donations.extend(std::iter::repeat_n(donation, self.program.types[id].arrays()));
        }
        let mut are_automatic = Vec::new();
        for (&id, attributes) in returned.iter().zip(attributes_of(function, "res_attrs")?) {
            let is_automatic = attributes.text("mhlo.layout_mode")? == "auto";
            are_automatic.extend(std::iter::repeat_n(is_automatic, self.program.types[id].arrays()));
        }
        for (number, &result) in results.iter().enumerate().filter(|&(number, _)| are_automatic[number]) {
            self.module.results[number].layout = self.automatic_layout(result);
        }
        self.module.main = self.finish(Builder::new(), &results)?;
        Ok(())
    }

    /// It changes no value, and counts only where it reaches a result whose layout is automatic.
    pub(super) fn layout_constraint(&mut self, site: &Site) -> Result<Values> {
        let [array] = site.exactly()?;
        if let Some(layout) = site.attributes.array("result_layouts")?.first().filter(|_| self.depth == 0) {
            let layout: Dims = layout.as_ints()?.iter().map(|&dim| dim as usize).collect();
            let ty = self.builder.ty(array);
            ensure!(ir::is_permutation(&layout, ty.rank()), "{layout:?} is no layout of {ty}");
            self.constrained_layouts.insert(array, layout);
        }
        Ok(site.operands.clone())
    }

    /// The layout that a constraint asks of a result, or else the one in which it has the bytes of the array that it is a
    /// transpose of. `None` is row-major.
    fn automatic_layout(&self, result: Value) -> Option<Dims> {
        let mut array = result;
        // For each dimension of that array, the result's.
        let mut dims: Dims = (0..self.builder.ty(result).rank()).collect();
        let stated = loop {
            let node = self.builder.def(array);
            match (self.constrained_layouts.get(&array), &node.op) {
                (Some(layout), _) => break Some(layout),
                (_, &Op::Parameter(number)) => break self.module.parameters[number].layout.as_ref(),
                (_, Op::Transpose { permutation }) => {
                    dims = ir::inverse_permutation(permutation).iter().map(|&dim| dims[dim]).collect();
                }
                (_, op) if matches!(op.spmd(), Some(Spmd::Constrain(_))) => {}
                _ => break None,
            }
            array = node.operands[0];
        };
        let minor_to_major: Dims = match stated {
            Some(layout) => layout.iter().map(|&dim| dims[dim]).collect(),
            None => dims.iter().rev().copied().collect(),
        };
        Some(minor_to_major).filter(|dims| !dims.iter().rev().is_sorted())
    }

    fn placements(&mut self, function: &Operation, list: &str, ids: &[Id]) -> Result<Vec<Placement>> {
        let mut placements = Vec::new();
        for (&id, attributes) in ids.iter().zip(attributes_of(function, list)?) {
            let types = self.flat_types(&[id])?;
            for (ty, sharding) in types.iter().zip(self.stated_shardings(&attributes, &types)?) {
                placements.push(Placement { memory: memory(&attributes)?, layout: layout(&attributes, ty)?, sharding });
            }
        }
        Ok(placements)
    }
}

/// The attributes of each parameter or each result, and empty ones after the last.
pub(super) fn attributes_of(function: &Operation, list: &str) -> Result<impl Iterator<Item = Attributes> + use<>> {
    let stated = function.attributes.array(list)?;
    let stated: Vec<_> = stated.iter().map(|each| each.as_dictionary().cloned()).collect::<Result<_>>()?;
    Ok(stated.into_iter().chain(std::iter::repeat(Attributes::default())))
}

fn donation(attributes: &Attributes, results: usize) -> Result<Donation> {
    if attributes.get("tf.aliasing_output").is_some() {
        let result = attributes.int("tf.aliasing_output")?;
        ensure!(result < results, "a parameter is donated to result {result}, of {results}");
        return Ok(Donation::ToResult(result));
    }
    Ok(if attributes.flag("jax.buffer_donor")? { Donation::Any } else { Donation::Kept })
}

fn memory(attributes: &Attributes) -> Result<MemoryKind> {
    match attributes.text("mhlo.memory_kind")? {
        "" | "device" => Ok(MemoryKind::Device),
        "pinned_host" => Ok(MemoryKind::PinnedHost),
        other => Err(unsupported!("the memory kind `{other}`")),
    }
}

fn layout(attributes: &Attributes, ty: &TensorType) -> Result<Option<Dims>> {
    let text = attributes.text("mhlo.layout_mode")?;
    if matches!(text, "" | "default" | "auto") {
        return Ok(None);
    }
    let malformed = || invalid!("`{text}` is no layout of {ty}");
    let inner = text.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).ok_or_else(malformed)?;
    let (order, details) = inner.split_once(':').unwrap_or((inner, ""));
    if details.contains('T') {
        return Err(unsupported!("the tiled layout `{text}`"));
    }
    let dims = order.split(',').map(str::trim).filter(|dim| !dim.is_empty()).map(str::parse);
    let dims: Dims = dims.collect::<Result<_, _>>().map_err(|_| malformed())?;
    if !ir::is_permutation(&dims, ty.rank()) {
        return Err(malformed());
    }
    Ok(Some(dims).filter(|dims| !dims.iter().rev().is_sorted()))
}
