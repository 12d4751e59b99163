//! `PJRT_Executable`: what a compiled program says about itself, with the extension that reports shardings.

use std::ptr::null;
use std::sync::{Arc, OnceLock};

use executable::{Array, DType, Source, Tiling, Variant};
use pjrt_sys::proto::{Message, OpSharding};
use pjrt_sys::*;
use target::TargetId;

use crate::abi::{self, Handle, Shared, Strings, handle};
use crate::compile::unless_forked;
use crate::error::{Result, invalid, unsupported};
use crate::layout::Layouts;
use crate::types;
use crate::values::{Attributes, Value};

/// Clones share what they have worked out for the client.
#[derive(Clone)]
pub struct Executable(Arc<Shared<Answers>>);
handle!(Executable, PJRT_Executable);

struct Answers {
    compiled: Arc<executable::Executable>,
    /// The target of the first device, once loaded.
    target: Option<TargetId>,
    parameters: OnceLock<Arrays>,
    results: OnceLock<Arrays>,
    fingerprint: OnceLock<String>,
    cost: OnceLock<Attributes>,
    optimized: OnceLock<String>,
}

/// The parameters or the results, in the forms that the API asks for.
pub struct Arrays {
    pub layouts: Layouts,
    element_types: Vec<PJRT_Buffer_Type>,
    extents: Vec<u64>,
    ranks: Vec<usize>,
    memory_kinds: Strings,
    /// `None` in a program of one partition, and in place of an empty list, which jaxlib refuses.
    shardings: Option<Strings>,
}

impl Arrays {
    fn new(arrays: &[&Array], partitions: u32) -> Self {
        let shardings = || arrays.iter().map(|array| sharding(array.tiling.as_ref()).encode_to_vec()).collect();
        Self {
            layouts: Layouts::of(arrays),
            element_types: arrays.iter().map(|array| types::element_type(array.ty.dtype)).collect(),
            extents: arrays.iter().flat_map(|array| array.ty.shape.clone()).collect(),
            ranks: arrays.iter().map(|array| array.ty.rank()).collect(),
            memory_kinds: arrays.iter().map(|array| types::memory_kind_name(array.memory)).collect(),
            shardings: (partitions > 1 && !arrays.is_empty()).then(shardings),
        }
    }

    fn lend_shardings(&self) -> (*const *const std::ffi::c_char, *const usize, usize) {
        self.shardings.as_ref().map_or((null(), null(), 0), Strings::lend)
    }
}

pub fn sharding(tiling: Option<&Tiling>) -> OpSharding {
    let pieces = |tiling: &Tiling| tiling.tiles.iter().product::<u64>() * tiling.unreduced;
    let Some(tiling) = tiling.filter(|tiling| pieces(tiling) > 1) else {
        return OpSharding { kind: OpSharding::REPLICATED, ..OpSharding::default() };
    };
    let copies = tiling.devices.len() as u64 / pieces(tiling);
    let groups = [(tiling.unreduced, OpSharding::UNREDUCED), (copies, OpSharding::REPLICATED)];
    let (sizes, last_tile_dimensions): (Vec<_>, _) = groups.into_iter().filter(|&(size, _)| size > 1).unzip();
    OpSharding {
        kind: OpSharding::TILED,
        tiles: tiling.tiles.iter().chain(&sizes).map(|&count| count as i64).collect(),
        devices: tiling.devices.iter().map(|&partition| partition.into()).collect(),
        last_tile_dimensions,
    }
}

impl Executable {
    pub fn new(compiled: Arc<executable::Executable>, target: Option<TargetId>) -> Result<Self> {
        // jaxlib aborts on an element type that it does not know, so such a program is refused before it can ask.
        let signature = &compiled.signature;
        let parameters = signature.parameters.iter().map(|parameter| &parameter.array);
        let mut arrays = parameters.chain(signature.results.iter().map(|result| &result.array));
        if let Some(array) = arrays.find(|array| types::element_type(array.ty.dtype) == PJRT_Buffer_Type_INVALID) {
            return Err(unsupported!("PJRT has no type for {}, so it cannot be a parameter or a result", array.ty));
        }
        Ok(Self(Arc::new(Shared(Answers {
            compiled,
            target,
            parameters: OnceLock::new(),
            results: OnceLock::new(),
            fingerprint: OnceLock::new(),
            cost: OnceLock::new(),
            optimized: OnceLock::new(),
        }))))
    }

    fn answers(&self) -> &Answers {
        &self.0.0
    }

    pub fn compiled(&self) -> &Arc<executable::Executable> {
        &self.answers().compiled
    }

