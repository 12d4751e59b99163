//! The operations that combine many elements. A tuple holds one element of each of several arrays of one shape.

use super::elementwise::{binary, total};
use super::movement::{undilate, window_of};
use super::{Interpreter, at, flatten, generate, positions};
use crate::{
    BinaryOp, Convolution, DType, Dims, DotDims, Graph, IndexedDims, Literal, Shape, TensorType, WindowDim, extents,
    other_dims,
};

type Tuple = Vec<u128>;

fn tuple_at(arrays: &[&Literal], position: &[u64]) -> Tuple {
    arrays.iter().map(|array| at(array, position)).collect()
}

fn tuples(arrays: &[&Literal]) -> Vec<Tuple> {
    positions(&arrays[0].ty.shape).map(|position| tuple_at(arrays, &position)).collect()
}

fn arrays<'a>(types: impl IntoIterator<Item = &'a TensorType>, tuples: &[Tuple]) -> Vec<Literal> {
    let array = |(i, ty): (usize, &TensorType)| Literal::from_bits(ty.clone(), tuples.iter().map(|tuple| tuple[i]));
    types.into_iter().enumerate().map(array).collect()
}

/// The position whose coordinates along each list of dimensions are the ones beside it.
fn assemble(parts: &[(&[usize], &[u64])]) -> Shape {
    let mut position = Shape::from_elem(0, parts.iter().map(|part| part.0.len()).sum());
    for (&dim, &coordinate) in parts.iter().flat_map(|(dims, coordinates)| dims.iter().zip(*coordinates)) {
        position[dim] = coordinate;
    }
    position
}

/// The flat positions of each line of an array along `dim`.
fn lines(shape: &[u64], dim: usize) -> impl Iterator<Item = Vec<usize>> {
    let stride = crate::strides(shape)[dim];
    let starts = positions(shape).filter(move |position| position[dim] == 0);
    starts.map(move |start| (0..shape[dim]).map(|i| (flatten(shape, &start) + i * stride) as usize).collect())
}

/// Each offset in the window of an output position, and the input position there unless that is padding.
fn taps(window: &[WindowDim], input: &[u64], output: &[u64]) -> Vec<(Shape, Option<Shape>)> {
    let source = |offset: &Shape, d: usize| {
        let position = output[d] * window[d].stride + offset[d] * window[d].window_dilation;
        undilate(position as i64 - window[d].pad_low, window[d].base_dilation, input[d])
    };
    let sizes: Shape = window.iter().map(|dim| dim.size).collect();
    positions(&sizes).map(|offset| (offset.clone(), (0..window.len()).map(|d| source(&offset, d)).collect())).collect()
}

impl Interpreter {
    fn call(&mut self, region: &Graph, arguments: &[u128]) -> Option<Tuple> {
        let scalar = |(&parameter, &bits)| Literal::from_bits(region.ty(parameter).clone(), [bits]);
        let arguments: Vec<_> = region.parameters().iter().zip(arguments).map(scalar).collect();
        Some(self.graph(region, &arguments)?.iter().map(|result| result.bits(0)).collect())
    }

    fn combine(&mut self, region: &Graph, earlier: &[u128], later: &[u128]) -> Option<Tuple> {
        self.call(region, &[earlier, later].concat())
    }

    pub(super) fn reduce(
        &mut self,
        dims: &[usize],
        combine: &Graph,
        operands: &[&Literal],
        types: &[TensorType],
    ) -> Option<Vec<Literal>> {
        let (inputs, initial) = operands.split_at(types.len());
        let kept = other_dims(inputs[0].ty.rank(), dims);
        let mut sums = vec![tuple_at(initial, &[]); types[0].elements() as usize];
        for position in positions(&inputs[0].ty.shape) {
            let sum = &mut sums[flatten(&types[0].shape, &extents(&position, &kept)) as usize];
            *sum = self.combine(combine, sum, &tuple_at(inputs, &position))?;
        }
        Some(arrays(types, &sums))
    }

