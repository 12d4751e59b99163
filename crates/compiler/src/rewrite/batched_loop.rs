//! The loops that `vmap` makes of a `while_loop`.

use ir::{BinaryOp, Builder, Graph, Node, Op};

use super::parameters_like;
use crate::analysis::unshaped;

/// A batch of loops arrives as one that goes on while any of them does, and that keeps the old carries of the
/// others. This gives the condition of each, and the body without that masking.
pub fn unmasked(condition: &Graph, body: &Graph) -> Option<(Graph, Graph)> {
    let any = condition.def(condition.results[0]);
    let Op::Reduce { combine, .. } = &any.op else { return None };
    if combine.as_binary() != Some(BinaryOp::Or) || condition.literal(any.operands[1])?.bits(0) != 0 {
        return None;
    }
    let mut each = condition.clone();
    each.results = vec![any.operands[0]];

    // In one graph, the body's copy of the condition becomes the same value.
    let mut b = Builder::new();
    let parameters = parameters_like(&mut b, body);
    let goes_on = b.inline(&each, &parameters)[0];
    let goes_on = unshaped(&b, goes_on);
    let masked = b.inline(body, &parameters);
    let mut plain = body.clone();
    for (number, &result) in masked.iter().enumerate() {
        let select = b.def(result);
        if select.op != Op::Select || select.operands[2] != parameters[number] {
            return None;
        }
        // The mask has to run along the leading dimensions, which is where the rows will be taken to be.
        let mask = match b.def(unshaped(&b, select.operands[0])) {
            Node { op: Op::Broadcast { dims }, operands, results, .. }
                if dims.is_sorted()
                    && dims.last().is_some_and(|&last| {
                        b.shape(results[0])[..=last].iter().product::<u64>() == b.ty(operands[0]).elements()
                    }) =>
            {
                operands[0]
            }
            node => node.results[0],
        };
        if unshaped(&b, mask) != goes_on {
            return None;
        }
        plain.results[number] = body.def(body.results[number]).operands[1];
    }
    Some((each, plain))
}
