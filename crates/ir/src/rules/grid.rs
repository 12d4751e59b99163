//! The rules of users' kernels.

use super::{Signature, Types, Verdict, check_type, owned, require};
use crate::{Access, AccessKind, AtomicOp, DType, Graph, Grid, MAX_PROGRAMS, Node, Op, TensorType};

impl Signature<'_> {
    pub(super) fn grid(&self, grid: &Grid) -> Verdict {
        let Grid { programs, updated, ref body, .. } = *grid;
        require!((1..=MAX_PROGRAMS).contains(&programs), "a grid has 1 to {MAX_PROGRAMS} programs, not {programs}");
        let operands = owned(self.operands);
        let starts = operands.get(..updated).filter(|starts| self.stated.starts_with(starts));
        require!(starts.is_some(), "the first {updated} results must have the types of their operands");
        grid.scratch.iter().try_for_each(check_type)?;
        let number = TensorType::scalar(DType::I32);
        let takes_number = matches!(body.parameters(), &[only] if *body.ty(only) == number);
        require!(takes_number && body.results.is_empty(), "the body must take a program's number and give nothing");

        let memories = grid.memories(&operands, self.stated);
        let read_only = self.stated.len()..memories.len() - grid.scratch.len();
        let mut verdict = Ok(());
        body.walk(&mut |graph, node| match node.op {
            Op::Access(access) if verdict.is_ok() => {
                verdict = match memories.get(access.memory) {
                    Some(_) if access.kind != AccessKind::Load && read_only.contains(&access.memory) => {
                        Err("an input is written".into())
                    }
                    Some(memory) => suits(graph, node, access, memory),
                    None => Err(format!("there is no memory {}", access.memory)),
                }
            }
            _ => {}
        });
        verdict.map(|()| self.stated.into())
    }

    pub(super) fn access(&self, access: Access) -> Verdict {
        let first = access.first_coordinate();
        require!(self.operands.len() >= first, "it takes at least {first} operands");
        let mask = self.operands[0];
        require!(mask.dtype == DType::Bool, "the first operand must be a mask");
        require!(self.operands.iter().all(|ty| ty.shape == mask.shape), "the operands must be of one shape");
        require!(self.operands[first..].iter().all(|ty| ty.dtype.is_integer()), "coordinates must be integers");
        Ok(match access.kind {
            AccessKind::Load => [mask.with_dtype(self.stated(0)?.dtype)].into(),
            AccessKind::Store => Types::new(),
            AccessKind::Atomic(op) => {
                let dtype = self.operands[1].dtype;
                let takes_floats = matches!(
                    op,
                    AtomicOp::Add | AtomicOp::Max | AtomicOp::Min | AtomicOp::Exchange | AtomicOp::CompareExchange
                );
                let is_known =
                    dtype.is_integer() && dtype.bits() >= 8 || takes_floats && dtype.is_float() && dtype.bits() >= 16;
                require!(is_known, "there is no atomic {op:?} of {dtype}");
                [self.operands[1].clone()].into()
            }
        })
    }
}

fn suits(graph: &Graph, node: &Node, access: Access, memory: &TensorType) -> Verdict<()> {
    let (values, coordinates) = node.operands.split_at(access.first_coordinate());
    require!(coordinates.len() == memory.rank(), "{memory} is accessed with {} coordinates", coordinates.len());
    let mut elements = values[1..].iter().chain(&node.results);
    require!(elements.all(|&value| graph.dtype(value) == memory.dtype), "{memory} is accessed as another type");
    Ok(())
}
