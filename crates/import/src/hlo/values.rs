//! Shapes and literals.

use ir::{DType, Op};

use super::proto::{Literal, Shape};
use crate::error::{Result, ensure, invalid};
use crate::syntax::{Attribute, Type};

const TUPLE: i32 = 13;
const TOKEN: i32 = 17;
const BUFFER: i32 = 34;

fn element(number: i32) -> Option<DType> {
    DType::from_xla_number(number.try_into().ok()?)
}

impl Shape {
    pub fn is_tuple(&self) -> bool {
        self.element_type == TUPLE
    }

    pub fn ty(&self) -> Result<Type> {
        match self.element_type {
            TUPLE => Type::tuple(self.tuple_shapes.iter().map(Shape::ty).collect::<Result<_>>()?),
            TOKEN => Ok(Type::token()),
            BUFFER => self.tuple_shapes.first().ok_or_else(|| invalid!("a buffer has no shape"))?.ty(),
            _ if self.is_dynamic.contains(&true) => Ok(Type::DYNAMIC),
            number => Type::tensor(&self.dimensions, &element(number).map_or(Type::UNKNOWN, Type::Element)),
        }
    }
}

impl Literal {
    /// A tensor, or an array of all those within a tuple.
    pub fn attribute(&self) -> Result<Attribute> {
        let shape = self.shape.as_ref().ok_or_else(|| invalid!("a literal has no shape"))?;
        if shape.is_tuple() {
            let parts = self.tuple.iter().map(Literal::attribute).collect::<Result<Vec<_>>>()?;
            let flat = parts.iter().flat_map(|part| part.as_array().unwrap_or(std::slice::from_ref(part)));
            return Ok(Attribute::Array(flat.cloned().collect()));
        }
        let Type::Array(ty) = shape.ty()? else { return Ok(Attribute::Opaque) };
        let bytes = self.bytes(ty.dtype);
        ensure!(bytes.len() as u64 == ty.bytes(), "a literal of type {ty} has {} bytes", bytes.len());
        let order: Vec<usize> =
            shape.layout.iter().flat_map(|layout| &layout.minor_to_major).rev().map(|&dim| dim as usize).collect();
        if order.is_sorted() {
            return Attribute::tensor(&Type::Array(ty), bytes);
        }
        // The elements are stored in the order of the layout.
        ensure!(ir::is_permutation(&order, ty.rank()), "a literal has a bad layout");
        let stored = ir::Literal { ty: ty.with_shape(&ir::extents(&ty.shape, &order)), bytes: bytes.into() };
        let transpose = Op::Transpose { permutation: ir::inverse_permutation(&order) };
        let ordered =
            ir::evaluate(&transpose, &[&stored], std::slice::from_ref(&ty)).and_then(|mut results| results.pop());
        ordered.map_or(Ok(Attribute::Opaque), |literal| Attribute::tensor(&Type::Array(ty), literal.bytes.to_vec()))
    }

    fn bytes(&self, dtype: DType) -> Vec<u8> {
        use DType::*;
        fn little<T: Copy, const N: usize>(numbers: &[T], bytes: fn(T) -> [u8; N]) -> Vec<u8> {
            numbers.iter().copied().flat_map(bytes).collect()
        }
        let stored = match dtype {
            Bool => return self.preds.iter().map(|&each| each.into()).collect(),
            I32 => return little(&self.s32s, i32::to_le_bytes),
            I64 => return little(&self.s64s, i64::to_le_bytes),
            U32 => return little(&self.u32s, u32::to_le_bytes),
            U64 => return little(&self.u64s, u64::to_le_bytes),
            F32 => return little(&self.f32s, u32::to_le_bytes),
            F64 => return little(&self.f64s, u64::to_le_bytes),
            C64 => return little(&self.c64s, u32::to_le_bytes),
            C128 => return little(&self.c128s, u64::to_le_bytes),
            Token | F8E5M3FNU => return Vec::new(),
            I2 => &self.s2s,
            I4 => &self.s4s,
            I8 => &self.s8s,
            I16 => &self.s16s,
            U2 => &self.u2s,
            U4 => &self.u4s,
            U8 => &self.u8s,
            U16 => &self.u16s,
            F4E2M1FN => &self.f4e2m1fns,
            F6E2M3FN => &self.f6e2m3fns,
            F6E3M2FN => &self.f6e3m2fns,
            F8E3M4 => &self.f8e3m4s,
            F8E4M3 => &self.f8e4m3s,
            F8E4M3FN => &self.f8e4m3fns,
            F8E4M3FNUZ => &self.f8e4m3fnuzs,
            F8E4M3B11FNUZ => &self.f8e4m3b11fnuzs,
            F8E5M2 => &self.f8e5m2s,
            F8E5M2FNUZ => &self.f8e5m2fnuzs,
            F8E8M0FNU => &self.f8e8m0fnus,
            BF16 => &self.bf16s,
            F16 => &self.f16s,
        };
        stored.clone()
    }
}