    pub(super) fn reduce_window(
        &mut self,
        window: &[WindowDim],
        combine: &Graph,
        operands: &[&Literal],
        types: &[TensorType],
    ) -> Option<Vec<Literal>> {
        let (inputs, initial) = operands.split_at(types.len());
        let sums = positions(&types[0].shape).map(|output| {
            let mut sources = taps(window, &inputs[0].ty.shape, &output).into_iter().filter_map(|tap| tap.1);
            sources
                .try_fold(tuple_at(initial, &[]), |sum, source| self.combine(combine, &sum, &tuple_at(inputs, &source)))
        });
        Some(arrays(types, &sums.collect::<Option<Vec<_>>>()?))
    }

    pub(super) fn select_and_scatter(
        &mut self,
        window: &[WindowDim],
        select: &Graph,
        scatter: &Graph,
        operands: &[&Literal],
        ty: &TensorType,
    ) -> Option<Literal> {
        let &[operand, source, initial] = operands else { return None };
        let mut sums = vec![initial.bits(0); ty.elements() as usize];
        for output in positions(&source.ty.shape) {
            let mut candidates = taps(window, &ty.shape, &output).into_iter().filter_map(|tap| tap.1);
            let Some(mut chosen) = candidates.next() else { continue };
            for candidate in candidates {
                if self.call(select, &[at(operand, &chosen), at(operand, &candidate)])?[0] == 0 {
                    chosen = candidate;
                }
            }
            let sum = &mut sums[flatten(&ty.shape, &chosen) as usize];
            *sum = self.call(scatter, &[*sum, at(source, &output)])?[0];
        }
        Some(Literal::from_bits(ty.clone(), sums))
    }

    pub(super) fn scatter(
        &mut self,
        dims: &IndexedDims,
        combine: &Graph,
        operands: &[&Literal],
    ) -> Option<Vec<Literal>> {
        let (inputs, rest) = operands.split_at(operands.len() / 2);
        let (indices, updates) = rest.split_first()?;
        let shape = &inputs[0].ty.shape;
        let last: Shape = updates[0].ty.shape.iter().map(|extent| extent.saturating_sub(1)).collect();
        let mut results = tuples(inputs);
        for position in positions(&updates[0].ty.shape) {
            let (starts, offsets) = window_of(dims, indices, shape.len(), &position);
            let reach = window_of(dims, indices, shape.len(), &last).1;
            if (0..shape.len()).all(|d| starts[d] >= 0 && starts[d] + i128::from(reach[d]) < shape[d].into()) {
                let target: Shape = starts.iter().zip(offsets).map(|(&start, offset)| start as u64 + offset).collect();
                let result = &mut results[flatten(shape, &target) as usize];
                *result = self.combine(combine, result, &tuple_at(updates, &position))?;
            }
        }
        Some(arrays(inputs.iter().map(|input| &input.ty), &results))
    }

    pub(super) fn scan(
        &mut self,
        dim: usize,
        reverse: bool,
        combine: &Graph,
        inputs: &[&Literal],
    ) -> Option<Vec<Literal>> {
        let mut results = tuples(inputs);
        for mut line in lines(&inputs[0].ty.shape, dim) {
            if reverse {
                line.reverse();
            }
            for pair in line.windows(2) {
                results[pair[1]] = self.combine(combine, &results[pair[0]], &results[pair[1]])?;
            }
        }
        Some(arrays(inputs.iter().map(|input| &input.ty), &results))
    }

    /// An insertion sort, which is stable and ends whatever `less` answers.
    pub(super) fn sort(&mut self, dim: usize, less: &Graph, inputs: &[&Literal]) -> Option<Vec<Literal>> {
        let mut results = tuples(inputs);
        for line in lines(&inputs[0].ty.shape, dim) {
            for end in 1..line.len() {
                for pair in line[..=end].windows(2).rev() {
                    let interleaved = results[pair[1]].iter().zip(&results[pair[0]]).flat_map(|(&a, &b)| [a, b]);
                    if self.call(less, &interleaved.collect::<Tuple>())?[0] == 0 {
                        break;
                    }
                    results.swap(pair[0], pair[1]);
                }
            }
        }
        Some(arrays(inputs.iter().map(|input| &input.ty), &results))
    }
}

