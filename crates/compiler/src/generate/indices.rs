//! The integers of a user's kernel as symbolic indices.
//!
//! Its addresses and masks are arrays like any others. Only as indices do they show which elements are neighbours in
//! memory, and which checks always pass.

use ir::{BinaryOp, DType, Direction, Node, Op, Value};
use kernel::{Binary, Builder, Cast, Index, Scalar, Val};

use super::{At, Generator, KernelArrays};
use crate::scalar;

/// No index is larger, so that none overflows when it is multiplied by a stride. No array has so long a dimension.
const LIMIT: i64 = 1 << 40;

impl Generator<'_> {
    /// From now on a scalar is this index, whose bounds fit its type.
    pub fn hold_index(&self, b: &Builder, value: Value, index: Index) {
        let element = scalar::from_integer(b, b.value(&index), self.graph.dtype(value));
        self.hold(value, move |_, _| element);
        self.indices.borrow_mut().insert((value, Index::zero(), b.bool(true)), (Some(index), b.scope()));
    }

    /// The mask and the coordinates of one element of an access.
    pub fn accessed(&self, kernel: &dyn KernelArrays, node: &Node, at: &At) -> (Val, Vec<Index>) {
        let Op::Access(access) = node.op else { unreachable!("{} is no access", node.op.name()) };
        let mask = kernel.builder().and(at.mask, self.condition(kernel, node.operands[0], at));
        let coordinate = |&value| self.unwrapped(kernel, value, at).unwrap_or_else(|| self.symbol(kernel, value, at));
        (mask, node.operands[access.first_coordinate()..].iter().map(coordinate).collect())
    }

    /// An integer as an index. One beyond [`LIMIT`] is clamped.
    pub fn index(&self, kernel: &dyn KernelArrays, value: Value, at: &At) -> Index {
        self.exact(kernel, value, at).unwrap_or_else(|| self.symbol(kernel, value, at))
    }

    fn condition(&self, kernel: &dyn KernelArrays, value: Value, at: &At) -> Val {
        let b = kernel.builder();
        let node = self.graph.def(value);
        let symbolic = || match node.op {
            _ if self.held.borrow().contains_key(&value) => None,
            Op::Parameter(number) => {
                self.outside.map(|(outside, passed)| outside.condition(kernel, passed[number], at))
            }
            Op::Binary(BinaryOp::And) => {
                let [x, y] = [0, 1].map(|side| self.condition(kernel, node.operands[side], at));
                Some(b.and(x, y))
            }
            Op::Compare { direction, .. } => {
                let x = self.exact(kernel, node.operands[0], at)?;
                let y = self.exact(kernel, node.operands[1], at)?;
                match direction {
                    Direction::Lt => Some(b.less(x, y)),
                    Direction::Le => Some(b.less(x, y + 1)),
                    Direction::Gt => Some(b.less(y, x)),
                    Direction::Ge => Some(b.less(y, x + 1)),
                    Direction::Eq | Direction::Ne => None,
                }
            }
            _ => self.moved(kernel, node, at).map(|(source, at)| self.condition(kernel, source, &at)),
        };
        symbolic().unwrap_or_else(|| self.element(kernel, value, at).parts()[0])
    }

    /// The element that this one is a copy of, if the node has one operand and only moves its elements.
    fn moved(&self, kernel: &dyn KernelArrays, node: &Node, at: &At) -> Option<(Value, At)> {
        matches!(
            node.op,
            Op::Broadcast { .. } | Op::Reshape | Op::Transpose { .. } | Op::Slice { .. } | Op::Reverse { .. }
        )
        .then(|| {
            let source = self.sources(kernel, node, at, &[]).remove(0);
            (source.value, At::new(kernel.builder(), at.mask, &source.coordinates, self.graph.shape(source.value)))
        })
    }

    /// The integer itself, unless it may be beyond the limit.
    fn exact(&self, kernel: &dyn KernelArrays, value: Value, at: &At) -> Option<Index> {
        let dtype = self.graph.dtype(value);
        let (least, most) = dtype.is_integer().then(|| range(dtype))?;
        let index = self.unwrapped(kernel, value, at).filter(|index| least <= index.min() && index.max() <= most);
        index.or_else(|| (most < LIMIT).then(|| self.symbol(kernel, value, at)))
    }

    /// An index of which nothing is known but its type.
    fn symbol(&self, kernel: &dyn KernelArrays, value: Value, at: &At) -> Index {
        let b = kernel.builder();
        let element = self.element(kernel, value, at);
        let (least, most) = range(element.dtype);
        let cast = scalar::extension(element.dtype);
        let scalar = if most <= i32::MAX.into() { Scalar::I32 } else { Scalar::I64 };
        let mut number = b.cast(cast, element.parts()[0], scalar);
        if most == LIMIT {
            number = match cast {
                Cast::Signed => {
                    b.binary(Binary::SMax, b.binary(Binary::SMin, number, b.int(scalar, most)), b.int(scalar, least))
                }
                _ => b.binary(Binary::UMin, number, b.int(scalar, most)),
            };
        }
        b.index(number, least, most)
    }

    /// The integer as it would be if its sums and products never wrapped around.
    fn unwrapped(&self, kernel: &dyn KernelArrays, value: Value, at: &At) -> Option<Index> {
        let b = kernel.builder();
        let key = (value, at.position.clone(), at.mask);
        if let Some((known, _)) = self.indices.borrow().get(&key).filter(|(_, scope)| b.is_open(*scope)) {
            return known.clone();
        }
        let dtype = self.graph.dtype(value);
        // Narrower integers do wrap around in real programs.
        let is_computed = dtype.bits() >= 32 && !self.held.borrow().contains_key(&value);
        let computed = is_computed.then(|| self.compute_index(kernel, self.graph.def(value), at)).flatten();
        let index = computed.filter(|index| -LIMIT <= index.min() && index.max() <= LIMIT);
        let index = index.or_else(|| (range(dtype).1 < LIMIT).then(|| self.symbol(kernel, value, at)));
        self.indices.borrow_mut().insert(key, (index.clone(), b.scope()));
        index
    }

    fn compute_index(&self, kernel: &dyn KernelArrays, node: &Node, at: &At) -> Option<Index> {
        let b = kernel.builder();
        let unwrapped = |operand: usize| self.unwrapped(kernel, node.operands[operand], at);
        let exact = |operand: usize| self.exact(kernel, node.operands[operand], at);
        let divisor = || exact(1)?.as_constant().filter(|&divisor| divisor > 0);
        let is_signed = self.graph.dtype(node.results[0]).is_signed();
        let bounded = |least: i64, most: i64| {
            let fits = is_signed && (least.abs().max(most.abs()) <= range(self.graph.dtype(node.results[0])).1);
            fits.then(|| b.index(self.element(kernel, node.results[0], at).parts()[0], least, most))
        };
        match &node.op {
            Op::Parameter(number) => {
                self.outside.and_then(|(outside, passed)| outside.unwrapped(kernel, passed[*number], at))
            }
            Op::Constant(literal) => i64::try_from(literal.as_splat()?.as_i128()).ok().map(Index::constant),
            Op::Iota { dim } => Some(at.coordinates[*dim].clone()),
            Op::Convert => exact(0).filter(|index| is_signed || index.min() >= 0),
            Op::Binary(BinaryOp::Add) if is_signed => Some(unwrapped(0)? + unwrapped(1)?),
            Op::Binary(BinaryOp::Subtract) if is_signed => Some(unwrapped(0)? - unwrapped(1)?),
            Op::Binary(BinaryOp::Multiply) if is_signed => {
                let x = unwrapped(0)?;
                let y = unwrapped(1)?;
                let size = |index: &Index| index.min().abs().max(index.max().abs()).max(index.offset().abs());
                size(&x).checked_mul(size(&y)).filter(|&product| product <= LIMIT)?;
                match (x.as_constant(), y.as_constant()) {
                    (_, Some(factor)) => Some(x * factor),
                    (Some(factor), _) => Some(y * factor),
                    _ if x.min() >= 0 && y.min() >= 0 => bounded(x.min() * y.min(), x.max() * y.max()),
                    _ => None,
                }
            }
            Op::Binary(BinaryOp::Divide) => match (exact(0)?, divisor()?) {
                (x, divisor) if x.min() >= 0 => Some(x / divisor),
                (x, divisor) => bounded(x.min() / divisor, x.max() / divisor),
            },
            Op::Binary(BinaryOp::Remainder) => match (exact(0)?, divisor()?) {
                (x, divisor) if x.min() >= 0 => Some(x % divisor),
                (_, divisor) => bounded(1 - divisor, divisor - 1),
            },
            Op::Binary(BinaryOp::Min) => Some(b.min_index(exact(0)?, exact(1)?)),
            Op::Binary(BinaryOp::Max) => Some(b.max_index(exact(0)?, exact(1)?)),
            Op::Select => match b.as_constant(self.condition(kernel, node.operands[0], at)) {
                Some(holds) => unwrapped(if holds == 0 { 2 } else { 1 }),
                None => {
                    let x = exact(1)?;
                    let y = exact(2)?;
                    bounded(x.min().min(y.min()), x.max().max(y.max()))
                }
            },
            _ => self.moved(kernel, node, at).and_then(|(source, at)| self.unwrapped(kernel, source, &at)),
        }
    }
}

/// The least and the greatest integer of a type, as far as the limit.
fn range(dtype: DType) -> (i64, i64) {
    let clamp = |number: ir::Number| number.as_i128().clamp((-LIMIT).into(), LIMIT.into()) as i64;
    (clamp(dtype.lowest()), clamp(dtype.highest()))
}