    pub fn parameters(&self) -> &Arrays {
        let signature = &self.compiled().signature;
        let arrays = || Vec::from_iter(signature.parameters.iter().map(|parameter| &parameter.array));
        self.answers().parameters.get_or_init(|| Arrays::new(&arrays(), signature.partitions))
    }

    pub fn results(&self) -> &Arrays {
        let signature = &self.compiled().signature;
        let arrays = || Vec::from_iter(signature.results.iter().map(|result| &result.array));
        self.answers().results.get_or_init(|| Arrays::new(&arrays(), signature.partitions))
    }

    pub fn fingerprint(&self) -> &str {
        let hash = || format!("{:032x}", self.compiled().fingerprint());
        self.answers().fingerprint.get_or_init(hash)
    }

    /// The first device's variant, or else the first.
    fn variant(&self) -> Result<&Variant> {
        let Answers { compiled, target, .. } = self.answers();
        let variant = target.as_ref().and_then(|target| compiled.variant_for(target)).or(compiled.variants.first());
        variant.ok_or_else(|| invalid!("the executable has no code"))
    }

    fn memory_use(&self) -> Result<executable::MemoryUse> {
        Ok(self.compiled().memory_use(self.variant()?))
    }

    fn cost(&self) -> Result<&Attributes> {
        if let Some(known) = self.answers().cost.get() {
            return Ok(known);
        }
        let variant = self.variant()?;
        let cost = unless_forked(|| pipeline::cost(self.compiled(), variant))?;
        let named = [("flops", cost.flops), ("transcendentals", cost.transcendentals), ("bytes accessed", cost.bytes)];
        let values = named.map(|(name, count)| (name, Value::Float(count as f32)));
        Ok(self.answers().cost.get_or_init(|| Attributes::new(values.into())))
    }

    fn optimized(&self) -> Result<&str> {
        if let Some(known) = self.answers().optimized.get() {
            return Ok(known);
        }
        let text = unless_forked(|| pipeline::optimized_text(self.compiled()))?;
        // jaxlib turns the text into HLO, and aborts if it is longer.
        if text.len() >= 1 << 31 || text.contains(&format!("{}>", DType::F8E5M3FNU)) {
            return Err(unsupported!("the optimized program is too large to show, or has a type that HLO lacks"));
        }
        Ok(self.answers().optimized.get_or_init(|| text))
    }
}

pub unsafe fn read_program(program: *const PJRT_Program) -> Result<Source> {
    let program = program.as_ref().ok_or_else(|| invalid!("the program is null"))?;
    let format = abi::text(program.format, program.format_size)?;
    Ok(Source { format, code: abi::bytes(program.code, program.code_size)?.to_vec() })
}

pub unsafe fn destroy(args: &mut PJRT_Executable_Destroy_Args) -> Result<()> {
    Executable::destroy(args.executable)
}

pub unsafe fn name(args: &mut PJRT_Executable_Name_Args) -> Result<()> {
    let name = &Executable::get(args.executable)?.compiled().signature.name;
    (args.executable_name, args.executable_name_size) = abi::lend_text(name);
    Ok(())
}

pub unsafe fn replicas(args: &mut PJRT_Executable_NumReplicas_Args) -> Result<()> {
    args.num_replicas = Executable::get(args.executable)?.compiled().signature.replicas as usize;
    Ok(())
}

pub unsafe fn partitions(args: &mut PJRT_Executable_NumPartitions_Args) -> Result<()> {
    args.num_partitions = Executable::get(args.executable)?.compiled().signature.partitions as usize;
    Ok(())
}

pub unsafe fn result_count(args: &mut PJRT_Executable_NumOutputs_Args) -> Result<()> {
    args.num_outputs = Executable::get(args.executable)?.compiled().signature.results.len();
    Ok(())
}

pub unsafe fn result_types(args: &mut PJRT_Executable_OutputElementTypes_Args) -> Result<()> {
    let types = &Executable::get(args.executable)?.results().element_types;
    (args.output_types, args.num_output_types) = (types.as_ptr().cast_mut(), types.len());
    Ok(())
}

pub unsafe fn result_dimensions(args: &mut PJRT_Executable_OutputDimensions_Args) -> Result<()> {
    let results = Executable::get(args.executable)?.results();
    args.dims = types::lend_dimensions(&results.extents).0;
    (args.dim_sizes, args.num_outputs) = abi::lend(&results.ranks);
    Ok(())
}

pub unsafe fn parameter_memory_kinds(args: &mut PJRT_Executable_ParameterMemoryKinds_Args) -> Result<()> {
    (args.memory_kinds, args.memory_kind_sizes, args.num_parameters) =
        Executable::get(args.executable)?.parameters().memory_kinds.lend();
    Ok(())
}

