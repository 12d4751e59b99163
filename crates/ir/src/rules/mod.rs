//! The rule of each operation: which operands and attributes it takes, and which results it gives.
//!
//! The rules trust nothing but that the operands' types have passed [`check_type`], so they can judge a program from
//! outside. Whatever passes may be indexed by its attributes, and its sizes multiplied, without further checks.

mod call;
mod elementwise;
mod exchange;
mod grid;
mod linalg;
mod movement;
mod numerical;
mod regions;
mod spmd;

use smallvec::{SmallVec, smallvec};

pub use self::spmd::check_sharding;
use crate::names::joined;
use crate::{DType, Graph, Location, Op, Shape, TensorType, Transfer};

/// The most dimensions of an array.
pub const MAX_RANK: usize = 64;

/// The most elements of an array, its empty dimensions aside, and the largest size or offset in an attribute.
pub const MAX_ELEMENTS: u64 = 1 << 56;

pub type Types = SmallVec<[TensorType; 1]>;

/// An operation that breaks its rule.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("invalid {op} of ({operands}) from {location}: {reason}")]
pub struct Error {
    pub op: &'static str,
    pub operands: String,
    pub location: Location,
    pub reason: String,
}

type Verdict<T = Types> = Result<T, String>;

macro_rules! require {
    ($condition:expr, $($reason:tt)+) => {
        if !$condition {
            return Err(format!($($reason)+));
        }
    };
}
use require;

/// Checks that an array of this type can exist.
pub fn check_type(ty: &TensorType) -> Result<(), String> {
    require!(ty.rank() <= MAX_RANK, "an array has {} dimensions, and the limit is {MAX_RANK}", ty.rank());
    let elements = ty.shape.iter().try_fold(1u64, |product, &extent| product.checked_mul(extent.max(1)));
    require!(elements.is_some_and(|count| count <= MAX_ELEMENTS), "{ty} is too large");
    require!(ty.dtype != DType::Token || ty.rank() == 0, "a token has no dimensions");
    Ok(())
}

/// The result types of `op`. They must equal `stated` where that is given, and it must be given for the operations
/// whose operands and attributes do not determine them.
pub fn result_types(
    op: &Op,
    operands: &[&TensorType],
    stated: Option<&[TensorType]>,
    location: &Location,
) -> Result<Types, Error> {
    let judge = || {
        stated.unwrap_or_default().iter().try_for_each(check_type)?;
        let types = Signature { operands, stated: stated.unwrap_or_default() }.rule(op)?;
        match stated {
            Some(stated) => require!(*stated == *types, "it gives ({}), not ({})", list(&types), list(stated)),
            None => types.iter().try_for_each(check_type)?,
        }
        Ok(types)
    };
    judge().map_err(|reason| Error { op: op.name(), operands: list(operands), location: location.clone(), reason })
}

/// Checks every node of `graph` and of the graphs within it.
pub fn verify(graph: &Graph) -> Result<(), Error> {
    for (id, node) in graph.nodes() {
        if node.operands.iter().any(|&operand| graph.producer(operand) >= id) {
            let reason = "an operand is computed later".into();
            return Err(Error { op: node.op.name(), operands: String::new(), location: node.location.clone(), reason });
        }
        let operands: Vec<_> = node.operands.iter().map(|&operand| graph.ty(operand)).collect();
        let stated = graph.types(&node.results);
        result_types(&node.op, &operands, Some(&stated), &node.location)?;
        node.op.regions().into_iter().try_for_each(|region| verify(region))?;
    }
    Ok(())
}

/// The types around one node.
struct Signature<'a> {
    operands: &'a [&'a TensorType],
    stated: &'a [TensorType],
}

