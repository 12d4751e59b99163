//! Every elementwise operation on every element type, in kernel IR.
//!
//! In registers, floats narrower than 32 bits are `F32`, and integers narrower than a byte are extended to `I8`.
//! Arithmetic on 16-bit floats keeps its excess precision until the value is [rounded](Element::rounded), stored,
//! converted, compared or given to a function with jumps. Narrower floats are rounded after every operation. A
//! product keeps its factors until it is rounded, so that an addition can fuse with it.

mod compare;
mod complex;
mod convert;
mod expr;
mod float;
mod integer;
mod narrow;

pub use compare::order_key;
pub use complex::Complex;
pub use convert::convert;
pub use expr::Expr;
pub use float::polynomial;
pub use integer::extension;
use ir::{BinaryOp, DType, Number, Op, UnaryOp};
use kernel::{Builder, Cast, Scalar, Val};
use smallvec::{SmallVec, smallvec};

/// One element of an array, in registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Element {
    pub dtype: DType,
    /// A real number has its one part twice.
    parts: [Val; 2],
    /// The stored form of a narrow float, where it is at hand, so that moving one costs nothing and keeps its bits.
    encoding: Option<Val>,
    /// What a real float is the rounded product of.
    factors: Option<[Val; 2]>,
}

/// The machine type of an element in memory, and how many of those it takes.
pub fn storage(dtype: DType) -> (Scalar, usize) {
    let scalar = match dtype.real() {
        DType::F16 => Scalar::F16,
        DType::BF16 => Scalar::BF16,
        DType::F32 => Scalar::F32,
        DType::F64 => Scalar::F64,
        DType::I16 | DType::U16 => Scalar::I16,
        DType::I32 | DType::U32 => Scalar::I32,
        DType::I64 | DType::U64 => Scalar::I64,
        _ => Scalar::I8,
    };
    (scalar, 1 + usize::from(dtype.is_complex()))
}

/// The machine type of [`Element::parts`], and their number.
pub fn register(dtype: DType) -> (Scalar, usize) {
    match dtype {
        DType::Bool => (Scalar::Bool, 1),
        _ if is_narrow_float(dtype) => (Scalar::F32, 1),
        _ => storage(dtype),
    }
}

/// The type that stores all that an element of this one holds in registers.
pub fn in_registers(dtype: DType) -> DType {
    if is_narrow_float(dtype) { DType::F32 } else { dtype }
}

fn is_narrow_float(dtype: DType) -> bool {
    dtype.is_float() && dtype.bits() < 32
}

impl Element {
    pub fn from_parts(dtype: DType, parts: &[Val]) -> Self {
        assert_eq!(parts.len(), register(dtype).1, "the wrong number of parts for {dtype}");
        Self { dtype, parts: [parts[0], parts[parts.len() - 1]], encoding: None, factors: None }
    }

    pub fn parts(&self) -> &[Val] {
        &self.parts[..register(self.dtype).1]
    }

    pub fn from_storage(b: &Builder, dtype: DType, stored: &[Val]) -> Self {
        let first = Expr::new(b, stored[0]);
        match dtype {
            DType::Bool => Self::of(dtype, first.ne(0)),
            _ if dtype.is_integer() => Self::of(dtype, integer::wrap(first, dtype)),
            _ if is_narrow_float(dtype) => {
                Self { encoding: Some(first.val), ..Self::of(dtype, narrow::decode(first, dtype)) }
            }
            _ => Self::from_parts(dtype, stored),
        }
    }

    pub fn to_storage(self, b: &Builder) -> SmallVec<[Val; 2]> {
        let first = self.expr(b);
        match self.dtype {
            DType::Bool => smallvec![first.cast(Cast::Unsigned, Scalar::I8).val],
            dtype if dtype.is_integer() => smallvec![integer::unsigned(first, dtype).val],
            dtype if is_narrow_float(dtype) => {
                smallvec![self.encoding.unwrap_or_else(|| narrow::encode(first, dtype).val)]
            }
            _ => self.parts().into(),
        }
    }

    fn of(dtype: DType, value: Expr) -> Self {
        Self::from_parts(dtype, &[value.val])
    }

