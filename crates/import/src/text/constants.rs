//! Numbers and constant arrays.

use ir::{DType, Number, TensorType};
use rustc_hash::FxHashMap;

use super::scanner::hex_byte;
use super::{Parser, Scanner};
use crate::error::{Result, invalid};
use crate::syntax::{Attribute, Type};

/// A number as an attribute. Without a type it is an `i64` or an `f64`, as it is written.
pub(super) fn scalar(digits: &str, ty: Option<&Type>) -> Result<Attribute> {
    let dtype = match ty {
        Some(Type::Element(dtype)) => *dtype,
        Some(_) => return Ok(Attribute::Opaque),
        None if digits.contains('.') => DType::F64,
        None => DType::I64,
    };
    let bits = encode(digits, dtype).ok_or_else(|| invalid!("`{digits}` is no {dtype}"))?;
    Ok(Attribute::Number(dtype, bits as u64))
}

/// The bits of a real number. Hexadecimal digits are the bits themselves, also of a float.
fn encode(digits: &str, dtype: DType) -> Option<u128> {
    if let Some(hex) = digits.strip_prefix("0x") {
        return u64::from_str_radix(hex, 16)
            .ok()
            .map(u128::from)
            .filter(|bits| bits.checked_shr(dtype.bits()).unwrap_or(0) == 0);
    }
    if dtype.is_float() {
        return digits.parse().ok().map(|value| dtype.encode(Number::Float(value)));
    }
    // MLIR's plain integers have no sign of their own, so they are written in either range.
    let value: i128 = digits.parse().ok()?;
    let count: i128 = 1 << dtype.bits().min(64);
    let least = if dtype.is_unsigned() { 0 } else { -count / 2 };
    (least..count).contains(&value).then(|| dtype.encode(Number::Int(value)))
}

/// The bytes of a string such as `"0x0A0B"`.
fn hex_string(s: &mut Scanner) -> Result<Vec<u8>> {
    let start = s.start();
    let digits = s.raw_string()?;
    let bytes = digits.strip_prefix("0x").and_then(|digits| digits.as_bytes().chunks(2).map(hex_byte).collect());
    bytes.ok_or_else(|| s.error_at(start, "expected `0x` and pairs of hexadecimal digits"))
}

pub(super) fn element(s: &mut Scanner, dtype: DType, bytes: &mut Vec<u8>) -> Result<()> {
    if dtype.is_complex() {
        s.expect("(")?;
        element(s, dtype.real(), bytes)?;
        s.expect(",")?;
        element(s, dtype.real(), bytes)?;
        return s.expect(")");
    }
    let start = s.start();
    let bits = match dtype {
        DType::Bool if s.eat_word("true") => Some(1),
        DType::Bool if s.eat_word("false") => Some(0),
        _ => encode(s.number()?, dtype),
    };
    let bits = bits.ok_or_else(|| s.error_at(start, format!("the number is no {dtype}")))?;
    bytes.extend(&bits.to_le_bytes()[..dtype.bytes() as usize]);
    Ok(())
}

fn rows(s: &mut Scanner, dtype: DType, shape: &[u64], bytes: &mut Vec<u8>) -> Result<()> {
    let Some((&extent, inner)) = shape.split_first() else { return element(s, dtype, bytes) };
    let start = s.start();
    let count = s.list("[", "]", |s| rows(s, dtype, inner, bytes))?.len() as u64;
    if count == extent {
        Ok(())
    } else {
        Err(s.error_at(start, format!("expected {extent} entries, and found {count}")))
    }
}

impl Parser<'_> {
    /// `dense<elements> : type`. The elements are read last, when their type is known.
    pub(super) fn dense(&mut self) -> Result<Attribute> {
        self.s.expect_word("dense")?;
        let mut s = self.s;
        s.expect("<")?;
        self.s.skip_brackets()?;
        self.s.expect(":")?;
        let ty = self.ty()?;
        let Type::Array(array) = &ty else { return Attribute::tensor(&ty, Vec::new()) };
        let TensorType { dtype, shape } = &**array;
        let mut bytes = Vec::new();
        let attribute = match s.peek() {
            Some(b'"') => Attribute::dense(&ty, &hex_string(&mut s)?),
            Some(b'>') => Attribute::tensor(&ty, bytes),
            Some(b'[') => rows(&mut s, *dtype, shape, &mut bytes).and_then(|()| Attribute::tensor(&ty, bytes)),
            _ => element(&mut s, *dtype, &mut bytes).and_then(|()| Attribute::tensor(&ty, bytes)),
        }?;
        s.expect(">").map(|()| attribute)
    }

    /// `dense_resource<name> : type`, whose bytes stand at the end of the file, after four that give an alignment.
    pub(super) fn dense_resource(&mut self) -> Result<Attribute> {
        self.s.expect_word("dense_resource")?;
        self.s.expect("<")?;
        let name = self.s.key()?;
        self.s.expect(">")?;
        self.s.expect(":")?;
        let ty = self.ty()?;
        if self.resources.is_none() {
            let mut s = self.s;
            let mut found = FxHashMap::default();
            if let Some(start) = self.text.rfind("{-#") {
                s.position = start;
                index_resources(&mut s, ["{-#", "#-}"], 2, &mut found)?;
            }
            self.resources = Some(found);
        }
        let mut s = self.s;
        s.position = *self
            .resources
            .as_ref()
            .and_then(|all| all.get(&name))
            .ok_or_else(|| invalid!("the resource `{name}` is missing"))?;
        Attribute::tensor(&ty, hex_string(&mut s)?.get(4..).unwrap_or_default().to_vec())
    }
}

/// Notes where each value begins, under so many levels of groups.
fn index_resources(
    s: &mut Scanner,
    [open, close]: [&str; 2],
    levels: u32,
    found: &mut FxHashMap<String, usize>,
) -> Result<()> {
    let entry = |s: &mut Scanner| {
        let key = s.key()?;
        s.expect(":")?;
        if levels > 0 {
            return index_resources(s, ["{", "}"], levels - 1, found);
        }
        found.insert(key, s.position);
        if s.at("\"") { s.raw_string() } else { s.word() }.map(drop)
    };
    s.list(open, close, entry).map(drop)
}
