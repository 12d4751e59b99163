//! Attributes of every dialect, and typed access to them.

use std::borrow::Cow;
use std::rc::Rc;

use ir::{DType, Dims, Literal, TensorType};

use super::Type;
use crate::error::{Result, ensure, invalid};
use crate::limits;

#[derive(Clone, Debug)]
pub(crate) enum Attribute {
    /// An integer or a flag whose type is not known.
    Int(i64),
    /// A real number, by its bits.
    Number(DType, u64),
    /// A string, a symbol's name, or an enumerator as StableHLO spells it.
    Text(Rc<str>),
    /// A string that is not UTF-8, and the text that stands for it.
    Bytes(Rc<[u8]>, Rc<str>),
    Array(Rc<[Attribute]>),
    Dictionary(Attributes),
    Type(Type),
    Tensor(Literal),
    Mesh(Rc<Mesh>),
    Axis(Rc<AxisName>),
    Sharding(Rc<NamedSharding>),
    /// The groups of devices that differ only along some axes of a mesh: the mesh or its name, and the axes.
    MeshGroups(Rc<(Attribute, Vec<AxisName>)>),
    /// Well formed, and of no use to the compiler.
    Opaque,
}

#[derive(Debug)]
pub(crate) struct Mesh {
    /// Names and sizes, major to minor.
    pub axes: Vec<(Rc<str>, i64)>,
    /// Empty for 0, 1, 2 and so on.
    pub devices: Vec<i64>,
}

#[derive(Clone, Debug)]
pub(crate) struct AxisName {
    pub name: Rc<str>,
    /// For a factor of the axis: the product of the factors before it, and its size.
    pub part: Option<(i64, i64)>,
}

#[derive(Debug)]
pub(crate) struct NamedSharding {
    /// A mesh or its name.
    pub mesh: Attribute,
    /// The axes that cut each dimension, and whether more may be added.
    pub dims: Vec<(Vec<AxisName>, bool)>,
    /// The axes along which devices hold partial results.
    pub unreduced: Vec<AxisName>,
    pub reduction: ir::BinaryOp,
}

impl Attribute {
    pub fn text(text: &str) -> Self {
        Attribute::Text(text.into())
    }

    pub fn string(bytes: &[u8]) -> Self {
        match String::from_utf8_lossy(bytes) {
            Cow::Borrowed(text) => Attribute::text(text),
            Cow::Owned(text) => Attribute::Bytes(bytes.into(), text.into()),
        }
    }

    pub fn ints(values: impl IntoIterator<Item = i64>) -> Self {
        Attribute::Array(values.into_iter().map(Attribute::Int).collect())
    }

    /// The part of a custom call's result that starts as a part of an operand.
    pub fn alias(output_path: Vec<i64>, operand: i64, operand_path: Vec<i64>) -> Self {
        Attribute::Dictionary(Attributes::from_iter([
            ("output_tuple_indices", Attribute::ints(output_path)),
            ("operand_index", Attribute::Int(operand)),
            ("operand_tuple_indices", Attribute::ints(operand_path)),
        ]))
    }

    /// A constant from its elements' bytes, or from those of one element that stands for all.
    pub fn tensor(ty: &Type, mut bytes: Vec<u8>) -> Result<Self> {
        let ty = match ty {
            Type::Array(ty) if ty.dtype != DType::Token => TensorType::clone(ty),
            Type::Other(_) => return Ok(Attribute::Opaque),
            _ => return Err(invalid!("a constant's type must be a tensor")),
        };
        let length = bytes.len() as u64;
        ensure!(length == ty.bytes() || length == ty.dtype.bytes(), "a constant of type {ty} has {length} bytes");
        match ty.dtype.bits() {
            1 => {
                for byte in &mut bytes {
                    *byte = (*byte != 0).into();
                }
            }
            bits @ 2..8 => {
                for byte in &mut bytes {
                    *byte &= (1 << bits) - 1;
                }
            }
            _ => {}
        }
        Ok(Attribute::Tensor(Literal { ty, bytes: bytes.into() }))
    }

