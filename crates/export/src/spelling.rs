//! How MLIR spells types, constants, strings and locations, and how HLO spells layouts.

use std::fmt::{Display, Write};

use ir::{DType, Literal, Location, MemoryKind, Placement, TensorType};

pub fn list<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(", ")
}

pub fn array<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    match list(items) {
        items if items.is_empty() => "array<i64>".into(),
        items => format!("array<i64: {items}>"),
    }
}

/// Rows that are shorter than `width` are filled up with -1.
pub fn matrix(rows: &[Vec<i64>], width: usize) -> String {
    let row = |row: &Vec<i64>| format!("[{}]", list(row.iter().chain(std::iter::repeat(&-1)).take(width)));
    let elements = if rows.is_empty() { String::new() } else { format!("[{}]", list(rows.iter().map(row))) };
    format!("dense<{elements}> : tensor<{}x{width}xi64>", rows.len())
}

pub fn tensor(ty: &TensorType) -> String {
    let element = match ty.dtype {
        DType::Token => return "!stablehlo.token".into(),
        DType::Bool => "i1".into(),
        dtype if dtype.is_complex() => format!("complex<{}>", dtype.real()),
        dtype if dtype.is_unsigned() => format!("ui{}", dtype.bits()),
        dtype => dtype.to_string(),
    };
    format!("tensor<{}{element}>", String::from_iter(ty.shape.iter().map(|extent| format!("{extent}x"))))
}

pub fn memory_space(memory: MemoryKind) -> &'static str {
    match memory {
        MemoryKind::Device => "S(0)",
        MemoryKind::PinnedHost => "S(5)",
    }
}

/// `None` for the default: row-major, on the device.
pub fn layout(placement: &Placement, rank: usize) -> Option<String> {
    let order = placement.layout.clone().unwrap_or_else(|| (0..rank).rev().collect());
    let order = list(order).replace(' ', "");
    match placement.memory {
        MemoryKind::Device => placement.layout.is_some().then(|| format!("{{{order}}}")),
        memory => Some(format!("{{{order}:{}}}", memory_space(memory))),
    }
}

pub fn constant(literal: &Literal) -> String {
    let elements = if literal.ty.elements() == 0 {
        String::new()
    } else if literal.is_splat() {
        element(literal.ty.dtype, literal.bits(0))
    } else if literal.ty.dtype.bits() < 8 {
        // How these are packed in a string depends on MLIR's version.
        rows(literal, &literal.ty.shape, 0)
    } else {
        let mut digits = String::from("\"0x");
        for byte in literal.bytes.iter() {
            _ = write!(digits, "{byte:02X}");
        }
        digits + "\""
    };
    format!("dense<{elements}> : {}", tensor(&literal.ty))
}

/// The block with this number among all those of the shape.
fn rows(literal: &Literal, shape: &[u64], number: u64) -> String {
    let Some((&extent, inner)) = shape.split_first() else { return element(literal.ty.dtype, literal.bits(number)) };
    format!("[{}]", list((0..extent).map(|row| rows(literal, inner, number * extent + row))))
}

fn element(dtype: DType, bits: u128) -> String {
    let width = dtype.real().bits();
    match dtype {
        DType::Bool => (bits != 0).to_string(),
        _ if dtype.is_integer() => dtype.decode(bits).to_string(),
        _ if dtype.is_complex() => format!("({:#X}, {:#X})", bits & ((1 << width) - 1), bits >> width),
        _ => format!("{bits:#X}"),
    }
}

pub fn quoted(text: &str) -> String {
    let escaped = text.bytes().map(|byte| match byte {
        b' '..=b'~' if !matches!(byte, b'"' | b'\\') => char::from(byte).to_string(),
        _ => format!("\\{byte:02X}"),
    });
    format!("\"{}\"", String::from_iter(escaped))
}

pub fn location(location: &Location) -> String {
    let position = location.source.as_deref().and_then(|source| {
        let (file, line) = source.rsplit_once(':')?;
        Some(format!("{}:{}:0", quoted(file), line.parse::<u32>().ok()?))
    });
    let position = position.unwrap_or_else(|| "unknown".into());
    match &location.name {
        Some(name) => format!("loc({}({position}))", quoted(name)),
        None => format!("loc({position})"),
    }
}
