//! Loops, branches, tuples and transfers to the host.

use ir::{DType, Op, TensorType, Values};

use super::{Lowering, Site, captures, one};
use crate::error::{Result, ensure, invalid};
use crate::syntax::Type;

impl<'a> Lowering<'a> {
    pub(super) fn tuple_element(&mut self, site: &Site) -> Result<Values> {
        let Some(Type::Tuple(tuple)) = site.op.operands.first().map(|&id| &self.program.types[id]) else {
            return Err(invalid!("it takes a tuple"));
        };
        let index: usize = site.attributes.int("index")?;
        let element = tuple.elements.get(index).ok_or_else(|| invalid!("the tuple has no element {index}"))?;
        let start = tuple.elements[..index].iter().map(Type::arrays).sum();
        Ok(site.operands[start..][..element.arrays()].into())
    }

    pub(super) fn repeat(&mut self, site: &Site<'a>) -> Result<Values> {
        let captured = captures(&site.op.regions);
        let [condition, body] = site.regions()?;
        let carries = self.builder.types(&site.operands);
        let condition = self.nested(&carries, &captured, |this, carries| this.inline(condition, carries))?;
        let body = self.nested(&carries, &captured, |this, carries| this.inline(body, carries))?;
        let operands = [&site.operands[..], &self.arrays(&captured)].concat();
        Ok(self.builder.try_node(Op::While { condition, body }, &operands, Some(&carries))?)
    }

    pub(super) fn branch(&mut self, site: &Site<'a>) -> Result<Values> {
        let captured = captures(&site.op.regions);
        let regions =
            site.op.regions.iter().map(|region| self.nested(&[], &captured, |this, _| this.inline(region, &[])));
        let mut branches: Vec<_> = regions.collect::<Result<_>>()?;
        let [mut index] = site.exactly()?;
        if site.op.kind() == "if" {
            ensure!(self.builder.dtype(index) == DType::Bool && branches.len() == 2, "it takes a bool and two regions");
            index = self.builder.convert(index, DType::I32);
            branches.reverse();
        }
        let operands = [&[index], &self.arrays(&captured)[..]].concat();
        Ok(self.builder.try_node(Op::Case { branches }, &operands, Some(&site.types))?)
    }

    pub(super) fn host_transfer(&mut self, site: &Site) -> Result<Values> {
        if !site.attributes.flag("is_host_transfer")? {
            return self.device_transfer(site);
        }
        let channel = site.attributes.int("channel_id")?;
        if let Some(partition) = self.sole_partition(site.op)?.filter(|&partition| partition != 0) {
            self.module.channel_partitions.push((channel, partition));
        }
        match site.op.kind() {
            "send" => one(self.builder.emit(Op::Send { channel }, &site.operands, TensorType::scalar(DType::Token))),
            _ => self.emit(Op::Receive { channel }, site),
        }
    }
}
