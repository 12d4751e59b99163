//! Constants and arithmetic.

use super::Builder;
use crate::{Binary, Cast, Compare, Op, Scalar, Type, Unary, Val};

macro_rules! binary_shorthands {
    ($($name:ident => $op:ident),*) => {$(
        pub fn $name(&self, a: Val, b: Val) -> Val {
            self.binary(Binary::$op, a, b)
        }
    )*};
}

impl Builder {
    pub fn bits(&self, ty: impl Into<Type>, bits: u64) -> Val {
        let ty = ty.into();
        self.pure(Op::Constant(bits & ty.scalar.mask()), ty)
    }

    pub fn bool(&self, value: bool) -> Val {
        self.bits(Scalar::Bool, value.into())
    }

    pub fn int(&self, scalar: Scalar, value: i64) -> Val {
        assert!(!scalar.is_float(), "{scalar:?} is not an integer type");
        self.bits(scalar, value as u64)
    }

    pub fn float(&self, scalar: Scalar, value: f64) -> Val {
        let bits = match scalar {
            Scalar::F16 => half::f16::from_f64(value).to_bits().into(),
            Scalar::BF16 => half::bf16::from_f64(value).to_bits().into(),
            Scalar::F32 => (value as f32).to_bits().into(),
            Scalar::F64 => value.to_bits(),
            _ => panic!("{scalar:?} is not a float type"),
        };
        self.bits(scalar, bits)
    }

    fn common_type(&self, a: Val, b: Val) -> Type {
        assert_eq!(self.ty(a), self.ty(b), "operands differ in type");
        self.ty(a)
    }

    pub fn unary(&self, op: Unary, a: Val) -> Val {
        self.pure(Op::Unary(op, a), self.ty(a))
    }

    pub fn binary(&self, op: Binary, a: Val, b: Val) -> Val {
        self.pure(Op::Binary(op, a, b), self.common_type(a, b))
    }

    /// Two additions, subtractions or multiplications of `F32`s, which some targets do in one instruction.
    pub fn binary_pair(&self, op: Binary, a: [Val; 2], b: [Val; 2]) -> [Val; 2] {
        let both = self.pure(Op::Binary(op, self.vector(&a), self.vector(&b)), Scalar::F32.vector(2));
        [0, 1].map(|lane| self.extract(both, lane))
    }

    /// Two multiply-adds of `F32`s, likewise.
    pub fn fma_pair(&self, a: [Val; 2], b: [Val; 2], c: [Val; 2]) -> [Val; 2] {
        let both = self.fma(self.vector(&a), self.vector(&b), self.vector(&c));
        [0, 1].map(|lane| self.extract(both, lane))
    }

    binary_shorthands!(add => Add, sub => Sub, mul => Mul, div => Div, and => And, or => Or, xor => Xor);
    binary_shorthands!(shl => Shl, lshr => LShr, ashr => AShr);

    pub fn not(&self, a: Val) -> Val {
        self.xor(a, self.bits(self.ty(a), u64::MAX))
    }

    pub fn fma(&self, a: Val, b: Val, c: Val) -> Val {
        self.common_type(a, b);
        self.pure(Op::Fma(a, b, c), self.common_type(a, c))
    }

    pub fn compare(&self, op: Compare, a: Val, b: Val) -> Val {
        self.common_type(a, b);
        self.pure(Op::Compare(op, a, b), Scalar::Bool)
    }

    pub fn select(&self, condition: Val, on_true: Val, on_false: Val) -> Val {
        self.pure(Op::Select(condition, on_true, on_false), self.common_type(on_true, on_false))
    }

    pub fn cast(&self, op: Cast, a: Val, to: impl Into<Type>) -> Val {
        let to = to.into();
        let between_floats = op == Cast::Unsigned && self.scalar(a).is_float() && to.scalar.is_float();
        self.pure(Op::Cast(if between_floats { Cast::Signed } else { op }, a), to)
    }

    pub fn bitcast(&self, a: Val, to: impl Into<Type>) -> Val {
        self.cast(Cast::Bits, a, to)
    }

    /// A function of the maths library on `F32` or `F64`, such as `"atan2"`.
    pub fn library(&self, name: &'static str, arguments: &[Val]) -> Val {
        self.pure(Op::Library(name, arguments.into()), self.ty(arguments[0]))
    }

    pub fn vector(&self, lanes: &[Val]) -> Val {
        self.pure(Op::Vector(lanes.to_vec()), self.scalar(lanes[0]).vector(lanes.len() as u32))
    }

    pub fn extract(&self, vector: Val, lane: u32) -> Val {
        self.pure(Op::Extract(vector, lane), self.scalar(vector))
    }
}
