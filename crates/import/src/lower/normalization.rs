//! Batch normalisation and its gradient.

use ir::{BinaryOp, Builder, Shape, UnaryOp, Value, Values};

use super::{Site, one};
use crate::error::{Result, ensure, invalid};
use crate::syntax::Attribute;

/// Statistics of each feature of an array, and their way back to its shape.
struct Features {
    shape: Shape,
    dim: usize,
}

impl Features {
    fn spread(&self, b: &mut Builder, each: Value) -> Value {
        b.broadcast(each, &self.shape, &[self.dim])
    }

    fn sum(&self, b: &mut Builder, x: Value) -> Value {
        b.reduce(BinaryOp::Add, x, &ir::other_dims(self.shape.len(), &[self.dim]))
    }

    fn mean(&self, b: &mut Builder, sum: Value) -> Value {
        let count = b.full_like(sum, self.shape.iter().product::<u64>() / self.shape[self.dim].max(1));
        b.div(sum, count)
    }

    fn apply(&self, b: &mut Builder, op: BinaryOp, x: Value, each: Value) -> Value {
        let spread = self.spread(b, each);
        b.binary(op, x, spread)
    }
}

pub(super) fn batch_norm(b: &mut Builder, site: &Site) -> Result<Values> {
    use BinaryOp::{Add, Multiply, Subtract};
    let x = site.first()?;
    ensure!(b.dtype(x).is_float(), "it takes floats");
    let features = Features { shape: b.shape(x).into(), dim: site.attributes.dim("feature_index", b.ty(x).rank())? };
    let &Attribute::Number(dtype, bits) = site.attributes.require("epsilon")? else {
        return Err(invalid!("`epsilon` must be a number"));
    };
    let epsilon = dtype.decode(bits.into()).as_f64();
    let (scale, mean, variance) = match site.op.kind() {
        "batch_norm_inference" => site.exactly().map(|[_, scale, _, mean, variance]| (scale, mean, variance))?,
        "batch_norm_grad" => site.exactly().map(|[_, scale, mean, variance, _]| (scale, mean, variance))?,
        _ => {
            let [_, scale, _] = site.exactly()?;
            let sum = features.sum(b, x);
            let mean = features.mean(b, sum);
            let centred = features.apply(b, Subtract, x, mean);
            let squares = b.mul(centred, centred);
            let sum = features.sum(b, squares);
            (scale, mean, features.mean(b, sum))
        }
    };
    let epsilon = b.full_like(variance, epsilon);
    let padded = b.add(variance, epsilon);
    let inverse_deviation = b.unary(UnaryOp::Rsqrt, padded);
    let centred = features.apply(b, Subtract, x, mean);
    let normal = features.apply(b, Multiply, centred, inverse_deviation);

    if site.op.kind() == "batch_norm_grad" {
        let gradient = site.operands[4];
        let weighted = b.mul(gradient, normal);
        let (of_scale, of_offset) = (features.sum(b, weighted), features.sum(b, gradient));
        let (slope, level) = (features.mean(b, of_scale), features.mean(b, of_offset));
        let (tilt, levelled) =
            (features.apply(b, Multiply, normal, slope), features.apply(b, Subtract, gradient, level));
        let rest = b.sub(levelled, tilt);
        let gain = b.mul(scale, inverse_deviation);
        return Ok([features.apply(b, Multiply, rest, gain), of_scale, of_offset][..].into());
    }
    let scaled = features.apply(b, Multiply, normal, scale);
    let mut results = one(features.apply(b, Add, scaled, site.operands[2]))?;
    if site.op.kind() == "batch_norm_training" {
        results.extend([mean, variance]);
    }
    Ok(results)
}