pub unsafe fn result_memory_kinds(args: &mut PJRT_Executable_OutputMemoryKinds_Args) -> Result<()> {
    (args.memory_kinds, args.memory_kind_sizes, args.num_outputs) =
        Executable::get(args.executable)?.results().memory_kinds.lend();
    Ok(())
}

pub unsafe fn parameter_shardings(args: &mut PJRT_Shardings_PJRT_Executable_ParameterShardings_Args) -> Result<()> {
    (args.shardings, args.sharding_sizes, args.num_parameters) =
        Executable::get(args.executable)?.parameters().lend_shardings();
    Ok(())
}

pub unsafe fn result_shardings(args: &mut PJRT_Shardings_PJRT_Executable_OutputShardings_Args) -> Result<()> {
    (args.shardings, args.sharding_sizes, args.num_outputs) =
        Executable::get(args.executable)?.results().lend_shardings();
    Ok(())
}

pub unsafe fn code_size(args: &mut PJRT_Executable_SizeOfGeneratedCodeInBytes_Args) -> Result<()> {
    args.size_in_bytes = Executable::get(args.executable)?.memory_use()?.code as i64;
    Ok(())
}

pub unsafe fn memory_stats(args: &mut PJRT_Executable_GetCompiledMemoryStats_Args) -> Result<()> {
    let used = Executable::get(args.executable)?.memory_use()?;
    let peak = used.on_device() as i64;
    *args = PJRT_Executable_GetCompiledMemoryStats_Args {
        generated_code_size_in_bytes: used.code as i64,
        argument_size_in_bytes: used.arguments as i64,
        output_size_in_bytes: used.results as i64,
        alias_size_in_bytes: used.aliased as i64,
        temp_size_in_bytes: used.temporaries as i64,
        host_generated_code_size_in_bytes: 0,
        host_argument_size_in_bytes: used.host_arguments as i64,
        host_output_size_in_bytes: used.host_results as i64,
        host_alias_size_in_bytes: used.host_aliased as i64,
        host_temp_size_in_bytes: used.host_temporaries as i64,
        peak_memory_in_bytes: peak,
        total_size_in_bytes: peak + used.code as i64,
        total_allocation_bytes: peak,
        indefinite_allocations: peak - used.temporaries as i64,
        peak_unpadded_heap_bytes: peak,
        ..*args
    };
    Ok(())
}

pub unsafe fn cost_analysis(args: &mut PJRT_Executable_GetCostAnalysis_Args) -> Result<()> {
    (args.properties, args.num_properties) = Executable::get(args.executable)?.cost()?.lend();
    Ok(())
}

/// The client calls this twice: with no room for the code, to learn its size, and then with room.
pub unsafe fn optimized_program(args: &mut PJRT_Executable_OptimizedProgram_Args) -> Result<()> {
    let program = args.program.as_mut().ok_or_else(|| invalid!("the program is null"))?;
    let text = Executable::get(args.executable)?.optimized()?;
    if !program.code.is_null() {
        if program.code_size < text.len() {
            return Err(invalid!(
                "the program takes {} bytes, and there is room for {}",
                text.len(),
                program.code_size
            ));
        }
        program.code.copy_from_nonoverlapping(text.as_ptr().cast(), text.len());
    }
    program.code_size = text.len();
    (program.format, program.format_size) = abi::lend_text("mlir");
    Ok(())
}

pub unsafe fn fingerprint(args: &mut PJRT_Executable_Fingerprint_Args) -> Result<()> {
    (args.executable_fingerprint, args.executable_fingerprint_size) =
        abi::lend_text(Executable::get(args.executable)?.fingerprint());
    Ok(())
}

pub unsafe fn serialize(args: &mut PJRT_Executable_Serialize_Args) -> Result<()> {
    (
        args.serialized_bytes,
        args.serialized_bytes_size,
        args.serialized_executable,
        args.serialized_executable_deleter,
    ) = abi::give_bytes(Executable::get(args.executable)?.compiled().to_bytes());
    Ok(())
}

pub unsafe fn compile_options(args: &mut PJRT_Executable_GetCompileOptions_Args) -> Result<()> {
    let (start, size, owner, deleter) = abi::give_bytes(Executable::get(args.executable)?.compiled().options.clone());
    (args.serialized_bytes, args.serialized_bytes_size) = (start, size);
    (args.serialized_compile_options, args.serialized_compile_options_deleter) = (owner, deleter);
    Ok(())
}
