//! Element types, shapes and memory kinds, in the API's terms and in ours.

use executable::{DType, MemoryKind, TensorType};
use pjrt_sys::*;

use crate::abi;
use crate::error::{Result, invalid, unsupported};

const ELEMENT_TYPES: [(PJRT_Buffer_Type, DType); 31] = [
    (PJRT_Buffer_Type_F32, DType::F32),
    (PJRT_Buffer_Type_F16, DType::F16),
    (PJRT_Buffer_Type_BF16, DType::BF16),
    (PJRT_Buffer_Type_F64, DType::F64),
    (PJRT_Buffer_Type_PRED, DType::Bool),
    (PJRT_Buffer_Type_S32, DType::I32),
    (PJRT_Buffer_Type_S64, DType::I64),
    (PJRT_Buffer_Type_S16, DType::I16),
    (PJRT_Buffer_Type_S8, DType::I8),
    (PJRT_Buffer_Type_S4, DType::I4),
    (PJRT_Buffer_Type_S2, DType::I2),
    (PJRT_Buffer_Type_U32, DType::U32),
    (PJRT_Buffer_Type_U64, DType::U64),
    (PJRT_Buffer_Type_U16, DType::U16),
    (PJRT_Buffer_Type_U8, DType::U8),
    (PJRT_Buffer_Type_U4, DType::U4),
    (PJRT_Buffer_Type_U2, DType::U2),
    (PJRT_Buffer_Type_C64, DType::C64),
    (PJRT_Buffer_Type_C128, DType::C128),
    (PJRT_Buffer_Type_TOKEN, DType::Token),
    (PJRT_Buffer_Type_F8E3M4, DType::F8E3M4),
    (PJRT_Buffer_Type_F8E4M3, DType::F8E4M3),
    (PJRT_Buffer_Type_F8E4M3FN, DType::F8E4M3FN),
    (PJRT_Buffer_Type_F8E4M3FNUZ, DType::F8E4M3FNUZ),
    (PJRT_Buffer_Type_F8E4M3B11FNUZ, DType::F8E4M3B11FNUZ),
    (PJRT_Buffer_Type_F8E5M2, DType::F8E5M2),
    (PJRT_Buffer_Type_F8E5M2FNUZ, DType::F8E5M2FNUZ),
    (PJRT_Buffer_Type_F8E8M0FNU, DType::F8E8M0FNU),
    (PJRT_Buffer_Type_F6E2M3FN, DType::F6E2M3FN),
    (PJRT_Buffer_Type_F6E3M2FN, DType::F6E3M2FN),
    (PJRT_Buffer_Type_F4E2M1FN, DType::F4E2M1FN),
];

pub const MEMORY_KINDS: [MemoryKind; 2] = [MemoryKind::Device, MemoryKind::PinnedHost];

pub fn element_type(dtype: DType) -> PJRT_Buffer_Type {
    ELEMENT_TYPES.iter().find(|row| row.1 == dtype).map_or(PJRT_Buffer_Type_INVALID, |row| row.0)
}

pub unsafe fn tensor_type(element: PJRT_Buffer_Type, dims: *const i64, rank: usize) -> Result<TensorType> {
    let row = ELEMENT_TYPES.iter().find(|row| row.0 == element);
    let dtype = row.ok_or_else(|| unsupported!("PJRT's element type {element} is not supported"))?.1;
    let dims = abi::slice(dims, rank)?;
    let bytes = dims.iter().try_fold(dtype.bytes() as i64, |bytes, &extent| bytes.checked_mul(extent.max(1)));
    if bytes.is_none() || dims.iter().any(|&extent| extent < 0) {
        return Err(invalid!("no array has the dimensions {dims:?}"));
    }
    Ok(TensorType { dtype, shape: dims.iter().map(|&extent| extent as u64).collect() })
}

/// The extents, which all fit in an `i64`.
pub fn lend_dimensions(shape: &[u64]) -> (*const i64, usize) {
    (shape.as_ptr().cast(), shape.len())
}

pub fn memory_kind_name(kind: MemoryKind) -> &'static str {
    match kind {
        MemoryKind::Device => "device",
        MemoryKind::PinnedHost => "pinned_host",
    }
}
