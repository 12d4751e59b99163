//! A custom call of a function that the user registers with the runtime.

use std::sync::Arc;

use ir::{BufferView, CallConfig, Callee, CustomCall, DType, Dims, Op, TensorType, Values};
use rustc_hash::FxHashMap;

use super::{Lowering, Site};
use crate::error::{Error, Result, ensure, invalid, unsupported};
use crate::limits;
use crate::syntax::{Attribute, Attributes, Operation, TYPED_FFI, Type};

/// The `api_version` of a function that takes a stream, pointers and a string. JAX states it for typed calls too.
const ORIGINAL_API: i64 = 1;
/// What an attribute counts for beside its name and its contents.
const ENTRY_BYTES: u64 = 256;

/// What each operation calls. One in a function that is inlined many times is read once.
#[derive(Default)]
pub(super) struct Callees {
    known: FxHashMap<*const Operation, Arc<Callee>>,
    /// The size of their attributes.
    bytes: u64,
}

impl Callees {
    fn of(&mut self, site: &Site) -> Result<Arc<Callee>> {
        let key = std::ptr::from_ref(site.op);
        if let Some(known) = self.known.get(&key) {
            return Ok(known.clone());
        }
        let target = site.attributes.text("call_target_name")?;
        if let Some(advice) = advice_for_reserved(target) {
            return Err(refusal(target, advice));
        }
        let config = site.stated_config();
        let config = match (config, site.attributes.int_or("api_version", ORIGINAL_API)?) {
            (Some(Attribute::Dictionary(attributes)), _) => CallConfig::Typed(self.dictionary(attributes, 0)?),
            (_, TYPED_FFI) => {
                ensure!(config.is_none_or(|it| it.as_bytes().is_ok_and(<[u8]>::is_empty)), "it takes a dictionary");
                CallConfig::Typed(ir::Attributes::new())
            }
            (_, ORIGINAL_API) => CallConfig::Legacy(self.bytes(config.map_or(Ok(&[][..]), Attribute::as_bytes)?)?),
            (_, version) => {
                return Err(refusal(target, &format!("its API version is {version}, and only 1 and 4 can be called")));
            }
        };
        Ok(self.known.entry(key).or_insert(Arc::new(Callee { target: target.into(), config })).clone())
    }

    fn count(&mut self, bytes: u64) -> Result<()> {
        self.bytes = self.bytes.saturating_add(bytes);
        limits::CALL_ATTRIBUTE_BYTES.check(self.bytes)
    }

    fn bytes(&mut self, bytes: &[u8]) -> Result<Vec<u8>> {
        self.count(bytes.len() as u64).map(|()| bytes.to_vec())
    }

    fn dictionary(&mut self, attributes: &Attributes, depth: usize) -> Result<ir::Attributes> {
        limits::CALL_ATTRIBUTE_DEPTH.check(depth)?;
        let mut converted = ir::Attributes::new();
        for (name, attribute) in attributes.entries() {
            self.count(ENTRY_BYTES + name.len() as u64)?;
            let value = match attribute {
                &Attribute::Number(dtype, bits) => ir::Attribute::Scalar(dtype, bits),
                Attribute::Text(_) | Attribute::Bytes(..) => ir::Attribute::String(self.bytes(attribute.as_bytes()?)?),
                Attribute::Tensor(literal) => {
                    self.count(literal.ty.bytes())?;
                    let copies = literal.ty.bytes() as usize / literal.bytes.len().max(1);
                    ir::Attribute::Array(literal.ty.dtype, literal.bytes.repeat(copies))
                }
                Attribute::Dictionary(inner) => ir::Attribute::Dictionary(self.dictionary(inner, depth + 1)?),
                _ => {
                    return Err(Error::Unimplemented(format!(
                        "the attribute `{}` cannot be given to a handler: it must be a number, a string, a NumPy array \
                         or a dictionary",
                        name.escape_debug()
                    )));
                }
            };
            converted.insert(name.to_string(), value);
        }
        Ok(converted)
    }
}