impl<'a> Signature<'a> {
    fn rule(&self, op: &Op) -> Verdict {
        if !op.takes_tokens() {
            let mut types = self.operands.iter().copied().chain(self.stated);
            require!(types.all(|ty| ty.dtype != DType::Token), "it does not work on tokens");
        }
        let token = TensorType::scalar(DType::Token);
        let single = match op {
            Op::Parameter(_) => {
                self.exactly::<0>()?;
                self.stated(0)?.clone()
            }
            Op::Constant(literal) => {
                self.exactly::<0>()?;
                check_type(&literal.ty)?;
                let ty = &literal.ty;
                let size = literal.bytes.len() as u64;
                require!(literal.is_splat() || size == ty.bytes(), "{size} bytes do not make {ty}");
                ty.clone()
            }
            Op::Iota { dim } => {
                self.exactly::<0>()?;
                check_dims(&[*dim], self.stated(0)?.rank())?;
                self.stated(0)?.clone()
            }

            Op::Unary(op) => self.unary(*op)?,
            Op::Binary(op) => self.binary(*op)?,
            Op::Compare { .. } => self.alike::<2>()?.with_dtype(DType::Bool),
            Op::Select => self.select()?,
            Op::Fma => self.fma()?,
            Op::Convert => self.alike::<1>()?.with_dtype(self.stated(0)?.dtype),
            Op::Bitcast => self.bitcast()?,
            Op::ReducePrecision { exponent_bits, .. } => self.reduce_precision(*exponent_bits)?,

            Op::Broadcast { dims } => self.broadcast(dims)?,
            Op::Reshape => self.reshape()?,
            Op::Transpose { permutation } => self.transpose(permutation)?,
            Op::Slice { starts, strides } => self.slice(starts, strides)?,
            Op::Reverse { dims } => self.reverse(dims)?,
            Op::Pad { low, interior } => self.pad(low, interior)?,
            Op::Concatenate { dim } => self.concatenate(*dim)?,
            Op::DynamicSlice => self.dynamic_slice()?,
            Op::DynamicUpdateSlice => self.dynamic_update_slice()?,
            Op::Gather { dims, slice_sizes } => self.gather(dims, slice_sizes)?,

            Op::Reduce { dims, combine } => return self.reduce(dims, combine),
            Op::ReduceWindow { window, combine } => return self.reduce_window(window, combine),
            Op::SelectAndScatter { window, select, scatter } => self.select_and_scatter(window, select, scatter)?,
            Op::Scatter { dims, combine, .. } => return self.scatter(dims, combine),
            Op::Scan { dim, combine, .. } => return self.scan(*dim, combine),
            Op::Sort { dim, less, .. } => return self.sort(*dim, less),
            Op::Attention(attention) => return self.attention(attention),
            Op::ScaledDot => self.scaled_dot()?,
            Op::RaggedDot { kind, .. } => self.ragged_dot(*kind)?,
            Op::TopK => return self.top_k(),
            Op::Dot(dims) => self.dot(dims)?,
            Op::Convolution(convolution) => self.convolution(convolution)?,
            Op::Fft { kind, lengths } => self.fft(*kind, lengths)?,
            Op::Linalg(op) => return self.linalg(*op),
            Op::Grid(grid) => return self.grid(grid),
            Op::Access(access) => return self.access(*access),
            Op::CustomCall(call) => return self.custom_call(call),
            Op::RngBits(algorithm) => return self.rng_bits(*algorithm),

            Op::While { condition, body } => return self.repeat(condition, body),
            Op::Case { branches } => return self.case(branches),
            Op::Barrier => return Ok(owned(self.operands)),
            Op::Transfer(Transfer::To(_)) => self.alike::<1>()?.clone(),
            Op::Transfer(Transfer::Load { .. }) => self.alike::<1>()?.with_shape(&self.stated(0)?.shape),
            Op::Transfer(Transfer::Store { .. }) => self.exactly::<2>()?[0].clone(),
            Op::Sink => return self.exactly::<1>().map(|_| Types::new()),
            Op::AfterAll => token,
            Op::Send { .. } => {
                require!(*self.exactly::<2>()?[1] == token, "the last operand must be a token");
                token
            }
            Op::Receive { .. } => {
                require!(*self.exactly::<1>()?[0] == token, "the operand must be a token");
                return Ok(smallvec![self.stated(0)?.clone(), token]);
            }
            Op::DeviceIndex => {
                self.exactly::<0>()?;
                TensorType::scalar(DType::U32)
            }
            Op::Exchange(exchange) => self.exchange(exchange)?,
            Op::Spmd(op) => return self.spmd(op),
        };
        Ok(smallvec![single])
    }

    fn exactly<const N: usize>(&self) -> Verdict<[&'a TensorType; N]> {
        self.operands.try_into().map_err(|_| format!("it takes {N} operands"))
    }

    /// The type of `N` operands that must all have the same.
    fn alike<const N: usize>(&self) -> Verdict<&'a TensorType> {
        let operands = self.exactly::<N>()?;
        require!(operands.iter().all(|ty| *ty == operands[0]), "the operands must be of one type");
        Ok(operands[0])
    }

    fn stated(&self, result: usize) -> Verdict<&'a TensorType> {
        self.stated.get(result).ok_or_else(|| "a result's type is missing".into())
    }

    /// The stated shape of the first result, which must have `rank` dimensions.
    fn stated_shape(&self, rank: usize) -> Verdict<&'a [u64]> {
        let result = self.stated(0)?;
        require!(result.rank() == rank, "the result {result} must have {rank} dimensions");
        Ok(&result.shape)
    }
}

fn list<T: std::fmt::Display>(types: &[T]) -> String {
    joined(types, ", ")
}

fn owned(types: &[&TensorType]) -> Types {
    types.iter().copied().cloned().collect()
}

/// Checks that `dims` are distinct dimensions of an array of this rank.
fn check_dims(dims: &[usize], rank: usize) -> Verdict<()> {
    require!(dims.len() <= rank, "{} dimensions are named, of {rank}", dims.len());
    let valid = dims.iter().enumerate().all(|(i, dim)| *dim < rank && !dims[..i].contains(dim));
    require!(valid, "{dims:?} are not distinct dimensions below {rank}");
    Ok(())
}

fn check_permutation(dims: &[usize], rank: usize) -> Verdict<()> {
    require!(dims.len() == rank, "{} dimensions are named, of {rank}", dims.len());
    check_dims(dims, rank)
}

fn extents(ty: &TensorType, dims: &[usize]) -> Shape {
    crate::extents(&ty.shape, dims)
}

/// Whether `count` steps of `stride` stay within the limit on sizes.
fn spans_little(count: u64, stride: u64) -> bool {
    count.max(1).checked_mul(stride).is_some_and(|span| span <= MAX_ELEMENTS)
}
