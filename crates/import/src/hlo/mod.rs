//! Reads XLA's `HloModuleProto`. Each computation becomes a function, and a region calls the one that it stands for.

mod attributes;
mod custom_call;
mod proto;
mod values;

use ir::{DType, Location};
use prost::Message;
use rustc_hash::{FxHashMap, FxHashSet};

use self::attributes::Entries;
use self::proto::{Computation, Instruction, Module, ModuleWithConfig};
use crate::error::{Result, ensure, invalid};
use crate::limits;
use crate::syntax::{Attribute, Id, Operation, Program, Region, Type, ValueTypes, location};

pub(crate) fn read(code: &[u8], with_config: bool) -> Result<Program> {
    let decoded = match with_config {
        true => ModuleWithConfig::decode(code).map(|both| both.module.unwrap_or_default()),
        false => Module::decode(code),
    };
    let module = decoded.map_err(|cause| invalid!("it is no HloModuleProto: {cause}"))?;
    limits::OPERATIONS.check(module.computations.iter().map(|each| each.instructions.len() + 1).sum::<usize>())?;
    let mut reader = Reader { module: &module, types: ValueTypes::default(), signatures: FxHashMap::default() };
    let operations = module.computations.iter().map(|each| reader.function(each)).collect::<Result<_>>()?;
    let regions = vec![Region { arguments: Vec::new(), operations }];
    let module = Operation {
        regions,
        ..operation("module", Vec::new(), Vec::new(), vec![("sym_name", Attribute::text(&module.name))])
    };
    Ok(Program { module, types: reader.types })
}

/// The text of a serialized `OpSharding`, which older frontends put into `mhlo.sharding`.
pub(crate) fn sharding_text(code: &[u8]) -> Option<String> {
    proto::Sharding::decode(code).ok().map(|sharding| sharding.text())
}

fn operation(name: &str, operands: Vec<Id>, results: Vec<Id>, attributes: Entries) -> Operation {
    Operation {
        name: name.into(),
        operands,
        results,
        attributes: attributes.into_iter().collect(),
        ..Operation::default()
    }
}

struct Reader<'a> {
    module: &'a Module,
    types: ValueTypes,
    /// The types of the parameters and of the result of each computation so far. Callees come before their callers.
    signatures: FxHashMap<i64, (Vec<Type>, Type)>,
}

