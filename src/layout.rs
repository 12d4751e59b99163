//! Layouts, which here are only orders of dimensions and the size of 4-bit elements, and the extension that reports them.

use executable::{Array, MemoryKind, TensorType, is_permutation};
use pjrt_sys::*;

use crate::abi::{self, Handle, handle};
use crate::buffer::Buffer;
use crate::error::{Result, invalid, unsupported};
use crate::executable::Executable;
use crate::types;

pub struct Layout {
    /// Dimension numbers, from minor to major.
    order: Vec<i64>,
    is_packed: bool,
}
handle!(Layout, PJRT_Layouts_MemoryLayout);

impl Layout {
    /// That of a new array.
    unsafe fn usual(element_type: PJRT_Buffer_Type, dims: *const i64, rank: usize) -> Result<Self> {
        Ok(Self::of(&Array::new(types::tensor_type(element_type, dims, rank)?, MemoryKind::Device)))
    }

    pub fn of(array: &Array) -> Self {
        let order = match &array.layout {
            Some(order) => order.iter().map(|&dimension| dimension as i64).collect(),
            None => (0..array.ty.rank() as i64).rev().collect(),
        };
        Self { order, is_packed: array.is_packed }
    }

    pub fn lend(&self) -> (*const i64, usize) {
        abi::lend(&self.order)
    }
}

/// The order of dimensions that the client asks for; `None` if that is row-major or it does not ask.
pub unsafe fn read(layout: *const PJRT_Buffer_MemoryLayout, ty: &TensorType) -> Result<Option<Vec<usize>>> {
    let Some(layout) = layout.as_ref() else { return Ok(None) };
    let order = if layout.type_ == PJRT_Buffer_MemoryLayout_Type_Strides {
        let strides = layout.__bindgen_anon_1.strides;
        order_of_strides(abi::slice(strides.byte_strides, strides.num_byte_strides)?, ty)?
    } else {
        let tiled = layout.__bindgen_anon_1.tiled;
        if tiled.num_tiles > 0 {
            return Err(unsupported!("layouts with tiles are not supported; give only an order of dimensions"));
        }
        abi::slice(tiled.minor_to_major, tiled.minor_to_major_size)?.iter().map(|&number| number as usize).collect()
    };
    if !is_permutation(&order, ty.rank()) {
        return Err(invalid!("{order:?} is not a layout of {ty}"));
    }
    Ok((!order.iter().rev().is_sorted()).then_some(order))
}

fn order_of_strides(strides: &[i64], ty: &TensorType) -> Result<Vec<usize>> {
    let mut order = Vec::from_iter((0..strides.len()).rev());
    order.sort_by_key(|&dimension| strides[dimension]);
    let mut dense = ty.dtype.bytes();
    for (&stride, &extent) in order.iter().filter_map(|&number| Some((&strides[number], ty.shape.get(number)?))) {
        if extent > 1 && ty.elements() > 0 && stride != dense as i64 {
            return Err(unsupported!("the strides {strides:?} are not those of a dense {ty}"));
        }
        dense *= extent;
    }
    Ok(order)
}

/// The layouts of several arrays, as the list of pointers that the API wants.
pub struct Layouts {
    _owned: Vec<Layout>,
    raw: Vec<*mut PJRT_Layouts_MemoryLayout>,
}

impl Layouts {
    pub fn of(arrays: &[&Array]) -> Self {
        let owned = Vec::from_iter(arrays.iter().copied().map(Layout::of));
        Self { raw: owned.iter().map(Layout::as_raw).collect(), _owned: owned }
    }

    fn lend(&self) -> (*mut *mut PJRT_Layouts_MemoryLayout, usize) {
        (self.raw.as_ptr().cast_mut(), self.raw.len())
    }
}

pub unsafe fn destroy(args: &mut PJRT_Layouts_MemoryLayout_Destroy_Args) -> Result<()> {
    Layout::destroy(args.layout)
}

pub unsafe fn serialize(args: &mut PJRT_Layouts_MemoryLayout_Serialize_Args) -> Result<()> {
    let layout = Layout::get(args.layout)?;
    let numbers = Vec::from_iter(layout.order.iter().map(i64::to_string));
    let element_size = if layout.is_packed { ":E(4)" } else { "" };
    (args.serialized_bytes, args.serialized_bytes_size, args.serialized_layout, args.serialized_layout_deleter) =
        abi::give_bytes(format!("{{{}{element_size}}}", numbers.join(",")).into());
    Ok(())
}

pub unsafe fn client_default(args: &mut PJRT_Layouts_PJRT_Client_GetDefaultLayout_Args) -> Result<()> {
    args.layout = Layout::usual(args.type_, args.dims, args.num_dims)?.into_raw();
    Ok(())
}

pub unsafe fn topology_default(args: &mut PJRT_Layouts_PJRT_Topology_GetDefaultLayout_Args) -> Result<()> {
    args.layout = Layout::usual(args.type_, args.dims, args.num_dims)?.into_raw();
    Ok(())
}

pub unsafe fn of_buffer(args: &mut PJRT_Layouts_PJRT_Buffer_MemoryLayout_Args) -> Result<()> {
    args.layout = Layout::of(Buffer::get(args.buffer)?.inner.array()).into_raw();
    Ok(())
}

pub unsafe fn of_parameters(args: &mut PJRT_Layouts_PJRT_Executable_GetParameterLayouts_Args) -> Result<()> {
    (args.layouts, args.num_parameters) = Executable::get(args.executable)?.parameters().layouts.lend();
    Ok(())
}

pub unsafe fn of_results(args: &mut PJRT_Layouts_PJRT_Executable_GetOutputLayouts_Args) -> Result<()> {
    (args.layouts, args.num_outputs) = Executable::get(args.executable)?.results().layouts.lend();
    Ok(())
}