    /// A constant from MLIR's storage, which may pack booleans into bits.
    pub fn dense(ty: &Type, blob: &[u8]) -> Result<Self> {
        let bytes = match ty {
            Type::Array(ty)
                if ty.dtype == DType::Bool && blob != [0xff] && blob.len() as u64 == ty.elements().div_ceil(8) =>
            {
                (0..ty.elements() as usize).map(|i| blob[i / 8] >> (i % 8) & 1).collect()
            }
            _ => blob.to_vec(),
        };
        Self::tensor(ty, bytes)
    }

    pub fn axes(attributes: &[Attribute]) -> Result<Vec<AxisName>> {
        limits::RANK.check(attributes.len())?;
        let axis = |attribute: &Attribute| match attribute {
            Attribute::Axis(axis) => Ok(AxisName::clone(axis)),
            _ => Err(invalid!("expected an axis of a mesh")),
        };
        attributes.iter().map(axis).collect()
    }

    pub fn as_int(&self) -> Result<i64> {
        match self {
            Attribute::Int(value) => Ok(*value),
            &Attribute::Number(dtype, bits) if !dtype.is_float() => Ok(integer(dtype, bits)),
            _ => Err(invalid!("expected an integer")),
        }
    }

    pub fn as_text(&self) -> Result<&Rc<str>> {
        match self {
            Attribute::Text(text) | Attribute::Bytes(_, text) => Ok(text),
            _ => Err(invalid!("expected a string")),
        }
    }

    pub fn as_bytes(&self) -> Result<&[u8]> {
        match self {
            Attribute::Bytes(bytes, _) => Ok(bytes),
            other => Ok(other.as_text()?.as_bytes()),
        }
    }

    pub fn as_array(&self) -> Result<&[Attribute]> {
        match self {
            Attribute::Array(elements) => Ok(elements),
            _ => Err(invalid!("expected an array of attributes")),
        }
    }

    pub fn as_dictionary(&self) -> Result<&Attributes> {
        match self {
            Attribute::Dictionary(entries) => Ok(entries),
            _ => Err(invalid!("expected a dictionary")),
        }
    }

    /// The integers of a tensor or of nested arrays, in row-major order.
    pub fn as_ints(&self) -> Result<Vec<i64>> {
        let mut values = Vec::new();
        self.append_ints(&mut values, 2)?;
        Ok(values)
    }

    fn append_ints(&self, values: &mut Vec<i64>, levels: u32) -> Result<()> {
        match self {
            Attribute::Int(_) | Attribute::Number(..) => values.push(self.as_int()?),
            Attribute::Array(elements) if levels > 0 => {
                limits::LIST_LENGTH.check(elements.len())?;
                elements.iter().try_for_each(|element| element.append_ints(values, levels - 1))?;
            }
            Attribute::Tensor(Literal { ty, bytes }) if ty.dtype.is_integer() || ty.dtype == DType::Bool => {
                limits::LIST_LENGTH.check(ty.elements())?;
                let stored = bytes.chunks(ty.dtype.bytes() as usize).map(|element| {
                    integer(ty.dtype, element.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte)))
                });
                values.extend(stored.cycle().take(ty.elements() as usize));
            }
            _ => return Err(invalid!("expected a list of integers")),
        }
        limits::LIST_LENGTH.check(values.len())
    }

    /// The rows of a matrix of integers.
    pub fn as_rows(&self) -> Result<Vec<Vec<i64>>> {
        let values = self.as_ints()?;
        match self {
            _ if values.is_empty() => Ok(Vec::new()),
            Attribute::Array(rows) => rows.iter().map(Attribute::as_ints).collect(),
            Attribute::Tensor(Literal { ty, .. }) if ty.rank() == 2 => {
                Ok(values.chunks(ty.shape[1] as usize).map(<[i64]>::to_vec).collect())
            }
            _ => Err(invalid!("expected a matrix of integers")),
        }
    }
}

