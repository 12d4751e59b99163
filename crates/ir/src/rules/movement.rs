//! The rules of the operations that move elements without changing them.

use super::{MAX_ELEMENTS, Signature, Verdict, check_dims, check_permutation, extents, require, spans_little};
use crate::{IndexedDims, Shape, TensorType, other_dims};

impl Signature<'_> {
    pub(super) fn broadcast(&self, dims: &[usize]) -> Verdict<TensorType> {
        let [operand] = self.exactly()?;
        let result = self.stated(0)?;
        check_dims(dims, result.rank())?;
        require!(dims.len() == operand.rank(), "each dimension of the operand needs a place");
        let fits = operand.shape.iter().zip(dims).all(|(&extent, &dim)| extent == 1 || extent == result.shape[dim]);
        require!(fits, "the operand does not fit dimensions {dims:?} of {result}");
        Ok(result.with_dtype(operand.dtype))
    }

    pub(super) fn reshape(&self) -> Verdict<TensorType> {
        let [operand] = self.exactly()?;
        let result = self.stated(0)?;
        require!(operand.elements() == result.elements(), "{result} has another number of elements");
        Ok(result.with_dtype(operand.dtype))
    }

    pub(super) fn transpose(&self, permutation: &[usize]) -> Verdict<TensorType> {
        let [operand] = self.exactly()?;
        check_permutation(permutation, operand.rank())?;
        Ok(operand.with_shape(&extents(operand, permutation)))
    }

    pub(super) fn slice(&self, starts: &[u64], strides: &[u64]) -> Verdict<TensorType> {
        let [operand] = self.exactly()?;
        let shape = self.stated_shape(operand.rank())?;
        require!(
            starts.len() == shape.len() && strides.len() == shape.len(),
            "each dimension needs a start and a stride"
        );
        for (dim, &count) in shape.iter().enumerate() {
            require!((1..=MAX_ELEMENTS).contains(&strides[dim]), "a stride is {}", strides[dim]);
            let left = operand.shape[dim].checked_sub(starts[dim]);
            require!(left.is_some_and(|left| count <= left.div_ceil(strides[dim])), "dimension {dim} is overrun");
        }
        Ok(operand.with_shape(shape))
    }

    pub(super) fn reverse(&self, dims: &[usize]) -> Verdict<TensorType> {
        let [operand] = self.exactly()?;
        check_dims(dims, operand.rank())?;
        Ok(operand.clone())
    }

    pub(super) fn pad(&self, low: &[i64], interior: &[u64]) -> Verdict<TensorType> {
        let [operand, padding] = self.exactly()?;
        let shape = self.stated_shape(operand.rank())?;
        require!(*padding == operand.with_shape(&[]), "the padding must be a scalar of the operand's type");
        require!(low.len() == shape.len() && interior.len() == shape.len(), "each dimension needs its padding");
        for (dim, &extent) in operand.shape.iter().enumerate() {
            let small = low[dim].unsigned_abs() <= MAX_ELEMENTS && spans_little(extent, interior[dim]);
            require!(small, "the padding of dimension {dim} is too large");
        }
        Ok(operand.with_shape(shape))
    }

    pub(super) fn concatenate(&self, dim: usize) -> Verdict<TensorType> {
        let first = *self.operands.first().ok_or("it takes an operand")?;
        check_dims(&[dim], first.rank())?;
        let others = other_dims(first.rank(), &[dim]);
        let mut result = first.clone();
        for operand in &self.operands[1..] {
            let alike = operand.dtype == first.dtype && operand.rank() == first.rank();
            require!(alike && extents(operand, &others) == extents(first, &others), "only dimension {dim} may differ");
            result.shape[dim] = result.shape[dim].saturating_add(operand.shape[dim]);
        }
        Ok(result)
    }

    pub(super) fn dynamic_slice(&self) -> Verdict<TensorType> {
        let (operand, starts) = self.operands.split_first().ok_or("it takes an operand")?;
        let result = self.stated(0)?.with_dtype(operand.dtype);
        check_dynamic_window(operand, &result, starts)?;
        Ok(result)
    }

    pub(super) fn dynamic_update_slice(&self) -> Verdict<TensorType> {
        let ([operand, update], starts) =
            self.operands.split_first_chunk().ok_or("it takes an operand and an update")?;
        check_dynamic_window(operand, update, starts)?;
        Ok((*operand).clone())
    }

    pub(super) fn gather(&self, dims: &IndexedDims, slice_sizes: &[u64]) -> Verdict<TensorType> {
        let [operand, indices] = self.exactly()?;
        check_indexed_dims(dims, operand, indices)?;
        require!(fits_within(slice_sizes, &operand.shape), "a slice of {slice_sizes:?} does not fit the operand");
        let mut dropped = dims.collapsed.iter().chain(&dims.operand_batch);
        require!(dropped.all(|&dim| slice_sizes[dim] <= 1), "a collapsed dimension has a slice of several elements");
        let window: Shape = dims.operand_window(operand.rank()).iter().map(|&dim| slice_sizes[dim]).collect();
        Ok(operand.with_shape(&indexed_shape(dims, indices, &window)))
    }
}

pub(super) fn fits_within(inner: &[u64], outer: &[u64]) -> bool {
    inner.len() == outer.len() && inner.iter().zip(outer).all(|(inner, outer)| inner <= outer)
}

fn check_dynamic_window(operand: &TensorType, window: &TensorType, starts: &[&TensorType]) -> Verdict<()> {
    require!(window.dtype == operand.dtype && fits_within(&window.shape, &operand.shape), "{window} does not fit");
    let scalars = starts.iter().all(|start| start.rank() == 0 && start.dtype.is_integer());
    require!(scalars && starts.len() == operand.rank(), "each dimension needs an integer scalar as its start");
    Ok(())
}

/// Checks what gathers and scatters have in common.
pub(super) fn check_indexed_dims(dims: &IndexedDims, operand: &TensorType, indices: &TensorType) -> Verdict<()> {
    require!(indices.dtype.is_integer(), "the indices must be integers");
    let (&components, batch) = indices.shape.split_last().ok_or("the indices need a dimension for the index vector")?;
    require!(components == dims.index_map.len() as u64, "each component of the index vector needs a dimension");
    check_dims(&[&dims.collapsed[..], &dims.operand_batch].concat(), operand.rank())?;
    check_dims(&[&dims.index_map[..], &dims.operand_batch].concat(), operand.rank())?;
    check_dims(&dims.indices_batch, batch.len())?;
    require!(extents(operand, &dims.operand_batch) == extents(indices, &dims.indices_batch), "the batches differ");
    require!(dims.window.len() == dims.operand_window(operand.rank()).len(), "the window has the wrong rank");
    check_dims(&dims.window, dims.window.len() + batch.len())?;
    require!(dims.window.is_sorted(), "the window's dimensions must ascend");
    Ok(())
}

/// The shape of a gather's result or of a scatter's updates.
pub(super) fn indexed_shape(dims: &IndexedDims, indices: &TensorType, window: &[u64]) -> Shape {
    let mut shape = Shape::from(&indices.shape[..indices.rank() - 1]);
    for (&dim, &extent) in dims.window.iter().zip(window) {
        shape.insert(dim, extent);
    }
    shape
}