pub(super) fn top_k(x: &Literal, types: &[TensorType]) -> Option<Vec<Literal>> {
    let k = *types[0].shape.last()? as usize;
    let mut results = Vec::new();
    for line in lines(&x.ty.shape, x.ty.rank() - 1) {
        let mut row: Vec<Tuple> = line.iter().zip(0..).map(|(&flat, i)| vec![x.bits(flat as u64), i]).collect();
        row.sort_by(|a, b| total(x.ty.dtype, b[0], a[0]).unwrap_or(std::cmp::Ordering::Equal));
        results.extend(row.drain(..k));
    }
    Some(arrays(types, &results))
}

/// The sum of products of `from` elements as a `to`, rounded only at the end.
fn inner_product(from: DType, to: DType, pairs: impl IntoIterator<Item = (u128, u128)>) -> Option<u128> {
    let wide = match to {
        _ if to.is_complex() => DType::C128,
        _ if to.is_float() => DType::F64,
        _ => to,
    };
    let fit = |number| wide.decode(wide.encode(number));
    let sum = pairs.into_iter().try_fold(fit(0.into()), |sum, (a, b)| {
        let product = binary(BinaryOp::Multiply, wide, fit(from.decode(a)), fit(from.decode(b)))?;
        binary(BinaryOp::Add, wide, sum, fit(product)).map(fit)
    });
    Some(to.encode(sum?))
}

pub(super) fn dot(dims: &DotDims, lhs: &Literal, rhs: &Literal, ty: &TensorType) -> Option<Literal> {
    let lhs_free: Dims = other_dims(lhs.ty.rank(), &[&dims.lhs_batch[..], &dims.lhs_contracting].concat());
    let rhs_free: Dims = other_dims(rhs.ty.rank(), &[&dims.rhs_batch[..], &dims.rhs_contracting].concat());
    generate(ty, |position| {
        let (batch, free) = position.split_at(dims.lhs_batch.len());
        let (row, column) = free.split_at(lhs_free.len());
        let pairs = positions(&extents(&lhs.ty.shape, &dims.lhs_contracting)).map(|k| {
            let a = assemble(&[(&dims.lhs_batch, batch), (&lhs_free, row), (&dims.lhs_contracting, &k)]);
            let b = assemble(&[(&dims.rhs_batch, batch), (&rhs_free, column), (&dims.rhs_contracting, &k)]);
            (at(lhs, &a), at(rhs, &b))
        });
        inner_product(lhs.ty.dtype, ty.dtype, pairs)
    })
}

pub(super) fn convolution(dims: &Convolution, input: &Literal, kernel: &Literal, ty: &TensorType) -> Option<Literal> {
    let (filters, features) = (kernel.ty.shape[dims.kernel.outer], kernel.ty.shape[dims.kernel.feature]);
    let image = extents(&input.ty.shape, &dims.input.spatial);
    generate(ty, |position| {
        let filter = position[dims.output.feature];
        let group = |groups: u64| filter / (filters / groups);
        let batch = group(dims.batch_groups) * ty.shape[dims.output.outer] + position[dims.output.outer];
        let mut pairs = Vec::new();
        for (offset, source) in taps(&dims.window, &image, &extents(position, &dims.output.spatial)) {
            let Some(source) = source else { continue };
            for feature in 0..features {
                let (a, b) = (&dims.input, &dims.kernel);
                let channel = group(dims.feature_groups) * features + feature;
                let a = assemble(&[(&[a.outer, a.feature], &[batch, channel]), (&a.spatial, &source)]);
                let b = assemble(&[(&[b.outer, b.feature], &[filter, feature]), (&b.spatial, &offset)]);
                pairs.push((at(input, &a), at(kernel, &b)));
            }
        }
        inner_product(input.ty.dtype, ty.dtype, pairs)
    })
}
