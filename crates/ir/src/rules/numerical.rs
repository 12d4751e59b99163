//! The rules of products, transforms, top-k and the bit generators.

use smallvec::smallvec;

use super::regions::check_window;
use super::{Signature, Verdict, check_dims, check_permutation, extents, require};
use crate::{Convolution, DType, DotDims, FftKind, Ragged, RngAlgorithm, TensorType, other_dims};

impl Signature<'_> {
    pub(super) fn top_k(&self) -> Verdict {
        let [operand] = self.exactly()?;
        let (&length, rows) = operand.shape.split_last().ok_or("the operand needs a dimension")?;
        let k = self.stated_shape(operand.rank())?[rows.len()];
        require!(k <= length && length <= 1 << 31, "it cannot take {k} of {length} elements");
        require!(!operand.dtype.is_complex(), "complex numbers have no order");
        let values = operand.with_shape(&[rows, &[k]].concat());
        let positions = values.with_dtype(DType::I32);
        Ok(smallvec![values, positions])
    }

    pub(super) fn dot(&self, dims: &DotDims) -> Verdict<TensorType> {
        let [lhs, rhs] = self.exactly()?;
        require!(lhs.dtype == rhs.dtype, "the operands must be of one element type");
        let free = |ty: &TensorType, batch: &[usize], contracting: &[usize]| {
            let bound = [batch, contracting].concat();
            check_dims(&bound, ty.rank()).map(|()| extents(ty, &other_dims(ty.rank(), &bound)))
        };
        let lhs_free = free(lhs, &dims.lhs_batch, &dims.lhs_contracting)?;
        let rhs_free = free(rhs, &dims.rhs_batch, &dims.rhs_contracting)?;
        let batch = extents(lhs, &dims.lhs_batch);
        require!(batch == extents(rhs, &dims.rhs_batch), "the batches differ");
        let agree = extents(lhs, &dims.lhs_contracting) == extents(rhs, &dims.rhs_contracting);
        require!(agree, "the contracted dimensions differ");
        let dtype = self.stated.first().unwrap_or(lhs).dtype;
        Ok(TensorType::new(dtype, &[&batch[..], &lhs_free, &rhs_free].concat()))
    }

    pub(super) fn ragged_dot(&self, kind: Ragged) -> Verdict<TensorType> {
        let [lhs, rhs, starts, ends] = self.exactly()?;
        let (&[b, m, k], &[.., n], &[_, g]) = (&lhs.shape[..], &rhs.shape[..], &starts.shape[..]) else {
            return Err("it takes batches of matrices, and of lists of groups".into());
        };
        let (rhs_shape, result) = match kind {
            Ragged::Rows => (vec![b, g, k, n], vec![b, m, n]),
            Ragged::Contracted => (vec![b, m, n], vec![b, g, k, n]),
        };
        let bounds = TensorType::new(DType::I32, &[b, g]);
        require!(
            *rhs == lhs.with_shape(&rhs_shape) && *starts == bounds && *ends == bounds,
            "the operands do not match"
        );
        Ok(self.stated(0)?.with_shape(&result))
    }

    pub(super) fn scaled_dot(&self) -> Verdict<TensorType> {
        let [lhs, rhs, lhs_scales, rhs_scales] = self.exactly()?;
        let (&[b, m, blocks], &[_, n, _]) = (&lhs_scales.shape[..], &rhs_scales.shape[..]) else {
            return Err("it takes batches of matrices".into());
        };
        for (operand, scales, rows) in [(lhs, lhs_scales, m), (rhs, rhs_scales, n)] {
            let block_bytes = if operand.dtype == DType::U8 { 16 } else { 32 };
            require!(
                operand.dtype.bits() == 8 && operand.shape[..] == [b, rows, blocks * block_bytes],
                "the operands differ"
            );
            require!(*scales == TensorType::new(DType::F8E8M0FNU, &[b, rows, blocks]), "the scales do not match");
        }
        Ok(self.stated(0)?.with_shape(&[b, m, n]))
    }

    pub(super) fn convolution(&self, dims: &Convolution) -> Verdict<TensorType> {
        let [input, kernel] = self.exactly()?;
        let output = self.stated(0)?;
        require!(input.dtype == kernel.dtype, "the input and the kernel must be of one element type");
        for (roles, ty) in [(&dims.input, input), (&dims.kernel, kernel), (&dims.output, output)] {
            check_permutation(&[&[roles.outer, roles.feature][..], &roles.spatial].concat(), ty.rank())?;
        }
        check_window(&dims.window, &extents(input, &dims.input.spatial), &extents(output, &dims.output.spatial))?;
        let sizes = dims.window.iter().map(|each| each.size);
        require!(sizes.eq(extents(kernel, &dims.kernel.spatial)), "the window is not the kernel's size");
        let (feature_groups, batch_groups) = (dims.feature_groups, dims.batch_groups);
        require!(feature_groups.min(batch_groups) == 1, "there can be groups of features or of the batch, not both");
        let grouped = |groups: u64, each: u64, all: u64| groups.checked_mul(each) == Some(all);
        let features = grouped(feature_groups, kernel.shape[dims.kernel.feature], input.shape[dims.input.feature]);
        require!(features, "the input's features are not the kernel's");
        let batch = grouped(batch_groups, output.shape[dims.output.outer], input.shape[dims.input.outer]);
        require!(batch, "the batch of {output} is not the input's");
        let filters = kernel.shape[dims.kernel.outer];
        require!(filters == output.shape[dims.output.feature], "the features of {output} are not the kernel's");
        require!(filters.is_multiple_of(feature_groups * batch_groups), "the groups do not divide the features");
        Ok(output.clone())
    }

    pub(super) fn fft(&self, kind: FftKind, lengths: &[u64]) -> Verdict<TensorType> {
        let [operand] = self.exactly()?;
        let complex = operand.dtype.complex().ok_or("it takes f32, f64 or complex numbers")?;
        require!((1..=operand.rank()).contains(&lengths.len()), "it cannot transform {} dimensions", lengths.len());
        let whole = TensorType::new(complex, &[&operand.shape[..operand.rank() - lengths.len()], lengths].concat());
        let mut half = whole.clone();
        half.shape[whole.rank() - 1] = lengths.last().map_or(0, |&length| if length == 0 { 0 } else { length / 2 + 1 });
        let (takes, gives) = match kind {
            FftKind::Forward | FftKind::Inverse => (whole.clone(), whole),
            FftKind::RealForward => (whole.with_dtype(complex.real()), half),
            FftKind::RealInverse => (half, whole.with_dtype(complex.real())),
        };
        require!(*operand == takes, "it takes {takes}");
        Ok(gives)
    }

    pub(super) fn rng_bits(&self, algorithm: RngAlgorithm) -> Verdict {
        let [state] = self.exactly()?;
        let bits = self.stated(1)?;
        let sized = matches!((algorithm, &state.shape[..]), (_, [2]) | (RngAlgorithm::Philox, [3]));
        require!(state.dtype == DType::U64 && sized, "the state does not suit {algorithm:?}");
        let plain = bits.dtype.is_integer() || bits.dtype.is_float();
        require!(plain && bits.dtype.bits() >= 8, "it cannot generate {}", bits.dtype);
        Ok(smallvec![state.clone(), bits.clone()])
    }
}