impl Lowering<'_> {
    /// The call takes and gives its arrays as they lie in memory, so it stands between transposes.
    pub(super) fn foreign_call(&mut self, site: &Site) -> Result<Values> {
        let callee = self.callees.of(site)?;
        if !site.attributes.array("called_computations")?.is_empty() {
            return Err(refusal(&callee.target, "a handler cannot be given computations"));
        }
        let operand_types = self.builder.types(&site.operands);
        if let Some(ty) = operand_types.iter().chain(&site.types).find(|ty| matches!(ty.dtype.bits(), 2 | 6)) {
            return Err(unsupported!("a custom call on {}", ty.dtype));
        }
        let operand_orders = orders(site.attributes.array("operand_layouts")?, &operand_types)?;
        let result_orders = orders(site.attributes.array("result_layouts")?, &site.types)?;
        let call = CustomCall {
            callee,
            has_side_effect: site.attributes.flag("has_side_effect")?,
            aliases: self.aliases(site)?,
            buffers: operand_orders.iter().chain(&result_orders).cloned().map(BufferView::Transposed).collect(),
            batch_dims: batch_dims(site)?,
        };
        let b = &mut self.builder;
        let transposed =
            |b: &mut ir::Builder, x, order: &[usize]| if order.is_sorted() { x } else { b.transpose(x, order) };
        let operands = site.operands.iter().zip(&operand_orders);
        let operands: Values = operands.map(|(&x, order)| transposed(b, x, order)).collect();
        let types = site.types.iter().zip(&result_orders);
        let types = Vec::from_iter(types.map(|(ty, order)| ty.with_shape(&ir::extents(&ty.shape, order))));
        let stored = b.try_node(Op::CustomCall(call.into()), &operands, Some(&types))?;
        let results = stored.into_iter().zip(&result_orders);
        Ok(results.map(|(x, order)| transposed(b, x, &ir::inverse_permutation(order))).collect())
    }

    /// For each array of the results, the array of the operands that it starts as.
    fn aliases(&self, site: &Site) -> Result<Vec<Option<usize>>> {
        let types = |ids: &[_]| Vec::from_iter(ids.iter().map(|&id| self.program.types[id].clone()));
        let operands = types(&site.op.operands);
        let results = types(&site.op.results);
        let mut aliases = vec![None; site.types.len()];
        for alias in site.attributes.array("output_operand_aliases")? {
            let alias = alias.as_dictionary()?;
            let operand_path = [vec![alias.int("operand_index")?], alias.list("operand_tuple_indices")?].concat();
            // Several results count as one tuple.
            let mut result_path = alias.list("output_tuple_indices")?;
            if results.len() == 1 {
                result_path.insert(0, 0);
            }
            let pair = array_at(&results, &result_path).zip(array_at(&operands, &operand_path));
            let (result, operand) = pair.ok_or_else(|| invalid!("an alias names no array"))?;
            ensure!(aliases[result].replace(operand).is_none(), "result {result} is an alias of two operands");
        }
        Ok(aliases)
    }
}

/// The number of the array that a path through tuples leads to.
fn array_at(types: &[Type], path: &[usize]) -> Option<usize> {
    let (&first, rest) = path.split_first()?;
    let within = match types.get(first)? {
        Type::Tuple(tuple) => array_at(&tuple.elements, rest)?,
        _ => rest.is_empty().then_some(0)?,
    };
    Some(types[..first].iter().map(Type::arrays).sum::<usize>() + within)
}

/// The dimensions of each array, major to minor. Without layouts, all are row-major.
fn orders(layouts: &[Attribute], types: &[TensorType]) -> Result<Vec<Dims>> {
    if layouts.is_empty() {
        return Ok(types.iter().map(|ty| (0..ty.rank()).collect()).collect());
    }
    ensure!(layouts.len() == types.len(), "there are {} layouts for {} arrays", layouts.len(), types.len());
    let order = |(layout, ty): (&Attribute, &TensorType)| {
        if ty.dtype == DType::Token {
            return Ok(Dims::new());
        }
        let layout = layout.as_ints()?;
        let order: Dims = layout.iter().rev().map(|&dim| dim as usize).collect();
        ensure!(ir::is_permutation(&order, ty.rank()), "{layout:?} is no layout of {ty}");
        Ok(order)
    };
    layouts.iter().zip(types).map(order).collect()
}

fn batch_dims(site: &Site) -> Result<usize> {
    let Some(attributes) = site.op.annotation("mhlo.frontend_attributes") else { return Ok(0) };
    match attributes.as_dictionary()?.text("num_batch_dims")? {
        "" => Ok(0),
        count => count.parse().map_err(|_| invalid!("`num_batch_dims` must be a count")),
    }
}

/// These targets are parts of XLA or of another plugin, for which no handler could be registered here.
fn advice_for_reserved(target: &str) -> Option<&'static str> {
    Some(match target {
        "tpu_custom_call" | "mosaic_gpu" | "mosaic_gpu_v2" | "__gpu$xla.gpu.triton" => {
            "it holds a kernel for another compiler; lower the Pallas kernel with the `pjrt_rocm` package installed"
        }
        "CustomSPMDPartitioning" => "use `shard_map`, or lower the program with the `pjrt_rocm` package installed",
        _ if target.starts_with("triton_kernel_call")
            || target.starts_with("xla_") && target.contains("_python_")
            || target.starts_with("hipsolver_")
            || target.starts_with("hipsparse_") =>
        {
            "it is a call into AMD's plugin; lower the program with the `pjrt_rocm` package installed"
        }
        _ => return None,
    })
}

fn refusal(target: &str, advice: &str) -> Error {
    Error::Unimplemented(format!("the custom call `{}` is not supported: {advice}", target.escape_debug()))
}
