//! The rules of the operations that hold graphs.

use smallvec::smallvec;

use super::movement::{check_indexed_dims, fits_within, indexed_shape};
use super::{MAX_ELEMENTS, Signature, Types, Verdict, check_dims, extents, list, owned, require, spans_little};
use crate::{Attention, DType, Graph, IndexedDims, Region, TensorType, WindowDim, other_dims};

impl Signature<'_> {
    pub(super) fn reduce(&self, dims: &[usize], combine: &Graph) -> Verdict {
        let inputs = self.reduction_inputs(combine)?;
        check_dims(dims, inputs[0].rank())?;
        require!(dims.is_sorted(), "the dimensions must ascend");
        let shape = extents(inputs[0], &other_dims(inputs[0].rank(), dims));
        Ok(inputs.iter().map(|input| input.with_shape(&shape)).collect())
    }

    pub(super) fn reduce_window(&self, window: &[WindowDim], combine: &Graph) -> Verdict {
        let inputs = self.reduction_inputs(combine)?;
        let shape = self.stated_shape(inputs[0].rank())?;
        check_window(window, &inputs[0].shape, shape)?;
        Ok(inputs.iter().map(|input| input.with_shape(shape)).collect())
    }

    /// The first half of the operands, whose initial values are the second.
    fn reduction_inputs(&self, combine: &Graph) -> Verdict<&[&TensorType]> {
        let (inputs, initial) = self.operands.split_at(self.operands.len() / 2);
        require!(element_types(inputs)? == owned(initial), "each input needs an initial scalar of its type");
        check_combiner(combine, inputs)?;
        Ok(inputs)
    }

    pub(super) fn select_and_scatter(
        &self,
        window: &[WindowDim],
        select: &Graph,
        scatter: &Graph,
    ) -> Verdict<TensorType> {
        let [operand, source, initial] = self.exactly()?;
        require!(*initial == source.with_shape(&[]), "the initial value must be a scalar of the source's type");
        check_window(window, &operand.shape, &source.shape)?;
        check_comparator(select, &[operand])?;
        check_combiner(scatter, &[source])?;
        Ok(operand.with_dtype(source.dtype))
    }

    pub(super) fn scatter(&self, dims: &IndexedDims, combine: &Graph) -> Verdict {
        let (inputs, rest) = self.operands.split_at(self.operands.len() / 2);
        let (indices, updates) = rest.split_first().ok_or("it takes indices")?;
        require!(element_types(inputs)? == element_types(updates)?, "each input needs updates of its type");
        check_combiner(combine, inputs)?;
        check_indexed_dims(dims, inputs[0], indices)?;
        check_dims(&dims.window, updates[0].rank())?;
        let window = extents(updates[0], &dims.window);
        let room = extents(inputs[0], &dims.operand_window(inputs[0].rank()));
        require!(fits_within(&window, &room), "the window of the updates is larger than the input");
        require!(updates[0].shape == indexed_shape(dims, indices, &window), "the updates do not match the indices");
        Ok(owned(inputs))
    }

    pub(super) fn scan(&self, dim: usize, combine: &Graph) -> Verdict {
        check_combiner(combine, self.operands)?;
        check_dims(&[dim], self.operands[0].rank())?;
        Ok(owned(self.operands))
    }

    pub(super) fn sort(&self, dim: usize, less: &Graph) -> Verdict {
        check_comparator(less, self.operands)?;
        check_dims(&[dim], self.operands[0].rank())?;
        Ok(owned(self.operands))
    }

    pub(super) fn attention(&self, op: &Attention) -> Verdict {
        require!(op.products > 0 && self.operands.len() == op.range_operands().end, "it has the wrong operands");
        let (&[b, m, _], &[_, n, _]) = (&self.operands[0].shape[..], &self.operands[1].shape[..]) else {
            return Err("it takes batches of matrices".into());
        };
        let width = |number: usize| self.operands[number].shape.last().copied().unwrap_or(0);
        let is_matrix =
            |number: usize, rows, columns| *self.operands[number] == self.operands[0].with_shape(&[b, rows, columns]);
        let mut factors = (0..op.products).map(|product| op.factors(product));
        let extras = &self.operands[op.extra_operands()];
        let agree = factors
            .all(|[rows, columns]| is_matrix(rows, m, width(rows)) && is_matrix(columns, n, width(rows)))
            && op.value_operands().all(|number| is_matrix(number, n, width(number)))
            && extras.iter().all(|extra| {
                [[b, m, n], [b, m, 1], [b, 1, n], [b, 1, 1]].iter().any(|shape| extra.shape[..] == *shape)
            })
            && self.operands[op.range_operands()].iter().all(|&range| *range == TensorType::new(DType::I32, &[b, m]));
        require!(agree, "the operands do not match");

        let [single, truth] = [DType::F32, DType::Bool].map(TensorType::scalar);
        let extras: Vec<_> = extras.iter().map(|extra| TensorType::scalar(extra.dtype)).collect();
        let weights = op.weights.results.len();
        let parameters = [vec![single.clone(); op.products], vec![truth], extras].concat();
        check_region(&op.weights, &parameters, &vec![single; weights])?;

        let shapes = op.result_shapes([b, m, n], &Vec::from_iter(op.value_operands().map(width)));
        shapes.iter().enumerate().map(|(number, shape)| Ok(self.stated(number)?.with_shape(shape))).collect()
    }

    pub(super) fn repeat(&self, condition: &Graph, body: &Graph) -> Verdict {
        let operands = owned(self.operands);
        let carries = operands.get(..body.results.len()).ok_or("the body gives more than it takes")?;
        check_region(condition, &operands, &[TensorType::scalar(DType::Bool)])?;
        check_region(body, &operands, carries)?;
        Ok(carries.into())
    }

    pub(super) fn case(&self, branches: &[Region]) -> Verdict {
        let (index, arguments) = self.operands.split_first().ok_or("it takes an index")?;
        require!(**index == TensorType::scalar(DType::I32), "the index must be an i32 scalar");
        let first = branches.first().ok_or("it needs a branch")?;
        let arguments = owned(arguments);
        let results = first.types(&first.results);
        branches.iter().try_for_each(|branch| check_region(branch, &arguments, &results))?;
        Ok(results)
    }
}