    /// The value of a real element, or the real part of a complex one.
    pub fn expr(self, b: &Builder) -> Expr<'_> {
        Expr::new(b, self.parts[0])
    }

    /// The same, for an addition to fuse with.
    fn addend(self, b: &Builder) -> Expr<'_> {
        Expr { factors: self.factors, ..self.expr(b) }
    }

    /// The element as it is in registers, which no addition will fuse with.
    pub fn unfused(self) -> Self {
        Self { factors: None, ..self }
    }

    /// The element without excess precision.
    pub fn rounded(self, b: &Builder) -> Self {
        if is_narrow_float(self.dtype) {
            Self::from_storage(b, self.dtype, &self.to_storage(b))
        } else {
            self.unfused()
        }
    }

    /// The element in another type. In its own, it keeps its excess precision, which [`convert`] would round away.
    pub fn as_type(self, b: &Builder, dtype: DType) -> Self {
        if self.dtype == dtype { self } else { convert(b, self, dtype) }
    }

    /// The value without excess precision, which only 16-bit floats can have.
    fn exact(self, b: &Builder) -> Expr<'_> {
        if self.dtype.bits() == 16 { self.rounded(b).expr(b) } else { self.expr(b) }
    }
}

/// The element with the given bytes in memory.
pub fn constant(b: &Builder, dtype: DType, bytes: &[u8]) -> Element {
    let scalar = storage(dtype).0;
    let word = |bytes: &[u8]| bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
    let stored: SmallVec<[Val; 2]> =
        bytes.chunks(scalar.bytes() as usize).map(|part| b.bits(scalar, word(part))).collect();
    Element::from_storage(b, dtype, &stored)
}

/// The element that is nearest to a number.
pub fn from_number(b: &Builder, dtype: DType, number: Number) -> Element {
    constant(b, dtype, &dtype.encode(number).to_le_bytes()[..dtype.bytes() as usize])
}

/// A signed integer of any width, converted.
pub fn from_integer(b: &Builder, value: Val, dtype: DType) -> Element {
    convert::from_integer(Expr::new(b, value), Cast::Signed, dtype)
}

pub fn select(b: &Builder, condition: Val, on_true: Element, on_false: Element) -> Element {
    Element {
        dtype: on_true.dtype,
        parts: [0, 1].map(|part| b.select(condition, on_true.parts[part], on_false.parts[part])),
        encoding: on_true.encoding.zip(on_false.encoding).map(|(x, y)| b.select(condition, x, y)),
        factors: None,
    }
}

/// One element of the result of an elementwise operation that the IR's rules accept.
pub fn apply(b: &Builder, op: &Op, operands: &[Element], result: DType) -> Element {
    let x = operands[0];
    let dtype = x.dtype;
    let value = match *op {
        Op::Select => return select(b, x.parts[0], operands[1], operands[2]),
        Op::Convert => return convert::convert(b, x, result),
        Op::Bitcast => return convert::bitcast(b, x, result),
        Op::ReducePrecision { exponent_bits, mantissa_bits } => {
            return convert::reduce_precision(b, x, exponent_bits, mantissa_bits);
        }
        Op::Binary(BinaryOp::Complex) => return Element::from_parts(result, &[x.parts[0], operands[1].parts[0]]),
        Op::Compare { direction, total_order } => compare::compare(b, direction, total_order, x, operands[1]),
        Op::Unary(op) if dtype.is_complex() => return complex::unary(op, Complex::of(b, x)).element(result),
        Op::Binary(op) if dtype.is_complex() => {
            return complex::binary(op, Complex::of(b, x), Complex::of(b, operands[1])).element(result);
        }
        Op::Unary(op) if dtype.is_float() => float::unary(b, op, x),
        Op::Binary(op) if dtype.is_float() => float::binary(b, op, x, operands[1]),
        Op::Fma => x.expr(b).fma(operands[1].expr(b), operands[2].expr(b)),
        Op::Unary(op) => integer::unary(op, x.expr(b), dtype),
        Op::Binary(op) => integer::binary(op, x.expr(b), operands[1].expr(b), dtype),
        _ => unreachable!("{op:?} is not elementwise"),
    };
    let is_product = matches!(op, Op::Binary(BinaryOp::Multiply) | Op::Unary(UnaryOp::Negate));
    let element = Element { factors: value.factors.filter(|_| is_product), ..Element::of(result, value) };
    if result.bits() < 16 { element.rounded(b) } else { element }
}