/// The value of an integer of the given type, from its low bits.
fn integer(dtype: DType, bits: u64) -> i64 {
    let unused = 64 - dtype.bits().clamp(1, 64);
    if dtype.is_signed() { (bits << unused) as i64 >> unused } else { (bits << unused >> unused) as i64 }
}

/// Named attributes.
#[derive(Clone, Debug, Default)]
pub(crate) struct Attributes(Option<Rc<[Entry]>>);

type Entry = (Rc<str>, Attribute);

impl<Name: Into<Rc<str>>> FromIterator<(Name, Attribute)> for Attributes {
    fn from_iter<I: IntoIterator<Item = (Name, Attribute)>>(entries: I) -> Self {
        Self(Some(entries.into_iter().map(|(name, value)| (name.into(), value)).collect()))
    }
}

impl Attributes {
    pub fn entries(&self) -> &[Entry] {
        self.0.as_deref().unwrap_or_default()
    }

    pub fn get(&self, name: &str) -> Option<&Attribute> {
        self.entries().iter().find(|(key, _)| **key == *name).map(|(_, value)| value)
    }

    pub fn require(&self, name: &str) -> Result<&Attribute> {
        self.get(name).ok_or_else(|| invalid!("the attribute `{name}` is missing"))
    }

    pub fn int<T: TryFrom<i64>>(&self, name: &str) -> Result<T> {
        let value = self.require(name)?.as_int().map_err(|_| invalid!("`{name}` must be an integer"))?;
        narrow(name, value)
    }

    pub fn int_or<T: TryFrom<i64>>(&self, name: &str, default: T) -> Result<T> {
        if self.get(name).is_some() { self.int(name) } else { Ok(default) }
    }

    /// False where absent.
    pub fn flag(&self, name: &str) -> Result<bool> {
        Ok(self.int_or(name, 0i64)? != 0)
    }

    /// Empty where absent.
    pub fn text(&self, name: &str) -> Result<&str> {
        self.get(name).map_or(Ok(""), |value| Ok(value.as_text().map_err(|_| invalid!("`{name}` must be a string"))?))
    }

    /// Empty where absent.
    pub fn array(&self, name: &str) -> Result<&[Attribute]> {
        self.get(name).map_or(Ok(&[]), Attribute::as_array)
    }

    /// Empty where absent.
    pub fn list<T: TryFrom<i64>>(&self, name: &str) -> Result<Vec<T>> {
        let values = self.get(name).map_or(Ok(Vec::new()), Attribute::as_ints)?;
        values.into_iter().map(|value| narrow(name, value)).collect()
    }

    /// A list of the given length, filled with `default` where it is absent or empty.
    pub fn list_or<T: TryFrom<i64> + Clone>(&self, name: &str, length: usize, default: T) -> Result<Vec<T>> {
        let values = self.list(name)?;
        if values.is_empty() {
            return Ok(vec![default; length]);
        }
        ensure!(values.len() == length, "`{name}` has {} entries instead of {length}", values.len());
        Ok(values)
    }

    /// Dimension numbers; empty where absent.
    pub fn dims(&self, name: &str) -> Result<Dims> {
        let dims: Vec<u8> = self.list(name)?;
        limits::RANK.check(dims.len())?;
        Ok(dims.into_iter().map(usize::from).collect())
    }

    /// One dimension of an array of the given rank.
    pub fn dim(&self, name: &str, rank: usize) -> Result<usize> {
        let dim = self.int(name)?;
        ensure!(dim < rank, "`{name}` is {dim}, in an array of rank {rank}");
        Ok(dim)
    }
}

fn narrow<T: TryFrom<i64>>(name: &str, value: i64) -> Result<T> {
    T::try_from(value).map_err(|_| invalid!("`{name}` holds {value}, which is out of range"))
}