/// The scalar types of one or more arrays of one shape.
fn element_types(arrays: &[&TensorType]) -> Verdict<Types> {
    let first = arrays.first().ok_or("it takes an input")?;
    require!(arrays.iter().all(|array| array.shape == first.shape), "the arrays must be of one shape");
    Ok(arrays.iter().map(|array| array.with_shape(&[])).collect())
}

pub(super) fn check_region(region: &Graph, parameters: &[TensorType], results: &[TensorType]) -> Verdict<()> {
    let takes = region.types(region.parameters());
    let gives = region.types(&region.results);
    require!(*takes == *parameters, "a region takes ({}), not ({})", list(&takes), list(parameters));
    require!(*gives == *results, "a region gives ({}), not ({})", list(&gives), list(results));
    Ok(())
}

pub(super) fn check_combiner(combine: &Graph, inputs: &[&TensorType]) -> Verdict<()> {
    let scalars = element_types(inputs)?;
    check_region(combine, &[&scalars[..], &scalars].concat(), &scalars)
}

fn check_comparator(less: &Graph, inputs: &[&TensorType]) -> Verdict<()> {
    let pairs: Types = element_types(inputs)?.into_iter().flat_map(|ty| [ty.clone(), ty]).collect();
    let verdict: Types = smallvec![TensorType::scalar(DType::Bool)];
    check_region(less, &pairs, &verdict)
}

/// Checks that no position which a window reaches is beyond the limit on sizes.
pub(super) fn check_window(window: &[WindowDim], input: &[u64], output: &[u64]) -> Verdict<()> {
    require!(window.len() == input.len() && window.len() == output.len(), "the window has the wrong rank");
    for (dim, each) in window.iter().enumerate() {
        let steps = [(output[dim], each.stride), (input[dim], each.base_dilation), (each.size, each.window_dilation)];
        require!(steps.iter().all(|&(_, step)| step > 0), "strides and dilations must be positive");
        let small = steps.iter().all(|&(count, step)| spans_little(count, step));
        require!(small && each.pad_low.unsigned_abs() <= MAX_ELEMENTS, "the window's dimension {dim} is too large");
    }
    let size = window.iter().try_fold(1u64, |product, each| product.checked_mul(each.size.max(1)));
    require!(size.is_some_and(|size| size <= MAX_ELEMENTS), "the window is too large");
    Ok(())
}
