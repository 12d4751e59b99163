//! Lowers a program's syntax to the IR: inlines calls, flattens tuples, closes regions over what they capture, and
//! writes each operation in terms of the core.

mod calls;
mod chlo;
mod collectives;
mod combining;
mod control;
mod custom;
mod elementwise;
mod foreign;
mod formula;
mod gspmd;
mod hip_calls;
mod lapack;
mod linalg;
mod movement;
mod normalization;
mod pallas;
mod placement;
mod products;
mod ragged;
mod random;
mod sharding;
mod signature;
mod symbols;

use std::sync::Arc;

use ir::{Builder, Graph, Location, Module, Op, TensorType, Value, Values};
use rustc_hash::{FxHashMap, FxHashSet};

use self::foreign::Callees;
use self::symbols::Symbols;
use crate::error::{Error, Result, ensure, invalid, unsupported};
use crate::limits;
use crate::syntax::{Attribute, Attributes, Id, Operation, Program, Region, location};

pub(crate) fn lower(mut program: Program) -> Result<Module> {
    for region in &mut program.module.regions {
        gspmd::outline(region);
    }
    let program = &program;
    let symbols = Symbols::collect(program)?;
    let main = symbols.main()?;
    symbols.check_inlined_size(main)?;
    let mut lowering = Lowering {
        program,
        symbols: &symbols,
        builder: Builder::new(),
        values: vec![Values::new(); program.types.len()],
        call: None,
        depth: 0,
        sends: Vec::new(),
        cast_sources: FxHashMap::default(),
        constrained_layouts: FxHashMap::default(),
        callees: Callees::default(),
        module: Module::default(),
    };
    lowering.entry(main).map_err(|error| error.at("the entry function", &main.location))?;
    Ok(lowering.module)
}

struct Lowering<'a> {
    program: &'a Program,
    symbols: &'a Symbols<'a>,
    /// Builds the innermost open graph.
    builder: Builder,
    /// The arrays that each value of the program stands for in that graph.
    values: Vec<Values>,
    /// Where the function that is being inlined was called.
    call: Option<Location>,
    /// How many graphs are open around this one.
    depth: usize,
    /// The pairs and the array of each `send` to other devices in that graph whose `recv` has yet to come.
    sends: Vec<(Vec<Vec<u32>>, Value)>,
    /// Bytecode has Shardy's operations work on casts. For each cast, this is the value that the others know.
    cast_sources: FxHashMap<Id, Id>,
    /// Those that the program asks of arrays of its entry function.
    constrained_layouts: FxHashMap<Value, ir::Dims>,
    callees: Callees,
    module: Module,
}

/// An operation with its operands and result types, tuples flattened.
struct Site<'a> {
    op: &'a Operation,
    attributes: &'a Attributes,
    operands: Values,
    types: Vec<TensorType>,
}

impl<'a> Site<'a> {
    fn exactly<const N: usize>(&self) -> Result<[Value; N]> {
        self.operands[..].try_into().map_err(|_| invalid!("it takes {N} operands, not {}", self.operands.len()))
    }

    fn first(&self) -> Result<Value> {
        self.operands.first().copied().ok_or_else(|| invalid!("it takes an operand"))
    }

    /// The type of the first result.
    fn ty(&self) -> Result<&TensorType> {
        self.types.first().ok_or_else(|| invalid!("it gives a result"))
    }

    /// The configuration of a custom call, in any form.
    fn stated_config(&self) -> Option<&'a Attribute> {
        self.op.annotation("mhlo.backend_config").or(self.attributes.get("backend_config"))
    }

    /// The configuration of a custom call, where that is a dictionary.
    fn backend_config(&self) -> Result<&'a Attributes> {
        self.stated_config().ok_or_else(|| invalid!("its configuration is missing"))?.as_dictionary()
    }

    fn regions<const N: usize>(&self) -> Result<&'a [Region; N]> {
        self.op.regions[..].try_into().map_err(|_| invalid!("it takes {N} regions, not {}", self.op.regions.len()))
    }
}

fn one(value: Value) -> Result<Values> {
    Ok(Values::from_elem(value, 1))
}

impl<'a> Lowering<'a> {
    fn flat_types(&self, ids: &[Id]) -> Result<Vec<TensorType>> {
        let mut types = Vec::with_capacity(ids.len());
        ids.iter().try_for_each(|&id| self.program.types[id].flatten(&mut types))?;
        Ok(types)
    }