impl Reader<'_> {
    fn name(&self, computation: i64) -> Attribute {
        Attribute::text(&if computation == self.module.entry_computation_id {
            "main".into()
        } else {
            computation.to_string()
        })
    }

    fn function(&mut self, computation: &Computation) -> Result<Operation> {
        let mut values = FxHashMap::default();
        let mut parameters = Vec::new();
        let mut operations = Vec::new();
        for instruction in &computation.instructions {
            let location = self.location(instruction);
            let result = self.instruction(instruction, &values, &location, &mut operations);
            let result = result.map_err(|error| error.at(&instruction.opcode, &location))?;
            values.insert(instruction.id, result);
            if instruction.opcode == "parameter" {
                parameters.push((instruction, result));
            }
        }
        parameters.sort_by_key(|(parameter, _)| parameter.parameter_number);
        let numbers = parameters.iter().map(|(parameter, _)| parameter.parameter_number);
        ensure!(numbers.eq(0..parameters.len() as i64), "the parameters of a computation must be numbered from 0");
        let root = *values.get(&computation.root_id).ok_or_else(|| invalid!("a computation has no root"))?;
        operations.push(operation("return", vec![root], Vec::new(), Entries::new()));

        let arguments: Vec<Id> = parameters.iter().map(|(_, id)| *id).collect();
        let signature = (arguments.iter().map(|&id| self.types[id].clone()).collect(), self.types[root].clone());
        self.signatures.insert(computation.id, signature);
        let mut attributes =
            vec![("sym_name", self.name(computation.id)), ("sym_visibility", Attribute::text("private"))];
        if computation.id == self.module.entry_computation_id {
            attributes
                .push(("arg_attrs", self.parameter_attributes(parameters.iter().map(|(parameter, _)| *parameter))));
        }
        Ok(Operation {
            regions: vec![Region { arguments, operations }],
            ..operation("func", Vec::new(), Vec::new(), attributes)
        })
    }

    /// An alias counts as a donation, and the compiler pairs it with a result.
    fn parameter_attributes<'p>(&self, parameters: impl Iterator<Item = &'p Instruction>) -> Attribute {
        let aliased = self.module.aliases.iter().flat_map(|all| &all.entries).map(|entry| entry.parameter);
        let donated: FxHashSet<i64> = self
            .module
            .donors
            .iter()
            .flat_map(|all| &all.entries)
            .map(|entry| entry.parameter)
            .chain(aliased)
            .collect();
        let each = |parameter: &Instruction| {
            let is_array = parameter.shape.as_ref().is_some_and(|shape| shape.tuple_shapes.is_empty());
            let donor = (
                "jax.buffer_donor",
                Attribute::Int((is_array && donated.contains(&parameter.parameter_number)).into()),
            );
            Attribute::Dictionary(sharding(parameter).into_iter().chain([donor]).collect())
        };
        Attribute::Array(parameters.map(each).collect())
    }

    /// Adds the operations of an instruction, and returns its value.
    fn instruction(
        &mut self,
        instruction: &Instruction,
        values: &FxHashMap<i64, Id>,
        location: &Location,
        operations: &mut Vec<Operation>,
    ) -> Result<Id> {
        let operand =
            |id| values.get(id).copied().ok_or_else(|| invalid!("instruction {id} is used before it is defined"));
        let mut operands: Vec<Id> = instruction.operand_ids.iter().map(operand).collect::<Result<_>>()?;
        let mut ty = instruction.shape.as_ref().ok_or_else(|| invalid!("it has no shape"))?.ty()?;
        let mut name = instruction.operation_name();
        let mut attributes = instruction.attributes(&self.module.payloads)?;
        let called = &instruction.called_computation_ids;
        let mut regions = Vec::new();
        match instruction.opcode.as_str() {
            "parameter" => return self.types.define(ty),
            "call" | "fusion" => attributes.extend(called.first().map(|&callee| ("callee", self.name(callee)))),
            "add-dependency" => {
                name = "copy".into();
                operands.truncate(1);
            }
            "custom-call" => attributes
                .push(("called_computations", Attribute::Array(called.iter().map(|&id| self.name(id)).collect()))),
            "conditional" => {
                let arguments = operands.split_off(operands.len().min(1));
                let is_flag = |&id: &Id| matches!(&self.types[id], Type::Array(array) if array.dtype == DType::Bool);
                name = if operands.first().is_some_and(is_flag) { "if" } else { "case" }.into();
                regions = called
                    .iter()
                    .zip(arguments)
                    .map(|(&callee, x)| self.region(callee, Some(x)))
                    .collect::<Result<_>>()?;
            }
            // The transfer is over when it starts, so it has the type of its `done`.
            "send" => ty = Type::token(),
            "recv" => {
                let Type::Tuple(parts) = &ty else { return Err(invalid!("it must give a tuple")) };
                ty = Type::tuple(parts.elements.first().cloned().into_iter().chain([Type::token()]).collect())?;
            }
            "all-to-all" if instruction.dimensions.is_empty() => name = "all-to-all of a tuple".into(),
            _ => regions = called.iter().map(|&callee| self.region(callee, None)).collect::<Result<_>>()?,
        }
        if instruction.opcode == "while" {
            regions.reverse();
        }
        attributes.extend(sharding(instruction));
        attributes.extend(frontend_attributes(instruction));
        let result = self.types.define(ty)?;
        operations.push(Operation {
            regions,
            location: location.clone(),
            ..operation(&name, operands, vec![result], attributes)
        });
        Ok(result)
    }

    /// A region that calls a computation, on its own arguments or on one value from outside.
    fn region(&mut self, callee: i64, captured: Option<Id>) -> Result<Region> {
        let (parameters, result) = self
            .signatures
            .get(&callee)
            .ok_or_else(|| invalid!("computation {callee} is called before it is defined"))?;
        let own = parameters.iter().filter(|_| captured.is_none());
        let arguments: Vec<Id> = own.map(|ty| self.types.define(ty.clone())).collect::<Result<_>>()?;
        let result = self.types.define(result.clone())?;
        let operands = arguments.iter().copied().chain(captured).collect();
        let call = operation("call", operands, vec![result], vec![("callee", self.name(callee))]);
        Ok(Region { arguments, operations: vec![call, operation("return", vec![result], Vec::new(), Entries::new())] })
    }

    fn location(&self, instruction: &Instruction) -> Location {
        let metadata = instruction.metadata.clone().unwrap_or_default();
        // The tables of the stack frames count from 1.
        let index = |number: i32| (number as usize).wrapping_sub(1);
        let in_table = self.module.stack_frames.as_ref().and_then(|stack| {
            let position = stack.positions.get(index(stack.frames.get(index(metadata.stack_frame))?.position))?;
            Some((stack.files.get(index(position.file))?, position.line))
        });
        let source =
            in_table.or((!metadata.source_file.is_empty()).then_some((&metadata.source_file, metadata.source_line)));
        let source = source.map(|(file, line)| location::file(file, line.unsigned_abs().into())).unwrap_or_default();
        location::named(if metadata.op_name.is_empty() { &instruction.name } else { &metadata.op_name }, source)
    }
}

fn frontend_attributes(instruction: &Instruction) -> Option<(&'static str, Attribute)> {
    let entries = instruction.frontend_attributes.as_ref()?.entries.iter();
    let dictionary = entries.map(|entry| (&*entry.key, Attribute::text(&entry.value))).collect();
    Some(("mhlo.frontend_attributes", Attribute::Dictionary(dictionary)))
}

fn sharding(instruction: &Instruction) -> Option<(&'static str, Attribute)> {
    instruction.sharding.as_ref().map(|sharding| ("mhlo.sharding", Attribute::text(&sharding.text())))
}
