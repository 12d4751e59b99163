//! Products, convolutions and Fourier transforms.

use ir::{Builder, Convolution, ConvolutionDims, DType, Dims, DotDims, FftKind, Op, OperandPrecision, Shape, Value};

use super::Site;
use super::combining::window;
use crate::error::{Result, invalid};
use crate::syntax::{Attribute, Type};

/// The two operands in one element type, of the result's kind. A narrower type of that kind is kept, since the
/// product accumulates in the result's.
fn operands(b: &mut Builder, site: &Site) -> Result<[Value; 2]> {
    let [lhs, rhs] = site.exactly()?;
    let result = site.ty()?.dtype;
    let (left, right) = (b.dtype(lhs), b.dtype(rhs));
    let kind = |dtype: DType| (dtype.is_integer(), dtype.is_float(), dtype.is_complex());
    let common = if kind(left) != kind(result) || kind(right) != kind(result) {
        result
    } else if left == right {
        left
    } else if left.is_float() {
        match left.bits().max(right.bits()) {
            // Every narrower float is a `BF16` too.
            ..=8 => DType::BF16,
            64 => DType::F64,
            _ => DType::F32,
        }
    } else {
        [left, right, result].into_iter().max_by_key(|dtype| dtype.bits()).unwrap_or(result)
    };
    Ok([b.convert(lhs, common), b.convert(rhs, common)])
}

/// `HIGH` on both sides accepts TF32. `DEFAULT` is what a program that asks for nothing has, and stays `F32`.
fn precision(b: &Builder, site: &Site, operand: Value) -> OperandPrecision {
    let asked = site.attributes.get("precision_config").or(site.attributes.get("precision"));
    let is_high = |side: &Attribute| side.as_text().is_ok_and(|text| &**text == "HIGH");
    match asked.map(Attribute::as_array) {
        Some(Ok([lhs, rhs])) if is_high(lhs) && is_high(rhs) && b.dtype(operand).real() == DType::F32 => {
            OperandPrecision::Tf32
        }
        _ => OperandPrecision::Full,
    }
}

pub(super) fn dot(b: &mut Builder, site: &Site) -> Result<Value> {
    let attributes = site.attributes;
    let mut operands = operands(b, site)?;
    let mut dims = DotDims {
        lhs_batch: attributes.dims("lhs_batching_dimensions")?,
        rhs_batch: attributes.dims("rhs_batching_dimensions")?,
        lhs_contracting: attributes.dims("lhs_contracting_dimensions")?,
        rhs_contracting: attributes.dims("rhs_contracting_dimensions")?,
        precision: precision(b, site, operands[0]),
    };
    if site.op.kind() == "dot" {
        dims.lhs_contracting = Dims::from_elem(b.ty(operands[0]).rank().saturating_sub(1), 1);
        dims.rhs_contracting = Dims::from_elem(0, 1);
    }
    // Any other algorithm of several passes is at most as precise as the plain product, which stands in for it.
    let asked =
        ["lhs_precision_type", "rhs_precision_type", "num_primitive_operations"].map(|name| attributes.get(name));
    if let [Some(Attribute::Type(lhs)), Some(Attribute::Type(rhs)), Some(passes)] = asked
        && let Ok(passes) = passes.as_int()
        && lhs == rhs
        && b.dtype(operands[0]) == DType::F32
    {
        match (lhs, passes) {
            (&Type::Element(dtype @ (DType::BF16 | DType::F16)), 1) => operands = operands.map(|x| b.convert(x, dtype)),
            (Type::Element(DType::BF16), 3) => dims.precision = OperandPrecision::SplitBf16,
            (_, 1) if *lhs == Type::TF32 => dims.precision = OperandPrecision::Tf32,
            _ => {}
        }
    }
    Ok(b.emit(Op::Dot(dims.into()), &operands, site.ty()?.clone()))
}

pub(super) fn convolution(b: &mut Builder, site: &Site) -> Result<Value> {
    let attributes = site.attributes;
    let [lhs, rhs] = operands(b, site)?;
    let result = site.ty()?;
    let roles = |array: &str, outer: &str, feature: &str, shape: &[u64]| -> Result<(ConvolutionDims, Shape)> {
        let spatial = attributes.dims(&format!("{array}_spatial_dimensions"))?;
        let extents: Option<Shape> = spatial.iter().map(|&dim| shape.get(dim).copied()).collect();
        let outer = attributes.int(&format!("{array}_{outer}_dimension"))?;
        let feature = attributes.int(&format!("{array}_{feature}_dimension"))?;
        Ok((
            ConvolutionDims { outer, feature, spatial },
            extents.ok_or_else(|| invalid!("the {array} lacks a dimension"))?,
        ))
    };
    let (input, input_extents) = roles("input", "batch", "feature", b.shape(lhs))?;
    let (kernel, sizes) = roles("kernel", "output_feature", "input_feature", b.shape(rhs))?;
    let (output, output_extents) = roles("output", "batch", "feature", &result.shape)?;
    let window = window(attributes, ["lhs_dilation", "rhs_dilation"], &sizes, &input_extents, &output_extents)?;
    let reversal: Vec<i64> = attributes.list_or("window_reversal", window.len(), 0)?;
    let reversed: Dims =
        kernel.spatial.iter().zip(reversal).filter(|(_, flag)| *flag != 0).map(|(&dim, _)| dim).collect();
    let rhs = b.reverse(rhs, &reversed);
    let feature_groups = attributes.int_or("feature_group_count", 1)?;
    let batch_groups = attributes.int_or("batch_group_count", 1)?;
    let dims =
        Convolution { input, kernel, output, window, feature_groups, batch_groups, precision: precision(b, site, lhs) };
    Ok(b.emit(Op::Convolution(dims.into()), &[lhs, rhs], result.clone()))
}

pub(super) fn fft(b: &mut Builder, site: &Site) -> Result<Value> {
    let kind = match site.attributes.text("fft_type")? {
        "FFT" => FftKind::Forward,
        "IFFT" => FftKind::Inverse,
        "RFFT" => FftKind::RealForward,
        "IRFFT" => FftKind::RealInverse,
        other => return Err(invalid!("`{other}` is no kind of Fourier transform")),
    };
    let lengths = site.attributes.list("fft_length")?;
    Ok(b.emit(Op::Fft { kind, lengths }, &site.operands, site.ty()?.clone()))
}
