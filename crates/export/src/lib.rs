//! Writes the tensor IR as StableHLO text, in generic form, so that frontends can show what a device runs.
//!
//! What StableHLO has no operation for is a custom call with the IR's name for it.
#![forbid(unsafe_code)]

mod operations;
mod spelling;

use cranelift_entity::SecondaryMap;
use ir::{Graph, Module, Node, Op, TensorType, Value};

use self::operations::{Form, describe};
use self::spelling::{layout, list, location, quoted, tensor};

/// The text of a module whose only operations for several devices are collectives and the devices' numbers.
pub fn stablehlo(module: &Module, replicas: u32, partitions: u32) -> String {
    let mut writer = Writer::default();
    let main = writer.function("public @main", &module.main);
    let counts = format!("mhlo.num_partitions = {partitions} : i32, mhlo.num_replicas = {replicas} : i32");
    let attributes = format!("{counts}, mhlo.frontend_attributes = {{{}}}", layouts(module));
    format!("module @{} attributes {{{attributes}}} {{\n{main}{}}}\n", quoted(&module.name), writer.functions.concat())
}

/// Those of the parameters and results that are not row-major on the device. StableHLO's types cannot say that.
fn layouts(module: &Module) -> String {
    let graph = &module.main;
    let sides = [("parameter", graph.parameters(), &module.parameters), ("result", &graph.results, &module.results)];
    list(sides.into_iter().flat_map(|(side, values, placements)| {
        values.iter().zip(placements).enumerate().filter_map(move |(number, (&value, placement))| {
            Some(format!("{side}_{number} = \"{}\"", layout(placement, graph.ty(value).rank())?))
        })
    }))
}

/// A value in the text.
#[derive(Clone, Default)]
struct Named {
    name: String,
    ty: String,
}

fn names(values: &[Named]) -> String {
    list(values.iter().map(|value| &value.name))
}

fn types(values: &[Named]) -> String {
    list(values.iter().map(|value| &value.ty))
}

fn declarations(values: &[Named]) -> String {
    list(values.iter().map(|value| format!("{}: {}", value.name, value.ty)))
}

#[derive(Default)]
struct Writer {
    /// How many values have been named.
    count: usize,
    /// The functions that custom calls name.
    functions: Vec<String>,
}

impl Writer {
    fn define(&mut self, ty: &TensorType) -> Named {
        self.count += 1;
        Named { name: format!("%{}", self.count), ty: tensor(ty) }
    }

    fn define_all(&mut self, graph: &Graph, values: &[Value]) -> Vec<Named> {
        values.iter().map(|&value| self.define(graph.ty(value))).collect()
    }

    fn function(&mut self, name: &str, graph: &Graph) -> String {
        let arguments = self.define_all(graph, graph.parameters());
        let results = list(graph.results.iter().map(|&result| tensor(graph.ty(result))));
        let body = self.block(graph, &arguments, "func.return");
        format!("func.func {name}({}) -> ({results}) {{\n{body}}}\n", declarations(&arguments))
    }

    /// A region whose last parameters are the values `captured` from outside it.
    fn region(&mut self, graph: &Graph, captured: &[Named]) -> String {
        let own = self.define_all(graph, &graph.parameters()[..graph.parameters().len() - captured.len()]);
        let body = self.block(graph, &[&own, captured].concat(), "stablehlo.return");
        format!("{{\n^entry({}):\n{body}}}", declarations(&own))
    }

    fn block(&mut self, graph: &Graph, arguments: &[Named], terminator: &str) -> String {
        let mut text = String::new();
        let mut known = SecondaryMap::<Value, Named>::new();
        for (_, node) in graph.nodes() {
            let results = match node.op {
                Op::Parameter(number) => vec![arguments[number].clone()],
                _ => {
                    let operands = node.operands.iter().map(|&operand| known[operand].clone()).collect();
                    self.node(graph, node, operands, &mut text)
                }
            };
            for (&value, named) in node.results.iter().zip(results) {
                known[value] = named;
            }
        }
        let results = Vec::from_iter(graph.results.iter().map(|&result| known[result].clone()));
        text + &format!("\"{terminator}\"({}) : ({}) -> ()\n", names(&results), types(&results))
    }

    /// Appends a node, and returns its results.
    fn node(&mut self, graph: &Graph, node: &Node, mut operands: Vec<Named>, text: &mut String) -> Vec<Named> {
        self.unify_starts(graph, node, &mut operands, text);
        let captured = match node.op {
            Op::While { .. } => operands.split_off(node.results.len()),
            Op::Case { .. } => operands.split_off(1),
            _ => Vec::new(),
        };
        let (name, attributes, regions) = match describe(graph, node) {
            Form::Operation(name, attributes) => {
                let regions = list(node.op.regions().into_iter().map(|region| self.region(region, &captured)));
                (name, attributes, if regions.is_empty() { regions } else { format!(" ({regions})") })
            }
            Form::CustomCall(name, config) => {
                ("custom_call", self.custom_call(&node.op, &name, &config), String::new())
            }
        };
        let results = self.define_all(graph, &node.results);
        if !results.is_empty() {
            *text += &format!("{} = ", names(&results));
        }
        let signature = format!("({}) -> ({})", types(&operands), types(&results));
        let operands = names(&operands);
        let location = location(&node.location);
        *text += &format!("\"stablehlo.{name}\"({operands}){regions} {{{attributes}}} : {signature} {location}\n");
        results
    }

    fn custom_call(&mut self, op: &Op, target: &str, config: &str) -> String {
        let called = op.regions().into_iter().map(|region| {
            self.count += 1;
            let name = format!("@region_{}", self.count);
            let function = self.function(&format!("private {name}"), region);
            self.functions.push(function);
            name
        });
        let target = spelling::quoted(target);
        let called = list(called);
        let effects = op.has_effects();
        format!(
            "call_target_name = {target}, backend_config = \"{config}\", called_computations = [{called}], \
             has_side_effect = {effects}"
        )
    }

    /// The starts of a dynamic slice may be of several types in the IR, and must be of one in StableHLO.
    fn unify_starts(&mut self, graph: &Graph, node: &Node, operands: &mut [Named], text: &mut String) {
        if !matches!(node.op, Op::DynamicSlice | Op::DynamicUpdateSlice) {
            return;
        }
        let first = operands.len() - graph.ty(node.operands[0]).rank();
        let starts = &mut operands[first..];
        if starts.iter().any(|start| start.ty != starts[0].ty) {
            for start in starts {
                let wide = self.define(&TensorType::scalar(ir::DType::I64));
                *text += &format!("{} = stablehlo.convert {} : ({}) -> {}\n", wide.name, start.name, start.ty, wide.ty);
                *start = wide;
            }
        }
    }
}