    fn arrays(&self, ids: &[Id]) -> Values {
        ids.iter().flat_map(|&id| &self.values[id]).copied().collect()
    }

    /// Makes `ids`, whose flattened types are `types`, stand for `arrays`.
    fn bind(&mut self, ids: &[Id], types: &[TensorType], mut arrays: &[Value]) -> Result<()> {
        if !arrays.iter().map(|&array| self.builder.ty(array)).eq(types) {
            let list = |types: &[TensorType]| types.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
            return Err(invalid!("expected ({}), and found ({})", list(types), list(&self.builder.types(arrays))));
        }
        for &id in ids {
            let (own, rest) = arrays.split_at(self.program.types[id].arrays());
            (self.values[id], arrays) = (own.into(), rest);
        }
        Ok(())
    }

    /// Adds the operations of `region` to the open graph, and returns its results.
    fn inline(&mut self, region: &'a Region, arguments: &[Value]) -> Result<Values> {
        self.bind(&region.arguments, &self.flat_types(&region.arguments)?, arguments)?;
        let outer = self.builder.location.clone();
        let Some((last, operations)) = region.operations.split_last().filter(|(last, _)| last.is_return()) else {
            return Err(invalid!("a region must end with a return"));
        };
        for op in operations {
            let location = match &self.call {
                Some(call) => location::inlined(&op.location, call),
                None => op.location.clone(),
            };
            self.builder.location = location.clone();
            self.operation(op).map_err(|error| error.at(&op.name, &location))?;
        }
        self.builder.location = outer;
        Ok(self.arrays(&last.operands))
    }

    fn operation(&mut self, op: &'a Operation) -> Result<()> {
        let operands = self.arrays(&op.operands);
        let types = self.flat_types(&op.results)?;
        let site = Site { op, attributes: &op.attributes, operands, types };
        let results = self.dispatch(&site)?;
        self.builder.status()?;
        let results = self.annotated(&site, results)?;
        self.bind(&op.results, &site.types, &results)
    }

    fn dispatch(&mut self, site: &Site<'a>) -> Result<Values> {
        let b = &mut self.builder;
        match site.op.kind() {
            "tuple" | "copy" | "async_done" => Ok(site.operands.clone()),
            "unrealized_conversion_cast" => {
                self.cast_sources.extend(site.op.results.iter().copied().zip(site.op.operands.iter().copied()));
                Ok(site.operands.clone())
            }
            "constant" | "sdy.constant" | "chlo.constant" | "arith.constant" => {
                elementwise::constant(b, site.attributes.require("value")?)
            }
            "get_tuple_element" => self.tuple_element(site),
            "call" => self.call(site.attributes.text("callee")?, &site.operands),
            gspmd::MANUAL_CALL => self.manual_call(site),
            "chlo.scan" => self.scan(site, site.attributes)?.ok_or_else(|| unsupported!("a scan of this form")),
            "composite" => self.composite(site),
            "custom_call" => self.custom_call(site),
            "async_start" | "sdy.named_computation" => self.inline(&site.regions::<1>()?[0], &site.operands),

            "while" => self.repeat(site),
            "case" | "if" => self.branch(site),
            "optimization_barrier" => self.emit(Op::Barrier, site),
            "after_all" | "create_token" => self.emit(Op::AfterAll, site),
            "send" | "recv" => self.host_transfer(site),

            "map" => self.map(site),
            "reduce" => self.reduce(site),
            "reduce_window" => self.reduce_window(site),
            "select_and_scatter" => self.select_and_scatter(site),
            "scatter" => self.scatter(site),
            "sort" => self.sort(site),
            "chlo.top_k" => self.emit(Op::TopK, site),

            "dot" | "dot_general" => one(products::dot(b, site)?),
            "convolution" => one(products::convolution(b, site)?),
            "fft" => one(products::fft(b, site)?),
            "batch_norm_inference" | "batch_norm_training" | "batch_norm_grad" => normalization::batch_norm(b, site),
            "cholesky" => one(linalg::cholesky(b, site)?),
            "triangular_solve" => one(linalg::triangular_solve(b, site)?),
            "rng_bit_generator" => random::bits(b, site),
            "rng" => one(random::sample(b, site)?),

            kind => {
                if let Some(result) = elementwise::lower(b, site)? {
                    return one(result);
                }
                if let Some(result) = chlo::lower(b, site) {
                    return one(result);
                }
                if let Some(result) = movement::lower(b, site)? {
                    return one(result);
                }
                match kind.strip_prefix("sdy.") {
                    Some(kind) => self.shardy(kind, site),
                    None => self.collective(site),
                }?
                .ok_or_else(|| refusal(&site.op.name))
            }
        }
    }

