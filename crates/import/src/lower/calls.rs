//! Calls, and composites: those with a native form keep it, and the rest call their decomposition.

use ir::{BinaryOp, Op, TensorType, UnaryOp, Value, Values};

use super::{Lowering, Site, one};
use crate::error::Result;
use crate::syntax::{Attribute, Attributes};

impl<'a> Lowering<'a> {
    pub(super) fn call(&mut self, name: &str, arguments: &[Value]) -> Result<Values> {
        let body = self.symbols.body(name)?;
        let outer = self.call.replace(self.builder.location.clone());
        let results = self.inline(body, arguments);
        self.call = outer;
        results
    }

    /// A function as a region of its own.
    pub(super) fn function_region(&mut self, name: &str) -> Result<ir::Region> {
        let arguments = self.flat_types(&self.symbols.body(name)?.arguments)?;
        self.nested(&arguments, &[], |this, parameters| this.call(name, parameters))
    }

    pub(super) fn composite(&mut self, site: &Site<'a>) -> Result<Values> {
        let none = Attributes::default();
        let attributes = site.attributes.get("composite_attributes").map_or(Ok(&none), Attribute::as_dictionary)?;
        let native = match site.attributes.text("name")?.strip_prefix("chlo.") {
            Some("scan") => self.scan(site, attributes)?,
            Some("top_k") => self.emit(Op::TopK, site).ok(),
            Some("mulhi") => self.emit(Op::Binary(BinaryOp::MultiplyHigh), site).ok(),
            Some(name) => UnaryOp::from_name(name).and_then(|op| self.emit(Op::Unary(op), site).ok()),
            None => None,
        };
        native.map_or_else(|| self.call(site.attributes.text("decomposition")?, &site.operands), Ok)
    }

    /// An associative scan of one array, whose region maps `(slice, carry)` to the new carry, twice.
    pub(super) fn scan(&mut self, site: &Site<'a>, attributes: &Attributes) -> Result<Option<Values>> {
        let (&[input, initial], [region]) = (&site.operands[..], &site.op.regions[..]) else { return Ok(None) };
        let ty = self.builder.ty(input).clone();
        let reverse = attributes.flag("is_reverse")?;
        let dim = attributes.dim("dimension", ty.rank())?;
        let carry = self.builder.ty(initial).clone();
        let step = self.closed(region)?;
        let plain = step.parameters().iter().map(|&parameter| step.ty(parameter)).eq([&carry, &carry])
            && matches!(step.results[..], [output, carry] if output == carry);
        if !(plain && carry.dtype == ty.dtype && ty.elements() > 0 && attributes.flag("is_associative")?) {
            return Ok(None);
        }

        let b = &mut self.builder;
        let mut elementwise = true;
        let combine = b.region(&vec![TensorType::scalar(ty.dtype); 2], |b, x| {
            let mapped = b.map(&step, &[x[1], x[0]]);
            elementwise = mapped.is_some();
            vec![mapped.map_or(x[0], |results| results[0])]
        });
        if !elementwise {
            return Ok(None);
        }
        let identity = combine.as_binary().and_then(|op| op.identity(ty.dtype)).map(|number| ty.dtype.encode(number));
        let mut output = b.infer(Op::Scan { dim, reverse, combine: combine.clone() }, &[input]);
        let source = if let Op::Broadcast { .. } = b.def(initial).op { b.def(initial).operands[0] } else { initial };
        if !b.literal(source).is_some_and(|literal| literal.is_splat() && Some(literal.bits(0)) == identity) {
            let spread = b.broadcast(initial, &ty.shape, &ir::other_dims(ty.rank(), &[dim]));
            output = b.map(&combine, &[spread, output]).map_or(output, |results| results[0]);
        }
        let end = if reverse { 0 } else { ty.shape[dim] - 1 };
        let last = b.slice_dim(output, dim, end..end + 1);
        let mut results = one(output)?;
        results.push(b.reshape(last, &carry.shape));
        Ok(Some(results))
    }
}
