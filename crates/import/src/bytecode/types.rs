//! The encodings of types.

use super::cursor::Cursor;
use super::tables::{Dialect, Tables};
use crate::error::Result;
use crate::syntax::Type;

#[rustfmt::skip]
const VHLO_ELEMENTS: &[(u64, &str)] = &[
    (0, "i1"), (2, "bf16"), (3, "f16"), (4, "f32"), (5, "f64"), (6, "f8E4M3FN"), (7, "f8E5M2"), (9, "index"),
    (10, "i4"), (11, "i8"), (12, "i16"), (13, "i32"), (14, "i64"), (15, "ui4"), (16, "ui8"), (17, "ui16"),
    (18, "ui32"), (19, "ui64"), (27, "f8E4M3FNUZ"), (28, "f8E5M2FNUZ"), (29, "f8E4M3B11FNUZ"), (31, "i2"),
    (32, "ui2"), (34, "tf32"), (35, "f8E4M3"), (36, "f8E3M4"), (37, "f4E2M1FN"), (38, "f6E2M3FN"), (39, "f6E3M2FN"),
    (40, "f8E8M0FNU"), (43, "f8E5M3FNU"),
];

#[rustfmt::skip]
const BUILTIN_ELEMENTS: &[(u64, &str)] = &[
    (1, "index"), (3, "bf16"), (4, "f16"), (5, "f32"), (6, "f64"), (22, "f8E5M2"), (23, "f8E4M3"), (24, "f8E4M3FN"),
    (25, "f8E5M2FNUZ"), (26, "f8E4M3FNUZ"), (27, "f8E4M3B11FNUZ"), (28, "f8E3M4"), (29, "f4E2M1FN"), (30, "f6E2M3FN"),
    (31, "f6E3M2FN"), (32, "f8E8M0FNU"),
];

fn element(table: &[(u64, &str)], code: u64) -> Type {
    table.iter().find(|row| row.0 == code).and_then(|row| Type::named(row.1)).unwrap_or(Type::UNKNOWN)
}

impl Tables<'_> {
    pub(super) fn decode_type(&mut self, dialect: Dialect, mut input: Cursor) -> Result<Type> {
        use Dialect::*;
        let input = &mut input;
        Ok(match (dialect, input.unsigned()?) {
            (Vhlo, 1) | (Builtin, 9) => Type::complex(&self.ty(input)?),
            (Vhlo, 8) | (Builtin, 2) => Type::FUNCTION,
            // A buffer has one use, so nothing can tell it from a tensor.
            (Vhlo, 20 | 41) | (Builtin, 10 | 13) => self.tensor_type(input)?,
            (Vhlo, 21) | (Builtin, 11 | 14) => {
                let _encoding_or_memory_space = input.unsigned()?;
                self.tensor_type(input)?
            }
            (Vhlo, 22) | (StableHlo, 0) => Type::token(),
            // Asynchronous operations run in order, so a future is the tuple of its values.
            (Vhlo, 23 | 42) | (Builtin, 15) => Type::tuple(input.list(|input| self.ty(input))?)?,
            (Vhlo, 24 | 30) => Type::QUANTIZED,
            (Vhlo, 25) | (Builtin, 18) => Type::DYNAMIC,
            (Vhlo, code) => element(VHLO_ELEMENTS, code),
            (Builtin, 0) => {
                let packed = input.unsigned()?;
                let prefix = if packed & 3 == 2 { "ui" } else { "i" };
                Type::named(&format!("{prefix}{}", packed >> 2)).unwrap_or(Type::UNKNOWN)
            }
            (Builtin, code) => element(BUILTIN_ELEMENTS, code),
            _ => Type::UNKNOWN,
        })
    }

    fn tensor_type(&mut self, input: &mut Cursor) -> Result<Type> {
        let extents = input.list(Cursor::signed)?;
        Type::tensor(&extents, &self.ty(input)?)
    }
}
