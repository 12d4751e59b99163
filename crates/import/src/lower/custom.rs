//! The custom calls that frontends expect every compiler to know.

use ir::{Builder, DType, Direction, Graph, Linalg, Op, Spmd, UnaryOp, Value, Values};

use super::{Lowering, Site, hip_calls, lapack, linalg, movement, one, placement};
use crate::error::{Result, ensure};

impl<'a> Lowering<'a> {
    pub(super) fn custom_call(&mut self, site: &Site<'a>) -> Result<Values> {
        match site.attributes.text("call_target_name")? {
            // Its annotation is read as that of any other operation.
            "Sharding" => Ok(site.operands.clone()),
            "LayoutConstraint" => self.layout_constraint(site),
            target @ ("annotate_device_placement" | "MoveToHost" | "MoveToDevice") => {
                placement::transfer(&mut self.builder, site, target)
            }
            "InspectSharding" => Ok(site.operands.iter().copied().take(site.types.len()).collect()),
            "TileIndices" => self.emit(Op::Spmd(Spmd::TileIndices.into()), site),
            "ragged_all_to_all" => self.ragged_all_to_all(site),
            "PallasCall" => self.pallas_call(site),
            "PallasAccess" => self.pallas_access(site),
            "dce_sink" => self.emit(Op::Sink, site),
            // StableHLO's test programs compare their results in these, for its own interpreter.
            target if target.starts_with("check.") && site.types.is_empty() => Ok(Values::new()),
            "AllocateBuffer" | "CreateBuffer" => {
                Ok(site.types.iter().map(|ty| self.builder.splat(ty.dtype, &ty.shape, 0)).collect())
            }
            "Pin" | "Unpin" => one(site.first()?),
            "mhlo.erf" => self.emit(Op::Unary(UnaryOp::Erf), site),
            "mhlo.tan" => self.emit(Op::Unary(UnaryOp::Tan), site),
            "mhlo.topk" | "TopK" => self.emit(Op::TopK, site),
            "ApproxTopK" => self.approximate_top_k(site),
            "LuDecomposition" => self.emit(Op::Linalg(Linalg::Lu), site),
            "Qr" => self.emit(Op::Linalg(Linalg::Qr), site),
            "ProductOfElementaryHouseholderReflectors" => self.emit(Op::Linalg(Linalg::HouseholderProduct), site),
            "OrthogonalizeColumns" => self.emit(Op::Linalg(Linalg::Orthogonalize), site),
            "Eigh" => linalg::eigh(&mut self.builder, site),
            "Syevd" => Ok(lapack::syevd(&mut self.builder, site)?.into()),
            "Sytrd" => Ok(lapack::sytrd(&mut self.builder, site)?.into()),
            "Gesvd" => Ok(lapack::gesvd(&mut self.builder, site)?.into()),
            "Gtsv" => {
                Ok(lapack::gtsv(&mut self.builder, site, site.backend_config()?.flag("perturb_singular")?)?.into())
            }
            "Ormqr" => one(lapack::ormqr(&mut self.builder, site)?),
            "PivotsToPermutation" => one(lapack::pivots_to_permutation(&mut self.builder, site)?),
            target => hip_calls::lower(&mut self.builder, site, target)?.map_or_else(|| self.foreign_call(site), Ok),
        }
    }

    /// The exact answer is the best approximation.
    fn approximate_top_k(&mut self, site: &Site) -> Result<Values> {
        let config = site.backend_config()?;
        let shape = &site.ty()?.shape;
        let inputs = &site.operands[..site.operands.len() / 2];
        let dim = config.dim("reduction_dim", shape.len())?;
        let comparator = site.attributes.array("called_computations")?;
        ensure!(comparator.len() == 1 && !inputs.is_empty(), "it takes inputs and a comparator");
        let less = self.function_region(comparator[0].as_text()?)?;

        let b = &mut self.builder;
        if let (&[values, positions], Some(direction)) = (inputs, first_key_order(&less))
            && b.dtype(values).is_float()
            && b.ty(values).rank() == shape.len()
            && counts_along(b, positions, dim)
        {
            return extremes(b, values, dim, shape[dim], direction);
        }
        let sorted = b.try_node(Op::Sort { dim, stable: true, less }, inputs, None)?;
        Ok(sorted.iter().map(|&array| b.slice_dim(array, dim, 0..shape[dim])).collect())
    }
}

/// The direction of a comparator that does nothing but compare its first two parameters.
fn first_key_order(less: &Graph) -> Option<Direction> {
    let verdict = less.def(*less.results.first()?);
    let Op::Compare { direction: direction @ (Direction::Gt | Direction::Lt), .. } = verdict.op else { return None };
    less.parameters().starts_with(&verdict.operands).then_some(direction)
}

fn counts_along(graph: &Graph, positions: Value, dim: usize) -> bool {
    let node = graph.def(positions);
    match &node.op {
        Op::Iota { dim: own } => *own == dim && graph.dtype(positions) == DType::I32,
        Op::Broadcast { dims } => {
            let source = node.operands[0];
            dims[..] == [dim] && graph.shape(source)[0] == graph.shape(positions)[dim] && counts_along(graph, source, 0)
        }
        _ => false,
    }
}

/// The `k` first floats along `dim` in the given order, and their positions.
fn extremes(b: &mut Builder, values: Value, dim: usize, k: u64, direction: Direction) -> Result<Values> {
    let last = b.ty(values).rank() - 1;
    let signed = |b: &mut Builder, x| if direction == Direction::Lt { b.neg(x) } else { x };
    let keys = b.move_dim(values, dim, last);
    let keys = signed(b, keys);
    let ty = movement::resized(b.ty(keys), last, k);
    let found = b.try_node(Op::TopK, &[keys], Some(&[ty.clone(), ty.with_dtype(DType::I32)]))?;
    let values = signed(b, found[0]);
    let mut results = one(b.move_dim(values, last, dim))?;
    results.push(b.move_dim(found[1], last, dim));
    Ok(results)
}