    /// Adds a core operation with the site's own operands and types.
    fn emit(&mut self, op: Op, site: &Site) -> Result<Values> {
        Ok(self.builder.try_node(op, &site.operands, Some(&site.types))?)
    }

    /// Builds a nested graph, whose parameters are of the types `arguments` and then those of `captured`.
    fn nested(
        &mut self,
        arguments: &[TensorType],
        captured: &[Id],
        body: impl FnOnce(&mut Self, &[Value]) -> Result<Values>,
    ) -> Result<ir::Region> {
        limits::REGION_DEPTH.check(self.depth + 1)?;
        let mut inner = Builder::new();
        inner.location = self.builder.location.clone();
        let parameters: Values = arguments.iter().map(|ty| inner.parameter(ty.clone())).collect();
        let mut shadowed = Vec::new();
        for &id in captured {
            let capture = |&array: &Value| {
                let parameter = inner.parameter(self.builder.ty(array).clone());
                // A closed region further in can only take it if it is still known to be a constant.
                let splat = self.builder.literal(array).filter(|literal| literal.is_splat());
                splat.map_or(parameter, |literal| inner.constant(literal.clone()))
            };
            let own = self.values[id].iter().map(capture).collect();
            shadowed.push(std::mem::replace(&mut self.values[id], own));
        }
        let outer = std::mem::replace(&mut self.builder, inner);
        let sends = std::mem::take(&mut self.sends);
        self.depth += 1;
        let graph = body(self, &parameters).and_then(|results| self.finish(outer, &results))?;
        (self.depth, self.sends) = (self.depth - 1, sends);
        for (&id, arrays) in captured.iter().zip(shadowed) {
            self.values[id] = arrays;
        }
        Ok(Arc::new(graph))
    }

    /// A region whose graph can take nothing but its own arguments. The constants that it captures are copied in.
    fn closed(&mut self, region: &'a Region) -> Result<ir::Region> {
        let arguments = self.flat_types(&region.arguments)?;
        let captured = captures(std::slice::from_ref(region));
        let open = self.nested(&arguments, &captured, |this, parameters| this.inline(region, parameters))?;
        if captured.is_empty() {
            return Ok(open);
        }
        let constant = |array| self.builder.literal(array).cloned();
        let constants: Option<Vec<_>> = self.arrays(&captured).into_iter().map(constant).collect();
        let constants = constants.ok_or_else(|| unsupported!("a region that reads a computed value from outside"))?;
        Ok(self.builder.region(&arguments, |b, parameters| {
            let copies = constants.into_iter().map(|literal| b.constant(literal));
            let arguments: Values = parameters.iter().copied().chain(copies).collect();
            b.inline(&open, &arguments)
        }))
    }

    /// Converts each array to the element type of the matching parameter of `combine`, which may be a wider one.
    fn promote(&mut self, arrays: &[Value], combine: &Graph) -> Result<Values> {
        ensure!(combine.parameters().len() == 2 * arrays.len(), "the region must take two values for each input");
        let pairs = arrays.iter().zip(combine.parameters());
        Ok(pairs.map(|(&array, &parameter)| self.builder.convert(array, combine.dtype(parameter))).collect())
    }
}

fn refusal(name: &str) -> Error {
    let advice = match name.starts_with("chlo.") {
        true => " in text: send a portable artifact, such as `jax.export` writes, in which it is expanded",
        false => "",
    };
    Error::Unimplemented(format!("the operation `{}` is not supported{advice}", name.escape_debug()))
}

/// The values that `regions` read and do not define, in the order of their first use.
fn captures(regions: &[Region]) -> Vec<Id> {
    fn visit(regions: &[Region], seen: &mut FxHashSet<Id>, found: &mut Vec<Id>) {
        for region in regions {
            seen.extend(&region.arguments);
            for op in &region.operations {
                found.extend(op.operands.iter().filter(|&&id| seen.insert(id)));
                visit(&op.regions, seen, found);
                seen.extend(&op.results);
            }
        }
    }
    let mut found = Vec::new();
    visit(regions, &mut FxHashSet::default(), &mut found);
    found
}
