//! NumPy's files: `.npy` for one array, and `.npz` for several.

use std::io::{Cursor, Write};

use anyhow::{Context, Result, bail, ensure};
use ir::{DType, Literal, TensorType};

const MAGIC: &[u8] = b"\x93NUMPY";

/// NumPy's letter for a type. It stores those of `ml_dtypes`, such as bf16, as plain bytes.
fn kind(dtype: DType) -> char {
    match dtype {
        DType::Bool | DType::Token => 'b',
        DType::I8 | DType::I16 | DType::I32 | DType::I64 => 'i',
        DType::U8 | DType::U16 | DType::U32 | DType::U64 => 'u',
        DType::F16 | DType::F32 | DType::F64 => 'f',
        DType::C64 | DType::C128 => 'c',
        _ => 'V',
    }
}

/// Reads a file that must hold an array of the type `ty`, in either byte order and either order of dimensions.
pub fn read(file: &[u8], ty: &TensorType) -> Result<Literal> {
    let (header, data) = split(file).context("it is not a .npy file")?;
    let field = |name: &str, ends: &[char]| {
        let value = header.split_once(&format!("'{name}'")).and_then(|(_, rest)| rest.split_once(':'));
        let value = value.and_then(|(_, rest)| rest.trim_start().trim_start_matches(['\'', '(']).split(ends).next());
        value.with_context(|| format!("its header has no {name}"))
    };
    let description = field("descr", &['\''])?;
    let extents = field("shape", &[')'])?.split(',').map(str::trim).filter(|extent| !extent.is_empty());
    let shape = extents.map(str::parse).collect::<Result<Vec<u64>, _>>().context("its shape is malformed")?;

    let size = ty.dtype.bytes() as usize;
    let wanted = kind(ty.dtype);
    let element = description.trim_start_matches(['<', '>', '|', '=']);
    // `ml_dtypes` calls one of its 8-bit floats `f1`.
    let is_wanted = element == format!("{wanted}{size}") || (ty.dtype == DType::F8E5M2 && element == "f1");
    if !is_wanted || shape[..] != ty.shape[..] {
        bail!("it holds {} with the shape {shape:?}, and the program takes {ty}", name_of(element));
    }
    ensure!(data.len() as u64 == ty.bytes(), "it has {} bytes of data, and {ty} takes {}", data.len(), ty.bytes());

    let is_column_major = field("fortran_order", &[',', '}'])?.trim() == "True";
    let mut bytes = if is_column_major { to_row_major(data, ty) } else { data.to_vec() };
    if description.starts_with('>') {
        for part in bytes.chunks_mut(ty.dtype.real().bytes() as usize) {
            part.reverse();
        }
    }
    Ok(Literal { ty: ty.clone(), bytes: bytes.into() })
}

fn name_of(element: &str) -> String {
    let kinds = [("f", "float"), ("i", "int"), ("u", "uint"), ("c", "complex")];
    let named =
        |(letter, name)| Some(format!("{name}{}", 8 * u32::from(element.strip_prefix(letter)?.parse::<u8>().ok()?)));
    kinds.into_iter().find_map(named).unwrap_or_else(|| format!("{element:?}"))
}

fn split(file: &[u8]) -> Option<(&str, &[u8])> {
    let (length, rest) = match file.strip_prefix(MAGIC)? {
        [1, _, rest @ ..] => {
            rest.split_first_chunk().map(|(length, rest)| (u16::from_le_bytes(*length).into(), rest))?
        }
        [2 | 3, _, rest @ ..] => rest.split_first_chunk().map(|(length, rest)| (u32::from_le_bytes(*length), rest))?,
        _ => return None,
    };
    let (header, data) = rest.split_at_checked(length as usize)?;
    Some((std::str::from_utf8(header).ok()?, data))
}

fn to_row_major(data: &[u8], ty: &TensorType) -> Vec<u8> {
    let size = ty.dtype.bytes() as usize;
    let source_of = |mut position: u64| {
        let mut source = 0;
        for extent in ty.shape.iter().rev() {
            (source, position) = (source * extent + position % extent, position / extent);
        }
        source as usize
    };
    (0..ty.elements()).flat_map(|position| &data[source_of(position) * size..][..size]).copied().collect()
}

fn header(ty: &TensorType) -> Vec<u8> {
    let (shape, size) = if ty.dtype == DType::Token { (&[0][..], 1) } else { (&ty.shape[..], ty.dtype.bytes()) };
    let shape: String = shape.iter().map(|extent| format!("{extent},")).collect();
    let fields = format!("{{'descr': '<{}{size}', 'fortran_order': False, 'shape': ({shape})}}", kind(ty.dtype));
    // The data starts at a multiple of 64 bytes.
    let prefix = MAGIC.len() + 4;
    let width = (prefix + fields.len() + 1).next_multiple_of(64) - prefix - 1;
    [MAGIC, &[1, 0], &(width as u16 + 1).to_le_bytes(), format!("{fields:width$}\n").as_bytes()].concat()
}

/// An `.npz` file, in which the arrays have the names that `numpy.savez` would give them.
pub fn archive(arrays: &[Literal]) -> Result<Vec<u8>> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (index, array) in arrays.iter().enumerate() {
        let options = zip::write::SimpleFileOptions::default().large_file(array.ty.bytes() >= 1 << 31);
        archive.start_file(format!("arr_{index}.npy"), options)?;
        archive.write_all(&header(&array.ty))?;
        archive.write_all(&array.bytes)?;
    }
    Ok(archive.finish()?.into_inner())
}
